"""The JAX primitives that have a counterpart in ONNX.

A rule takes the graph, the shape of one row's result, and the primitive's operands and parameters, and gives
the name of the result. At least one operand is a `Tensor`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from onnx import TensorProto

from ol_jax.errors import InputError
from ol_jax.export.onnx.graph import Graph, Shape, Tensor, Value, integers
from ol_jax.export.onnx.products import product

Rule = Callable[..., str]


def untranslatable(what: str) -> InputError:
    return InputError(
        f"This model uses {what}, which has no translation to ONNX. If that is in a rule of your own, "
        "write the rule with simpler operations; or else export to stablehlo."
    )


def _elementwise(operator: str, graph: Graph, shape: Shape, *operands: Value, **_: Any) -> str:
    """Broadcasting aligns the last axes, so a number for each row needs axes of its own."""
    aligned = [
        graph.reshape(value, (1,) * len(shape)) if isinstance(value, Tensor) and not value.shape else value
        for value in operands
    ]
    return graph.node(operator, *aligned)


def _logical(operator: str, graph: Graph, shape: Shape, *operands: Value) -> str:
    if operands[0].dtype != bool:
        raise untranslatable("arithmetic on bits")
    return _elementwise(operator, graph, shape, *operands)


def _where(graph: Graph, shape: Shape, condition: Value, *cases: Value) -> str:
    if condition.dtype != bool:
        raise untranslatable("a choice among cases by their number")
    if cases[0].dtype != bool:
        return _elementwise("Where", graph, shape, condition, *reversed(cases))
    # onnxruntime has no `Where` for flags.
    numbers = (graph.cast(graph.each_row(case), np.int32) for case in cases)
    return graph.node("Cast", _where(graph, shape, condition, *numbers), to=TensorProto.BOOL)


def _convert(graph: Graph, shape: Shape, operand: Tensor, *, new_dtype: np.dtype, **_: Any) -> str:
    return graph.cast(operand, new_dtype).name


def _same(graph: Graph, shape: Shape, operand: Tensor, **_: Any) -> str:
    return operand.name


def _reshape(
    graph: Graph, shape: Shape, operand: Tensor, *, dimensions: Shape | None = None, **_: Any
) -> str:
    return graph.reshape(graph.transpose(operand, dimensions or ()), shape).name


def _squeeze(graph: Graph, shape: Shape, operand: Tensor, **_: Any) -> str:
    return graph.reshape(operand, shape).name


def _transpose(graph: Graph, shape: Shape, operand: Tensor, *, permutation: Shape) -> str:
    return graph.transpose(operand, permutation).name


def _broadcast(
    graph: Graph, shape: Shape, operand: Tensor, /, *, broadcast_dimensions: Shape, **_: Any
) -> str:
    sizes = dict(zip(broadcast_dimensions, operand.shape, strict=True))
    narrow = graph.reshape(operand, tuple(sizes.get(axis, 1) for axis in range(len(shape))))
    return narrow.name if narrow.shape == shape else graph.node("Expand", narrow, integers(1, *shape))


def _concatenate(graph: Graph, shape: Shape, *operands: Value, dimension: int) -> str:
    return graph.node("Concat", *map(graph.each_row, operands), axis=dimension + 1)


def _sum(graph: Graph, shape: Shape, operand: Tensor, *, axes: Shape, **_: Any) -> str:
    return graph.node("ReduceSum", operand, integers(*axes) + 1, keepdims=0) if axes else operand.name


def _running_sum(graph: Graph, shape: Shape, operand: Tensor, *, axis: int, reverse: bool) -> str:
    return graph.node("CumSum", operand, np.array(axis + 1, np.int64), reverse=int(reverse))


def _extreme(operator: str, graph: Graph, shape: Shape, operand: Tensor, *, axes: Shape, **_: Any) -> str:
    if not axes:
        return operand.name
    return graph.node(operator, operand, axes=[axis + 1 for axis in axes], keepdims=0)


def _place_of(operator: str, graph: Graph, shape: Shape, operand: Tensor, *, axes: Shape, **_: Any) -> str:
    """As in JAX, the first wins a tie."""
    place = graph.node(operator, graph.cast(operand, np.float32), axis=axes[0] + 1, keepdims=0)
    return graph.node("Cast", place, to=TensorProto.INT32)


def _take(graph: Graph, shape: Shape, operand: Value, places: Value) -> str:
    """Reads `places` in the flattened `operand`."""
    if isinstance(operand, np.ndarray):
        return graph.node("Gather", operand.ravel(), places)
    flat = graph.reshape(operand, (math.prod(operand.shape),))
    if isinstance(places, np.ndarray):
        return graph.node("Gather", flat, places, axis=1)
    taken = graph.node("GatherElements", flat, graph.reshape(places, (math.prod(shape),)), axis=1)
    return graph.node("Reshape", taken, integers(-1, *shape))


def _scatter_any(
    graph: Graph,
    shape: Shape,
    operand: Value,
    indices: Value,
    updates: Value,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    **_: Any,
) -> str:
    """Opset 17 can add while it scatters, but cannot take a maximum, so the true ones are counted."""
    if operand.dtype != bool or len(shape) != 1 or dimension_numbers.update_window_dims:
        raise untranslatable("`at[...].max` on anything but a vector of flags")
    counts, places, ones = (
        graph.reshape(graph.cast(graph.each_row(value), np.int32), (math.prod(value.shape),))
        for value in (operand, indices, updates)
    )
    total = graph.node("ScatterElements", counts, places, ones, axis=1, reduction="add")
    return graph.node("Cast", total, to=TensorProto.BOOL)


ELEMENTWISE = {
    "abs": "Abs",
    "add": "Add",
    "ceil": "Ceil",
    "div": "Div",
    "eq": "Equal",
    "exp": "Exp",
    "floor": "Floor",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "log": "Log",
    "lt": "Less",
    "max": "Max",
    "min": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "pow": "Pow",
    "sign": "Sign",
    "sqrt": "Sqrt",
    "sub": "Sub",
    "tanh": "Tanh",
}

RULES: dict[str, Rule] = {
    **{name: partial(_elementwise, operator) for name, operator in ELEMENTWISE.items()},
    **{name: partial(_logical, name.title()) for name in ("and", "not", "or", "xor")},
    "argmax": partial(_place_of, "ArgMax"),
    "argmin": partial(_place_of, "ArgMin"),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "convert_element_type": _convert,
    "copy": _same,
    "cumsum": _running_sum,
    "dot_general": product,
    "reduce_max": partial(_extreme, "ReduceMax"),
    "reduce_min": partial(_extreme, "ReduceMin"),
    "reduce_sum": _sum,
    "reshape": _reshape,
    "scatter-max": _scatter_any,
    "select_n": _where,
    "squeeze": _squeeze,
    "stop_gradient": _same,
    "take": _take,
    "transpose": _transpose,
}

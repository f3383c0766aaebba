"""An ONNX graph under construction, and the JAX primitives that have a counterpart in it."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ol_jax.errors import InputError

# An ONNX graph under construction.

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    """A value for each row. `shape` is that of one row, and the graph has the rows on an axis before it."""

    name: str
    shape: Shape
    dtype: np.dtype


Value = Tensor | np.ndarray
"""An array is the same for all rows, and is known while translating."""


class Graph:
    """Equal nodes and equal constants are stored once, so a function may repeat itself at no cost."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = inputs
        self._nodes: dict[Hashable, NodeProto] = {}
        self._constants: dict[Hashable, TensorProto] = {}
        self.flags: dict[str, Tensor] = {}
        """For each result that is flags cast to numbers, those flags."""

    def node(self, operator: str, *operands: Value | str, **attributes: Any) -> str:
        """Add an operator, and give the name of its result."""
        names = [self._name(operand) for operand in operands]
        key = operator, *names, repr(attributes)
        if key not in self._nodes:
            result = f"{operator}_{len(self._nodes)}"
            self._nodes[key] = helper.make_node(operator, names, [result], **attributes)
        return self._nodes[key].output[0]

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        if tensor.shape == shape:
            return tensor
        return Tensor(self.node("Reshape", tensor, integers(-1, *shape)), shape, tensor.dtype)

    def transpose(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        if list(axes) == sorted(axes):
            return tensor
        name = self.node("Transpose", tensor, perm=[0, *(axis + 1 for axis in axes)])
        return Tensor(name, tuple(tensor.shape[axis] for axis in axes), tensor.dtype)

    def cast(self, tensor: Tensor, dtype: DTypeLike) -> Tensor:
        if tensor.dtype == dtype:
            return tensor
        name = self.node("Cast", tensor, to=_type(dtype))
        if tensor.dtype == bool:
            self.flags[name] = tensor
        return Tensor(name, tensor.shape, np.dtype(dtype))

    def each_row(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        rows = self.node("Shape", self._inputs[0], end=1)
        shape = self.node("Concat", rows, integers(*value.shape), axis=0) if value.shape else rows
        return Tensor(self.node("Expand", value, shape), value.shape, value.dtype)

    def finish(self, name: str, outputs: Mapping[str, Value]) -> GraphProto:
        """The graph, without what no output needs."""
        results = {name: self.each_row(value) for name, value in outputs.items()}
        nodes = [helper.make_node("Identity", [tensor.name], [name]) for name, tensor in results.items()]
        needed = {tensor.name for tensor in results.values()}
        for node in reversed(self._nodes.values()):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(node.input)
        return helper.make_graph(
            nodes[::-1],
            name,
            [_declared(tensor.name, tensor) for tensor in self._inputs],
            [_declared(name, tensor) for name, tensor in results.items()],
            [constant for constant in self._constants.values() if constant.name in needed],
        )

    def _name(self, operand: Value | str) -> str:
        if not isinstance(operand, np.ndarray):
            return operand.name if isinstance(operand, Tensor) else operand
        key = operand.dtype, operand.shape, operand.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(operand, f"constant_{len(self._constants)}")
        return self._constants[key].name


def integers(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)


def _type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name: str, tensor: Tensor) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, _type(tensor.dtype), ["rows", *tensor.shape])


# The JAX primitives that have a counterpart in ONNX.
#
# A rule takes the graph, the shape of one row's result, and the primitive's operands and parameters, and
# gives the name of the result. At least one operand is a `Tensor`.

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


def _multiply(graph: Graph, shape: Shape, left: Value, right: Value, **_: Any) -> str:
    """XLA compiles a product with flags as a choice, so a false one masks even a NaN."""
    for mask, other in ((left, right), (right, left)):
        if (
            isinstance(mask, Tensor)
            and mask.name in graph.flags
            and mask.shape == shape
            and mask.dtype.kind == "f"
        ):
            return _where(graph, shape, graph.flags[mask.name], np.zeros((), other.dtype), other)
    return _elementwise("Mul", graph, shape, left, right)


def _convert(graph: Graph, shape: Shape, operand: Tensor, *, new_dtype: np.dtype, **_: Any) -> str:
    return graph.cast(operand, new_dtype).name


def _reshape(
    graph: Graph, shape: Shape, operand: Tensor, *, dimensions: Shape | None = None, **_: Any
) -> str:
    return graph.reshape(graph.transpose(operand, dimensions or ()), shape).name


def _same_elements(graph: Graph, shape: Shape, operand: Tensor, **_: Any) -> str:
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
    parts = (graph.each_row(part) for part in operands if part.shape[dimension])
    return graph.node("Concat", *parts, axis=dimension + 1)


def _sum(graph: Graph, shape: Shape, operand: Tensor, *, axes: Shape, **_: Any) -> str:
    """A sum of integers wraps when it is narrowed, as in JAX. onnxruntime would stop at the largest."""
    if not axes:
        return operand.name
    wide = graph.cast(operand, np.int64) if operand.dtype.kind in "iu" else operand
    total = graph.node("ReduceSum", wide, integers(*axes) + 1, keepdims=0)
    return graph.cast(Tensor(total, shape, wide.dtype), operand.dtype).name


def _cumsum(graph: Graph, shape: Shape, operand: Tensor, *, axis: int, reverse: bool) -> str:
    return graph.node("CumSum", operand, np.array(axis + 1, np.int64), reverse=int(reverse))


def _reduce(operator: str, graph: Graph, shape: Shape, operand: Tensor, *, axes: Shape, **_: Any) -> str:
    if not axes:
        return operand.name
    return graph.node(operator, operand, axes=[axis + 1 for axis in axes], keepdims=0)


def _arg_reduce(
    operator: str, graph: Graph, shape: Shape, operand: Tensor, *, axes: Shape, index_dtype: np.dtype
) -> str:
    """As in JAX, the first wins a tie."""
    index = graph.node(operator, operand, axis=axes[0] + 1, keepdims=0)
    return graph.cast(Tensor(index, shape, np.dtype(np.int64)), index_dtype).name


def _take(graph: Graph, shape: Shape, operand: Value, indices: Value) -> str:
    """Reads `indices` in the flattened `operand`."""
    if isinstance(operand, np.ndarray):
        return graph.node("Gather", operand.ravel(), indices)
    flat = graph.reshape(operand, (math.prod(operand.shape),))
    if isinstance(indices, np.ndarray):
        return graph.node("Gather", flat, indices, axis=1)
    taken = graph.node("GatherElements", flat, graph.reshape(indices, (math.prod(shape),)), axis=1)
    return graph.node("Reshape", taken, integers(-1, *shape))


def _add_at(graph: Graph, shape: Shape, *vectors: Value) -> str:
    """To a vector, at some indices, add as many terms."""
    return graph.node("ScatterElements", *map(graph.each_row, vectors), axis=1, reduction="add")


def _dot_general(
    graph: Graph, shape: Shape, left: Value, right: Value, *, dimension_numbers: Any, **_: Any
) -> str:
    """Axes get labels, as in `einsum`: summed and stacked ones share theirs between the two sides."""
    (left_summed, right_summed), (left_stacked, right_stacked) = dimension_numbers
    left_labels = list(range(len(left.shape)))
    shared = dict(zip([*right_summed, *right_stacked], [*left_summed, *left_stacked], strict=True))
    right_labels = [shared.get(axis, len(left_labels) + axis) for axis in range(len(right.shape))]
    free = [label for label in left_labels + right_labels if label not in shared.values()]
    if isinstance(left, np.ndarray):
        left, left_labels, right, right_labels = right, right_labels, left, left_labels
    assert isinstance(left, Tensor)
    if isinstance(right, Tensor):
        subscripts = [
            "".join(chr(ord("a") + label) for label in labels)
            for labels in (left_labels, right_labels, [*left_stacked, *free])
        ]
        return graph.node("Einsum", left, right, equation="z{},z{}->z{}".format(*subscripts))
    return _matmul(graph, left, left_labels, right, right_labels, [*left_stacked, *free])


def _matmul(
    graph: Graph,
    tensor: Tensor,
    labels: list[int],
    weights: np.ndarray,
    weight_labels: list[int],
    result: list[int],
) -> str:
    """The rows join the other free axes, so that each matrix of weights is read once for them all."""
    rows = -1
    sizes = {rows: -1} | dict(zip(labels + weight_labels, tensor.shape + weights.shape, strict=True))
    stacked = [label for label in labels if label in weight_labels and label in result]
    summed = [label for label in labels if label not in result]
    own = [rows, *(label for label in labels if label not in weight_labels)]
    new = [label for label in weight_labels if label not in labels]

    def moved(name: str, old: Sequence[int], order: Sequence[int]) -> str:
        return name if old == order else graph.node("Transpose", name, perm=list(map(old.index, order)))

    stack, depth = [sizes[label] for label in stacked], math.prod(sizes[label] for label in summed)
    matrices = weights.transpose(list(map(weight_labels.index, stacked + summed + new)))
    name = moved(tensor.name, [rows, *labels], stacked + own + summed)
    name = graph.node("Reshape", name, integers(*stack, -1, depth))
    name = graph.node("MatMul", name, matrices.reshape(*stack, depth, -1))
    name = graph.node("Reshape", name, integers(*(sizes[label] for label in stacked + own + new)))
    return moved(name, stacked + own + new, [rows, *result])


UNARY = ("abs", "ceil", "exp", "floor", "log", "neg", "sign", "sqrt", "tanh")
BINARY = ("add", "div", "max", "min", "pow", "sub")
COMPARISONS = {"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"}

RULES: dict[str, Rule] = {
    **{name: partial(_elementwise, name.title()) for name in UNARY + BINARY},
    **{name: partial(_elementwise, operator) for name, operator in COMPARISONS.items()},
    **{name: partial(_logical, name.title()) for name in ("and", "not", "or", "xor")},
    "add_at": _add_at,
    "argmax": partial(_arg_reduce, "ArgMax"),
    "argmin": partial(_arg_reduce, "ArgMin"),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "convert_element_type": _convert,
    "copy": _same_elements,
    "cumsum": _cumsum,
    "dot_general": _dot_general,
    "is_nan": partial(_elementwise, "IsNaN"),
    "mul": _multiply,
    "reduce_max": partial(_reduce, "ReduceMax"),
    "reduce_min": partial(_reduce, "ReduceMin"),
    "reduce_sum": _sum,
    "reshape": _reshape,
    "select_n": _where,
    "squeeze": _same_elements,
    "stop_gradient": _same_elements,
    "take": _take,
    "transpose": _transpose,
}

"""Walks a jaxpr. What depends on no input is computed at once, and the rest becomes nodes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn
from onnx import helper

from ol_jax.export.onnx.primitives import RULES, Graph, Shape, Tensor, Value, untranslatable
from ol_jax.export.onnx.rewrites import REWRITES, corrected
from ol_jax.export.step import Arrays, Shapes

OPSET = 17
CALLS = {"closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "jit": "jaxpr"}
"""The primitives that only call a function, and the parameter that holds it."""


def to_onnx(function: Callable[[Arrays], Arrays], inputs: Shapes, metadata: Mapping[str, str]) -> bytes:
    """Translate a JAX function of one sample into an ONNX model for any number of rows.

    Args:
        function: from named arrays to named arrays.
        inputs: the shape and type of each input, for one sample.
        metadata: stored as the model's properties.

    Returns:
        The serialised model, whose inputs and outputs have the rows on a first axis.

    Examples:
        >>> model = to_onnx(lambda row: {"y": 2 * row["x"]}, {"x": jax.ShapeDtypeStruct((3,), "float32")}, {})
    """
    tensors = {name: Tensor(name, one.shape, one.dtype) for name, one in inputs.items()}
    graph = Graph(list(tensors.values()))
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(inputs)
    outputs = jax.tree.unflatten(jax.tree.structure(shapes), _call(graph, jaxpr, jax.tree.leaves(tensors)))
    # By default the file would claim the newest IR version, which older runtimes refuse.
    model = helper.make_model_gen_version(
        graph.finish("step", outputs), opset_imports=[helper.make_opsetid("", OPSET)], producer_name="ol_jax"
    )
    helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


def _call(graph: Graph, closed: ClosedJaxpr, operands: Sequence[Value], mended: str = "") -> list[Value]:
    """`mended` names the primitive whose edge cases this function sets right, and which it uses plainly."""
    jaxpr = closed.jaxpr
    values: dict[Any, Value] = dict(zip(jaxpr.constvars, map(np.asarray, closed.consts), strict=True))
    values.update(zip(jaxpr.invars, operands, strict=True))

    def read(var: Any) -> Value:
        return np.asarray(var.val, var.aval.dtype) if hasattr(var, "val") else values[var]

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, _apply(graph, eqn, list(map(read, eqn.invars)), mended), strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(graph: Graph, eqn: JaxprEqn, operands: Sequence[Value], mended: str) -> list[Value]:
    name, results = eqn.primitive.name, list[Any](var.aval for var in eqn.outvars)
    if name in CALLS:
        return _call(graph, eqn.params[CALLS[name]], operands, mended)
    if results and not any(result.size for result in results):  # To ONNX, a size of 0 means "as before".
        return [np.zeros(result.shape, result.dtype) for result in results]
    if not any(isinstance(operand, Tensor) for operand in operands):
        return _fold_constants(eqn, operands)
    if rewrite := REWRITES.get(name) or (name != mended and corrected(eqn)):
        shapes = [jax.ShapeDtypeStruct(operand.shape, operand.dtype) for operand in operands]
        jaxpr = jax.make_jaxpr(partial(rewrite, **eqn.params))(*shapes)
        return _call(graph, jaxpr, operands, mended if name in REWRITES else name)
    if name not in RULES:
        raise untranslatable(f"the JAX primitive `{name}`")
    (result,) = results
    return [Tensor(RULES[name](graph, result.shape, *operands, **eqn.params), result.shape, result.dtype)]


def _fold_constants(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Value]:
    function = IN_NUMPY.get(eqn.primitive.name, eqn.primitive.bind)
    with np.errstate(all="ignore"), jax.default_matmul_precision("float32"):
        return list(map(np.asarray, jax.tree.leaves(function(*operands, **eqn.params))))


def _broadcast(array: np.ndarray, *, shape: Shape, broadcast_dimensions: Shape, **_: Any) -> np.ndarray:
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(array, new), shape)


def _without_params(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arrays, **_: function(*arrays)


IN_NUMPY: dict[str, Callable[..., Any]] = {
    "add": _without_params(np.add),
    "broadcast_in_dim": _broadcast,
    "lt": _without_params(np.less),
    "max": _without_params(np.maximum),
    "min": _without_params(np.minimum),
    "mul": _without_params(np.multiply),
    "ne": _without_params(np.not_equal),
    "reshape": lambda array, *, new_sizes, dimensions, **_: array.transpose(
        dimensions or range(array.ndim)
    ).reshape(new_sizes),
    "select_n": lambda which, *cases: np.choose(which, cases),
    "squeeze": lambda array, *, dimensions: array.squeeze(dimensions),
    "transpose": lambda array, *, permutation: array.transpose(permutation),
}
"""JAX would compile each primitive that it folds, so NumPy takes the commonest."""

"""The JAX primitives that ONNX lacks, each as a JAX function of those that it has."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive, Var, jaxpr_as_fun
from jaxtyping import Array, Bool, Float, Int, Shaped

from ol_jax.export.onnx.primitives import untranslatable

_take = Primitive("take")
"""Reads some elements of a flattened array. Every kind of indexing becomes this."""
_take.def_impl(lambda operand, indices: np.asarray(operand).ravel()[np.asarray(indices)])
_take.def_abstract_eval(lambda operand, indices: operand.update(shape=indices.shape))
_add_at = Primitive("add_at")
_add_at.def_abstract_eval(lambda vector, indices, terms: vector)


def _flat_indices(array: Shaped[Array, "..."]) -> Int[np.ndarray, "..."]:
    return np.arange(array.size, dtype=np.int32).reshape(array.shape)


def _slice(
    operand: Shaped[Array, "..."],
    *,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None,
) -> Shaped[Array, "..."]:
    window = tuple(map(slice, start_indices, limit_indices, strides or [1] * operand.ndim))
    return _take.bind(operand, _flat_indices(operand)[window])


def _dynamic_slice(
    operand: Shaped[Array, "..."], *starts: Int[Array, ""], slice_sizes: Sequence[int]
) -> Shaped[Array, "..."]:
    first = _flat_indices(operand)[tuple(map(slice, slice_sizes))]
    return _take.bind(operand, first + _shift(operand, dict(enumerate(starts)), slice_sizes))


def _gather(
    operand: Shaped[Array, "..."],
    indices: Int[Array, "*batch axes"],
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: lax.GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> Shaped[Array, "..."]:
    """An index out of range reads the nearest element or, as in `jnp.take`, the `fill_value`."""
    first = lax.gather(
        _flat_indices(operand), jnp.zeros_like(indices), dimension_numbers, slice_sizes, mode="clip"
    )
    starts = {axis: indices[..., column] for column, axis in enumerate(dimension_numbers.start_index_map)}
    shift = lax.expand_dims(_shift(operand, starts, slice_sizes), dimension_numbers.offset_dims)
    taken = _take.bind(operand, first + shift)
    if mode != lax.GatherScatterMode.FILL_OR_DROP:
        return taken
    lasts = np.array([operand.shape[axis] - slice_sizes[axis] for axis in starts], np.int32)
    fits = jnp.all((indices >= 0) & (indices <= lasts), -1)
    filler = np.array(fill_value, operand.dtype)
    return jnp.where(lax.expand_dims(fits, dimension_numbers.offset_dims), taken, filler)


def _scatter_any(
    flags: Shaped[Array, "..."],
    indices: Int[Array, "*batch 1"],
    updates: Shaped[Array, "..."],
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    mode: lax.GatherScatterMode,
    **_: Any,
) -> Bool[Array, " flags"]:
    """Opset 17 can add while it scatters, but cannot take a maximum, so the true ones are counted."""
    if flags.dtype != bool or flags.ndim != 1 or dimension_numbers.update_window_dims or not indices.size:
        raise untranslatable("`at[...].max` on anything but a vector of flags")
    nearest = _clipped(indices := indices.ravel(), len(flags) - 1)
    counts = updates.ravel() & ((nearest == indices) | (mode == lax.GatherScatterMode.CLIP))
    return _add_at.bind(flags.astype(jnp.int32), nearest, counts.astype(jnp.int32)) > 0


def _clipped(index: Int[Array, "..."], last: int) -> Int[Array, "..."]:
    wide = index.astype(jnp.int32) if index.dtype.itemsize < 4 else index
    return jnp.clip(wide, 0, last).astype(jnp.int32)


def _shift(
    operand: Shaped[Array, "..."], starts: dict[int, Int[Array, "*batch"]], sizes: Sequence[int]
) -> Int[Array, "*batch"]:
    """How far into the flattened `operand` a window of these `sizes` begins."""
    shape = operand.shape
    steps = (
        _clipped(start, shape[axis] - sizes[axis]) * math.prod(shape[axis + 1 :])
        for axis, start in starts.items()
    )
    return sum(steps, jnp.int32(0))


def _scan(*operands: Array, jaxpr: ClosedJaxpr, length: int, **parameters: Any) -> list[Array]:
    """All the steps at once, as for members and dropout samples, where a step at most adds to a total."""
    body = jaxpr.jaxpr
    # JAX 0.11 gives as trees what 0.10 gives as counts.
    if "ft_in" in parameters:
        fixed, carried, scanned = map(len, parameters["ft_in"].unpack())
    else:
        fixed, carried = parameters["num_consts"], parameters["num_carry"]
        scanned = len(operands) - fixed - carried
    totals = operands[fixed : fixed + carried]
    if not all(_only_adds(body, body.invars[fixed + n], body.outvars[n]) for n in range(carried)):
        raise untranslatable("a loop whose steps depend on each other")
    every_step = jax.vmap(jaxpr_as_fun(jaxpr), (None,) * (fixed + carried) + (0,) * scanned, axis_size=length)
    results = every_step(*operands[:fixed], *map(jnp.zeros_like, totals), *operands[fixed + carried :])
    return [
        total + terms.sum(0, total.dtype) for total, terms in zip(totals, results, strict=False)
    ] + results[carried:]


def _only_adds(body: Jaxpr, before: Var, after: Any) -> bool:
    uses = [(eqn.primitive.name, *eqn.outvars) for eqn in body.eqns for var in eqn.invars if var is before]
    reads = [*body.outvars, *(var for eqn in body.eqns for var in eqn.invars)]
    return uses == [("add", after)] and sum(var is before or var is after for var in reads) == 2


def _logistic(logit: Float[Array, "..."], **_: Any) -> Float[Array, "..."]:
    """A runtime's own sigmoid is rough in the tail, where the values of late purchases lie."""
    return 1 / (1 + jnp.exp(-logit))


def _log1p(number: Float[Array, "..."], **_: Any) -> Float[Array, "..."]:
    """Adding 1 would round away most digits of a small number, so its series is summed."""
    series = number * (1 + number * (-1 / 2 + number * (1 / 3 - number / 4)))
    return jnp.where(jnp.abs(number) < 0.03, series, jnp.log(1 + number))


def _power(base: Shaped[Array, "..."], *, y: int) -> Shaped[Array, "..."]:
    """By squaring, as JAX does. `Pow` works in floats, which lose the last digits of an integer."""
    if y < 0:
        return 1 / _power(base, y=-y)
    if y < 2:
        return base if y else jnp.ones_like(base)
    half = _power(base * base, y=y // 2)
    return half * base if y % 2 else half


def _remainder(left: Shaped[Array, "..."], right: Shaped[Array, "..."]) -> Int[Array, "..."]:
    if not jnp.issubdtype(left.dtype, jnp.integer):
        raise untranslatable("the remainder of a division of floats")
    return left - lax.div(left, right) * right


def _any(flags: Bool[Array, "..."], *, axes: Sequence[int], **_: Any) -> Bool[Array, "..."]:
    if flags.dtype != bool:
        raise untranslatable("arithmetic on bits")
    return jnp.max(flags.astype(jnp.int32), axes) > 0


REWRITES: dict[str, Callable[..., Any]] = {
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "integer_pow": _power,
    "is_finite": lambda number: jnp.abs(number) < jnp.inf,
    "log1p": _log1p,
    "logistic": _logistic,
    "ne": lambda left, right: ~(left == right),
    "reduce_and": lambda flags, **parameters: ~_any(~flags, **parameters),
    "reduce_or": _any,
    "rem": _remainder,
    "scan": _scan,
    "scatter-max": _scatter_any,
    "slice": _slice,
    "square": lambda number: number * number,
    "stack": lambda *parts, axis: jnp.concatenate([jnp.expand_dims(part, axis) for part in parts], axis),
}

"""The JAX primitives that ONNX lacks or computes differently, each as a JAX function of those that it has."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive, Var, jaxpr_as_fun
from jaxtyping import Array, Bool, Float, Int, Shaped

from ol_jax.export.onnx.primitives import untranslatable

# The JAX primitives that ONNX lacks, each as a JAX function of those that it has.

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


# The JAX primitives whose counterpart in ONNX differs at the edges: NaN, flags, zero and overflow.
#
# Each is a JAX function that sets those cases right, and uses the primitive itself for the others.

_is_nan = Primitive("is_nan")
_is_nan.def_abstract_eval(lambda number: number.update(dtype=np.dtype(bool), weak_type=False))


def corrected(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """What to translate in place of an equation, as a function of its operands and parameters; or None."""
    name, plain = eqn.primitive.name, eqn.primitive.bind
    kinds = {np.dtype(var.aval.dtype).kind for var in eqn.invars}  # type: ignore[attr-defined]
    if name == "dot_general":
        return _product
    if kinds == {"b"} and name in ON_NUMBERS:
        return partial(_on_flags, plain, eqn.outvars[0].aval.dtype)  # type: ignore[attr-defined]
    if kinds <= {"i", "u"} and name == "div":
        return _quotient
    if "f" in kinds and len(kinds) > 1 and name == "pow":
        return lambda base, exponent: base ** exponent.astype(base.dtype)
    if kinds == {"f"} and name in ("reduce_max", "reduce_min"):
        return partial(_extreme, plain)
    if kinds == {"f"} and name in ("argmax", "argmin"):
        return partial(_place_of_extreme, plain)
    if kinds == {"f"} and name == "convert_element_type" and eqn.params["new_dtype"].kind in "iu":
        return _whole
    return None


ON_NUMBERS = {"argmax", "argmin", "ge", "gt", "le", "lt", "max", "min", "reduce_max", "reduce_min"}
"""ONNX defines these for numbers only."""


def _on_flags(plain: Callable[..., Array], dtype: np.dtype, *flags: Array, **parameters: Any) -> Array:
    return plain(*(own.astype(jnp.int32) for own in flags), **parameters).astype(dtype)


def _product(
    left: Shaped[Array, "..."],
    right: Shaped[Array, "..."],
    *,
    dimension_numbers: Any,
    preferred_element_type: np.dtype | None,
    **_: Any,
) -> Shaped[Array, "..."]:
    """ONNX multiplies only matrices of one type, and none of flags or of narrow integers."""
    dtype = np.dtype(preferred_element_type or jnp.result_type(left, right))
    wide = np.dtype(np.int32) if dtype.kind in "biu" and dtype.itemsize <= 4 else dtype
    return lax.dot_general(left.astype(wide), right.astype(wide), dimension_numbers).astype(dtype)


def _quotient(left: Int[Array, "..."], right: Int[Array, "..."]) -> Int[Array, "..."]:
    """JAX gives -1 for a division by 0, and lets the least integer over -1 wrap. A runtime would crash."""
    minus_one = np.array(-1).astype(right.dtype)
    overflows = (right == minus_one) & (left == np.iinfo(left.dtype).min) & (minus_one < 0)
    return jnp.where(right == 0, minus_one, lax.div(left, jnp.where((right == 0) | overflows, 1, right)))


def _extreme(plain: Callable[..., Array], numbers: Float[Array, "..."], **parameters: Any) -> Array:
    """In JAX, a NaN wins wherever it stands."""
    return jnp.where(_is_nan.bind(numbers).any(parameters["axes"]), np.nan, plain(numbers, **parameters))


def _place_of_extreme(plain: Callable[..., Array], numbers: Float[Array, "..."], **parameters: Any) -> Array:
    is_nan, (axis,) = _is_nan.bind(numbers), parameters["axes"]
    first = lax.argmax(is_nan.astype(jnp.int32), axis, parameters["index_dtype"])
    return jnp.where(is_nan.any(axis), first, plain(numbers, **parameters))


def _whole(number: Float[Array, "..."], *, new_dtype: np.dtype, **_: Any) -> Int[Array, "..."]:
    """JAX gives 0 for a NaN, and the nearest integer for a number out of range. ONNX leaves both open."""
    least, most = (new_dtype.type(end) for end in (np.iinfo(new_dtype).min, np.iinfo(new_dtype).max))
    is_low, is_high = number <= float(least), number >= float(most)
    inside = jnp.where(is_low | is_high | _is_nan.bind(number), 0, number).astype(new_dtype)
    return inside + is_low.astype(new_dtype) * least + is_high.astype(new_dtype) * most

"""The JAX primitives whose counterpart in ONNX differs at the edges: NaN, flags, zero and overflow.

Each is a JAX function that sets those cases right, and uses the primitive itself for the others.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Primitive
from jaxtyping import Array, Float, Int, Shaped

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

"""From the known cells of a sample to the networks' inputs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.backend import Program
from ol_jax.core.tiles import take


class Encoder(NamedTuple):
    """One entry for each input of the networks, which reads one feature and is 0 while that is unknown.

    An input is a clipped line through its cell. That one form gives a z-score, a ramp across a quantile bin,
    and, with no slope, a flag. An input for a category tests for equality instead.
    """

    feature: Int[Array, " inputs"]
    offset: Float[Array, " inputs"]
    slope: Float[Array, " inputs"]
    low: Float[Array, " inputs"]
    high: Float[Array, " inputs"]
    if_empty: Float[Array, " inputs"]
    is_category: Bool[Array, " inputs"]

    @property
    def inputs(self) -> int:
        return self.feature.shape[-1]


def encode(
    encoder: Encoder, cells: Float[Array, "features *states"], known: Bool[Array, "features *states"]
) -> Float[Array, "inputs *states"]:
    # Infinity, which no cell holds, marks the unknown, so that one gather serves cells and mask.
    return jax.vmap(_input)(encoder, take(jnp.where(known, cells, jnp.inf), encoder.feature))


def _input(entry: Encoder, cell: Float[Array, "*states"]) -> Float[Array, "*states"]:
    line = (cell - entry.offset) * entry.slope
    # Unlike `clip`, this drops the NaN that a cell near the limit of float32 can make.
    line = jnp.where(line > entry.high, entry.high, jnp.where(line > entry.low, line, entry.low))
    value = jnp.where(entry.is_category, cell == entry.offset, line)
    return jnp.where(cell == jnp.inf, 0.0, jnp.where(jnp.isnan(cell), entry.if_empty, value))


encode_rows = Program(jax.vmap(encode, (None, 0, None)))
"""Many rows, of which the same features are known."""

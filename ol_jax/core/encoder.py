"""From cells to what a model reads: the inputs of a network, and the bins of a mixture or a forest."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.backend import Program
from ol_jax.core.prices import array_module
from ol_jax.core.tiles import take

# From the known cells of a sample to the networks' inputs.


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


# From cells to the bins that a mixture counts, and to the ordered numbers that trees split.

NO_BIN = -1


class Bins(NamedTuple):
    """These functions take NumPy's arrays as well as JAX's, with any leading axes."""

    cuts: Float[Any, "features cuts"]
    """A value's bin is the number of cuts below it. A feature with fewer bins has infinite ones."""
    gap_bin: Int[Any, " features"]
    """The bin of an empty cell, or `NO_BIN` if that tells nothing."""
    ranks: Float[Any, " categories"]
    """The place of each category in the order of its effect on the label, feature after feature."""
    first_rank: Int[Any, " features"]
    """Where a feature's categories start in `ranks`. The entry before stands for an unseen one."""
    is_category: Bool[Any, " features"]

    @property
    def width(self) -> int:
        return self.cuts.shape[-1] + 1


def ordered(bins: Bins, cells: Float[Any, "*rows features"]) -> Float[Any, "*rows features"]:
    """Each category is replaced by its rank. Numbers and gaps stay."""
    if len(bins.ranks) == 1:
        return cells
    xp = array_module(cells, bins.ranks)
    is_code = bins.is_category & ~xp.isnan(cells)
    place = bins.first_rank + xp.where(is_code, cells, 0).astype(xp.int32)
    return xp.where(is_code, xp.asarray(bins.ranks)[place], cells)


def binned(bins: Bins, cells: Float[Any, "*rows features"]) -> Int[Any, "*rows features"]:
    xp, values = array_module(cells, bins.cuts), ordered(bins, cells)
    return xp.where(xp.isnan(values), bins.gap_bin, xp.sum(values[..., None] > bins.cuts, -1, xp.int32))

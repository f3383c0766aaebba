"""From cells to the bins that a mixture counts, and to the ordered numbers that trees split."""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

from ol_jax.core.prices import array_module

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

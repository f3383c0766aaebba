"""Any column as a few named levels, by which rows are grouped for a reader."""

from itertools import pairwise

import numpy as np
from jaxtyping import Float32, Int

from ol_jax.data.schema import UNSEEN, Feature

MAX_LEVELS, MAX_NUMBERS, RANGES = 12, 6, 4
EMPTY, OTHER = "(empty)", "(other)"

Levels = tuple[Int[np.ndarray, " rows"], list[str]]
"""Each row's place among the names, and those names."""


def levels_of(feature: Feature, cells: Float32[np.ndarray, " rows"]) -> Levels:
    """The commonest categories, each of a few numbers, or else quartiles. Gaps come last."""
    is_filled = ~np.isnan(cells)
    values, counts = np.unique(cells[is_filled], return_counts=True)
    if feature.categories is None and len(values) > MAX_NUMBERS:
        starts = np.unique(np.quantile(cells[is_filled], np.arange(1, RANGES) / RANGES, method="higher"))
        starts = starts[starts > values[0]] if starts[-1] > values[0] else values[1:2]
        places, edges = (
            np.searchsorted(starts, cells, side="right"),
            [_spelled(feature, each) for each in starts],
        )
        names = [
            f"under {edges[0]}",
            *(f"{low} to {high}" for low, high in pairwise(edges)),
            f"{edges[-1]} and over",
        ]
    else:
        seen = (values != UNSEEN) | (feature.categories is None)
        kept = np.sort(values[seen][np.argsort(-counts[seen], kind="stable")[:MAX_LEVELS]])
        places = np.where(np.isin(cells, kept), np.searchsorted(kept, cells), len(kept))
        names = [*(_spelled(feature, each) for each in kept), OTHER]
    used, places = np.unique(np.where(is_filled, places, len(names)), return_inverse=True)
    return places, [[*names, EMPTY][place] for place in used]


def _spelled(feature: Feature, cell: np.float32) -> str:
    value = feature.spelled(cell)
    return (
        value if isinstance(value, str) else np.format_float_positional(cell, 4, fractional=False, trim="-")
    )

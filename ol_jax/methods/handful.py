"""Takes out of a table what only a handful of its rows have, before bins or inputs are fitted to it."""

from dataclasses import replace

import numpy as np

from ol_jax.data.scale import HANDFUL
from ol_jax.data.schema import Rows, Schema

RARE_GAPS, RARE_GAP_SHARE = 20, 0.02


def without_extremes(schema: Schema, rows: Rows) -> Rows:
    """A few values that lie far beyond all others are pulled in, or an edge or a threshold would store them.

    Far is by more than the range of the others.
    """
    cells = rows.cells.copy()
    for feature in np.flatnonzero(~schema.is_category):
        column = cells[:, feature]
        values = column[~np.isnan(column)]
        if (few := min(HANDFUL, (len(values) - 1) // 4)) > 0:
            low, high = np.partition(values, [few, -1 - few])[[few, -1 - few]].astype(np.float64)
            column[column < 2 * low - high], column[column > 2 * high - low] = low, high
    return replace(rows, cells=cells)


def without_rare_gaps(rows: Rows) -> Rows:
    """Gaps that are too few to learn from get no input and no bin, and so are taken as unknown."""
    gaps = np.isnan(rows.cells).sum(0)
    if not len(rare := np.flatnonzero((gaps > 0) & (gaps < min(RARE_GAPS, RARE_GAP_SHARE * len(rows))))):
        return rows
    cells, some = rows.cells.copy(), rows.cells[:, rare]
    cells[:, rare] = np.where(np.isnan(some), np.nanquantile(some, 0.5, 0, method="lower"), some)
    return replace(rows, cells=cells)

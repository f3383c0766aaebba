"""`sample_weight` as copies of rows, which every method can learn from. A row's copies are one group."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Float, Int

from ol_jax.data.split import HELD_OUT_SHARE
from ol_jax.data.table import Table, is_readable
from ol_jax.errors import InputError
from ol_jax.io.frames import column_of

Weights = Float[np.ndarray, " rows"]
Index = Int[np.ndarray, " taken"]

MAX_COPIES, USUAL_COPIES = 10, 3
"""Whole weights are exact counts up to the first mean. Any others are scaled to the second."""
MIN_ORIGINALS = 1 / HELD_OUT_SHARE
"""With fewer, none could be held out."""


def checked_weights(sample_weight: Any, rows: int) -> Weights:
    given = 1.0 if sample_weight is None else sample_weight
    try:
        weights = np.full(rows, given, float) if np.isscalar(given) else column_of(given).astype(float)
    except (TypeError, ValueError):
        raise InputError("sample_weight holds things that are not numbers. Give one for each row.") from None
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has the shape {weights.shape}. Give one for each of {rows:,} rows.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample_weight has a gap, or a negative or infinite weight. Give numbers from 0 up.")
    if not weights.any():
        raise InputError("Every sample weight is zero. Give some rows a weight.")
    return weights


def drawn_rows(table: Table, y: np.ndarray | None, weights: Weights, seed: int, merge: bool = True) -> Index:
    """Each row as often as its weight says, and at least one row of each label.

    With `merge`, rows that were copied beforehand count as one row with their weights added. Otherwise the
    copies of a training row would be held out to validate on.
    """
    rows = np.flatnonzero(weights)
    labels = np.zeros(len(rows), int) if y is None else pd.factorize(y[rows])[0]
    weights, table = weights[rows], table if len(rows) == len(table) else table.take(rows)
    if merge and (originals := _originals(table, labels, np.ptp(weights) > 0)) is not None:
        firsts = np.unique(originals, return_index=True)[1]
        rows, labels, weights = rows[firsts], labels[firsts], np.bincount(originals, weights)
    if not np.ptp(weights):
        return rows
    if (weights % 1).any() or weights.mean() > MAX_COPIES:
        weights = weights * USUAL_COPIES / weights.mean()
    # Systematic resampling: each count is its weight, rounded up or down.
    counts = np.diff(np.floor(np.cumsum(weights) + np.random.default_rng(seed).random()), prepend=0).astype(
        int
    )
    lost = ~np.isin(labels, labels[counts > 0])
    if len(np.unique(labels)) < len(labels) / 2:  # Numbers to predict are no classes.
        counts[np.flatnonzero(lost)[np.unique(labels[lost], return_index=True)[1]]] = 1
    return np.repeat(rows, counts)


def _originals(table: Table, labels: Index, even_if_none: bool) -> Index | None:
    """For each row, the number of its original. The order of the rows does not change these.

    Rows of codes and counts are often equal by chance. They are taken for copies only if a column of
    measurements tells all other rows apart.
    """
    measured = (cells for cells in table.columns.values() if pa.types.is_floating(cells.type))
    if (finest := max(measured, key=lambda cells: len(cells.unique()), default=None)) is None:
        return None
    _, firsts, originals = np.unique(finest.to_numpy(False), return_index=True, return_inverse=True)
    if len(firsts) < MIN_ORIGINALS or (len(firsts) == len(table) and not even_if_none):
        return None
    twins = firsts[originals]
    are_alike = (cells.equals(cells.take(twins)) for cells in table.columns.values() if is_readable(cells))
    return originals if np.array_equal(labels, labels[twins]) and all(are_alike) else None

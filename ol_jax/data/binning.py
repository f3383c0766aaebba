"""Fits bins to training rows."""

import numpy as np
from jaxtyping import Float, Int

from ol_jax.core.bins import NO_BIN, Bins
from ol_jax.data.encoding import Column, label_cuts
from ol_jax.data.schema import Rows, Schema

RARE_ROWS = 10
"""Categories with fewer rows share a rank with the unseen ones, or each would give its rows' labels away."""


def fit_bins(schema: Schema, rows: Rows, weights: Column, most: int, sells_gaps: bool) -> Bins:
    """At most `most` bins for each feature's values, and one for its gaps. All `rows` have a label."""
    targets = np.eye(len(schema.classes))[rows.labels] if rows.values is None else rows.labels[:, None]
    ranks, first_rank, cuts, gap_bin = [0.0], [], [], []
    for feature, column in zip(schema.features, rows.cells.T, strict=True):
        present = ~np.isnan(column)
        values = column[present]
        first_rank.append(0 if feature.categories is None else len(ranks) + 1)
        if feature.categories is not None:
            codes = values.astype(int) + 1
            own = _ranks(codes, len(feature.categories) + 1, targets[present])
            ranks, values = [*ranks, *own], own[codes]
        cuts.append(_cuts(values, rows.labels[present], weights[present], most))
        gap_bin.append(len(cuts[-1]) + 1 if sells_gaps and not present.all() else NO_BIN)
    width = max(*map(len, cuts), *gap_bin, 1)
    table = [np.pad(own.astype(np.float32), (0, width - len(own)), constant_values=np.inf) for own in cuts]
    return Bins(
        np.array(table),
        np.asarray(gap_bin, np.int32),
        np.asarray(ranks, np.float32),
        np.asarray(first_rank, np.int32),
        schema.is_category,
    )


def _ranks(codes: Int[np.ndarray, " rows"], size: int, targets: Float[np.ndarray, "rows targets"]) -> Column:
    """Along the first principal component of the categories' mean targets (Coppersmith et al., 1999)."""
    if not len(codes):
        return np.zeros(size)
    merged = np.where(
        np.bincount(codes, minlength=size) >= min(RARE_ROWS, len(codes) / 100), np.arange(size), 0
    )
    sizes = np.bincount(merged[codes], minlength=size)[:, None]
    sums = np.stack([np.bincount(merged[codes], target, size) for target in (targets - targets.mean(0)).T], 1)
    effects = sums / (sizes + RARE_ROWS)
    axis = np.linalg.svd(effects * np.sqrt(sizes), full_matrices=False).Vh[0]
    return np.argsort(np.argsort(effects @ axis, kind="stable"))[merged].astype(float)


def _cuts(values: Column, labels: Int[np.ndarray, " rows"], weights: Column, bins: int) -> Column:
    """Half of them part the classes best, which quantiles miss in a column that is mostly zeros."""
    distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
    below = np.arange(max(len(distinct) - 1, 0))
    if len(distinct) > bins:
        chosen = np.searchsorted(distinct, [low for low, _ in label_cuts(values, labels, weights, bins // 2)])
        # A value that fills most of the column must not take most of the quantiles.
        shares = np.cumsum(np.minimum(counts, max((len(values) - counts.max()) / bins, 1)))
        levels = np.linspace(0, shares[-1], bins - len(chosen) + 1)[1:-1]
        below = np.intersect1d(below, [*chosen, *np.searchsorted(shares, levels)]).astype(int)
    middles = ((distinct[below] + distinct[below + 1]) / 2).astype(np.float32)
    return np.where(middles < distinct[below + 1], middles, distinct[below])

"""Methods that need no model. They judge each feature alone, and a bundle by its best feature."""

import numpy as np
from jaxtyping import Float
from sklearn.metrics import mutual_info_score

from ol_jax.preprocessing.selection.pool import Pool, Worth
from ol_jax.preprocessing.trees import extra_package

BINS = 10
HIGH_CORRELATION = 0.7


def correlation(pool: Pool) -> Worth:
    """Pearson's, with the number or with any one class. Each category, and being empty, counts too."""
    correlations = np.abs(pool.points.T @ pool.targets) / len(pool.points)
    return pool.best_input(correlations.max(1)) / pool.penalty


def mutual_information(pool: Pool) -> Worth:
    """In nats, less what chance would give. Numbers are cut into quantile bins, and gaps are one more."""
    labels = pool.rows.labels if pool.rows.values is None else _binned(pool.rows.values)
    classes = len(np.unique(labels))

    def information(column: Float[np.ndarray, " rows"], is_category: bool) -> float:
        levels, codes = np.unique(column if is_category else _binned(column), return_inverse=True)
        by_chance = (len(levels) - 1) * (classes - 1) / (2 * len(labels))
        return mutual_info_score(labels, codes) - by_chance

    merits = map(information, pool.rows.cells.T, pool.dataset.schema.is_category)
    return pool.best_feature(np.fromiter(merits, float)) / pool.penalty


def communities(pool: Pool) -> Worth:
    """Louvain's, in the graph of high correlations. Each keeps its feature with the most information."""
    networkx = extra_package("networkx", "`select`")
    points = pool.points * ~pool.standard.is_flag  # Tests that are ordered together are not thereby alike.
    alike = pool.best_input(pool.best_input(np.abs(points.T @ points) / len(points)).T)
    np.fill_diagonal(alike, 0)
    graph = networkx.from_numpy_array(np.where(alike >= HIGH_CORRELATION, alike, 0))
    merits, worth = np.maximum(mutual_information(pool), 1e-12), np.zeros(len(alike))
    for community in networkx.community.louvain_communities(graph, seed=0):
        best = max(sorted(community), key=lambda action: (pool.is_given[action], merits[action]))
        worth[best] = merits[best]
    return np.where(worth > 0, worth, merits - merits.max())


def _binned(column: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    """A value that fills most of the column, such as the zero of a count, leaves bins for the others."""
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(distinct) > BINS:
        shares = np.cumsum(np.minimum(counts, (counts.sum() - counts.max()) / BINS))
        distinct = distinct[np.searchsorted(shares, np.linspace(0, shares[-1], BINS + 1)[1:-1])]
    return np.where(np.isnan(column), -1, np.searchsorted(distinct, column))

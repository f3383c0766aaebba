"""NDCG@k (Järvelin and Kekäläinen, 2002), for tables whose classes are grades of relevance."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from ol_jax.data.names import listing
from ol_jax.data.schema import Rows
from ol_jax.errors import InputError

MAX_GRADE = 31


def grades_of(classes: Sequence[str]) -> Float[np.ndarray, " classes"]:
    try:
        grades = np.array(classes, float)
    except ValueError:
        grades = np.array([np.nan])
    if not ((grades >= 0) & (grades <= MAX_GRADE)).all():
        raise InputError(f"NDCG needs grades from 0 to {MAX_GRADE}, but the classes are {listing(classes)}.")
    return grades


class Ndcg:
    """Scores rankings of some rows within their queries. A query with no relevant row is left out."""

    def __init__(self, rows: Rows, classes: Sequence[str], cutoff: int) -> None:
        if rows.groups is None:
            raise InputError(
                "NDCG needs each row's query. Train with --split-by on that column, on a table that fits "
                "in memory, and keep the column in the rows to evaluate."
            )
        self._gain_of_class = 2 ** grades_of(classes) - 1
        self._gains = self._gain_of_class[rows.labels]
        self._queries = np.unique(rows.groups, return_inverse=True)[1]
        in_order = np.sort(self._queries)
        ranks = np.arange(len(rows)) - np.searchsorted(in_order, in_order)
        self._discounts = np.where(ranks < cutoff, 1 / np.log2(ranks + 2), 0.0)
        self._ideal = self._dcg(self._gains)
        if not self._ideal.any():
            raise InputError("NDCG needs a relevant row, but every grade is 0. Give more rows.")

    def __call__(self, probs: Float[np.ndarray, "rows classes"]) -> Float[np.ndarray, " queries"]:
        """Rows are ranked by their expected gain."""
        counted = self._ideal > 0
        return self._dcg(probs.astype(np.float64) @ self._gain_of_class)[counted] / self._ideal[counted]

    def _dcg(self, scores: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " queries"]:
        """Tied rows share their gains, so that the table's order plays no part."""
        order = np.lexsort((-scores, self._queries))
        queries, scores = self._queries[order], scores[order]
        ties = np.cumsum(np.r_[False, (np.diff(queries) != 0) | (np.diff(scores) != 0)])
        shared = np.bincount(ties, self._gains[order]) / np.bincount(ties)
        return np.bincount(queries, shared[ties] * self._discounts)

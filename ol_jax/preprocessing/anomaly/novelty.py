"""Whether a sample is unlike the training rows, from its known cells alone."""

from collections import defaultdict

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.data.encoding import Points, Standardiser
from ol_jax.data.schema import UNSEEN, Schema

Flags = Bool[np.ndarray, "rows features"]

FALSE_ALARM_RATE = 0.01
PROBES, MAX_LANDMARKS, NEIGHBOUR = 300, 700, 3


class NoveltyDetector:
    """By distance to the k-th nearest of some training rows (landmarks), against that of others (probes).

    Both are seen through the sample's own known features, so the rate of false alarms does not depend on
    which were bought, or how many.
    """

    def __init__(self, schema: Schema, past: Float[np.ndarray, "rows features"]) -> None:
        self._standardise, self._is_category = Standardiser(schema, past, open=True), schema.is_category
        self._had_gaps, self._had_unseen = np.isnan(past).any(0), self._is_unseen(past).any(0)
        drawn = np.random.default_rng(0).permutation(len(past))[: PROBES + MAX_LANDMARKS]
        probes = len(drawn) * PROBES // (PROBES + MAX_LANDMARKS)
        self._probes, self._landmarks = np.split(self._standardise(past[drawn]), [max(probes, 1)])

    def unusual(self, cells: Float[np.ndarray, "rows features"], known: Flags) -> Bool[np.ndarray, " rows"]:
        """Farther out than 99% of ordinary rows, or with a gap or a category that the column never had."""
        cells = np.where(known, cells, np.float32(0))
        novel = (np.isnan(cells) & ~self._had_gaps) | (self._is_unseen(cells) & ~self._had_unseen)
        flags, points, alike = novel.any(1), self._standardise(cells), defaultdict(list)
        for row, own in enumerate(known):
            alike[own.tobytes()].append(row)
        for rows in alike.values():
            inputs = known[rows[0], self._standardise.feature]
            usual = np.quantile(self._distances(self._probes, inputs), 1 - FALSE_ALARM_RATE, method="higher")
            flags[rows] |= self._distances(points[rows], inputs) > usual
        return flags

    def _is_unseen(self, cells: Float[np.ndarray, "rows features"]) -> Flags:
        return self._is_category & (cells == UNSEEN)

    def _distances(self, points: Points, inputs: Bool[np.ndarray, " inputs"]) -> Float[np.ndarray, " rows"]:
        from scipy.spatial.distance import cdist  # Most predictions never need this slow import.

        rank = min(NEIGHBOUR, len(self._landmarks)) - 1
        squares = cdist(points[:, inputs], self._landmarks[:, inputs], "sqeuclidean")
        return np.partition(squares, rank, axis=1)[:, rank]

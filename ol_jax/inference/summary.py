"""Made-up rows that stand in for a table, so that a model can set thresholds and explain without real ones.

Each stand-in takes each of its cells from one of ten similar rows. Numbers are then coarsened, so that each
value stands for at least six rows.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32, Int, Int32, UInt16

from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import NO_LABEL, Rows

NEIGHBOURS = 10
ROWS_A_LEVEL = 6
MAX_SOURCES = 5000
MIN_ROWS, MAX_ROWS, MAX_CELLS = 1024, 2560, 120_000


class Summary(NamedTuple):
    """The first half of the stand-ins has the table's mix of classes. The second has more of the rare."""

    levels: Float32[np.ndarray, "features levels"]
    codes: UInt16[np.ndarray, "stand_ins features"]
    """Each cell's place among its feature's `levels`."""
    picks: Int32[np.ndarray, " rows"]
    labels: Int32[np.ndarray, " rows"]
    """The stand-ins that serve as validation rows, some of them several times, and the class of each."""

    @property
    def cells(self) -> Float32[np.ndarray, "stand_ins features"]:
        return self.levels[np.arange(len(self.levels)), self.codes]

    @property
    def past(self) -> Float32[np.ndarray, "some features"]:
        """In place of `Rows.past`."""
        return self.cells[: len(self.codes) // 2]

    @property
    def validation(self) -> Rows:
        return Rows(self.cells[self.picks], self.labels, np.arange(len(self.picks)).astype(str))


def draw_summary(dataset: Dataset) -> Summary:
    """From the training and validation rows. Each stand-in is picked once, with its neighbours' class."""
    rng, rows = np.random.default_rng(0), Rows.concatenate([dataset.train, dataset.validation])
    rows = rows.take(rows.labels != NO_LABEL).sample(MAX_SOURCES)
    features = rows.cells.shape[1]
    half = np.clip(min(MAX_CELLS // features, 8 * len(rows)), MIN_ROWS, MAX_ROWS) // 2
    rarity = 1 / np.bincount(rows.labels)[rows.labels]
    anchors = np.concatenate([evenly(np.ones(len(rows)), half), evenly(rarity, half)])
    anchors[:half] = rng.permutation(anchors[:half])
    neighbours = _neighbours(rows, anchors)
    donors = np.take_along_axis(neighbours, rng.integers(neighbours.shape[1], size=(2 * half, features)), 1)

    levels, codes = np.full((features, 0), np.nan, np.float32), np.zeros(donors.shape, np.uint16)
    for feature, (column, is_category) in enumerate(
        zip(rows.cells.T, dataset.schema.is_category, strict=True)
    ):
        drawn = column[donors[:, feature]]
        drawn = drawn if is_category else _as_spread(drawn, column, rng)
        values, codes[:, feature] = np.unique(drawn, return_inverse=True)
        levels = np.pad(levels, [(0, 0), (0, max(len(values) - levels.shape[1], 0))])
        levels[feature, : len(values)] = values
    return Summary(levels, codes, np.arange(2 * half, dtype=np.int32), rows.labels[anchors])


def evenly(weights: Float[np.ndarray, " rows"], count: int) -> Int[np.ndarray, " count"]:
    """Systematic resampling: each row is taken in proportion to its weight, to within one."""
    return np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count * weights.sum())


def _neighbours(rows: Rows, anchors: Int[np.ndarray, " anchors"]) -> Int[np.ndarray, "anchors neighbours"]:
    """The nearest by ranks and gaps. A class with too few rows borrows from the others."""
    from scipy.stats import rankdata

    gaps = np.isnan(rows.cells)
    ranks = rankdata(np.nan_to_num(rows.cells, nan=np.inf), axis=0) / np.maximum((~gaps).sum(0), 1)
    points = np.hstack([np.where(gaps, 0.5, ranks), gaps[:, gaps.any(0)] / 2]).astype(np.float32)
    distances = np.sum(points**2, 1) - 2 * points[anchors] @ points.T
    distances += np.float32(points.shape[1]) * (rows.labels[anchors, None] != rows.labels)
    count = min(NEIGHBOURS, len(rows))
    return np.sort(np.argpartition(distances, count - 1, axis=1)[:, :count], axis=1)


def _as_spread(
    drawn: Float32[np.ndarray, " stand_ins"], column: Float32[np.ndarray, " rows"], rng: np.random.Generator
) -> Float32[np.ndarray, " stand_ins"]:
    """Keeps the order of the drawn values, and gives them the column's quantiles, a few rows apart.

    Central rows are the neighbours of many, so the drawn values themselves lack the tails.
    """
    values, usual = (np.sort(each[~np.isnan(each)]) for each in (column, drawn[: len(drawn) // 2]))
    if not (count := len(values) // ROWS_A_LEVEL) or not len(usual):
        return np.full_like(drawn, np.nan)
    middles = ((np.arange(count) + 0.5) * len(values) / count).astype(int)
    levels = (values[middles - 1].astype(np.float64) + values[middles]) / 2
    levels = np.round(levels) if (values == np.round(values)).all() else levels
    ranks = rng.uniform(np.searchsorted(usual, drawn, "left"), np.searchsorted(usual, drawn, "right"))
    places = np.minimum((ranks / len(usual) * count).astype(int), count - 1)
    return np.where(np.isnan(drawn), np.nan, levels[places]).astype(np.float32)

"""The best question that each feature allows of some rows, and the loss by which questions are judged."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csc_array

from ol_jax.data.scale import HANDFUL
from ol_jax.data.schema import UNSEEN, Feature
from ol_jax.inference.model import Cells, Model
from ol_jax.methods.flowchart.thresholds import round_cuts
from ol_jax.methods.flowchart.tree import ANY_VALUE, Question

Sums = Float[np.ndarray, "*sets sums"]
"""Of some rows: how many are real, their weight, and their weighted targets."""

ROUNDER = 0.004
"""A threshold must gain this share more than one that is a step rounder."""
TINY = 1e-12


class Loss:
    """The squared error of the probabilities, or of a number, and for classes also the cost of errors."""

    def __init__(self, model: Model) -> None:
        self._costs = None
        if scale := model.schema.scale:
            self._stakes = model.class_weights.astype(float)
            self._targets = (scale.ranges.means[:, None] - scale.lowest) / (scale.highest - scale.lowest)
        else:
            regrets = model.error_costs - model.error_costs.min(1, keepdims=True)
            self._stakes = np.maximum(regrets.sum(1, dtype=float) / max(len(regrets) - 1, 1), TINY)
            self._targets, self._costs = np.eye(len(regrets)), regrets / self._stakes[:, None]

    def sums(
        self, masses: Float[np.ndarray, "rows classes"], is_real: Bool[np.ndarray, " rows"] | bool = True
    ) -> Sums:
        masses = masses * self._stakes
        return np.c_[np.broadcast_to(is_real, len(masses)), masses.sum(1), masses @ self._targets]

    def __call__(self, rows: Sums, fitted: Sums | None = None) -> Float[np.ndarray, "*sets"]:
        """Of the answer that suits the rows `fitted`, by default the same ones. It leaves out a constant."""
        totals = rows[..., 2:]
        if fitted is None:
            squares = -np.einsum("...c,...c", totals, totals) / np.maximum(rows[..., 1], TINY)
            return squares if self._costs is None else squares + (totals @ self._costs).min(-1)
        means = fitted[..., 2:] / np.maximum(fitted[..., 1:2], TINY)
        squares = np.sum(means * (rows[..., 1:2] * means - 2 * totals), -1)
        if self._costs is None:
            return squares
        return squares + np.sum(totals * self._costs.T[np.argmin(means @ self._costs, -1)], -1)

    def at_stake(self, masses: Float[np.ndarray, "rows classes"]) -> float:
        """What knowing each row's class would save."""
        classes = self.sums(np.diag(masses.sum(0)))
        return max(float(self(classes.sum(0)) - self(classes).sum()), TINY)


class Bin(NamedTuple):
    """Some values of a feature. A question says yes to the bins of a column up to one of them."""

    question: Question | None
    """None for what no question names: an unseen category, an empty cell, and one that cannot be had."""
    discount: float = 1.0


class Questions:
    """The rows in bins. A category has two columns, which list its values from opposite ends.

    Args:
        lacks: the cells that cannot be had.
        least: the fewest real rows on either side of a question.
    """

    def __init__(
        self,
        features: dict[int, Feature],
        cells: Cells,
        lacks: Bool[np.ndarray, "rows features"],
        sums: Sums,
        loss: Loss,
        least: int,
    ) -> None:
        self.sums, self._loss, self._least = sums, loss, least
        self._bins, columns, codes = list[Bin](), list[tuple[int, int, int]](), []
        for number, feature in features.items():
            column = cells[:, number]
            bins, places = (_of_category if feature.categories is not None else _of_number)(
                number, feature, column, sums
            )
            places = np.where(np.isnan(column), len(bins) + lacks[:, number], places)
            for sign in (0,) if feature.categories is None else (1, -1):
                codes.append(len(self._bins) + places)
                columns.append((number, sign, len(bins) + 2))
                self._bins += [*bins, Bin(None), Bin(None)]
        self.features, signs, sizes = np.array(columns).T
        self._codes = np.stack(codes, 1).astype(np.int32)
        self._column, self._sign = np.repeat(np.arange(len(sizes)), sizes), np.repeat(signs, sizes)
        self._ends, self._starts = np.cumsum(sizes), np.cumsum(sizes) - sizes
        self._is_named = np.array([own.question is not None for own in self._bins])
        self._discounts = np.array([own.discount for own in self._bins])

    def best(
        self, rows: Int[np.ndarray, " some"]
    ) -> tuple[Float[np.ndarray, " columns"], Callable[[int], Question]]:
        """The most that a question of each column lowers the loss, and a function that gives the question."""
        codes, column = self._codes[rows], self._column
        starts = np.arange(0, codes.size + 1, codes.shape[1], dtype=np.int32)
        bins = (
            csc_array((np.ones(codes.size), codes.ravel(), starts), (len(column), len(rows)))
            @ self.sums[rows]
        )
        whole = bins[: self._ends[0]].sum(0)
        empty, answered = bins[self._ends - 2][column], whole - bins[self._ends - 1]
        order, is_named = self._in_order(bins, whole)
        listed = np.cumsum(bins[order], 0) - column[:, None] * whole
        yes = np.stack([listed, listed + empty])
        no = answered[column] - yes
        gains = self._loss(answered)[column] - self._loss(yes) - self._loss(no)
        # Empty cells that are too few to learn from go with most rows.
        is_most = 2 * listed[:, 0] > answered[column, 0] - empty[:, 0]
        is_fit = (empty[:, 0] >= HANDFUL) | np.stack([~is_most, is_most])
        is_fit &= is_named & (np.minimum(yes[..., 0], no[..., 0]) >= self._least)
        # Of two ways to word a question, the one that lists the rarer categories wins.
        gains = np.where(is_fit, gains * (self._discounts - 1e-6 * (self._sign != 0) * is_most), 0)

        def question(number: int) -> Question:
            start, own = self._starts[number], gains[:, column == number]
            if_empty, last = np.unravel_index(own.argmax(), own.shape)
            named: list[Question] = [
                each for at in order[start : start + last + 1] if (each := self._bins[at].question)
            ]
            categories = sorted(code for each in named for code in each.categories)
            return named[-1]._replace(categories=tuple(categories), if_empty=bool(if_empty))

        return np.maximum.reduceat(gains.max(0), self._starts), question

    def _in_order(
        self, bins: Sums, whole: Sums
    ) -> tuple[Int[np.ndarray, " bins"], Bool[np.ndarray, " bins"]]:
        """Categories go by the target that they tell most of. A rare one is not named, so it is a no."""
        if not self._sign.any():
            return np.arange(len(bins)), self._is_named
        shifts = bins[:, 2:] / np.maximum(bins[:, 1:2], TINY) - whole[2:] / max(whole[1], TINY)
        told = np.add.reduceat(bins[:, 1:2] * shifts**2, self._starts).argmax(1)
        is_named = self._is_named & ((self._sign == 0) | (bins[:, 0] >= HANDFUL))
        keys = np.where(is_named, self._sign * shifts[np.arange(len(bins)), told[self._column]], np.inf)
        order = np.lexsort((keys, self._column))
        return order, is_named[order]


Binned = tuple[Sequence[Bin], Int[np.ndarray, " rows"]]


def _of_category(number: int, feature: Feature, cells: Float[np.ndarray, " rows"], sums: Sums) -> Binned:
    count = len(feature.categories or ())
    bins = [*(Bin(Question(number, categories=(code,))) for code in range(count)), Bin(None)]
    return bins, np.where((cells == UNSEEN) | np.isnan(cells), count, cells).astype(int)


def _of_number(number: int, feature: Feature, cells: Float[np.ndarray, " rows"], sums: Sums) -> Binned:
    """From the highest down. A threshold that many cells lie on is tried on both sides of them."""
    is_real = sums[:, 0] > 0
    edges, bins = [], []
    for cut, fineness in sorted(round_cuts(feature, cells[is_real], sums[is_real, 1]).items(), reverse=True):
        for is_strict in (True, False) if np.sum(cells[is_real] == cut) >= HANDFUL else (False,):
            edges.append(np.nextafter(cut, np.float32(np.inf)) if is_strict else cut)
            bins.append(
                Bin(Question(number, float(cut), is_strict), 1 - ROUNDER * fineness - 1e-6 * is_strict)
            )
    places = len(edges) - np.searchsorted(np.array(edges[::-1], np.float32), cells, "right")
    return [*bins, Bin(Question(number, ANY_VALUE))], places

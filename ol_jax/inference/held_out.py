"""Which rows a model learns from, which choose among its variants, and which are kept for its guarantees.

With `holdout`, half of the validation rows choose nothing. With `cross_fit`, the validation rows join the
folds, and every row is judged by the one member that neither learned from it nor was chosen by it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Int

from ol_jax.core.settings import Settings
from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace

MIN_TO_HALVE = 40
"""Fewer validation rows than this would guarantee nearly nothing, so all of them choose."""
MOST_APART, PURCHASES_APART = 5000, 200_000
"""The most rows that are kept apart, and the most purchases that one pass over them is to take."""
NO_FOLD = -1


@dataclass(frozen=True)
class HeldOut:
    """Labelled rows that a model did not learn from or, in turn, that each of its members did not."""

    rows: Rows
    folds: Int[np.ndarray, " rows"] | None = None
    """In rising order."""

    def parts(self, model: Model) -> Iterator[tuple[Model, Rows]]:
        """The rows, in order, with the model that is to answer for them."""
        if self.folds is None:
            yield model, self.rows
        else:
            yield from (
                (model.members[own], self.rows.take(self.folds == own)) for own in np.unique(self.folds)
            )

    def trace(self, model: Model, run: Callable[[Model, Rows], Trace]) -> Trace:
        return Trace.concatenate([run(*part) for part in self.parts(model)])

    def traces(self, model: Model, budgets: list[float]) -> list[Trace]:
        """One under each budget."""
        each = (own.run_budgets(rows.cells, budgets) for own, rows in self.parts(model))
        return [*map(Trace.concatenate, zip(*each, strict=True))]

    def take(self, index: np.ndarray | slice) -> "HeldOut":
        return HeldOut(self.rows.take(index), None if self.folds is None else self.folds[index])

    def sample(self, most: int) -> "HeldOut":
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.rows))[:most]))


def for_fitting(dataset: Dataset, settings: Settings) -> Dataset:
    """The table as training may see it."""
    if settings.cross_fit:
        return replace(dataset, train=Rows.concatenate([dataset.train, dataset.validation]))
    return choosing(dataset) if settings.holdout else dataset


def choosing(dataset: Dataset) -> Dataset:
    """Without the validation rows that are kept apart, or any that share a group with one."""
    units = _units(dataset.validation)
    return replace(dataset, validation=dataset.validation.take(~np.isin(units, units[_apart(dataset)])))


def judging(dataset: Dataset, settings: Settings) -> HeldOut:
    """The rows that calibrate a trained model, and that its thresholds are set by."""
    seen = for_fitting(dataset, settings)
    if not settings.cross_fit:
        return HeldOut(seen.validation)
    folds = folds_of(seen.train.labels, settings)[0]
    order = np.argsort(folds, kind="stable")[np.sum(folds == NO_FOLD) :]
    return HeldOut(seen.train.take(order), folds[order])


def kept_apart(dataset: Dataset, settings: Settings) -> HeldOut:
    """The rows that a guarantee rests on. A model that kept none apart has only its validation rows."""
    if settings.cross_fit or not settings.holdout:
        return judging(dataset, settings).sample(MOST_APART)
    return HeldOut(dataset.validation.take(_apart(dataset)))


def folds_of(
    labels: Int[np.ndarray, " rows"], settings: Settings
) -> tuple[Int[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
    """Each row's fold, and whether it is in the first half of that. Each class is dealt evenly.

    Rows with no label, and all rows when there is one fold, have `NO_FOLD`.
    """
    shuffled = np.random.default_rng(settings.seed).permutation(np.flatnonzero(labels != NO_LABEL))
    turns = np.full(len(labels), NO_FOLD)
    if settings.folds > 1:
        turns[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(shuffled))
    return np.where(turns == NO_FOLD, NO_FOLD, turns % settings.folds), turns // settings.folds % 2 == 0


def _apart(dataset: Dataset) -> Int[np.ndarray, " some"]:
    """One validation row from each of up to half of the groups, so that the rows are independent."""
    shuffled = np.random.default_rng(1).permutation(len(dataset.validation))
    firsts = np.unique(_units(dataset.validation)[shuffled], return_index=True)[1]
    most = min(MOST_APART, PURCHASES_APART // min(len(dataset.prices.actions), 150), len(firsts) // 2)
    picked = np.random.default_rng(2).permutation(firsts)[: most * (len(firsts) >= MIN_TO_HALVE)]
    return np.sort(shuffled[picked])


def _units(rows: Rows) -> np.ndarray:
    return rows.ids if rows.groups is None else rows.groups

"""The actions to select from, and the score of boosted trees that are given a subset of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from sklearn.metrics import accuracy_score, balanced_accuracy_score, r2_score
from sklearn.preprocessing import StandardScaler

from ol_jax.data.dataset import Dataset
from ol_jax.data.encoding import Points, Standardiser
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.errors import InputError
from ol_jax.preprocessing.imbalance import is_imbalanced
from ol_jax.preprocessing.trees import Examples, fit_trees

Subset = Bool[np.ndarray, " actions"]
Columns = Float[np.ndarray, "rows columns"]

MAX_ROWS, MAX_CELLS, MAX_SCORED_ROWS = 50_000, 10_000_000, 10_000
EARLY_STOPPING_SHARE = 0.15
TREE_SETTINGS = {"num_leaves": 16, "learning_rate": 0.15, "max_bin": 63}
MAX_TREES = 1000
"""For all classes together."""


class SubsetScore(NamedTuple):
    size: int
    """In purchases or, for PCA, in components."""
    cost: float
    validation: float
    test: float | None
    loss: float
    """The log loss or squared error on the validation rows."""


@dataclass(frozen=True, eq=False)
class Candidates:
    """The labelled training rows and the prices. Actions are ranked, so a bundle is kept or dropped whole."""

    dataset: Dataset
    price_weight: float = 0.0
    _scores: dict[bytes, SubsetScore] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.dataset.prices.more:
            raise InputError(
                "Selection keeps or drops each bundle, so bundles must not overlap. Leave it out."
            )

    @cached_property
    def rows(self) -> Rows:
        train = self.dataset.train
        return train.take(train.labels != NO_LABEL).sample(min(MAX_ROWS, MAX_CELLS // train.cells.shape[1]))

    @property
    def action_of(self) -> Int[np.ndarray, " features"]:
        return self.dataset.prices.on_host.action_of

    @property
    def always_kept(self) -> Subset:
        """The free and the required actions."""
        prices = self.dataset.prices.on_host
        return prices.required | (prices.full == 0)

    @cached_property
    def penalty(self) -> Float[np.ndarray, " actions"]:
        """What an importance is divided by: the price over the least one, to the power of `price_weight`."""
        full = self.dataset.prices.on_host.full
        relative = full / full.min(where=full > 0, initial=2**30)
        return np.where(self.always_kept, 1, relative) ** self.price_weight

    @cached_property
    def standardiser(self) -> Standardiser:
        return Standardiser(self.dataset.schema, self.rows.cells)

    @cached_property
    def points(self) -> Points:
        """The rows, with every input as a z-score."""
        return StandardScaler().fit_transform(self.standardiser(self.rows.cells))

    @cached_property
    def targets(self) -> Float[np.ndarray, "rows outputs"]:
        """The number, or a flag for each class, as z-scores."""
        labels, values = self.rows.labels, self.rows.values
        columns = labels[:, None] == np.unique(labels) if values is None else values[:, None]
        return StandardScaler().fit_transform(columns.astype(np.float64))

    @property
    def metric(self) -> str:
        if self.dataset.schema.scale:
            return "R²"
        return "balanced accuracy" if is_imbalanced(self.dataset.class_sizes) else "accuracy"

    def max_by_action(
        self, values: Float[np.ndarray, "inputs *more"], of_features: bool = False
    ) -> Float[np.ndarray, "actions *more"]:
        """The largest of the `values` of each action's inputs, or of its features, and at least 0."""
        actions = self.action_of if of_features else self.action_of[self.standardiser.feature]
        largest = np.zeros((len(self.penalty), *values.shape[1:]))
        np.maximum.at(largest, actions, values)
        return largest

    def cost(self, subset: Subset) -> float:
        prices = self.dataset.prices
        return prices.money(prices.most_for(subset, owned=prices.on_host.full == 0))

    def boost(self, columns: Columns, is_category: Bool[np.ndarray, " columns"]) -> Any:
        """A booster on some `columns` of `rows`, of which a share is held out for early stopping."""
        schema = self.dataset.schema
        targets = self.rows.labels if self.rows.values is None else self.targets[:, 0]
        held_out = np.random.default_rng(0).permutation(len(columns)) < EARLY_STOPPING_SHARE * len(columns)
        training, stopping = (Examples(columns[part], targets[part]) for part in (~held_out, held_out))
        classes = None if schema.scale else len(schema.classes)
        rounds = int(np.clip(MAX_TREES // (classes or 1), 30, 300))
        return fit_trees(training, stopping, is_category, classes, rounds, TREE_SETTINGS)

    def score(self, subset: Subset) -> SubsetScore:
        if (key := subset.tobytes()) not in self._scores:
            features = subset[self.action_of]
            is_category = self.dataset.schema.is_category[features]
            scores = self._fit_and_score(lambda rows: rows.cells[:, features], is_category)
            self._scores[key] = SubsetScore(int(subset.sum()), self.cost(subset), *scores)
        return self._scores[key]

    def score_pca(self, counts: Sequence[int]) -> list[SubsetScore]:
        """For each number of components. Even one reads every feature that varies, and costs as much."""
        points = self.standardiser(self.rows.cells)
        axes = np.linalg.eigh(np.atleast_2d(np.cov(points, rowvar=False)))[1][:, ::-1]
        cost = self.cost(self.always_kept | (self.max_by_action(points.std(0)) > 0))

        def score(count: int) -> SubsetScore:
            first, is_category = axes[:, :count], np.zeros(count, bool)
            scores = self._fit_and_score(lambda rows: self.standardiser(rows.cells) @ first, is_category)
            return SubsetScore(count, cost, *scores)

        return [score(count) for count in sorted({min(count, len(axes)) for count in counts})]

    def _fit_and_score(
        self, columns_of: Callable[[Rows], Columns], is_category: Bool[np.ndarray, " columns"]
    ) -> tuple[float, float | None, float]:
        """The `metric` on validation and on test rows, and the validation loss."""
        dataset, booster = self.dataset, self.boost(columns_of(self.rows), is_category)

        def score_and_loss(rows: Rows) -> tuple[float, float]:
            rows = rows.sample(MAX_SCORED_ROWS)
            outputs = booster.predict(columns_of(rows), num_threads=1)
            if (values := self.rows.values) is not None:
                predicted = values.mean(dtype=np.float64) + values.std(dtype=np.float64) * outputs
                return r2_score(rows.values, predicted), np.mean((predicted - rows.values) ** 2)
            probs = np.c_[1 - outputs, outputs] if outputs.ndim == 1 else outputs
            loss = -np.log(np.minimum(probs[np.arange(len(rows)), rows.labels] + 1e-4, 1)).mean()
            if self.metric == "accuracy":
                return accuracy_score(rows.labels, probs.argmax(1)), loss
            predicted = np.argmax(probs / np.maximum(dataset.class_sizes, 1), axis=1)
            return balanced_accuracy_score(rows.labels, predicted), loss

        validation, loss = score_and_loss(dataset.validation)
        return validation, score_and_loss(dataset.test)[0] if len(dataset.test) else None, loss

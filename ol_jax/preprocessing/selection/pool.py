"""What a method of selection may look at: labelled training rows, and the prices."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.data.standard import Points, Standardiser
from ol_jax.preprocessing.trees import Examples, fit_trees

Worth = Float[np.ndarray, " actions"]
"""Higher for an action that is better to keep, and not above 0 for one that the method rejects."""

MAX_ROWS, MAX_CELLS = 50_000, 10_000_000
STOPPING_SHARE = 0.15
TREES = {"num_leaves": 16, "learning_rate": 0.15, "max_bin": 63}
MAX_TREES = 1000
"""For all classes together."""


@dataclass(frozen=True, eq=False)
class Pool:
    """Methods rank actions, so a bundle is kept or dropped whole."""

    dataset: Dataset
    price_weight: float = 0.0

    @cached_property
    def rows(self) -> Rows:
        train = self.dataset.train
        return train.take(train.labels != NO_LABEL).sample(min(MAX_ROWS, MAX_CELLS // train.cells.shape[1]))

    @property
    def action_of(self) -> Int[np.ndarray, " features"]:
        return self.dataset.prices.on_host.action_of

    @property
    def is_given(self) -> Bool[np.ndarray, " actions"]:
        """Free and required actions are always kept."""
        prices = self.dataset.prices.on_host
        return prices.required | (prices.full == 0)

    @cached_property
    def penalty(self) -> Float[np.ndarray, " actions"]:
        """What an action's merit is divided by: its price over the least one, to the power of the weight."""
        full = self.dataset.prices.on_host.full
        return np.where(self.is_given, 1, full / full.min(where=full > 0, initial=2**30)) ** self.price_weight

    @cached_property
    def standard(self) -> Standardiser:
        return Standardiser(self.dataset.schema, self.rows.cells)

    @cached_property
    def points(self) -> Points:
        """The rows, with every input scaled to a mean of 0 and a spread of 1."""
        return _z_scores(self.standard(self.rows.cells))

    @cached_property
    def targets(self) -> Float[np.ndarray, "rows outputs"]:
        """Likewise: the number, or a flag for each class."""
        if self.rows.values is not None:
            return _z_scores(self.rows.values[:, None].astype(np.float64))
        return _z_scores((self.rows.labels[:, None] == np.unique(self.rows.labels)).astype(np.float64))

    def best_input(self, merits: Float[np.ndarray, "inputs *more"]) -> Float[np.ndarray, "actions *more"]:
        return self._largest(self.action_of[self.standard.feature], merits)

    def best_feature(self, merits: Float[np.ndarray, " features"]) -> Float[np.ndarray, " actions"]:
        return self._largest(self.action_of, merits)

    def boost(
        self, cells: Float[np.ndarray, "rows columns"], is_category: Bool[np.ndarray, " columns"]
    ) -> Any:
        """Trees on some columns for `rows`. A share of those rows only says when to stop."""
        schema = self.dataset.schema
        targets = self.rows.labels if self.rows.values is None else self.targets[:, 0]
        stops = np.random.default_rng(0).permutation(len(cells)) < STOPPING_SHARE * len(cells)
        training, stopping = (Examples(cells[part], targets[part]) for part in (~stops, stops))
        classes = None if schema.scale else len(schema.classes)
        rounds = int(np.clip(MAX_TREES // (classes or 1), 30, 300))
        return fit_trees(training, stopping, is_category, classes, rounds, TREES)

    def _largest(self, actions: Int[np.ndarray, " n"], merits: np.ndarray) -> np.ndarray:
        largest = np.zeros((len(self.is_given), *merits.shape[1:]))
        np.maximum.at(largest, actions, merits)
        return largest


def _z_scores(columns: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
    spreads = columns.std(0)
    return (columns - columns.mean(0)) / np.where(spreads > 1e-9 * np.abs(columns).max(0), spreads, np.inf)

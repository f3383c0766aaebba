"""The books of one live sample: what was ordered, what came back, and what it cost."""

import copy
from typing import Self

import numpy as np
from jaxtyping import Bool

from ol_jax.core.env import State
from ol_jax.inference.model import Model


class Ledger:
    """An order is charged when its first value arrives. A value that was not ordered costs nothing."""

    def __init__(self, model: Model, budget: int) -> None:
        features = len(model.schema.features)
        self.prices, self.budget = model.prices, budget
        self._sells_gaps = model.settings.gaps == "charged"
        self._action_of = model.prices.on_host.action_of
        self.cells = np.full(features, np.nan, np.float32)
        self.answered = np.zeros(features, bool)
        self.unavailable = np.zeros(features, bool)
        self.paid: dict[int, int] = {}
        """The units paid for each action, in the order bought."""
        self.ordered: list[int] = []

    @property
    def spent(self) -> int:
        return sum(self.paid.values())

    @property
    def owned(self) -> Bool[np.ndarray, " actions"]:
        owned = self.prices.on_host.full == 0
        owned[list(self.paid)] = True
        return owned

    @property
    def on_sale(self) -> Bool[np.ndarray, " actions"]:
        has_more = np.zeros(len(self.prices.actions), bool)
        has_more[self._action_of[~self.answered]] = True
        return has_more & ~self.owned

    def awaited(self) -> list[int]:
        """The features that are due: free ones, the rest of a bundle that is paid for, then the orders."""
        due = [self.owned[self._action_of], *(self._action_of == action for action in self.ordered)]
        features = (feature for each in due for feature in np.flatnonzero(each & ~self.answered).tolist())
        return list(dict.fromkeys(features))

    def enter(self, feature: int, cell: float | None) -> None:
        """Record a cell, or with None that it cannot be had."""
        if cell is not None and np.isnan(cell) and not self._sells_gaps:
            cell = None
        action = int(self._action_of[feature])
        if cell is not None and action in self.ordered and action not in self.paid:
            self.paid[action] = int(self.prices.asking(self.owned)[action])
        self.cells[feature] = np.nan if cell is None else cell
        self.answered[feature], self.unavailable[feature] = True, cell is None
        if action in self.ordered and self.answered[self._action_of == action].all():
            self.ordered.remove(action)

    def state(self) -> State:
        owned = self.owned
        # What cannot be had of a purchase that was made all the same is an empty cell, as in a table.
        known = self.answered & (~self.unavailable | owned[self._action_of])
        counts = np.array([self.spent, self.budget, len(self.paid)], np.int32)
        return State(self.cells, known, self.on_sale, self.prices.asking(owned), *counts)  # type: ignore[arg-type]

    def copy(self) -> Self:
        return copy.deepcopy(self, {id(self.prices): self.prices})

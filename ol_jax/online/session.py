"""Live samples, whose values come from outside: what each ordered, what came back, and what it cost."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import numpy as np
from jaxtyping import Bool, Float

from ol_jax.core.env import State, make_state
from ol_jax.core.prices import segment_any
from ol_jax.core.rollout import NO_ACTION
from ol_jax.core.settings import Settings
from ol_jax.data.prices import PriceList
from ol_jax.inference.model import ROWS_A_TILE, Model, map_rows
from ol_jax.inference.policy import Advice, advise
from ol_jax.inference.trace import Purchases

Advisor = Callable[[State, list[int]], Advice]
"""Gives the advice for the stacked states of the samples at some positions."""
Supply = Callable[[int, list[int]], Sequence[float | None]]
"""Gives one feature's cell for the samples at some positions, with None where it cannot be had."""


class Ledger:
    """An order is charged when its first value arrives. A value that was not ordered costs nothing."""

    def __init__(self, prices: PriceList, settings: Settings, budget: float | None) -> None:
        features = len(prices.entries)
        self.prices, self.budget = prices, prices.budget(budget)
        self._sells_gaps = settings.gaps == "charged"
        self._action_of = prices.on_host.action_of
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
        return segment_any(~self.answered, self._action_of, len(self.prices.actions)) & ~self.owned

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
        return make_state(
            self.prices.on_host,
            self.cells,
            owned,
            self.on_sale,
            known=known,
            budget=self.budget,
            spent=self.spent,
            step=len(self.paid),
        )

    def copy(self) -> Self:
        return copy.deepcopy(self, {id(self.prices): self.prices})


@dataclass
class Session:
    """Any number of live samples under one policy. Cases, `acquire` and streams all buy through it."""

    ledgers: list[Ledger]
    advisor: Advisor

    def advice(self, positions: list[int] | None = None) -> Advice:
        """For each of these samples, by default all, stacked."""
        positions = list(range(len(self.ledgers))) if positions is None else positions
        states = jax.tree.map(
            lambda *leaves: np.array(leaves), *(self.ledgers[at].state() for at in positions)
        )
        return self.advisor(states, positions)

    def run(self, supply: Supply) -> None:
        """Buy until every sample stops. Each step asks `supply` once for each feature that is awaited."""
        going = list(range(len(self.ledgers)))
        while going:
            wanted: dict[int, list[int]] = {}
            for position in going:
                for feature in self.ledgers[position].awaited():
                    wanted.setdefault(feature, []).append(position)
            for feature, positions in sorted(wanted.items()):
                for position, cell in zip(positions, supply(feature, positions), strict=True):
                    self.ledgers[position].enter(feature, cell)
            actions = dict(zip(going, self.advice(going).action.tolist(), strict=True))
            going = [position for position in going if actions[position] != NO_ACTION]
            for position in going:
                self.ledgers[position].ordered.append(actions[position])

    def purchases(self) -> Purchases:
        shape = len(self.ledgers), max(len(ledger.paid) for ledger in self.ledgers)
        purchases, paid = np.full(shape, NO_ACTION), np.zeros(shape, np.int32)
        for row, ledger in enumerate(self.ledgers):
            purchases[row, : len(ledger.paid)] = list(ledger.paid)
            paid[row, : len(ledger.paid)] = list(ledger.paid.values())
        return Purchases(purchases, paid)


def advisor_of(
    model: Model,
    min_gain_per_cost: Float[np.ndarray, " samples"],
    confidence: float | None,
    tile: int = ROWS_A_TILE,
) -> Advisor:
    step = partial(advise, model.stopping_at(confidence))
    thresholds = min_gain_per_cost.astype(np.float32)
    return lambda states, positions: map_rows(step, states, thresholds[positions], size=tile)

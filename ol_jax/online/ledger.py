"""The accounts of live samples, a row each: what was ordered, what came back, and what it cost."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from ol_jax.core.env import State, make_state
from ol_jax.core.prices import NO_GROUP, Prices, actions_with_any, features_of
from ol_jax.core.rollout import NO_ACTION
from ol_jax.core.rounds import Round
from ol_jax.core.settings import Settings
from ol_jax.data.prices import PriceList
from ol_jax.inference.trace import Purchases

Index = Int[np.ndarray, " some"]


class Holding(NamedTuple):
    """What the device needs of one sample or, with a leading axis, of several."""

    cells: Float[Any, "*rows features"]
    known: Bool[Any, "*rows features"]
    owned: Bool[Any, "*rows actions"]
    on_sale: Bool[Any, "*rows actions"]
    budget: Int[Any, "*rows"]
    spent: Int[Any, "*rows"]
    step: Int[Any, "*rows"]
    round: Round | None

    def state(self, prices: Prices) -> State:
        money = {"budget": self.budget, "spent": self.spent, "step": self.step}
        return make_state(prices, self.cells, self.owned, self.on_sale, known=self.known, **money)


class Ledger:
    """An order is charged once a value of it has come. A value that was not ordered costs nothing."""

    def __init__(
        self, prices: PriceList, settings: Settings, budgets: Index, max_rounds: int | None = None
    ) -> None:
        """`budgets` are in units of money."""
        self.prices, self.budgets, self.max_rounds = prices, budgets, max_rounds
        self._sells_gaps, rows = settings.gaps == "charged", len(budgets)
        self.cells = np.full((rows, len(prices.entries)), np.nan, np.float32)
        self.answered, self.unavailable = np.zeros((2, *self.cells.shape), bool)
        self.owned = np.tile(prices.on_host.full == 0, (rows, 1))
        self.withdrawn, self._arrived = np.zeros((2, *self.owned.shape), bool)
        self.queue = np.zeros(self.owned.shape, np.int32)
        """The place of each action among those that are on order, from 1; or 0."""
        self._purchases, self._paid = np.full_like(self.queue, NO_ACTION), np.zeros_like(self.queue)
        self.steps, self.spent, self.rounds = np.zeros((3, rows), np.int32)

    @property
    def rows(self) -> Index:
        return np.arange(len(self.budgets))

    def on_sale(self, rows: Index) -> Bool[np.ndarray, "some actions"]:
        has_news = actions_with_any(self.prices.on_host, ~self.answered[rows])
        return has_news & ~self.owned[rows] & ~self.withdrawn[rows]

    def due(self) -> Bool[np.ndarray, "rows features"]:
        """The features that are free, paid for or on order, and have not come."""
        return features_of(self.prices.on_host, self.owned | (self.queue > 0)) & ~self.answered

    def order(self, rows: Index, actions: Index | int) -> None:
        self.queue[rows, actions] = self.queue[rows].max(1) + 1

    def enter(
        self,
        rows: Index,
        feature: int,
        cells: Float[ArrayLike, " #some"],
        is_unavailable: Bool[ArrayLike, " #some"] = False,
        action: int | None = None,
    ) -> None:
        """Record cells. They belong to the `action`, by default the first on order that has this feature."""
        cells = np.broadcast_to(np.asarray(cells, np.float32), len(rows))
        lacks = np.asarray(is_unavailable) | (np.isnan(cells) & (not self._sells_gaps))
        self.cells[rows, feature] = np.where(lacks, np.nan, cells)
        self.answered[rows, feature], self.unavailable[rows, feature] = True, lacks
        sellers = self.prices.sellers[feature] if action is None else np.array([action])
        places = self.queue[rows[:, None], sellers]
        first = np.where(places > 0, places, np.iinfo(np.int32).max).argmin(1)
        self._arrived[rows, sellers[first]] |= ~lacks & places.any(1)

    def withdraw(self, rows: Index, action: int) -> None:
        """This action cannot be had. Another bundle may still have its features, unless it is owned."""
        self.withdrawn[rows, action] = True
        for feature in self.prices.columns[action].tolist():
            self.enter(rows[self.owned[rows, action] & ~self.answered[rows, feature]], feature, np.nan, True)

    def settle(self) -> None:
        """Charge for what has come, in the order of the orders, and close those that are complete."""
        rows = np.flatnonzero(self.queue.any(1))
        queue = self.queue[rows]
        payable = np.where(self._arrived[rows] & ~self.owned[rows], queue, 0)
        for place in np.unique(payable[payable > 0]):
            payers, actions = np.nonzero(payable == place)
            self.charge(rows[payers], actions, self._asking(rows[payers], actions))
        is_open = actions_with_any(self.prices.on_host, ~self.answered[rows]) & ~self.withdrawn[rows]
        self.queue[rows] = queue = queue * is_open
        self.rounds[rows] += ~queue.any(1)

    def charge(self, rows: Index, actions: Index | int, units: Index | int) -> None:
        self._purchases[rows, self.steps[rows]], self._paid[rows, self.steps[rows]] = actions, units
        self.owned[rows, actions] = True
        self.spent[rows] += np.asarray(units, np.int32)
        self.steps[rows] += 1

    def holdings(self, rows: Index, ordering: bool = True) -> Holding:
        """Unless `ordering`, as if nothing were on order."""
        owned, round = self.owned[rows], None
        # What cannot be had of a purchase that was made all the same is an empty cell, as in a table.
        known = self.answered[rows] & (~self.unavailable[rows] | features_of(self.prices.on_host, owned))
        if self.max_rounds is not None:
            round = Round((self.queue[rows] > 0) & ordering, np.int32(self.max_rounds) - self.rounds[rows])
        money = self.budgets[rows], self.spent[rows], self.steps[rows]
        return Holding(self.cells[rows], known, owned, self.on_sale(rows), *money, round)

    def purchases(self) -> Purchases:
        rounds = None if self.max_rounds is None else self.rounds.copy()
        return Purchases(self._purchases, self._paid, rounds).first(int(self.steps.max()))

    def repeated(self, row: int, times: int) -> "Ledger":
        """One sample's accounts, that many times over."""
        copies = object.__new__(Ledger)
        for name, own in vars(self).items():
            setattr(copies, name, own[[row] * times] if isinstance(own, np.ndarray) else own)
        return copies

    def _asking(self, rows: Index, actions: Index) -> Index:
        prices = self.prices.on_host
        groups = prices.group[actions]
        is_unlocked = (groups != NO_GROUP) & np.any(
            self.owned[rows] & (prices.group == groups[:, None]), axis=1
        )
        return np.where(is_unlocked, prices.discounted[actions], prices.full[actions])

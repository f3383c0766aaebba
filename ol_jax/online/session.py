"""Live samples, whose values come from outside: their accounts, and the one loop that buys for them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from ol_jax.core.backend import Packed, Program
from ol_jax.core.env import State, make_state
from ol_jax.core.prices import NO_GROUP, Prices, actions_with_any, features_of
from ol_jax.core.rollout import NO_ACTION, Round
from ol_jax.core.settings import Settings
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Rows
from ol_jax.errors import InputError
from ol_jax.inference.batches import map_rows
from ol_jax.inference.model import Cells, Model
from ol_jax.inference.operating import OperatingPoint
from ol_jax.inference.policy import Advice, PolicyParams, advice
from ol_jax.inference.predictions import warn_if_far_out
from ol_jax.inference.trace import Purchases, Trace

# The accounts of live samples, a row each: what was ordered, what came back, and what it cost.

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


# Live samples, whose values come from outside. Cases, `acquire` and streams all buy through a session.

Advisor = Callable[[Holding, Index], Advice]
"""Gives the advice for the holdings of the samples in some rows."""
Supply = Callable[[int, Index], tuple[Float[np.ndarray, " some"], Bool[np.ndarray, " some"] | bool]]
"""Gives one feature's cells for the samples in some rows, and which of them cannot be had."""


@dataclass
class Session:
    """Any number of live samples under one policy."""

    ledger: Ledger
    advisor: Advisor

    def advice(self, rows: Index | None = None) -> Advice:
        """For each of these samples, by default all, as if it had nothing on order."""
        rows = self.ledger.rows if rows is None else rows
        return self.advisor(self.ledger.holdings(rows, ordering=False), rows)

    def steps(self) -> Iterator[None]:
        """Buy until every sample stops. At each pause, the caller enters in the ledger all that is due."""
        going = self.ledger.rows
        while len(going):
            while self.ledger.due().any():
                yield
                self.ledger.settle()
            going = self.order(going)

    def run(self, supply: Supply) -> None:
        """`steps`, each of which asks `supply` once for each feature that is due."""
        for _ in self.steps():
            due = self.ledger.due()
            for feature in np.flatnonzero(due.any(0)).tolist():
                rows = np.flatnonzero(due[:, feature])
                self.ledger.enter(rows, feature, *supply(feature, rows))

    def order(self, rows: Index) -> Index:
        """Order one action or, in rounds, a set. Gives the samples that ordered anything."""
        adding = rows
        while len(adding):
            advised = self.advisor(self._holdings(adding), adding)
            buys = self._admitted(advised)
            self.ledger.order(adding := adding[buys], np.asarray(advised.action)[buys])
            if self.ledger.max_rounds is None:
                break
        return rows[self.ledger.queue[rows].any(1)]

    def _holdings(self, rows: Index) -> Holding:
        return self.ledger.holdings(rows)

    def _admitted(self, advised: Advice) -> Bool[np.ndarray, " some"]:
        return np.asarray(advised.action) != NO_ACTION


def from_table(cells: Cells) -> Supply:
    return lambda feature, rows: (cells[rows, feature], False)


@Program
def _advise(
    packed: Packed[PolicyParams],
    holdings: Holding,
    min_gain_per_cost: Float[Array, " rows"],
) -> Advice:
    """With no `probs`, which take longer than the choice, and which most steps do not need."""
    params, unused = packed.tree, cast(Any, None)

    def one(holding: Holding, threshold: Float[Array, ""]) -> Advice:
        return advice(params, holding.state(params.env.prices), threshold, holding.round)

    return jax.vmap(one)(holdings, min_gain_per_cost)._replace(probs=unused)


def advisor_of(
    model: Model,
    min_gain_per_cost: Float[np.ndarray, " samples"],
) -> Advisor:
    step = partial(_advise, model.packed)
    if len(thresholds := np.asarray(min_gain_per_cost, np.float32)) == 1:
        return lambda holding, _: jax.tree.map(np.asarray, step(holding, thresholds))
    return lambda holdings, rows: map_rows(step, holdings, thresholds[rows])


# One budget for a whole batch, spent on the samples that gain most. It is the one limit that ties them.

PLANNED_SHARE = 0.9
MIN_ADMITTED = 8


class SharedBudget(Session):
    """First, samples buy as under a mean cost that would use `PLANNED_SHARE` of the money.

    Then, step by step, the rest goes to the better half of the purchases that any sample would make next.
    Whenever the money runs short, those that save least for their price are left out.
    """

    def __init__(self, ledger: Ledger, point: OperatingPoint, total: float) -> None:
        prices, rows = ledger.prices, len(ledger.rows)
        self._total, self._left = prices.all_units(total), 0
        if self._total < rows * prices.units(prices.required):
            raise InputError(
                f"A total budget of {total:g} does not cover the required features, which cost "
                f"{prices.required:g} for each of {rows:,} rows. Raise it."
            )
        planned = max(PLANNED_SHARE * total / rows, prices.required)
        self._is_planned = point.spending is not None
        threshold = point.spending.threshold(planned).low_cost if point.spending else 0.0
        self._with_no_threshold = advisor_of(point.model, np.zeros(rows))
        super().__init__(ledger, advisor_of(point.model, np.full(rows, threshold)))

    def order(self, rows: Index) -> Index:
        self._left = self._total - int(self.ledger.spent.sum(dtype=np.int64))
        if self._is_planned and len(going := super().order(rows)):
            return going
        self._is_planned, self.advisor = False, self._with_no_threshold
        return super().order(self.ledger.rows)

    def _holdings(self, rows: Index) -> Holding:
        holdings = super()._holdings(rows)
        is_in_reach = self.ledger.prices.on_host.discounted.astype(float) <= self._left
        return holdings._replace(on_sale=holdings.on_sale & is_in_reach)

    def _admitted(self, advised: Advice) -> Bool[np.ndarray, " some"]:
        wishes = np.flatnonzero(advised.action != NO_ACTION)
        actions = np.asarray(advised.action)[wishes]
        is_forced = np.asarray(advised.scores)[wishes, actions] == np.inf
        prices, admitted = np.asarray(advised.asking)[wishes, actions], np.zeros(len(advised.action), bool)
        most = (
            len(wishes)
            if self._is_planned
            else max(math.ceil(len(wishes) / 2), MIN_ADMITTED, is_forced.sum())
        )
        for place in np.lexsort((-np.asarray(advised.saving)[wishes], ~is_forced)).tolist():
            if most and (price := int(prices[place])) <= self._left:
                admitted[wishes[place]], self._left, most = True, self._left - price, most - 1
        return admitted


def session_for(point: OperatingPoint, ids: Shaped[np.ndarray, " rows"]) -> Session:
    """For samples with these ids, of which nothing is known yet."""
    model, limits = point.model, point.limits
    ledger = Ledger(
        model.prices, model.settings, model.prices.budgets(point.budget, len(ids)), limits.max_rounds
    )
    if limits.total_budget is not None:
        return SharedBudget(ledger, point, limits.total_budget)
    return Session(ledger, advisor_of(model, point.threshold.for_rows(ids)))


def answer(point: OperatingPoint, rows: Rows, ordered: bool = True, mix: bool = True) -> Trace:
    """Buy for the rows of a table, and predict. Unless wanted `ordered`, purchases may be left out."""
    model = point.model
    if point.buys_all and not ordered and (known := model.known_without_limit(rows.cells)) is not None:
        bought = Purchases(*np.zeros((2, len(rows), 0), np.int32))
    else:
        bought = point.buy(rows, mix) if point.limits.total_budget is None else buy_together(point, rows)
        known = model.known(bought.purchases)
    trace = model.trace_knowing(rows.cells, known, bought)
    if np.any(trace.unusual):
        warn_if_far_out(model, rows.cells, known)
    return trace


def buy_together(point: OperatingPoint, rows: Rows) -> Purchases:
    """What the rows of a table buy under a total budget."""
    session = session_for(point, rows.ids)
    if point.model.settings.gaps == "unavailable":  # As in any table, it is known which cells are empty.
        session.ledger.answered[:] = session.ledger.unavailable[:] = np.isnan(rows.cells)
    session.run(from_table(rows.cells))
    return session.ledger.purchases()

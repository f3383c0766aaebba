"""One budget for a whole batch, spent on the samples that gain most. It is the one limit that ties them."""

import math

import numpy as np
from jaxtyping import Bool, Shaped

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.schema import Rows
from ol_jax.errors import InputError
from ol_jax.inference.operating import OperatingPoint
from ol_jax.inference.policy import Advice
from ol_jax.inference.trace import Purchases
from ol_jax.online.ledger import Holding, Index, Ledger
from ol_jax.online.session import Session, advisor_of, from_table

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


def buy_together(point: OperatingPoint, rows: Rows) -> Purchases:
    """What the rows of a table buy under a total budget."""
    session = session_for(point, rows.ids)
    if point.model.settings.gaps == "unavailable":  # As in any table, it is known which cells are empty.
        session.ledger.answered[:] = session.ledger.unavailable[:] = np.isnan(rows.cells)
    session.run(from_table(rows.cells))
    return session.ledger.purchases()

"""Live samples, whose values come from outside. Cases, `acquire` and streams all buy through a session."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from ol_jax.core.backend import Packed, Program
from ol_jax.core.rollout import NO_ACTION
from ol_jax.inference.batches import map_rows
from ol_jax.inference.model import Cells, Model
from ol_jax.inference.policy import Advice, PolicyParams, advice
from ol_jax.online.ledger import Holding, Index, Ledger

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

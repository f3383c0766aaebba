"""From what the user wants of a model to a way of running it. Every choice is made on validation rows."""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from jaxtyping import Float, Shaped

from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import Rows
from ol_jax.errors import InputError, NoGuarantee
from ol_jax.inference.budgets import WIDE
from ol_jax.inference.guarantees import certified
from ol_jax.inference.held_out import HeldOut, kept_apart
from ol_jax.inference.model import Budget, Model
from ol_jax.inference.trace import Purchases, Trace
from ol_jax.limits import Limits

# Spending a given amount on average: more on hard samples, less on easy ones.

OCTAVES = (-24.0, 12.0)
"""The range searched, in powers of two of the dearest error's cost."""
FINEST_STEP, STRIDE = 1 / 64, 2.0
CLOSE_ENOUGH = 0.1
"""Two thresholds are mixed once their mean costs are this close, or there is a jump between them."""


@dataclass(frozen=True)
class Threshold:
    """The least gain per cost worth paying for.

    Mean cost jumps as the threshold falls, so a share of the samples take a second, lower, one.
    """

    low_cost: float
    high_cost: float = 0.0
    high_cost_share: float = 0.0

    @property
    def finite(self) -> "Threshold":
        """For JSON, which cannot spell infinity."""
        return replace(self, low_cost=min(self.low_cost, 1e20))

    def for_rows(self, ids: Shaped[np.ndarray, " rows"], mix: bool = True) -> Float[np.ndarray, " rows"]:
        """Which one a sample takes depends on its id alone. Without `mix`, all take `low_cost`."""
        if not (mix and self.high_cost_share):
            return np.full(len(ids), self.low_cost, float)
        high_cost = np.array([uniform_hash(str(id)) < self.high_cost_share for id in ids], bool)
        return np.where(high_cost, self.high_cost, self.low_cost)


@dataclass(frozen=True)
class Paced:
    """The threshold that meets a mean cost, for a model that has no validation rows to set one."""

    mean_cost: float
    threshold: Threshold


class CostCurve:
    """What a model does on its validation rows under each threshold, counted in octaves."""

    def __init__(
        self,
        model: Model,
        rows: Rows,
        budget: float | None = None,
        max_rows: int = 5000,
    ) -> None:
        self.model, self._budget = model, budget
        self.rows = rows.sample(max_rows)
        self._costs: dict[float, float] = {}

    def min_gain_per_cost(self, octave: float) -> float:
        """The two ends of the range stand for buying everything, and nothing."""
        if octave <= OCTAVES[0]:
            return 0.0
        return math.inf if octave >= OCTAVES[1] else self.model.threshold_at(octave)

    def run(self, octave: float) -> Trace:
        return self.model.trace(self.rows.cells, self._buy(octave))

    def threshold(self, mean_cost: float) -> Threshold:
        """The threshold under which these rows cost `mean_cost` on average, or all that they can."""
        high_cost, low_cost = OCTAVES
        if not mean_cost >= self._cost(low_cost) - 1e-9:
            raise InputError(
                f"A mean cost of {mean_cost:g} cannot be met. The least is {self._cost(low_cost):g}."
            )
        if mean_cost <= self._cost(low_cost):
            return Threshold(math.inf)
        while low_cost - high_cost > FINEST_STEP:
            middle = (high_cost + low_cost) / 2
            high_cost, low_cost = (
                (middle, low_cost) if self._exceeds(middle, mean_cost) else (high_cost, middle)
            )
            close = self._cost(low_cost) + CLOSE_ENOUGH * mean_cost
            if high_cost > OCTAVES[0] and not self._exceeds(high_cost, close):
                break
        below, above = self._cost(low_cost), self._cost(high_cost)
        if above <= mean_cost:
            return Threshold(0.0)
        return Threshold(
            self.min_gain_per_cost(low_cost),
            self.min_gain_per_cost(high_cost),
            (mean_cost - below) / (above - below),
        )

    def _exceeds(self, octave: float, amount: float) -> bool:
        """On a wide table a low threshold takes minutes to play, and a higher one can often answer for it."""
        higher = np.arange(0, octave, -STRIDE).tolist() if len(self.model.prices.actions) > WIDE else []
        return any(self._cost(each) > amount for each in (*higher, octave))

    def _buy(self, octave: float) -> Purchases:
        return self.model.buy(self.rows.cells, self._budget, self.min_gain_per_cost(octave))

    def _cost(self, octave: float) -> float:
        if octave not in self._costs:
            self._costs[octave] = float(self.model.prices.money(self._buy(octave).paid.sum(1)).mean())
        return self._costs[octave]


def uniform_hash(id: str) -> float:
    return int.from_bytes(hashlib.blake2b(id.encode(), digest_size=8).digest()) / 2**64


# From limits to an operating point.

STEP = 0.5
"""Thresholds are tried this many octaves apart."""


@dataclass(frozen=True)
class OperatingPoint:
    """A model under some limits, with the threshold on gain per cost that meets them."""

    model: Model
    limits: Limits
    threshold: Threshold = field(default_factory=lambda: Threshold(0.0))
    budgets: Float[np.ndarray, " rows"] | None = None
    """One for each row, in place of the limits' own."""
    spending: CostCurve | None = None
    """Under a total budget: it gives a threshold once the number of rows is known."""

    def __post_init__(self) -> None:
        if self.model.guarantee is None:  # One that has a guarantee stops as that needs.
            object.__setattr__(self, "model", self.model.under(self.limits))
        elif self.budgets is not None:
            raise NoGuarantee("A guarantee is for one budget, not one for each row. Ask for each in turn.")

    @property
    def budget(self) -> Budget:
        return self.limits.budget if self.budgets is None else self.budgets

    @property
    def buys_all(self) -> bool:
        """Whether nothing can stop a row while anything is for sale."""
        model, prices = self.model, self.model.prices
        stops = self.limits.given().keys() - {"budget", "max_rounds", "coverage", "assurance"} or model.rule
        if stops or model.stops_itself or self.threshold != Threshold(0.0) or self.budgets is not None:
            return False
        return bool(prices.budget(self.limits.budget) >= prices.on_host.full.sum())

    def buy(self, rows: Rows, mix: bool = True) -> Purchases:
        threshold = 0.0 if self.threshold == Threshold(0.0) else self.threshold.for_rows(rows.ids, mix)
        return self.model.buy(rows.cells, self.budget, threshold)

    def run(self, rows: Rows, mix: bool = True) -> Trace:
        return self.model.trace(rows.cells, self.buy(rows, mix))


def operating_point(
    model: Model, limits: Limits, validation: Callable[[], Rows], dataset: Callable[[], Dataset] | None = None
) -> OperatingPoint:
    """A mean cost or the user's error costs settle the spending. A guarantee is then found for that policy.

    Args:
        validation: gives real rows, for a model that has no stand-ins.
        dataset: gives the table that the model was trained on, for a guarantee that it has no counts for.
            Without it, the `validation` rows must have chosen nothing.
    """
    model, choosing = model.under(limits), partial(model.validation, validation)
    if limits.total_budget is not None:
        with suppress(InputError):  # With no rows, every purchase competes with the others from the start.
            return OperatingPoint(model, limits, spending=CostCurve(model, choosing(), limits.budget))
        return OperatingPoint(model, limits)
    threshold = Threshold(0.0)
    if limits.mean_cost is not None:
        threshold = CostCurve(model, choosing(), limits.budget).threshold(limits.mean_cost)
    elif model.own_error_costs is not None and not limits.min_recall:
        threshold = _paying_threshold(CostCurve(model, choosing(), limits.budget))
    if not limits.guarantees:
        return OperatingPoint(model, limits, threshold)

    def apart() -> HeldOut:
        return HeldOut(validation()) if dataset is None else kept_apart(dataset(), model.settings)

    # One policy is tested, so that the guarantee does not rest on the ids that samples come with.
    found = certified(model, limits, threshold.low_cost, choosing, apart)
    budget = None if math.isinf(found.budget) else found.budget
    return OperatingPoint(found.model, replace(limits, budget=budget), Threshold(found.threshold))


def _paying_threshold(spending: CostCurve) -> Threshold:
    """Buy while that is expected to pay, when errors and features are priced in the same money.

    In theory the threshold is then the mean price. But a purchase can remove less risk than doubt, or make a
    later one worth while, so the nearby one with the least total cost is taken.
    """
    model, labels = spending.model, spending.rows.labels
    mean_price = model.prices.money(float(model.prices.on_host.full.mean()))
    theory = np.log2(max(mean_price, 1e-30) / model.error_costs.max())

    def total(octave: float) -> float:
        trace = spending.run(octave)
        return float(np.mean(trace.cost + model.error_costs[labels, trace.prediction]))

    offsets = sorted(np.arange(-3, 3 + STEP, STEP), key=abs)  # The nearest to the theory wins a tie.
    return Threshold(spending.min_gain_per_cost(min((theory + offset for offset in offsets), key=total)))

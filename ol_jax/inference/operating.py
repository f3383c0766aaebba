"""From what the user wants of a model to a way of running it. Every choice is made on validation rows."""

import hashlib
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from ol_jax.data.schema import Rows
from ol_jax.errors import InputError
from ol_jax.inference.model import Budget, Model
from ol_jax.inference.trace import Purchases, Trace
from ol_jax.io.costs import find_class
from ol_jax.io.labels import class_name
from ol_jax.limits import Limits

# Spending a given amount on average: more on hard samples, less on easy ones.

OCTAVES = (-24.0, 12.0)
"""The range searched, in powers of two of the dearest error's cost."""
FINEST_STEP = 1 / 64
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
        return math.inf if octave >= OCTAVES[1] else 2**octave * float(self.model.error_costs.max())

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
                (middle, low_cost) if self._cost(middle) > mean_cost else (high_cost, middle)
            )
            if (
                high_cost > OCTAVES[0]
                and self._cost(high_cost) - self._cost(low_cost) <= CLOSE_ENOUGH * mean_cost
            ):
                break
        below, above = self._cost(low_cost), self._cost(high_cost)
        if above <= mean_cost:
            return Threshold(0.0)
        return Threshold(
            self.min_gain_per_cost(low_cost),
            self.min_gain_per_cost(high_cost),
            (mean_cost - below) / (above - below),
        )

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
MAX_TILTS, TILT = 40, 2**0.5
OTHERS_KEEP = 0.75
"""Under a floor on recall, other classes keep this share of the hits that buying everything gives them."""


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
        object.__setattr__(self, "model", self.model.under(self.limits))

    @property
    def budget(self) -> Budget:
        return self.limits.budget if self.budgets is None else self.budgets

    @property
    def buys_all(self) -> bool:
        """Whether nothing can stop a row while anything is for sale."""
        model, prices = self.model, self.model.prices
        stops = self.limits.given().keys() - {"budget", "max_rounds"} or model.rule
        if stops or self.threshold != Threshold(0.0) or self.budgets is not None:
            return False
        return bool(prices.budget(self.limits.budget) >= prices.on_host.full.sum())

    def buy(self, rows: Rows, mix: bool = True) -> Purchases:
        threshold = 0.0 if self.threshold == Threshold(0.0) else self.threshold.for_rows(rows.ids, mix)
        return self.model.buy(rows.cells, self.budget, threshold)

    def run(self, rows: Rows, mix: bool = True) -> Trace:
        return self.model.trace(rows.cells, self.buy(rows, mix))


def operating_point(model: Model, limits: Limits, validation: Callable[[], Rows]) -> OperatingPoint:
    """A floor on recall or a mean cost settles the spending; without either, the user's error costs do.

    Args:
        validation: gives real rows, for a model that has no stand-ins.
    """
    model, validation = model.under(limits), partial(model.validation, validation)
    if limits.total_budget is not None:
        if limits.min_recall or limits.mean_cost is not None:
            raise InputError(
                "--total-budget decides how much to spend. Leave out --mean-cost and --min-recall."
            )
        with suppress(InputError):  # With no rows, every purchase competes with the others from the start.
            return OperatingPoint(model, limits, spending=CostCurve(model, validation(), limits.budget))
        return OperatingPoint(model, limits)
    if limits.min_recall and limits.mean_cost is not None:
        raise InputError("--min-recall and --mean-cost each decide how much to spend. Give one of them.")
    if limits.min_recall:
        model.schema.require_classes("--min-recall")
        return _cheapest_with_recall(model, limits, limits.min_recall, validation())
    if limits.mean_cost is None and model.own_error_costs is None:
        return OperatingPoint(model, limits)
    spending = CostCurve(model, validation(), limits.budget)
    if limits.mean_cost is None:
        return OperatingPoint(model, limits, _paying_threshold(spending))
    return OperatingPoint(model, limits, spending.threshold(limits.mean_cost))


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


def _cheapest_with_recall(
    model: Model, limits: Limits, recalls: Mapping[Any, float], rows: Rows
) -> OperatingPoint:
    floors = np.zeros(len(model.schema.classes))
    for given, floor in recalls.items():
        label = find_class(class_name(given), model.schema.classes, "--min-recall")
        name, floors[label] = model.schema.classes[label], floor
        if not 0 <= floor <= 1:
            raise InputError(f"A recall of {floor:g} for {name!r} is not a share. Give a number from 0 to 1.")
        if label not in rows.labels:
            raise InputError(f"No validation row is of class {name!r}, so its recall cannot be set.")

    def short(prediction: Int[np.ndarray, " rows"]) -> Bool[np.ndarray, " classes"]:
        hits = np.bincount(rows.labels, prediction == rows.labels, len(floors))
        return hits < floors * np.bincount(rows.labels, minlength=len(floors)) - 1e-9

    # Where even buying all that is allowed falls short, missing that class is made dearer until it does not.
    probs, costs = OperatingPoint(model, limits).run(rows).probs, model.error_costs
    for _ in range(MAX_TILTS):
        if not (missed := short(np.argmin(probs @ costs, axis=1))).any():
            break
        costs = costs * np.where(missed, TILT, 1)[:, None]
    if costs is not model.error_costs:
        model = model.with_error_costs(costs)

    # Calling nearly everyone ill has perfect recall at no cost, and is of no use.
    others = floors[rows.labels] == 0
    min_hits = OTHERS_KEEP * np.sum(model.decide(probs) == rows.labels, where=others)
    spending = CostCurve(model, rows, limits.budget, max_rows=len(rows))
    for octave in np.arange(OCTAVES[1], OCTAVES[0] - STEP, -STEP):
        prediction = spending.run(octave).prediction
        useful = np.sum(prediction == rows.labels, where=others) >= min_hits and np.ptp(prediction) > 0
        if useful and not short(prediction).any():
            return OperatingPoint(model, limits, Threshold(spending.min_gain_per_cost(octave)))
    raise InputError(
        "No way of running this model reaches that recall on the validation rows, short of giving everyone "
        "the same answer. Ask for less, or allow a larger budget."
    )

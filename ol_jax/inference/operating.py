"""From what the user wants of a model to a way of running it. Every choice is made on validation rows."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from jaxtyping import Bool, Float, Int

from ol_jax.data.schema import Rows
from ol_jax.errors import InputError
from ol_jax.inference.mean_cost import OCTAVES, CostCurve, Threshold
from ol_jax.inference.model import Budget, Model
from ol_jax.inference.trace import Trace

STEP = 0.5
"""Thresholds are tried this many octaves apart."""
MAX_TILTS, TILT = 40, 2**0.5
OTHERS_KEEP = 0.75
"""Under a floor on recall, other classes keep this share of the hits that buying everything gives them."""


@dataclass(frozen=True)
class Constraints:
    budget: float | None = None
    confidence: float | None = None
    mean_cost: float | None = None
    min_recall: Mapping[int, float] = field(default_factory=dict)
    """For some classes, by their number."""
    width: float | None = None
    max_rounds: int | None = None
    total_budget: float | None = None
    """For all the rows of one call together."""


@dataclass(frozen=True)
class OperatingPoint:
    model: Model
    constraints: Constraints
    threshold: Threshold = field(default_factory=lambda: Threshold(0.0))
    budgets: Float[np.ndarray, " rows"] | None = None
    """One for each row, in place of the constraints' own."""
    spending: CostCurve | None = None
    """Under a total budget: it gives a threshold once the number of rows is known."""

    @property
    def budget(self) -> Budget:
        return self.constraints.budget if self.budgets is None else self.budgets

    @property
    def buys_all(self) -> bool:
        """Whether nothing can stop a row while anything is for sale."""
        model, limits = self.model, self.constraints
        stops = limits.confidence, limits.total_budget, self.budgets, model.width, model.rule
        if self.threshold != Threshold(0.0) or any(each is not None for each in stops):
            return False
        return bool(model.prices.budget(limits.budget) >= model.prices.on_host.full.sum())

    def run(self, rows: Rows, mix: bool = True) -> Trace:
        min_gain_per_cost = (
            0.0 if self.threshold == Threshold(0.0) else self.threshold.for_rows(rows.ids, mix)
        )
        return self.model.run(
            rows.cells,
            budget=self.budget,
            confidence=self.constraints.confidence,
            min_gain_per_cost=min_gain_per_cost,
        )


def operating_point(model: Model, constraints: Constraints, validation: Callable[[], Rows]) -> OperatingPoint:
    """A floor on recall or a mean cost settles the spending; without either, the user's error costs do.

    Args:
        validation: gives real rows, for a model that has no stand-ins.
    """
    if constraints.confidence is not None:
        model.schema.require_classes("A confidence", "Give a width for its interval.")
    model = model.with_width(constraints.width).with_rounds(constraints.max_rounds)
    validation = partial(model.validation, validation)
    if constraints.total_budget is not None:
        if constraints.min_recall or constraints.mean_cost is not None:
            raise InputError(
                "--total-budget decides how much to spend. Leave out --mean-cost and --min-recall."
            )
        with suppress(InputError):  # With no rows, every purchase competes with the others from the start.
            spending = CostCurve(model, validation(), constraints.budget, constraints.confidence)
            return OperatingPoint(model, constraints, spending=spending)
        return OperatingPoint(model, constraints)
    if constraints.min_recall and constraints.mean_cost is not None:
        raise InputError("--min-recall and --mean-cost each decide how much to spend. Give one of them.")
    if constraints.min_recall:
        return _cheapest_with_recall(model, constraints, validation())
    if constraints.mean_cost is None and model.own_error_costs is None:
        return OperatingPoint(model, constraints)
    spending = CostCurve(model, validation(), constraints.budget, constraints.confidence)
    if constraints.mean_cost is None:
        return OperatingPoint(model, constraints, _paying_threshold(spending))
    return OperatingPoint(model, constraints, spending.threshold(constraints.mean_cost))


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


def _cheapest_with_recall(model: Model, constraints: Constraints, rows: Rows) -> OperatingPoint:
    floors = np.zeros(len(model.schema.classes))
    for label, floor in constraints.min_recall.items():
        name, floors[label] = model.schema.classes[label], floor
        if not 0 <= floor <= 1:
            raise InputError(f"A recall of {floor:g} for {name!r} is not a share. Give a number from 0 to 1.")
        if label not in rows.labels:
            raise InputError(f"No validation row is of class {name!r}, so its recall cannot be set.")

    def short(prediction: Int[np.ndarray, " rows"]) -> Bool[np.ndarray, " classes"]:
        hits = np.bincount(rows.labels, prediction == rows.labels, len(floors))
        return hits < floors * np.bincount(rows.labels, minlength=len(floors)) - 1e-9

    # Where even buying all that is allowed falls short, missing that class is made dearer until it does not.
    probs, costs = OperatingPoint(model, constraints).run(rows).probs, model.error_costs
    for _ in range(MAX_TILTS):
        if not (missed := short(np.argmin(probs @ costs, axis=1))).any():
            break
        costs = costs * np.where(missed, TILT, 1)[:, None]
    if costs is not model.error_costs:
        model = model.with_error_costs(costs)

    # Calling nearly everyone ill has perfect recall at no cost, and is of no use.
    others = floors[rows.labels] == 0
    min_hits = OTHERS_KEEP * np.sum(model.decide(probs) == rows.labels, where=others)
    spending = CostCurve(model, rows, constraints.budget, constraints.confidence, max_rows=len(rows))
    for octave in np.arange(OCTAVES[1], OCTAVES[0] - STEP, -STEP):
        prediction = spending.run(octave).prediction
        useful = np.sum(prediction == rows.labels, where=others) >= min_hits and np.ptp(prediction) > 0
        if useful and not short(prediction).any():
            return OperatingPoint(model, constraints, Threshold(spending.min_gain_per_cost(octave)))
    raise InputError(
        "No way of running this model reaches that recall on the validation rows, short of giving everyone "
        "the same answer. Ask for less, or allow a larger budget."
    )

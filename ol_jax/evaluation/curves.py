"""Accuracy against cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Rows
from ol_jax.evaluation import metrics
from ol_jax.evaluation.metrics import Bin, Estimate
from ol_jax.evaluation.rare import pr_areas
from ol_jax.evaluation.regression import ValuePoint, value_point
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace

LADDERS = ((1, 1.5, 2, 2.5, 3, 4, 5, 8), (1, 2, 3, 5), (1, 3), (1,))
MAX_BUDGETS = 16
WIDE, WIDE_PURCHASES = 100, 50
"""With more than `WIDE` things to buy, the default budgets end at `WIDE_PURCHASES` mean prices."""


@dataclass(frozen=True)
class Point:
    """How a policy does under one limit."""

    limit: float
    mean_cost: float
    max_cost: float
    accuracy: Estimate
    balanced_accuracy: Estimate
    recall: dict[str, Estimate]
    precision: dict[str, Estimate]
    pr_auc: dict[str, float]
    calibration_error: float
    reliability: tuple[Bin, ...]
    error_cost: float | None
    """The mean cost of its mistakes, where the user has priced them."""
    learned_lead: Estimate | None = None
    """For a baseline: the learned policy's lead in the cost of errors if priced, or else in the headline."""
    ndcg: Estimate | None = None

    def headline(self, balanced: bool) -> Estimate:
        return self.ndcg or (self.balanced_accuracy if balanced else self.accuracy)


@dataclass(frozen=True)
class Curve:
    policy: str
    points: tuple[Point | ValuePoint, ...]
    auacc: float | None
    balanced_auacc: float | None
    """In regression, both are the area under R²."""


def point(
    limit: float,
    trace: Trace,
    labels: Int[np.ndarray, " rows"],
    classes: Sequence[str],
    error_costs: Float[np.ndarray, "truth prediction"] | None = None,
) -> Point:
    correct = trace.prediction == labels
    bins = metrics.reliability(trace.certainty, correct)
    return Point(
        limit=limit,
        mean_cost=float(trace.cost.mean()),
        max_cost=float(trace.cost.max()),
        accuracy=metrics.proportion(correct),
        balanced_accuracy=metrics.balanced_accuracy(correct, labels),
        recall=metrics.by_class(correct, labels, classes),
        precision=metrics.by_class(correct, trace.prediction, classes),
        pr_auc=pr_areas(trace.probs, labels, classes),
        calibration_error=metrics.calibration_error(bins),
        reliability=bins,
        error_cost=None if error_costs is None else float(error_costs[labels, trace.prediction].mean()),
    )


def scored(limit: float, trace: Trace, rows: Rows, model: Model) -> Point | ValuePoint:
    if model.schema.scale:
        return value_point(limit, trace, rows, model)
    return point(limit, trace, rows.labels, model.schema.classes, model.own_error_costs)


def curve(policy: str, points: Sequence[Point | ValuePoint]) -> Curve:
    def area(balanced: bool) -> float | None:
        plain = (replace(each, ndcg=None) if isinstance(each, Point) else each for each in points)
        return metrics.area_under(
            [each.limit for each in points], [each.headline(balanced).value for each in plain]
        )

    return Curve(policy, tuple(points), area(balanced=False), area(balanced=True))


def default_budgets(prices: PriceList) -> list[float]:
    """Round amounts, from what must be spent to the price of everything."""
    paid = [float(price.cost) for price in prices.terms if price.cost > 0]
    if not paid:
        return [0.0]
    top = prices.total
    if len(paid) > WIDE:
        top = max(top * WIDE_PURCHASES / len(paid), max(paid), prices.required)
    decades = range(math.floor(math.log10(min(paid))), math.ceil(math.log10(top)) + 1)
    for ladder in LADDERS:
        rungs = [float(f"{rung}e{decade}") for decade in decades for rung in ladder]
        amounts = [
            prices.required,
            top,
            *(rung for rung in rungs if max(min(paid), prices.required) <= rung < top),
        ]
        budgets = sorted({prices.money(prices.units(amount)) for amount in amounts})
        if len(budgets) <= MAX_BUDGETS:
            break
    return budgets


def default_mean_costs(prices: PriceList) -> list[float]:
    """The default budgets up to half of the largest. Beyond that, little is left that is worth buying."""
    budgets = default_budgets(prices)
    return [budget for budget in budgets if budget <= (budgets[0] + budgets[-1]) / 2]

"""Accuracy against cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from ol_jax.data.prices import PriceList
from ol_jax.evaluation import metrics
from ol_jax.evaluation.metrics import Bin, Estimate
from ol_jax.model.trace import Trace

LADDERS = ((1, 1.5, 2, 2.5, 3, 4, 5, 8), (1, 2, 3, 5), (1, 3), (1,))
MOST_BUDGETS = 16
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
    calibration_error: float
    reliability: tuple[Bin, ...]


@dataclass(frozen=True)
class Curve:
    policy: str
    points: tuple[Point, ...]
    auacc: float | None
    balanced_auacc: float | None


def point(limit: float, trace: Trace, labels: Int[np.ndarray, " rows"], classes: Sequence[str]) -> Point:
    correct = trace.prediction == labels
    recalls = metrics.recalls(correct, labels)
    bins = metrics.reliability(trace.certainty, correct)
    return Point(
        limit=limit,
        mean_cost=float(trace.cost.mean()),
        max_cost=float(trace.cost.max()),
        accuracy=metrics.proportion(correct),
        balanced_accuracy=metrics.mean_of(list(recalls.values())),
        recall={classes[label]: recall for label, recall in recalls.items()},
        calibration_error=metrics.calibration_error(bins),
        reliability=bins,
    )


def curve(policy: str, points: Sequence[Point]) -> Curve:
    limits = [each.limit for each in points]
    return Curve(
        policy,
        tuple(points),
        auacc=metrics.area_under(limits, [each.accuracy.value for each in points]),
        balanced_auacc=metrics.area_under(limits, [each.balanced_accuracy.value for each in points]),
    )


def default_budgets(prices: PriceList) -> list[float]:
    """Round amounts, from what must be spent to the price of everything."""
    paid = [float(price.cost) for price in prices.entries if price.cost > 0]
    if not paid:
        return [0.0]
    actions = len(prices.actions)
    top = prices.total if actions <= WIDE else max(prices.total * WIDE_PURCHASES / actions, prices.required)
    decades = range(math.floor(math.log10(min(paid))), math.ceil(math.log10(top)) + 1)
    for ladder in LADDERS:
        rungs = [float(f"{rung}e{decade}") for decade in decades for rung in ladder]
        amounts = [
            prices.required,
            top,
            *(rung for rung in rungs if max(min(paid), prices.required) <= rung < top),
        ]
        budgets = sorted({prices.money(prices.units(amount)) for amount in amounts})
        if len(budgets) <= MOST_BUDGETS:
            break
    return budgets

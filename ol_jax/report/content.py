"""All that the page shows, as the JSON that its scripts read. Classes, features and actions go by number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.prices import PriceList
from ol_jax.evaluation.comparison import Comparison
from ol_jax.evaluation.curves import ClassPoint, Curve, RegressionPoint
from ol_jax.evaluation.gaps import MIN_EFFECTIVE_ROWS
from ol_jax.evaluation.metrics import METRICS, Estimate, Labels
from ol_jax.evaluation.study import LEARNED, Study
from ol_jax.inference.trace import Purchases, Trace
from ol_jax.report.cases import sample_cases, shown_features

# What a policy bought, summed over the rows: where the money went, and in what order.

MAX_ACTIONS = 15
SINGLE_STEPS, MAX_SPANS = 4, 6
"""The first steps have a column each, and the later ones share theirs."""


class Spend(NamedTuple):
    action: int
    bought: float
    """The share of the rows that bought it."""
    spent: float
    """The mean over all rows."""


@dataclass(frozen=True)
class Spending:
    largest: list[Spend]
    others: int
    """How many more actions were ever bought."""
    others_spent: float


@dataclass(frozen=True)
class Timing:
    """The share of the rows that bought each action, in each span of steps."""

    spans: list[tuple[int, int]]
    """First and last step, from 1."""
    commonest: list[tuple[int, list[float]]]
    """By action, the earliest bought first."""
    anything: list[float]


def spending(prices: PriceList, bought: Purchases) -> Spending:
    made, rows = bought.purchases != NO_ACTION, len(bought.purchases)
    share = np.bincount(bought.purchases[made]) / rows
    spent = prices.money(np.bincount(bought.purchases[made], bought.paid[made])) / rows
    ranked = np.lexsort((-share, -spent))[: np.count_nonzero(share)]
    largest, others = ranked[:MAX_ACTIONS], ranked[MAX_ACTIONS:]
    spends = [Spend(int(action), float(share[action]), float(spent[action])) for action in largest]
    return Spending(spends, len(others), float(spent[others].sum()))


def timing(purchases: Int[np.ndarray, "rows steps"]) -> Timing:
    made = purchases != NO_ACTION
    steps = int(made.any(0).sum())
    width = max(math.ceil((steps - SINGLE_STEPS) / MAX_SPANS), 1)
    edges = [*range(min(SINGLE_STEPS, steps)), *range(SINGLE_STEPS, steps, width), steps]
    spans = [(before + 1, last) for before, last in pairwise(edges)]

    def shares(hits: Bool[np.ndarray, "rows steps"]) -> list[float]:
        return [round(float(hits[:, first - 1 : last].any(1).mean()), 6) for first, last in spans]

    counts = np.bincount(purchases[made])
    mean_step = np.bincount(purchases[made], np.nonzero(made)[1]) / np.maximum(counts, 1)
    commonest = np.lexsort((mean_step, -counts))[: min(MAX_ACTIONS, np.count_nonzero(counts))].tolist()
    in_order = sorted(commonest, key=mean_step.__getitem__)
    return Timing(spans, [(action, shares(purchases == action)) for action in in_order], shares(made))


# The whole page.

Json = dict[str, Any]

MATRIX_CLASSES = 12
"""With more classes than this, each lists only its `MAX_MISTAKES` commonest mistakes."""
MAX_MISTAKES, MAX_CLASSES = 3, 100
OPENING_SHARE = 0.9


def content_of(study: Study, source: str | None, cases: bool) -> Json:
    """`source` names the rows, unless they are the run's test rows."""
    model, rows, evaluation = study.comparison.model, study.comparison.rows, study.evaluation
    schema, prices, learned = model.schema, model.prices, study.traces[LEARNED]
    scales = [
        _scale(study, kind, curves, learned.by_budget if kind == "budget" else learned.by_mean_cost)
        for kind, curves in evaluation.by_limit.items()
    ]
    free, by_action = shown_features(model)
    actions = [
        {
            "name": price.bundle or price.feature,
            "cost": float(price.cost),
            "discounted": float(price.later_cost),
            "size": len(names),
            "features": shown,
        }
        for price, names, shown in zip(prices.terms, prices.actions, by_action, strict=True)
    ]
    chosen = (study.chosen.validation, study.chosen.test) if study.chosen else ()
    traces = learned.by_budget + learned.by_mean_cost  # A case has an outcome at each position of each scale.
    return {
        "source": source,
        "rows": evaluation.rows,
        "balanced": evaluation.balanced,
        "by_auroc": evaluation.by_auroc,
        "outcome": evaluation.outcome,
        "max_rounds": model.limits.max_rounds,
        "min_effective_rows": MIN_EFFECTIVE_ROWS,
        "regression": schema.scale is not None,
        "warning": evaluation.warning,
        "total_cost": prices.total,
        "features": schema.names,
        "classes": schema.classes,
        "classes_present": len(np.unique(rows.labels)),
        "matrix": len(schema.classes) <= MATRIX_CLASSES or schema.scale is not None,
        "free": free,
        "free_count": len({price.feature for price in prices.listed if price.cost == 0}),
        "actions": actions,
        "metrics": {name: (metric.title, metric.higher_is_better) for name, metric in METRICS.items()},
        "scales": scales,
        "chosen": [_operating_point(point, schema.classes) for point in chosen],
        "guarantees": [vars(own) | {"outcome": _percent(own.outcome)} for own in study.guarantees],
        "cross_validated": (whole := study.cross_validated)
        and {
            "rows": whole.rows,
            "limits": study.comparison.budgets,
            **_policy(whole.curve, evaluation.balanced),
        },
        "cases": sample_cases(model, rows, traces, scales[0]["opening"]) if cases else [],
    }


def _scale(study: Study, kind: str, curves: Sequence[Curve], traces: Sequence[Trace]) -> Json:
    """The positions of the slider, for one kind of limit."""
    policies = [_policy(curve, study.comparison.balanced) for curve in curves]
    details = [
        _detail(study.comparison, point, trace) | {"more": more}
        for point, trace, more in zip(curves[0].points, traces, study.details[kind], strict=True)
    ]
    # The slider starts halfway, or later if most of the climb to the last score comes later.
    scores = np.array([score["headline"][0] for score in policies[0]["scores"]])
    climb = scores - scores[0]
    opening = max(int(np.argmax(climb >= OPENING_SHARE * climb[-1])), len(climb) // 2)
    return {"kind": kind, "opening": opening, "policies": policies, "details": details}


def _policy(curve: Curve, balanced: bool) -> Json:
    scores = [
        {
            "headline": _percent(point.headline(balanced)),
            "spent": point.mean_cost,
            "error_cost": point.error_cost if isinstance(point, ClassPoint) else None,
            "metrics": point.metrics if isinstance(point, ClassPoint) else None,
            "lead": point.learned_lead,
        }
        for point in curve.points
    ]
    return {
        "name": curve.policy,
        "scores": scores,
        "auacc": curve.area(balanced),
    }


def _detail(comparison: Comparison, point: ClassPoint | RegressionPoint, trace: Trace) -> Json:
    """The learned policy under one limit."""
    detail = {
        "limit": point.limit,
        "max_cost": point.max_cost,
        "mean_purchases": float(np.mean(np.sum(trace.purchases != NO_ACTION, axis=1))),
        "calibration_error": point.calibration_error,
        "reliability": point.reliability,
        "spending": spending(comparison.model.prices, trace.bought),
        "timing": timing(trace.purchases),
    }
    if isinstance(point, RegressionPoint):
        parts = {"All": point.overall, "Common": point.common, "Rare": point.rare}
        return detail | {"errors": {name: part for name, part in parts.items() if part}}
    return detail | {
        "accuracy": _percent(point.accuracy),
        "balanced_accuracy": _percent(point.balanced_accuracy),
        "classes": _confusion(
            point, comparison.rows.labels, trace.prediction, comparison.model.schema.classes
        ),
    }


def _confusion(point: ClassPoint, labels: Labels, prediction: Labels, names: Sequence[str]) -> list[tuple]:
    """Every class in order or, where they are many, the hardest first.

    Each has its number, rows, recall, precision and PR-AUC, each answer with its count, and its risk.
    """
    few = len(names) <= MATRIX_CLASSES

    def result(truth: int) -> tuple:
        name, given = names[truth], prediction[labels == truth]
        answers, counts = np.unique(given if few else given[given != truth], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: None if few else MAX_MISTAKES]
        pairs = np.c_[answers, counts][commonest].tolist()
        recall, precision = _percent(point.recall[name]), _percent(point.precision.get(name))
        return (
            truth,
            len(given),
            recall,
            precision,
            point.pr_auc.get(name),
            pairs,
            (point.risks or {}).get(name),
        )

    present = np.unique(labels).tolist()
    hardest = sorted(present, key=lambda truth: point.recall[names[truth]].value)[:MAX_CLASSES]
    return [*map(result, present if few else hardest)]


def _operating_point(point: ClassPoint, names: Sequence[str]) -> Json:
    return {
        "spent": point.mean_cost,
        "error_cost": point.error_cost,
        "accuracy": _percent(point.accuracy),
        "recall": [_percent(point.recall.get(name)) for name in names],
    }


def _percent(score: Estimate | None) -> list[float] | None:
    """The value and its interval, rounded as the command's tables round them."""
    return [round(100 * share, 1) for share in (score.value, score.low, score.high)] if score else None

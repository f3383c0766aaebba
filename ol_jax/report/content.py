"""All that the page shows, as plain data. Classes, features and actions go by their numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from ol_jax.core.rollout import NO_ACTION
from ol_jax.evaluation.curves import Curve, Point
from ol_jax.evaluation.metrics import Bin, Estimate
from ol_jax.evaluation.regression import Errors, ValuePoint
from ol_jax.evaluation.study import LEARNED, Chosen, Study
from ol_jax.inference.trace import Trace
from ol_jax.report.cases import Case, sample_cases, shown_features
from ol_jax.report.purchases import Outlays, Timing, outlays, timing

MATRIX_CLASSES = 12
"""With more classes than this, each lists only its `MAX_MISTAKES` commonest mistakes."""
MAX_MISTAKES, MAX_CLASSES = 3, 100
OPENING_SHARE = 0.9


class Percent(NamedTuple):
    """An estimate, rounded as the command's tables round it."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Score:
    """How one policy does under one limit."""

    headline: Percent
    spent: float
    error_cost: float | None
    lead: Estimate | None


@dataclass(frozen=True)
class Policy:
    name: str
    scores: list[Score]
    auacc: float | None


class ClassResult(NamedTuple):
    truth: int
    rows: int
    recall: Percent
    precision: Percent | None
    pr_auc: float | None
    answers: list[tuple[int, int]]
    """A predicted class, and the number of rows that got it."""


@dataclass(frozen=True)
class Detail:
    """The learned policy under one limit."""

    limit: float
    max_cost: float
    mean_purchases: float
    calibration_error: float
    reliability: tuple[Bin, ...]
    outlays: Outlays
    timing: Timing
    accuracy: Percent | None = None
    balanced_accuracy: Percent | None = None
    classes: list[ClassResult] | None = None
    errors: dict[str, Errors] | None = None
    """In regression, in place of the three above: on all, common and rare values."""


@dataclass(frozen=True)
class Scale:
    """The positions of the slider, for one kind of limit."""

    kind: str
    opening: int
    policies: list[Policy]
    details: list[Detail]


@dataclass(frozen=True)
class Action:
    name: str
    cost: float
    discounted: float
    size: int
    features: list[int]
    """Those of its `size` features that a case shows."""


@dataclass(frozen=True)
class Operating:
    """The chosen operating point, on one set of rows."""

    spent: float
    error_cost: float | None
    accuracy: Percent
    recall: list[Percent | None]


@dataclass(frozen=True)
class Content:
    title: str
    source: str | None
    """Where the rows came from, unless they are the run's test rows."""
    rows: int
    balanced: bool
    regression: bool
    warning: str | None
    total_cost: float
    features: tuple[str, ...]
    classes: tuple[str, ...]
    classes_present: int
    matrix: bool
    free: list[int]
    free_count: int
    actions: list[Action]
    scales: list[Scale]
    chosen: list[Operating]
    """On validation rows and on these rows, if a point was chosen."""
    cases: list[Case]
    """Their outcomes run through every position of every scale."""


def content_of(study: Study, title: str, source: str | None, chosen: Chosen | None, cases: bool) -> Content:
    model, evaluation, learned = study.model, study.evaluation, study.traces[LEARNED]
    kinds = (
        ("budget", evaluation.by_budget, learned.by_budget),
        ("mean cost", evaluation.by_mean_cost, learned.by_mean_cost),
    )
    scales = [_scale(study, kind, curves, traces) for kind, curves, traces in kinds if traces]
    traces = [*learned.by_budget, *learned.by_mean_cost]
    free, by_action = shown_features(model)
    actions = [
        Action(price.bundle or price.feature, float(price.cost), float(price.later_cost), len(names), shown)
        for price, names, shown in zip(model.prices.terms, model.prices.actions, by_action, strict=True)
    ]
    points = (chosen.validation, chosen.test) if chosen else ()
    return Content(
        title=title,
        source=source,
        rows=evaluation.rows,
        balanced=evaluation.balanced,
        regression=model.schema.scale is not None,
        warning=evaluation.warning,
        total_cost=model.prices.total,
        features=model.schema.names,
        classes=model.schema.classes,
        classes_present=len(np.unique(study.rows.labels)),
        matrix=len(model.schema.classes) <= MATRIX_CLASSES or model.schema.scale is not None,
        free=free,
        free_count=sum(price.cost == 0 for price in model.prices.entries),
        actions=actions,
        scales=scales,
        chosen=[_operating(point, model.schema.classes) for point in points],
        cases=sample_cases(model, study.rows, traces, scales[0].opening) if cases else [],
    )


def _scale(study: Study, kind: str, curves: Sequence[Curve], traces: Sequence[Trace]) -> Scale:
    policies = [_policy(curve, study.evaluation.balanced) for curve in curves]
    details = [_detail(study, point, trace) for point, trace in zip(curves[0].points, traces, strict=True)]
    return Scale(kind, _opening(policies[0]), policies, details)


def _opening(learned: Policy) -> int:
    """Where the slider starts: halfway, or later if most of the climb to the last score comes later."""
    climb = np.array([score.headline.value for score in learned.scores]) - learned.scores[0].headline.value
    return max(int(np.argmax(climb >= OPENING_SHARE * climb[-1])), len(climb) // 2)


def _policy(curve: Curve, balanced: bool) -> Policy:
    def score(point: Point | ValuePoint) -> Score:
        error_cost = point.error_cost if isinstance(point, Point) else None
        return Score(_percent(point.headline(balanced)), point.mean_cost, error_cost, point.learned_lead)

    return Policy(
        curve.policy, [*map(score, curve.points)], curve.balanced_auacc if balanced else curve.auacc
    )


def _detail(study: Study, point: Point | ValuePoint, trace: Trace) -> Detail:
    detail = Detail(
        limit=point.limit,
        max_cost=point.max_cost,
        mean_purchases=float(np.mean(np.sum(trace.purchases != NO_ACTION, axis=1))),
        calibration_error=point.calibration_error,
        reliability=point.reliability,
        outlays=outlays(study.model.prices, trace.purchases),
        timing=timing(trace.purchases),
    )
    if isinstance(point, ValuePoint):
        parts = {"All": point.overall, "Common": point.common, "Rare": point.rare}
        return replace(detail, errors={name: part for name, part in parts.items() if part})
    return replace(
        detail,
        accuracy=_percent(point.accuracy),
        balanced_accuracy=_percent(point.balanced_accuracy),
        classes=_confusion(point, study.rows.labels, trace.prediction, study.model.schema.classes),
    )


def _confusion(
    point: Point, labels: Int[np.ndarray, " rows"], prediction: Int[np.ndarray, " rows"], names: Sequence[str]
) -> list[ClassResult]:
    """Every class in order or, where they are many, the hardest first."""
    few = len(names) <= MATRIX_CLASSES

    def result(truth: int) -> ClassResult:
        given = prediction[labels == truth]
        answers, counts = np.unique(given if few else given[given != truth], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: None if few else MAX_MISTAKES]
        pairs = [(int(answers[each]), int(counts[each])) for each in commonest]
        name = names[truth]
        precision = _percent(point.precision[name]) if name in point.precision else None
        return ClassResult(
            truth, len(given), _percent(point.recall[name]), precision, point.pr_auc.get(name), pairs
        )

    present = np.unique(labels).tolist()
    hardest = sorted(present, key=lambda truth: point.recall[names[truth]].value)[:MAX_CLASSES]
    return [*map(result, present if few else hardest)]


def _operating(point: Point, names: Sequence[str]) -> Operating:
    recall = [_percent(point.recall[name]) if name in point.recall else None for name in names]
    return Operating(point.mean_cost, point.error_cost, _percent(point.accuracy), recall)


def _percent(score: Estimate) -> Percent:
    return Percent(*(round(100 * share, 1) for share in (score.value, score.low, score.high)))

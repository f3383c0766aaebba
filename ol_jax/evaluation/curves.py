"""A policy's scores at each of several limits on cost, for classes and for numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.core.ranges import COVERAGE, interval
from ol_jax.data.schema import Rows
from ol_jax.evaluation import metrics
from ol_jax.evaluation.metrics import METRICS, Bin, Estimate, Labels, Risk, mean_of
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace

COVERAGE_LEVELS = np.arange(1, 10) / 10


@dataclass(frozen=True)
class ClassPoint:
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
    metrics: dict[str, float | None]
    """By the keys of `METRICS`."""
    learned_lead: Estimate | None = None
    """For a baseline: the learned policy's lead in the cost of errors if priced, or else in the headline."""
    ndcg: Estimate | None = None
    risks: dict[str, Risk] | None = None
    """For the learned policy: each class's calibration."""
    auroc: Estimate | None = None
    """Only where it is the headline."""

    def headline(self, balanced: bool) -> Estimate:
        return self.ndcg or self.auroc or (self.balanced_accuracy if balanced else self.accuracy)


@dataclass(frozen=True)
class Errors:
    """On some of the rows."""

    rows: int
    rmse: Estimate
    mae: float
    bias: float
    """The mean of the prediction less the truth."""
    coverage: Estimate
    """The share of true values within their 90% interval."""
    width: float


@dataclass(frozen=True)
class RegressionPoint:
    """How a policy does under one limit."""

    limit: float
    mean_cost: float
    max_cost: float
    r2: Estimate
    overall: Errors
    common: Errors | None
    rare: Errors | None
    calibration_error: float
    reliability: tuple[Bin, ...]
    """For intervals of several levels: the level, and the share that it covers."""
    learned_lead: Estimate | None = None
    """For a baseline: the learned policy's lead in R²."""

    def headline(self, balanced: bool) -> Estimate:
        return self.r2


@dataclass(frozen=True)
class Curve:
    policy: str
    points: tuple[ClassPoint | RegressionPoint, ...]
    auacc: float | None
    balanced_auacc: float | None
    """In regression, both are the area under R²."""

    def area(self, balanced: bool) -> float | None:
        """Under the headline."""
        scores = [point.headline(balanced).value for point in self.points]
        return metrics.area_under([point.limit for point in self.points], scores)


def point(
    limit: float,
    trace: Trace,
    labels: Labels,
    classes: Sequence[str],
    error_costs: Float[np.ndarray, "truth prediction"] | None = None,
) -> ClassPoint:
    correct = trace.prediction == labels
    bins = metrics.reliability(trace.certainty, correct)
    return ClassPoint(
        limit=limit,
        mean_cost=float(trace.cost.mean()),
        max_cost=float(trace.cost.max()),
        accuracy=metrics.proportion(correct),
        balanced_accuracy=metrics.balanced_accuracy(correct, labels),
        recall=metrics.by_class(correct, labels, classes),
        precision=metrics.by_class(correct, trace.prediction, classes),
        pr_auc=metrics.pr_aucs(trace, labels, classes),
        calibration_error=metrics.calibration_error(bins),
        reliability=bins,
        error_cost=None if error_costs is None else float(error_costs[labels, trace.prediction].mean()),
        metrics={name: metric.score(trace, labels) for name, metric in METRICS.items()},
    )


def regression_point(limit: float, trace: Trace, rows: Rows, model: Model) -> RegressionPoint:
    scale = model.schema.scale
    assert scale is not None
    truth, forecast = np.asarray(rows.values, np.float64), model.forecast_of(trace)
    residuals, is_rare = forecast.value - truth, scale.is_rare[rows.labels]

    def covered(level: float) -> Bool[np.ndarray, " rows"]:
        low, high = interval(scale.ranges, trace.probs.astype(np.float64), level)
        return (low <= truth) & (truth <= high)

    is_covered = covered(COVERAGE)

    def errors(part: Bool[np.ndarray, " rows"]) -> Errors:
        return Errors(
            rows=int(part.sum()),
            rmse=Estimate(*(max(each, 0) ** 0.5 for each in vars(mean_of(residuals[part] ** 2)).values())),
            mae=float(np.abs(residuals[part]).mean()),
            bias=float(residuals[part].mean()),
            coverage=metrics.proportion(is_covered[part]),
            width=float((forecast.high - forecast.low)[part].mean()),
        )

    bins = tuple(Bin(len(rows), float(level), float(covered(level).mean())) for level in COVERAGE_LEVELS)
    return RegressionPoint(
        limit=limit,
        mean_cost=float(trace.cost.mean()),
        max_cost=float(trace.cost.max()),
        r2=share_of_variance((truth - truth.mean()) ** 2 - residuals**2, rows),
        overall=errors(np.ones(len(rows), bool)),
        common=None if is_rare.all() else errors(~is_rare),
        rare=errors(is_rare) if is_rare.any() else None,
        calibration_error=metrics.calibration_error(bins),
        reliability=bins,
    )


def share_of_variance(squares: Float[np.ndarray, " rows"], rows: Rows) -> Estimate:
    """The mean of `squares` over the target's variance, with the delta method's interval for a ratio."""
    truth = np.asarray(rows.values, np.float64)
    spreads = (truth - truth.mean()) ** 2
    if not spreads.any():
        return Estimate(0.0, 0.0, 0.0)
    share = squares.mean() / spreads.mean()
    return mean_of(share + (squares - share * spreads) / spreads.mean())


def scored(limit: float, trace: Trace, rows: Rows, model: Model) -> ClassPoint | RegressionPoint:
    if model.schema.scale:
        return regression_point(limit, trace, rows, model)
    return point(limit, trace, rows.labels, model.schema.classes, model.own_error_costs)


def curve(policy: str, points: Sequence[ClassPoint | RegressionPoint]) -> Curve:
    def area(balanced: bool) -> float | None:
        plain = (
            replace(each, ndcg=None, auroc=None) if isinstance(each, ClassPoint) else each for each in points
        )
        scores = [each.headline(balanced).value for each in plain]
        return metrics.area_under([each.limit for each in points], scores)

    return Curve(policy, tuple(points), area(balanced=False), area(balanced=True))

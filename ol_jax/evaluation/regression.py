"""Scores of a predicted number, with 95% intervals."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.core.ranges import COVERAGE, interval
from ol_jax.data.schema import Rows
from ol_jax.evaluation import metrics
from ol_jax.evaluation.metrics import Bin, Estimate, mean_of
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace

LEVELS = np.arange(1, 10) / 10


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
class ValuePoint:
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


def value_point(limit: float, trace: Trace, rows: Rows, model: Model) -> ValuePoint:
    scale = model.schema.scale
    assert scale is not None
    truth, said = _truth(rows), model.forecast(trace.probs)
    misses, is_rare = said.value - truth, scale.is_rare[rows.labels]

    def covered(level: float) -> Bool[np.ndarray, " rows"]:
        low, high = interval(scale.ranges, trace.probs.astype(np.float64), level)
        return (low <= truth) & (truth <= high)

    is_covered = covered(COVERAGE)

    def errors(part: Bool[np.ndarray, " rows"]) -> Errors:
        return Errors(
            rows=int(part.sum()),
            rmse=Estimate(*(max(each, 0) ** 0.5 for each in vars(mean_of(misses[part] ** 2)).values())),
            mae=float(np.abs(misses[part]).mean()),
            bias=float(misses[part].mean()),
            coverage=metrics.proportion(is_covered[part]),
            width=float((said.high - said.low)[part].mean()),
        )

    bins = tuple(Bin(len(rows), float(level), float(covered(level).mean())) for level in LEVELS)
    return ValuePoint(
        limit=limit,
        mean_cost=float(trace.cost.mean()),
        max_cost=float(trace.cost.max()),
        r2=share_of_variance((truth - truth.mean()) ** 2 - misses**2, rows),
        overall=errors(np.ones(len(rows), bool)),
        common=None if is_rare.all() else errors(~is_rare),
        rare=errors(is_rare) if is_rare.any() else None,
        calibration_error=metrics.calibration_error(bins),
        reliability=bins,
    )


def share_of_variance(squares: Float[np.ndarray, " rows"], rows: Rows) -> Estimate:
    """The mean of `squares` over the target's variance, with the delta method's interval for a ratio."""
    spreads = (_truth(rows) - _truth(rows).mean()) ** 2
    if not spreads.any():
        return Estimate(0.0, 0.0, 0.0)
    share = squares.mean() / spreads.mean()
    return mean_of(share + (squares - share * spreads) / spreads.mean())


def _truth(rows: Rows) -> Float[np.ndarray, " rows"]:
    assert rows.values is not None
    return rows.values.astype(np.float64)

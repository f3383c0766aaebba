"""Whether the risk of an outcome can be trusted, and whether acting on it would do any good."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.evaluation.metrics import Estimate, mean_of, proportion

MAX_GROUPS, MIN_ROWS = 10, 30
THRESHOLDS = 20


@dataclass(frozen=True)
class RiskGroup:
    rows: int
    predicted: float
    observed: Estimate


@dataclass(frozen=True)
class NetBenefit:
    """True positives a row, less the false ones times the threshold's odds (Vickers and Elkin, 2006)."""

    threshold: float
    model: Estimate
    """Of acting on the rows whose risk reaches the threshold. Acting on none gives 0."""
    everyone: float


def risk_groups(
    risks: Float[np.ndarray, " rows"], outcomes: Bool[np.ndarray, " rows"]
) -> tuple[RiskGroup, ...]:
    """Of about equal size, since the risks of a rare outcome crowd near 0. Equal risks stay together."""
    count = int(np.clip(len(risks) // MIN_ROWS, 1, MAX_GROUPS))
    places = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
    groups = (places == place for place in np.unique(places))
    return tuple(
        RiskGroup(int(own.sum()), float(risks[own].mean()), proportion(outcomes[own])) for own in groups
    )


def decision_curve(
    risks: Float[np.ndarray, " rows"], outcomes: Bool[np.ndarray, " rows"]
) -> tuple[NetBenefit, ...]:
    """Up to a threshold of about four times the outcome's rate."""
    highest = next((top for top in (0.1, 0.2, 0.4, 0.6) if top >= 4 * outcomes.mean()), 0.8)

    def at(threshold: float) -> NetBenefit:
        gains = np.where(outcomes, 1, -threshold / (1 - threshold))
        return NetBenefit(threshold, mean_of(gains * (risks >= threshold)), float(gains.mean()))

    return tuple(at(round(highest * step / THRESHOLDS, 4)) for step in range(1, THRESHOLDS + 1))

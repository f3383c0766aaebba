"""Scores of predictions, with 95% intervals."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

Z = 1.959964
CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Bin:
    """The rows whose certainty falls in one tenth of the range."""

    rows: int
    certainty: float
    accuracy: float


def proportion(hits: Bool[np.ndarray, " rows"]) -> Estimate:
    """With Wilson's interval, which stays honest near 0 and 1."""
    rows, share = len(hits), float(hits.mean())
    centre = (share + Z**2 / (2 * rows)) / (1 + Z**2 / rows)
    reach = Z * (share * (1 - share) / rows + Z**2 / (4 * rows**2)) ** 0.5 / (1 + Z**2 / rows)
    return Estimate(share, max(centre - reach, 0.0), min(centre + reach, 1.0))


def recalls(correct: Bool[np.ndarray, " rows"], labels: Int[np.ndarray, " rows"]) -> dict[int, Estimate]:
    """For each class that has a row."""
    return {int(label): proportion(correct[labels == label]) for label in np.unique(labels)}


def mean_of(estimates: list[Estimate]) -> Estimate:
    """Of independent estimates: the distances to their bounds add in quadrature."""
    value, low, high = np.array([(each.value, each.low, each.high) for each in estimates]).T
    below, above = (np.linalg.norm(bound - value) / len(value) for bound in (low, high))
    return Estimate(float(value.mean()), float(value.mean() - below), float(value.mean() + above))


def reliability(certainty: Float[np.ndarray, " rows"], correct: Bool[np.ndarray, " rows"]) -> tuple[Bin, ...]:
    place = np.minimum((certainty * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    members = (place == number for number in np.unique(place))
    return tuple(
        Bin(int(rows.sum()), float(certainty[rows].mean()), float(correct[rows].mean())) for rows in members
    )


def calibration_error(bins: tuple[Bin, ...]) -> float:
    """The expected gap between certainty and accuracy (Guo et al., 2017)."""
    return sum(each.rows * abs(each.certainty - each.accuracy) for each in bins) / sum(
        each.rows for each in bins
    )


def area_under(costs: list[float], scores: list[float]) -> float | None:
    """The paper's AUACC: the area under a curve over its range of cost, so 1 at best. A point has none."""
    if len(set(costs)) < 2:
        return None
    order = np.argsort(costs)
    return float(np.trapezoid(np.array(scores)[order], np.array(costs)[order]) / np.ptp(costs))

"""Scores of predictions, with 95% intervals."""

from collections.abc import Sequence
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


def by_class(
    correct: Bool[np.ndarray, " rows"], labels: Int[np.ndarray, " rows"], classes: Sequence[str]
) -> dict[str, Estimate]:
    """Recall if `labels` are true, and precision if they are predicted. A class with no row is left out."""
    return {classes[label]: proportion(correct[labels == label]) for label in np.unique(labels)}


def balanced_accuracy(correct: Bool[np.ndarray, " rows"], labels: Int[np.ndarray, " rows"]) -> Estimate:
    """The mean recall, with the adjusted Wald interval of Price and Bonett (2004)."""
    _, members, rows = np.unique(labels, return_inverse=True, return_counts=True)
    hits, classes = np.bincount(members, correct), len(rows)
    padded = rows + 4 / classes
    adjusted = (hits + 2 / classes) / padded
    reach = Z * np.sqrt(np.sum(adjusted * (1 - adjusted) / padded)) / classes
    low, high = np.clip([adjusted.mean() - reach, adjusted.mean() + reach], 0, 1).tolist()
    value = float(np.mean(hits / rows))
    return Estimate(value, min(low, value), max(high, value))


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


def mean_of(scores: Float[np.ndarray, " units"]) -> Estimate:
    return paired_lead(scores, np.zeros(len(scores), int), balanced=False)


def paired_lead(
    difference: Float[np.ndarray, " rows"], labels: Int[np.ndarray, " rows"], balanced: bool
) -> Estimate:
    """One policy's lead in accuracy, from the `difference` in whether the two got each row right.

    Pairing takes out what makes a row hard for both, so this is much tighter than two separate intervals.
    """
    strata = [difference[labels == label] for label in np.unique(labels)] if balanced else [difference]
    lead = float(np.mean([stratum.mean() for stratum in strata]))
    reach = (
        Z * float(np.sqrt(sum(stratum.var() / max(len(stratum) - 1, 1) for stratum in strata))) / len(strata)
    )
    return Estimate(lead, lead - reach, lead + reach)

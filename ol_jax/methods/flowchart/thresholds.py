"""Round thresholds, in the units that the user wrote."""

import math
from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Float32

from ol_jax.data.scale import HANDFUL
from ol_jax.data.schema import Feature

QUANTILES = 32
CALENDAR = ("10Y", "Y", "3M", "M", "D", "h", "m")
CLOCK = (*(86400 * days for days in (1000, 100, 50, 10, 5, 1)), 6 * 3600, 3600, 900, 60)


def round_cuts(
    feature: Feature, cells: Float32[np.ndarray, " rows"], weights: Float[np.ndarray, " rows"]
) -> dict[np.float32, int]:
    """The cell of the roundest value between each two quantiles, and how many rounder steps missed.

    Quantiles are at least a handful of rows apart, and as far from either end.
    """
    order = np.argsort(cells)[: np.sum(~np.isnan(cells))]
    values, sums = cells[order], np.cumsum(weights[order])
    if len(values) < 2 * HANDFUL:
        return {}
    by_weight = np.searchsorted(sums, np.linspace(0, sums[-1], QUANTILES + 1))
    places = np.append(by_weight, np.linspace(0, len(values), QUANTILES + 1).astype(int)) // HANDFUL * HANDFUL
    ends = np.unique(values[np.clip(places, HANDFUL - 1, len(values) - HANDFUL)])
    span = float(ends[-1]) - float(ends[0]) if len(ends) else 0
    found = (roundest(feature, low, high, span) for low, high in pairwise(ends))
    return {cell_of(feature, value): fineness for value, fineness in found}


def roundest(feature: Feature, low: np.float32, high: np.float32, span: float = 0) -> tuple[Decimal, int]:
    """The roundest value whose cell is above `low` and at most `high`, and how many rounder were tried."""
    top = feature.origin + Decimal(float(high))
    # A value that is a little above the cell `high` is rounded down to it.
    above = top + Decimal(abs(float(np.spacing(high)))) / 2
    for fineness, value in enumerate(_floors(feature, above, span or float(abs(top)) or 1)):
        if low < cell_of(feature, value) <= high:
            return value, fineness
    return top, fineness


def value_of(feature: Feature, threshold: np.float32) -> Decimal:
    """The value that was rounded to this cell."""
    return roundest(feature, np.nextafter(threshold, np.float32(-np.inf)), threshold)[0]


def cell_of(feature: Feature, value: Decimal) -> np.float32:
    return np.float32(value - feature.origin)


def _floors(feature: Feature, value: Decimal, span: float) -> Iterator[Decimal]:
    """The value, rounded down to ever finer steps."""
    if feature.time == "duration":
        yield from (Decimal(math.floor(value / step) * step) for step in CLOCK)
    elif feature.time:
        moment = np.datetime64(math.floor(value), "s")
        yield from (
            Decimal(int(moment.astype(f"M8[{unit}]").astype("M8[s]").astype(int))) for unit in CALENDAR
        )
    first = 1 if feature.time else math.ceil(math.log10(span))
    for power in range(first, first - 20, -1):
        for step in (Decimal(10).scaleb(power - 1), Decimal(5).scaleb(power - 1)):
            yield math.floor(value / step) * step

"""A target that is a number, cut into ranges. To the learner these are classes, in order."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int32

from ol_jax.core.ranges import Ranges
from ol_jax.core.task import NO_LABEL
from ol_jax.data.spelling import Time
from ol_jax.errors import InputError

Values = Float[np.ndarray, " rows"]

MIN_RANGES, MAX_RANGES = 8, 32
STRATA = 10
HANDFUL = 5
"""A parameter that rests on fewer rows than this would give those rows away."""
RARE_SHARE = 0.1
"""The sparsest ranges are rare, up to this share of the training rows."""
MAX_CROWDING = 20.0
"""One value that fills much of the column has no bound to its density."""


@dataclass(frozen=True)
class Scale:
    """The fields of `Ranges`, and the training rows in each range."""

    edges: tuple[float, ...]
    means: tuple[float, ...]
    spreads: tuple[float, ...]
    lowest: float
    highest: float
    sizes: tuple[int, ...]
    origin: int = 0
    """If not 0, float32 would merge the values. The host keeps them in float64, and the device less this."""
    time: Time | None = None
    """The target was dates or durations, and is in seconds."""

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(*(np.array(getattr(self, name), np.float64) for name in Ranges._fields))

    @property
    def from_origin(self) -> Ranges:
        edges, means, spreads, lowest, highest = self.ranges
        origin = float(self.origin)
        return Ranges(edges - origin, means - origin, spreads, lowest - origin, highest - origin)

    @property
    def digits(self) -> int:
        """How many tell its values apart."""
        return 16 if self.origin else 8

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{low:.{self.digits}g} to {high:.{self.digits}g}" for low, high in pairwise(self.edges))

    @cached_property
    def is_rare(self) -> Bool[np.ndarray, " ranges"]:
        order = np.argsort(self._density, kind="stable")
        shares = np.cumsum(np.array(self.sizes)[order]) / sum(self.sizes)
        return shares[np.argsort(order)] <= RARE_SHARE

    @property
    def crowding(self) -> Float[np.ndarray, " ranges"]:
        """How many times denser each range is than the sparsest common one, and at least 1."""
        common, rare = self._density[~self.is_rare], self._density[self.is_rare]
        is_lone = len(common) == 1 and len(rare)  # As where nine values in ten are zero.
        return np.clip(self._density / (rare.max() if is_lone else common.min()), 1, MAX_CROWDING)

    def labels(self, values: Values) -> Int32[np.ndarray, " rows"]:
        """A value beyond the training rows' belongs to the outermost range."""
        return _labels(self.ranges.edges[1:-1], values)

    @property
    def _density(self) -> Float[np.ndarray, " ranges"]:
        return np.array(self.sizes) / np.diff(self.edges)


def fit_scale(values: Values, place: str) -> Scale:
    """From the training rows. `place` names their target in a message."""
    given = np.sort(values[~np.isnan(values)]).astype(np.float64)
    values = _without_lone_ends(given)
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        found = f"only the value {distinct[0]:g}" if len(distinct) else "no value"
        raise InputError(
            f"{place} has {found} in its {len(values):,} samples for training. "
            "Regression needs values that differ."
        )
    starts = _starts(counts, int(np.clip(np.sqrt(len(values)), MIN_RANGES, MAX_RANGES)))
    margins = (distinct[starts] - distinct[starts - 1]) / 2
    edges = [distinct[0] - margins[0], *(distinct[starts] - margins), distinct[-1] + margins[-1]]
    parts = np.split(values, np.cumsum(counts)[starts - 1])
    return Scale(
        tuple(map(float, edges)),
        tuple(float(part.mean()) for part in parts),
        tuple(float(part.std()) for part in parts),
        float(distinct[0]),
        float(distinct[-1]),
        tuple(np.bincount(_labels(np.array(edges[1:-1]), given), minlength=len(parts)).tolist()),
    )


def strata(values: Values) -> Int32[np.ndarray, " rows"]:
    """Labels to split by, so that each part has low and high values alike. A frequent one stands apart."""
    present = values[~np.isnan(values)].astype(np.float64)
    levels = np.linspace(0, 1, min(len(present) // 20, STRATA) + 1)[1:-1]
    cuts, counts = np.unique(np.quantile(present, levels) if len(levels) else levels, return_counts=True)
    return _labels(np.union1d(cuts, np.nextafter(cuts[counts > 1], np.inf)), values.astype(np.float64))


def _without_lone_ends(values: Values) -> Values:
    """Of sorted values, a few far beyond all others would be stored as they are, in the outermost range.

    So the last few then all take their mean, which leaves the target's mean as it was.
    """
    if len(values) <= 4 * HANDFUL or (low := values[HANDFUL]) == (high := values[-1 - HANDFUL]):
        return values
    pooled = values.copy()
    for end in (pooled[: HANDFUL + 1], pooled[-1 - HANDFUL :]):
        if np.ptp(end) > high - low:
            end[:] = end.mean()
    return pooled


def _starts(counts: np.ndarray, ranges: int) -> np.ndarray:
    """The distinct values that begin a new range: quantiles, closer in the tails, where errors are large."""
    if len(counts) <= ranges:
        return np.arange(1, len(counts))
    is_heavy = counts > 2 * counts.sum() / ranges  # Such a value is a range of its own.
    heavy, light = np.flatnonzero(is_heavy), np.cumsum(counts * ~is_heavy)
    levels = np.sin(np.linspace(0, np.pi / 2, max(ranges - len(heavy), 2) + 1)[1:-1]) ** 2
    starts = np.unique([*(np.searchsorted(light, levels * light[-1]) + 1), *heavy, *(heavy + 1)])
    return starts[(starts > 0) & (starts < len(counts))]


def _labels(cuts: Float[np.ndarray, " cuts"], values: Values) -> Int32[np.ndarray, " rows"]:
    return np.where(np.isnan(values), NO_LABEL, np.searchsorted(cuts, values, side="right")).astype(np.int32)

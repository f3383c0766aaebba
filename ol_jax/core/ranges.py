"""Reading a number, and how sure it is, from probabilities over ranges of the target.

These functions take NumPy's arrays as well as JAX's, with any leading axes.
"""

from typing import Any, NamedTuple

from jaxtyping import Float

Level = float | Float[Any, "*#rows"]

COVERAGE = 0.9
DOUBT = 0.3
"""The standard deviation of a `Trend`'s shift, as a share of it: no row shows that the trend goes on."""


class Ranges(NamedTuple):
    edges: Float[Any, " ranges+1"]
    means: Float[Any, " ranges"]
    spreads: Float[Any, " ranges"]
    """The mean and the standard deviation of the training values in each range."""
    lowest: Float[Any, ""]
    highest: Float[Any, ""]


class Forecast(NamedTuple):
    value: Float[Any, "*rows"]
    spread: Float[Any, "*rows"]
    """The standard deviation of the target."""
    low: Float[Any, "*rows"]
    high: Float[Any, "*rows"]


def forecast(
    ranges: Ranges,
    weights: Float[Any, " ranges"],
    probs: Float[Any, "*rows ranges"],
    coverage: Level = COVERAGE,
    shift: Float[Any, "*rows"] | None = None,
) -> Forecast:
    """The value has the least squared error when each range counts by its weight. At equal ones, the mean.

    Args:
        shift: what a `Trend` adds for cells beyond the training range.
    """
    xp = probs.__array_namespace__()
    span = ranges.highest - ranges.lowest  # Squares of the values themselves could overflow.
    places = (ranges.means - ranges.lowest) / span

    def along(per_range: Float[Any, " ranges"]) -> Float[Any, "*rows ranges"]:
        return xp.broadcast_to(per_range, probs.shape)

    def mean(of: Float[Any, "*rows ranges"], by: Float[Any, "*rows ranges"]) -> Float[Any, "*rows"]:
        return xp.sum(of * by, axis=-1) / xp.sum(by, axis=-1)

    squares = (along(places) - mean(along(places), probs)[..., None]) ** 2 + along(ranges.spreads / span) ** 2
    value = ranges.lowest + span * mean(along(places), probs * along(weights))
    variance, (low, high) = mean(squares, probs), interval(ranges, probs, coverage)
    if shift is None:
        return Forecast(value, span * xp.sqrt(variance), low, high)
    spread, wider = span * xp.sqrt(variance + (DOUBT * shift / span) ** 2), margin(shift, coverage)
    return Forecast(value + shift, spread, low + shift - wider, high + shift + wider)


def margin(shift: Float[Any, "*rows"], coverage: Level = COVERAGE) -> Float[Any, "*rows"]:
    """How much an interval grows at each end, when it is shifted.

    The shift's error is taken to be logistic, with the 90% interval of a normal one.
    """
    odds = (1 + coverage) / (1 + 1e-6 - coverage)
    return DOUBT / 1.79 * shift.__array_namespace__().log(odds) * abs(shift)


def interval(
    ranges: Ranges, probs: Float[Any, "*rows ranges"], coverage: Level = COVERAGE
) -> tuple[Float[Any, "*rows"], Float[Any, "*rows"]]:
    """The central one. Within a range, every value is taken to be as likely."""
    xp = probs.__array_namespace__()
    below, widths = xp.cumsum(probs, axis=-1) - probs, ranges.edges[1:] - ranges.edges[:-1]

    def quantile(level: Level) -> Float[Any, "*rows"]:
        levels = xp.broadcast_to(xp.asarray(level)[..., None], probs.shape)
        passed = xp.clip((levels - below) / xp.maximum(probs, 1e-30), 0, 1)
        reached = ranges.edges[0] + xp.sum(passed * xp.broadcast_to(widths, probs.shape), axis=-1)
        return xp.clip(reached, ranges.lowest, ranges.highest)

    return quantile((1 - coverage) / 2), quantile((1 + coverage) / 2)

"""Cells beyond those of training: which are far enough out to flag, and how a number follows them.

These functions take NumPy's arrays as well as JAX's, with any leading axes.
"""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

MAX_EXCESS = 1e6
"""In standard deviations. It keeps a shift finite."""


class Extent(NamedTuple):
    """Bounds on each feature. A category has infinite ones."""

    low: Float[Any, " features"]
    high: Float[Any, " features"]

    def excludes(self, cells: Float[Any, "*rows features"]) -> Bool[Any, "*rows features"]:
        return (cells < self.low) | (cells > self.high)


class Trend(NamedTuple):
    """A linear model of the target, in a few terms of the features. It is used beyond their range alone.

    A term is a feature's standardised excess over one or both ends of its training range, so a target may
    go on rising at one end and stay level at the other.
    """

    feature: Int[Any, " terms"]
    low: Float[Any, " terms"]
    high: Float[Any, " terms"]
    scale: Float[Any, " terms"]
    correlation: Float[Any, "terms terms"]
    covariance: Float[Any, " terms"]
    """Of each term with the target."""

    def shift(
        self, cells: Float[Any, "*rows features"], known: Bool[Any, "*rows features"]
    ) -> Float[Any, "*rows"]:
        """The regression of the target on the terms that are known, at their excess: c_S' R_SS⁻¹ x_S.

        A feature thus stands in for its correlates while they are unknown, and is not counted twice once
        they are known. Gaussian elimination skips the unknown terms, so no shape depends on the sample.
        """
        xp = cells.__array_namespace__()
        values = cells[..., self.feature]
        is_used = known[..., self.feature] & ~xp.isnan(values)
        values = xp.where(is_used, values, 0)
        excess = (xp.maximum(values - self.high, 0) + xp.minimum(values - self.low, 0)) / self.scale
        excess = xp.clip(xp.where(is_used, excess, 0), -MAX_EXCESS, MAX_EXCESS)
        correlation, covariance, shift = self.correlation, self.covariance, 0.0
        for term in range(len(self.feature)):
            row = correlation[..., term, :]
            pivot = xp.where(is_used[..., term], 1 / row[..., term], 0)
            shift = shift + covariance[..., term] * excess[..., term] * pivot
            slopes = row * pivot[..., None]
            excess = excess - slopes * excess[..., term, None]
            covariance = covariance - slopes * covariance[..., term, None]
            correlation = correlation - slopes[..., :, None] * row[..., None, :]
        return xp.asarray(shift)

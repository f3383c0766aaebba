"""An anomaly detector: a fitted method, and the threshold that flags a share of the rows."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float
from sklearn.exceptions import ConvergenceWarning

from ol_jax.core.arrays import Arrays, flatten, rebuilt, under
from ol_jax.core.encoder import Encoder
from ol_jax.data.encoding import Standardiser, standardised
from ol_jax.data.names import did_you_mean, listing
from ol_jax.data.schema import NO_LABEL, Rows, Schema
from ol_jax.errors import InputError, warn
from ol_jax.preprocessing.anomaly.scorers import METHODS, NEIGHBOURS, ON_CELLS, Cells, Scores

DEFAULT_SHARE, MIN_ROWS = 0.05, 20
MAX_POINTS, CHUNK_ROWS = 20_000, 16_384


@dataclass(frozen=True)
class Detector:
    scorer: Any
    encoder: Encoder | None
    is_constant: Bool[np.ndarray, " features"]
    constants: Float[np.ndarray, " features"]
    floor: float = -np.inf
    """A column that never varied has no scale to learn, so a new value there scores at least this."""
    threshold: float = np.inf
    """A row that scores above it is an anomaly."""

    def scores(self, cells: Cells) -> Scores:
        parts = (cells[start : start + CHUNK_ROWS] for start in range(0, len(cells), CHUNK_ROWS))
        parts = (standardised(self.encoder, part) if self.encoder else part for part in parts)
        has_changed = np.any(self.is_constant & ~np.isnan(cells) & (cells != self.constants), axis=1)
        scores = np.concatenate([*map(self.scorer.scores, parts)], dtype=np.float64)
        return np.maximum(scores, np.where(has_changed, self.floor, -np.inf))

    def to_arrays(self) -> Arrays:
        return flatten(vars(self))

    @classmethod
    def from_arrays(cls, method: str, arrays: Arrays) -> Self:
        scorer = rebuilt(METHODS[method], under("scorer", arrays))
        encoder = None if method in ON_CELLS else rebuilt(Encoder, under("encoder", arrays))
        floor, threshold = float(arrays["floor"]), float(arrays["threshold"])
        return cls(scorer, encoder, arrays["is_constant"], arrays["constants"], floor, threshold)


def fit_detector(
    method: str, schema: Schema, rows: Rows, share: float | None = None, seed: int = 0
) -> Detector:
    """Fit an anomaly detector, and set its threshold.

    Args:
        method: one of `METHODS`.
        schema: the features of `rows`.
        rows: what to fit. Only `supervised` reads their labels, in which 1 is an anomaly.
        share: of `rows` to flag, or fewer if scores tie. Default: 5%, or the labelled share.
        seed: for the methods that are random.

    Returns:
        The detector, whose `scores` are higher for outliers.

    Examples:
        >>> from ol_jax.datasets.loading import load_dataset
        >>> digits = load_dataset("digits")
        >>> detector = fit_detector("knn", digits.schema, digits.train)
        >>> is_anomaly = detector.scores(digits.test.cells) > detector.threshold
    """
    check_method(method)
    if share is not None and not 0 <= share <= 0.5:
        raise InputError(
            f"Anomalies cannot be a share of {share:g}. Give a number from 0 to 0.5, such as 0.05."
        )
    too_few = f"{len(rows)} sample(s) are too few to tell what is normal. Give at least {MIN_ROWS}."
    if len(rows) < NEIGHBOURS:
        raise InputError(too_few)
    if len(rows) < MIN_ROWS:
        warn(too_few)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if method in ON_CELLS:
            scorer, encoder = METHODS[method].fit(schema, rows, seed), None
        else:
            encoder = Standardiser(schema, rows.cells, open=True).encoder
            scorer = METHODS[method].fit(standardised(encoder, rows.sample(MAX_POINTS).cells), seed)
    least, most = np.fmin.reduce(rows.cells), np.fmax.reduce(rows.cells)
    detector = Detector(scorer, encoder, ~(least < most), np.where(least < most, np.nan, least))
    if share is None:
        share = (
            float(rows.labels[rows.labels != NO_LABEL].mean()) if method == "supervised" else DEFAULT_SHARE
        )
    scores = detector.scores(rows.cells)
    threshold = float(np.quantile(scores, 1 - share, method="higher"))
    highest = float(scores.max())
    return replace(detector, floor=highest + 1e-3 * (abs(highest) or 1), threshold=threshold)


def check_method(method: str) -> None:
    if method not in METHODS:
        hint = did_you_mean(method, METHODS) or f" Choose from {', '.join(METHODS)}."
        raise InputError(f"There is no detector {method!r}.{hint}")


def flagged(rows: Rows, anomalous: int) -> Rows:
    """Labelled 1 for an anomaly, and 0 for a normal row."""
    flags = np.where(rows.labels == NO_LABEL, NO_LABEL, rows.labels == anomalous)
    return replace(rows, labels=flags.astype(np.int32))


def anomalous_class(schema: Schema, rows: Rows) -> int:
    """The positive class or, if none was named, the rarer of two."""
    if len(schema.classes) > 2:
        raise InputError(
            f"The target has the values {listing(schema.classes)}. Say which are anomalies with --positive."
        )
    sizes = rows.class_sizes(2)
    return 1 if schema.options.positive else int(sizes[1] <= sizes[0])

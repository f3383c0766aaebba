"""A fitted detector, with its threshold."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ol_jax.data.names import did_you_mean, listing
from ol_jax.data.schema import NO_LABEL, Rows, Schema
from ol_jax.errors import InputError
from ol_jax.preprocessing.anomaly.methods import METHODS, Cells, Scores

MIN_ROWS = 20
SHARE = 0.05
ROWS_AT_ONCE = 16_384


@dataclass(frozen=True)
class Detector:
    _score: Callable[[Cells], Scores]
    threshold: float = np.inf
    """A row that scores above it is an anomaly."""

    def scores(self, cells: Cells) -> Scores:
        parts = (cells[start : start + ROWS_AT_ONCE] for start in range(0, len(cells), ROWS_AT_ONCE))
        return np.concatenate([*map(self._score, parts)], dtype=np.float64)


def fit_detector(
    method: str, schema: Schema, rows: Rows, share: float | None = None, seed: int = 0
) -> Detector:
    """Its threshold flags this `share` of `rows`, or fewer if scores tie. Only `supervised` reads labels."""
    check_method(method)
    check_share(share)
    if len(rows) < MIN_ROWS:
        raise InputError(f"{len(rows)} rows are too few to tell what is normal. Give at least {MIN_ROWS}.")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        detector = Detector(METHODS[method](schema, rows, seed))
    if share is None:
        share = float(rows.labels[rows.labels != NO_LABEL].mean()) if method == "supervised" else SHARE
    threshold = np.quantile(detector.scores(rows.cells), 1 - share, method="higher")
    return replace(detector, threshold=float(threshold))


def check_method(method: str) -> None:
    if method not in METHODS:
        hint = did_you_mean(method, METHODS) or f" Choose from {', '.join(METHODS)}."
        raise InputError(f"There is no detector {method!r}.{hint}")


def check_share(share: float | None) -> None:
    if share is not None and not 0 <= share <= 0.5:
        raise InputError(
            f"Anomalies cannot be a share of {share:g}. Give a number from 0 to 0.5, such as 0.05."
        )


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

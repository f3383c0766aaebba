"""Anomaly detectors. Each method is fitted on rows, and returns a function that scores outliers higher."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.optimize import nnls
from sklearn.decomposition import NMF, PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPRegressor

from ol_jax.data.names import did_you_mean, listing
from ol_jax.data.schema import NO_LABEL, UNSEEN, Rows, Schema
from ol_jax.data.standard import Points, Standardiser
from ol_jax.errors import InputError, either, warn
from ol_jax.preprocessing.anomaly.forest import forest_scores, grow_forest

Cells = Float[np.ndarray, "rows features"]
Scores = Float[np.ndarray, " rows"]
Method = Callable[[Schema, Rows, int], Callable[[Cells], Scores]]
"""Takes the rows to fit, and a seed."""
PointMethod = Callable[[Points, int], Callable[[Points], Scores]]

DEFAULT_SHARE, MIN_ROWS = 0.05, 20
NEIGHBOURS, FOLDS = 10, 5
MAX_POINTS, MAX_RANK, MAX_FULL_COVARIANCE = 20_000, 16, 50
TILE_ROWS, CHUNK_ROWS = 512, 16_384


def iforest(schema: Schema, rows: Rows, seed: int) -> Callable[[Cells], Scores]:
    forest = jax.block_until_ready(grow_forest(jax.random.key(seed), rows.cells, schema.is_category))
    is_closed = schema.is_category & ~np.any(rows.cells == UNSEEN, axis=0)

    def score(cells: Cells) -> Scores:
        padded = np.pad(cells, [(0, -len(cells) % TILE_ROWS), (0, 0)])
        tiles = [forest_scores(forest, tile) for tile in padded.reshape(-1, TILE_ROWS, cells.shape[1])]
        is_novel = np.any((cells == UNSEEN) & is_closed, axis=1)  # No split could single out a new category.
        return np.where(is_novel, 1, np.concatenate(tiles)[: len(cells)])

    return score


def on_points(method: PointMethod) -> Method:
    """For a method that needs plain numbers."""

    @wraps(method)
    def fit(schema: Schema, rows: Rows, seed: int) -> Callable[[Cells], Scores]:
        standardise = Standardiser(schema, rows.cells, open=True)
        score = method(standardise(rows.sample(MAX_POINTS).cells), seed)
        return lambda cells: score(standardise(cells))

    return fit


@on_points
def knn(points: Points, seed: int) -> Callable[[Points], Scores]:
    """The mean distance to the nearest rows. One exact match is skipped, as it may be the row itself."""
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(points))).fit(points)

    def score(new: Points) -> Scores:
        distances, nearest = search.kneighbors(new)
        is_known = (points[nearest[:, 0]] == new).all(1)
        return np.where(is_known, distances[:, 1:].mean(1), distances[:, :-1].mean(1))

    return score


@on_points
def dbscan(points: Points, seed: int) -> Callable[[Points], Scores]:
    """The least radius at which a row is in reach of a core row. Below it, DBSCAN calls the row noise."""
    search = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(points)
    core_radius = search.kneighbors(points)[0][:, -1]

    def score(new: Points) -> Scores:
        distances, nearest = search.kneighbors(new)
        return np.maximum(distances, core_radius[nearest]).min(1)

    return score


@on_points
def gmm(points: Points, seed: int) -> Callable[[Points], Scores]:
    """The negative log likelihood, under the mixture with the best BIC."""
    covariance = "diag" if np.count_nonzero(np.ptp(points, axis=0)) > MAX_FULL_COVARIANCE else "full"
    mixtures = (
        GaussianMixture(count, covariance_type=covariance, reg_covar=0.01, random_state=seed).fit(points)
        for count in (1, 2, 4, 8)
    )
    best = min(mixtures, key=lambda mixture: mixture.bic(points))
    return lambda new: -best.score_samples(new)


@on_points
def pca(points: Points, seed: int) -> Callable[[Points], Scores]:
    """The reconstruction error, as for `nmf` and `autoencoder`."""
    model = PCA(_rank(points), random_state=seed).fit(points)
    return lambda new: np.linalg.norm(new - model.inverse_transform(model.transform(new)), axis=1)


@on_points
def nmf(points: Points, seed: int) -> Callable[[Points], Scores]:
    """Inputs are shifted to start at 0. What falls below that in a new row is never rebuilt."""
    least = points.min(0)
    model = NMF(_rank(points), init="nndsvda", max_iter=300, random_state=seed).fit(points - least)

    def score(new: Points) -> Scores:
        # scikit-learn's `transform` stops by all rows together, so they would affect each other.
        weights = [nnls(model.components_.T, point, maxiter=1000)[0] for point in np.maximum(new - least, 0)]
        return np.linalg.norm(new - least - np.array(weights) @ model.components_, axis=1)

    return score


@on_points
def autoencoder(points: Points, seed: int) -> Callable[[Points], Scores]:
    """Its units saturate, so it cannot follow a row far out."""
    model = MLPRegressor(
        hidden_layer_sizes=(64, _rank(points), 64), activation="tanh", max_iter=30, random_state=seed
    ).fit(points, points)
    return lambda new: np.linalg.norm(new - model.predict(new), axis=1)


def supervised(schema: Schema, rows: Rows, seed: int) -> Callable[[Cells], Scores]:
    """The probability of an anomaly (label 1) under boosted trees that weigh both classes alike.

    A hash of a row's cells names one of several models, which learned from no row with that hash. So the
    scores of the fitted rows are out of sample, like those of new ones.
    """
    rows = rows.take(rows.labels != NO_LABEL)
    folds = _fold_of(rows.cells)

    def readable(cells: Cells) -> Cells:
        return np.where(schema.is_category & (cells == UNSEEN), np.nan, cells)[:, has_values]

    def fit(training: Rows) -> HistGradientBoostingClassifier:
        if training.class_sizes(2).min() == 0:
            raise InputError(
                "The supervised method needs more labelled anomalies, and normal rows too. "
                f"{either('Name their column with --target', 'Mark them in y')}, or choose another method."
            )
        model = HistGradientBoostingClassifier(
            categorical_features=schema.is_category[has_values],
            class_weight="balanced",
            early_stopping=False,
            random_state=seed,
        )
        return model.fit(readable(training.cells), training.labels)

    has_values = np.all(
        [np.any(~np.isnan(rows.cells[folds != fold]), axis=0) for fold in range(FOLDS)], axis=0
    )
    models = [fit(rows.take(folds != fold)) for fold in range(FOLDS)]

    def score(cells: Cells) -> Scores:
        folds, scores = _fold_of(cells), np.empty(len(cells))
        for fold in np.unique(folds):
            scores[folds == fold] = models[fold].predict_proba(readable(cells[folds == fold]))[:, 1]
        return scores

    return score


METHODS: dict[str, Method] = {
    method.__name__: method for method in (iforest, knn, dbscan, gmm, pca, nmf, autoencoder, supervised)
}


def _rank(points: Points) -> int:
    """The size to which rows are compressed."""
    if (varying := np.count_nonzero(np.ptp(points, axis=0))) < 2:
        raise InputError(
            "Rebuilding rows needs two features that vary. Choose another method, such as iforest."
        )
    return min(int(varying) // 2, MAX_RANK, len(points) // 2)


def _fold_of(cells: Cells) -> Int[np.ndarray, " rows"]:
    plain = np.where(np.isnan(cells), np.inf, cells + 0)  # Zero and NaN each have several spellings in bits.
    return (pd.util.hash_pandas_object(pd.DataFrame(plain), index=False).to_numpy() % FOLDS).astype(int)


@dataclass(frozen=True)
class Detector:
    _score: Callable[[Cells], Scores]
    threshold: float = np.inf
    """A row that scores above it is an anomaly."""

    def scores(self, cells: Cells) -> Scores:
        parts = (cells[start : start + CHUNK_ROWS] for start in range(0, len(cells), CHUNK_ROWS))
        return np.concatenate([*map(self._score, parts)], dtype=np.float64)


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
        detector = Detector(METHODS[method](schema, rows, seed))
    if share is None:
        share = (
            float(rows.labels[rows.labels != NO_LABEL].mean()) if method == "supervised" else DEFAULT_SHARE
        )
    scores = detector.scores(rows.cells)
    threshold = float(np.quantile(scores, 1 - share, method="higher"))
    return Detector(_noticing_changes(detector.scores, rows.cells, float(scores.max())), threshold)


def _noticing_changes(
    score: Callable[[Cells], Scores], past: Cells, highest: float
) -> Callable[[Cells], Scores]:
    """A column that never varied has no scale to learn, so a new value there outscores all `past` rows."""
    least, most = np.fmin.reduce(past), np.fmax.reduce(past)
    is_constant, floor = ~(least < most), highest + 1e-3 * (abs(highest) or 1)

    def noticing(cells: Cells) -> Scores:
        has_changed = np.any(is_constant & ~np.isnan(cells) & (cells != least), axis=1)
        return np.maximum(score(cells), np.where(has_changed, floor, -np.inf))

    return noticing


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

"""The methods of anomaly detection. Each is fitted by `fit`, and scores outliers higher.

A scorer holds only arrays, so that it can be stored without the rows, and those of the neighbour methods are
their rows. `Supervised` is the exception, and holds scikit-learn's trees.
"""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.optimize import nnls
from scipy.special import logsumexp
from sklearn.decomposition import NMF, PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPRegressor

from ol_jax.data.schema import NO_LABEL, UNSEEN, Rows, Schema
from ol_jax.data.standard import Points
from ol_jax.errors import InputError, either
from ol_jax.preprocessing.anomaly.forest import IsolationTree, forest_scores, grow_forest

Cells = Float[np.ndarray, "rows features"]
Scores = Float[np.ndarray, " rows"]

NEIGHBOURS, FOLDS = 10, 5
MAX_RANK, MAX_FULL_COVARIANCE = 16, 50
TILE_ROWS = 512


# On cells


class IsolationForest(NamedTuple):
    trees: IsolationTree
    is_closed: Bool[np.ndarray, " features"]
    """The categories that had no unseen value. No split could single out a new one."""

    @classmethod
    def fit(cls, schema: Schema, rows: Rows, seed: int) -> Self:
        trees = jax.block_until_ready(grow_forest(jax.random.key(seed), rows.cells, schema.is_category))
        return cls(trees, schema.is_category & ~np.any(rows.cells == UNSEEN, axis=0))

    def scores(self, cells: Cells) -> Scores:
        padded = np.pad(cells, [(0, -len(cells) % TILE_ROWS), (0, 0)])
        tiles = [forest_scores(self.trees, tile) for tile in padded.reshape(-1, TILE_ROWS, cells.shape[1])]
        is_novel = np.any((cells == UNSEEN) & self.is_closed, axis=1)
        return np.where(is_novel, 1, np.concatenate(tiles)[: len(cells)])


class Supervised(NamedTuple):
    """The probability of an anomaly (label 1) under boosted trees that weigh both classes alike.

    A hash of a row's cells names one of several models, which learned from no row with that hash. So the
    scores of the fitted rows are out of sample, like those of new ones.
    """

    is_category: Bool[np.ndarray, " features"]
    has_values: Bool[np.ndarray, " features"]
    models: Any
    """An array of objects."""

    @classmethod
    def fit(cls, schema: Schema, rows: Rows, seed: int) -> Self:
        rows = rows.take(rows.labels != NO_LABEL)
        folds = _fold_of(rows.cells)
        parts = [rows.take(folds != fold) for fold in range(FOLDS)]
        if any(part.class_sizes(2).min() == 0 for part in parts):
            raise InputError(
                "The supervised method needs more labelled anomalies, and normal rows too. "
                f"{either('Name their column with --target', 'Mark them in y')}, or choose another method."
            )
        has_values = np.all([np.any(~np.isnan(part.cells), axis=0) for part in parts], axis=0)
        scorer = cls(schema.is_category, has_values, np.empty(FOLDS, object))
        for fold, part in enumerate(parts):
            scorer.models[fold] = HistGradientBoostingClassifier(
                categorical_features=schema.is_category[has_values],
                class_weight="balanced",
                early_stopping=False,
                random_state=seed,
            ).fit(scorer.readable(part.cells), part.labels)
        return scorer

    def readable(self, cells: Cells) -> Cells:
        return np.where(self.is_category & (cells == UNSEEN), np.nan, cells)[:, self.has_values]

    def scores(self, cells: Cells) -> Scores:
        folds, scores = _fold_of(cells), np.empty(len(cells))
        for fold in np.unique(folds):
            scores[folds == fold] = self.models[fold].predict_proba(self.readable(cells[folds == fold]))[:, 1]
        return scores


# On standardised points


class Knn(NamedTuple):
    """The mean distance to the nearest rows. One exact match is skipped, as it may be the row itself."""

    points: Points

    @classmethod
    def fit(cls, points: Points, seed: int) -> Self:
        return cls(points)

    def scores(self, new: Points) -> Scores:
        distances, nearest = _nearest(self.points, new, min(NEIGHBOURS + 1, len(self.points)))
        is_known = (self.points[nearest[:, 0]] == new).all(1)
        return np.where(is_known, distances[:, 1:].mean(1), distances[:, :-1].mean(1))


class Dbscan(NamedTuple):
    """The least radius at which a row is in reach of a core row. Below it, DBSCAN calls the row noise."""

    points: Points
    core_radius: Float[np.ndarray, " points"]

    @classmethod
    def fit(cls, points: Points, seed: int) -> Self:
        return cls(points, _nearest(points, points, NEIGHBOURS)[0][:, -1])

    def scores(self, new: Points) -> Scores:
        distances, nearest = _nearest(self.points, new, NEIGHBOURS)
        return np.maximum(distances, self.core_radius[nearest]).min(1)


class Gmm(NamedTuple):
    """The negative log likelihood, under the mixture of Gaussians with the best BIC."""

    weights: Float[np.ndarray, " components"]
    means: Float[np.ndarray, "components inputs"]
    whitening: Float[np.ndarray, "components *inputs inputs"]
    """The Cholesky factors of the precisions or, of wide points, just their diagonals."""

    @classmethod
    def fit(cls, points: Points, seed: int) -> Self:
        covariance = "diag" if np.count_nonzero(np.ptp(points, axis=0)) > MAX_FULL_COVARIANCE else "full"
        mixtures = (
            GaussianMixture(count, covariance_type=covariance, reg_covar=0.01, random_state=seed).fit(points)
            for count in (1, 2, 4, 8)
        )
        best = min(mixtures, key=lambda mixture: mixture.bic(points))
        return cls(best.weights_, best.means_, best.precisions_cholesky_)

    def scores(self, new: Points) -> Scores:
        def log_density(mean: np.ndarray, factor: np.ndarray) -> Scores:
            white = (new - mean) @ factor if factor.ndim == 2 else (new - mean) * factor
            scales = np.diag(factor) if factor.ndim == 2 else factor
            return np.log(scales / np.sqrt(2 * np.pi)).sum() - np.sum(white**2, 1) / 2

        return -logsumexp([*map(log_density, self.means, self.whitening)], 0, self.weights[:, None])


class Pca(NamedTuple):
    """The reconstruction error, as for `Nmf` and `Autoencoder`."""

    mean: Float[np.ndarray, " inputs"]
    components: Float[np.ndarray, "rank inputs"]

    @classmethod
    def fit(cls, points: Points, seed: int) -> Self:
        model = PCA(_rank(points), random_state=seed).fit(points)
        return cls(model.mean_, model.components_)

    def scores(self, new: Points) -> Scores:
        centred = new - self.mean
        return np.linalg.norm(centred - centred @ self.components.T @ self.components, axis=1)


class Nmf(NamedTuple):
    """Inputs are shifted to start at 0. What falls below that in a new row is never rebuilt."""

    least: Float[np.ndarray, " inputs"]
    components: Float[np.ndarray, "rank inputs"]

    @classmethod
    def fit(cls, points: Points, seed: int) -> Self:
        model = NMF(_rank(points), init="nndsvda", max_iter=300, random_state=seed)
        return cls(least := points.min(0), model.fit(points - least).components_)

    def scores(self, new: Points) -> Scores:
        # scikit-learn's `transform` stops by all rows together, so they would affect each other.
        weights = [nnls(self.components.T, each, maxiter=1000)[0] for each in np.maximum(new - self.least, 0)]
        return np.linalg.norm(new - self.least - np.array(weights) @ self.components, axis=1)


class Autoencoder(NamedTuple):
    """Its units saturate, so it cannot follow a row far out. A layer's last row is its bias."""

    first: Float[np.ndarray, "inputs+1 hidden"]
    narrowing: Float[np.ndarray, "hidden+1 rank"]
    widening: Float[np.ndarray, "rank+1 hidden"]
    last: Float[np.ndarray, "hidden+1 inputs"]

    @classmethod
    def fit(cls, points: Points, seed: int) -> Self:
        model = MLPRegressor(
            hidden_layer_sizes=(64, _rank(points), 64), activation="tanh", max_iter=30, random_state=seed
        ).fit(points, points)
        return cls(*map(np.vstack, zip(model.coefs_, model.intercepts_, strict=True)))

    def scores(self, new: Points) -> Scores:
        hidden = new
        for layer in self[:-1]:
            hidden = np.tanh(hidden @ layer[:-1] + layer[-1])
        return np.linalg.norm(new - hidden @ self.last[:-1] - self.last[-1], axis=1)


METHODS: dict[str, Any] = {
    "iforest": IsolationForest,
    "knn": Knn,
    "dbscan": Dbscan,
    "gmm": Gmm,
    "pca": Pca,
    "nmf": Nmf,
    "autoencoder": Autoencoder,
    "supervised": Supervised,
}
ON_CELLS = ("iforest", "supervised")
"""These take gaps and categories as they are. The others need plain numbers."""


def _nearest(points: Points, new: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
    return NearestNeighbors(n_neighbors=count).fit(points).kneighbors(new)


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

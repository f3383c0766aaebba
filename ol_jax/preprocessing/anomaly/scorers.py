"""The methods of anomaly detection. Each is fitted by `fit`, and scores outliers higher.

A scorer holds only arrays, so that it can be stored without the rows, and those of the neighbour methods are
their rows. `Supervised` is the exception, and holds scikit-learn's trees.
"""

import math
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from scipy.optimize import nnls
from scipy.special import logsumexp
from sklearn.decomposition import NMF, PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPRegressor

from ol_jax.data.encoding import Points
from ol_jax.data.schema import NO_LABEL, UNSEEN, Rows, Schema
from ol_jax.errors import InputError, either

# The isolation forest (Liu, Ting and Zhou, 2008), with splits on categories and gaps. Pure JAX.
#
# A tree is a full binary heap: node n has the children 2n and 2n + 1, and the root is 1. A node that cannot
# be split sends every row left, and does not count towards the depth.

TREES, SUBSAMPLE = 200, 256
MAX_BATCH_CELLS = 2**24
MAX_CATEGORIES = 128


class Split(NamedTuple):
    """A number goes right if it is above `cut`, and a category if it is `cut`."""

    feature: Int[Array, "*nodes"]
    cut: Float[Array, "*nodes"]
    is_category: Bool[Array, "*nodes"]
    gap_goes_right: Bool[Array, "*nodes"]


class IsolationTree(NamedTuple):
    splits: Split
    lengths: Float[Array, " leaves"]
    """A leaf's depth, plus what isolating its rows would add, as a share of the expected depth."""


@partial(jax.jit, static_argnames=("trees", "subsample"))
def grow_forest(
    key: PRNGKeyArray,
    cells: Float[Array, "rows features"],
    is_category: Bool[Array, " features"],
    trees: int = TREES,
    subsample: int = SUBSAMPLE,
) -> IsolationTree:
    """The trees, stacked."""
    size, (order_key, trees_key) = min(subsample, len(cells)), jax.random.split(key)
    order = jax.random.permutation(order_key, len(cells))

    def grow(key: PRNGKeyArray) -> IsolationTree:
        start_key, split_key = jax.random.split(key)
        # A stretch of one shuffle is a sample without replacement, and spares each tree a shuffle of its own.
        stretch = (jax.random.randint(start_key, (), 0, len(cells)) + jnp.arange(size)) % len(cells)
        return _grow(split_key, cells[order[stretch]], is_category)

    batch_size = min(max(MAX_BATCH_CELLS // (size * cells.shape[1]), 1), trees)
    return jax.lax.map(grow, jax.random.split(trees_key, trees), batch_size=batch_size)


@jax.jit
def forest_scores(forest: IsolationTree, cells: Float[Array, "rows features"]) -> Float[Array, " rows"]:
    """Near 1 for a row that is quickly isolated, and 0.5 or less for an ordinary one."""

    def length(tree: IsolationTree, sample: Float[Array, " features"]) -> Float[Array, ""]:
        node = jnp.int32(1)
        for _ in range(len(tree.lengths).bit_length() - 1):
            split = Split(*(field.at[node].get(mode="promise_in_bounds") for field in tree.splits))
            node = 2 * node + _goes_right(split, sample.at[split.feature].get(mode="promise_in_bounds"))
        return tree.lengths[node - len(tree.lengths)]

    return 2 ** -jax.vmap(jax.vmap(length, (None, 0)), (0, None))(forest, cells).mean(0)


def _grow(
    key: PRNGKeyArray, cells: Float[Array, "rows features"], is_category: Bool[Array, " features"]
) -> IsolationTree:
    """A level at a time. The arrays are as long as the last level, so one compiled step serves all."""
    levels = max(math.ceil(math.log2(len(cells))), 1)
    width = 2 ** (levels - 1)

    def level(carry: tuple[Array, Array], key: PRNGKeyArray) -> tuple[tuple[Array, Array], Split]:
        node_of, depths = carry
        splits, is_split = _draw_splits(key, cells, is_category, node_of, width)
        own = Split(*(field[node_of] for field in splits))
        right = _goes_right(own, jnp.take_along_axis(cells, own.feature[:, None], axis=1)[:, 0])
        return (2 * node_of + right, jnp.repeat(depths[:width] + is_split, 2)), splits

    start = jnp.zeros(len(cells), jnp.int32), jnp.zeros(2 * width)
    (node_of, depths), splits = jax.lax.scan(level, start, jax.random.split(key, levels))
    heap = jax.tree.map(lambda x: jnp.concatenate([x[0, :1], *(x[n, : 2**n] for n in range(levels))]), splits)
    lengths = depths + _expected_depth(jnp.zeros(2 * width).at[node_of].add(1))
    return IsolationTree(heap, lengths / jnp.maximum(_expected_depth(jnp.float32(len(cells))), 1))


def _draw_splits(
    key: PRNGKeyArray,
    cells: Float[Array, "rows features"],
    is_category: Bool[Array, " features"],
    node_of: Int[Array, " rows"],
    nodes: int,
) -> tuple[Split, Bool[Array, " nodes"]]:
    """For each node, a random feature among those that vary in it, and a random split of what is there."""
    noise_key, code_key = jax.random.split(key)
    pick, share, gap_split, gap_side = jax.random.uniform(noise_key, (4, nodes))
    is_gap, largest = jnp.isnan(cells), partial(jax.ops.segment_max, segment_ids=node_of, num_segments=nodes)
    low, high = -largest(jnp.where(is_gap, -jnp.inf, -cells)), largest(jnp.where(is_gap, -jnp.inf, cells))
    some_gaps = largest(is_gap) & (low <= high)
    varying = jnp.cumsum((low < high) | some_gaps, axis=1)
    feature = jnp.argmax(varying > (pick * varying[:, -1])[:, None], axis=1)
    low, high, some_gaps = (field[jnp.arange(nodes), feature] for field in (low, high, some_gaps))

    # Every category in a node has the same chance, however few its rows: the highest priority wins.
    own = jnp.take_along_axis(cells, feature[node_of, None], axis=1)[:, 0]
    priority_of = jax.random.uniform(code_key, (MAX_CATEGORIES,))
    priorities = jnp.where(jnp.isnan(own), -1, priority_of[own.astype(jnp.int32) % MAX_CATEGORIES])
    category = largest(jnp.where(priorities == largest(priorities)[node_of], own, -jnp.inf))
    value = jnp.where(is_category[feature], category, low * (1 - share) + high * share)

    is_split, by_gap = varying[:, -1] > 0, some_gaps & ((gap_split < 0.5) | (low == high))
    value = jnp.where(by_gap | ~is_split, jnp.inf, value)
    return Split(feature, value, is_category[feature], is_split & (by_gap | (gap_side < 0.5))), is_split


def _goes_right(split: Split, cell: Float[Array, "*nodes"]) -> Bool[Array, "*nodes"]:
    by_value = jnp.where(split.is_category, cell == split.cut, cell > split.cut)
    return jnp.where(jnp.isnan(cell), split.gap_goes_right, by_value)


def _expected_depth(rows: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Of a failed search in a binary tree of this many rows."""
    many = 2 * (jnp.log(jnp.maximum(rows - 1, 1)) + jnp.euler_gamma) - 2 * (rows - 1) / jnp.maximum(rows, 1)
    return jnp.where(rows > 2, many, jnp.maximum(rows - 1, 0))


# The other methods.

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

"""Class weights, undersampling, SMOTE (Chawla et al., 2002) and SMOTER (Torgo et al., 2013).

Each `--balance` changes the class priors by known weights. The model divides these out of its probabilities,
and keeps them in its decisions. In regression, the classes are the ranges of the target.

imbalanced-learn's samplers take no gaps and no numeric target, so one routine here serves every table.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ol_jax.data.encoding import Points, Standardiser
from ol_jax.data.scale import Scale
from ol_jax.data.schema import NO_LABEL, Rows, Schema

Sizes = Int[np.ndarray, " classes"]
Weights = Float[np.ndarray, " classes"]

MIN_IMBALANCE, RATIOS_TRIED = 3, 4
NEIGHBOURS, MAX_PARENTS = 5, 10_000
MAX_SYNTHETIC = 50_000
"""Rows for one class. Where more are needed, each is drawn more often."""


class Rebalanced(NamedTuple):
    rows: Rows
    weights: Weights
    """How often to draw a row of each class, so that the priors are exactly those of `class_weights`."""


def is_imbalanced(sizes: Sizes) -> bool:
    return bool(_imbalance(sizes, None).max() >= MIN_IMBALANCE)


def class_weights(
    sizes: Sizes, balance: str, ratio: float | None = None, scale: Scale | None = None
) -> Weights:
    """How much more often than its share of the rows each class is drawn.

    Args:
        sizes: the number of training rows in each class.
        balance: `none`, `weights`, `undersample` or `smote`.
        ratio: for `undersample`, the most rows that a class keeps for each row of the rarest.
        scale: in regression, the ranges of the target.

    Returns:
        A weight for each class, with a mean of 1 over the rows. For `weights`, it is n / (k n_c).

    Examples:
        >>> class_weights(np.array([80, 20]), "weights").tolist()
        [0.625, 2.5]
    """
    growth = _growth(sizes, balance, ratio, scale)
    return growth * sizes.sum() / (growth @ sizes)


def ratios(sizes: Sizes, scale: Scale | None) -> list[float]:
    """The ratios worth trying for `undersample`: from equal classes to nearly the whole table."""
    steps = np.geomspace(1, _imbalance(sizes, scale).max(), RATIOS_TRIED + 1)[:-1]
    return np.unique(steps.round(1)).tolist()


def rebalance(
    rows: Rows, schema: Schema, sizes: Sizes, balance: str, ratio: float | None, rng: np.random.Generator
) -> Rebalanced:
    """Resample `rows`, which are all or most of those counted in `sizes`. Rows with no label all stay."""
    weights = class_weights(sizes, balance, ratio, schema.scale)
    if balance in ("none", "weights"):
        return Rebalanced(rows, weights)
    before, growth = rows.class_sizes(len(sizes)), _growth(sizes, balance, ratio, schema.scale)
    if balance == "undersample":
        rows = _undersample(rows, np.ceil(growth * before - 1e-9).astype(int), rng)
    else:
        rows = Rows.concatenate([rows, *_smote(rows, schema, (growth - 1) * before, rng)])
    return Rebalanced(rows, weights * before / np.maximum(rows.class_sizes(len(sizes)), 1))


def _imbalance(sizes: Sizes, scale: Scale | None) -> Weights:
    """Each class's size, or each range's density, over the least."""
    return scale.crowding if scale else np.maximum(sizes, 1) / sizes[sizes > 0].min()


def _growth(sizes: Sizes, balance: str, ratio: float | None, scale: Scale | None) -> Weights:
    """The rows of each class after rebalancing, for each one before it."""
    imbalance = _imbalance(sizes, scale)
    if balance == "none":
        return np.ones(len(sizes))
    if balance == "undersample":
        assert ratio is not None
        return np.minimum(ratio / imbalance, 1)
    if balance == "smote" and scale:  # Only rare values grow, to the share that `weights` gives them.
        common = ~scale.is_rare
        return np.where(common, 1, sizes[common].sum() / np.sum(sizes / imbalance, where=common))
    return imbalance.max() / imbalance


def _undersample(rows: Rows, kept: Sizes, rng: np.random.Generator) -> Rows:
    is_kept = rows.labels == NO_LABEL
    for label, count in enumerate(kept):
        is_kept[rng.permutation(np.flatnonzero(rows.labels == label))[:count]] = True
    return rows.take(is_kept)


def _smote(rows: Rows, schema: Schema, lacking: Weights, rng: np.random.Generator) -> Iterator[Rows]:
    """New rows, each between two of a class or, in regression, of one unbroken stretch of rare ranges."""
    standardise = Standardiser(schema, rows.cells)
    # A column of two values is a category, whatever it was read as. Counts stay whole.
    is_code = schema.is_category | [len(np.unique(column[~np.isnan(column)])) <= 2 for column in rows.cells.T]
    is_whole = ~np.any(rows.cells % 1 > 0, axis=0)
    groups = np.cumsum(~schema.scale.is_rare) if schema.scale else np.arange(len(lacking))
    counts = np.minimum(np.bincount(groups, lacking).round().astype(int), MAX_SYNTHETIC)
    for group in np.flatnonzero(counts):
        classes = np.flatnonzero((groups == group) & (lacking > 0))
        parents = rows.take(np.isin(rows.labels, classes)).sample(MAX_PARENTS)
        first, second = map(parents.take, _neighbour_pairs(standardise(parents.cells), counts[group], rng))
        shares = rng.random((len(first), 1), np.float32)
        # A category comes whole from either parent. Where one of them has a gap, the nearer one decides.
        either = np.where(rng.random(first.cells.shape, np.float32) < shares, second.cells, first.cells)
        between = first.cells + shares * (second.cells - first.cells)
        nearer = np.where(shares < 0.5, first.cells, second.cells)
        cells = np.select([np.isnan(between), is_code], [nearer, either], between)
        labels, values = first.labels, None
        if schema.scale and first.values is not None:
            values = first.values + shares[:, 0] * (second.values - first.values)
            labels = schema.scale.labels(values)
        yield Rows(np.where(is_whole, cells.round(), cells), labels, first.ids, values=values)


def _neighbour_pairs(
    points: Points, count: int, rng: np.random.Generator
) -> tuple[Int[np.ndarray, " count"], Int[np.ndarray, " count"]]:
    """Each point in turn, with one of its nearest neighbours. A lone one pairs with itself."""
    from sklearn.neighbors import NearestNeighbors  # Most runs never need this slow import.

    first = rng.permutation(len(points))[np.arange(count) % len(points)]
    if not (neighbours := min(NEIGHBOURS, len(points) - 1)):
        return first, first
    nearest = NearestNeighbors(n_neighbors=neighbours).fit(points).kneighbors(return_distance=False)
    return first, nearest[first, rng.integers(neighbours, size=count)]

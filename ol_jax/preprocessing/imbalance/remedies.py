"""How each `--balance` changes the rows that a learner draws from.

A remedy tilts the classes' shares by known weights. The model takes these out of its probabilities again,
and keeps them in its decisions. In regression, the classes are the ranges of the target.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ol_jax.data.scale import Scale
from ol_jax.data.schema import NO_LABEL, Rows, Schema
from ol_jax.preprocessing.imbalance.smote import synthesise

Sizes = Int[np.ndarray, " classes"]
Weights = Float[np.ndarray, " classes"]

UNEVEN, RATIOS_TRIED = 3, 4
MAX_SYNTHETIC = 50_000
"""Rows for one class. Where more are needed, each is drawn more often."""


class Rebalanced(NamedTuple):
    rows: Rows
    weights: Weights
    """How often to draw a row of each class, to give the remedy's tilt exactly."""


def is_uneven(sizes: Sizes) -> bool:
    return bool(_crowding(sizes, None).max() >= UNEVEN)


def class_weights(
    sizes: Sizes, balance: str, ratio: float | None = None, scale: Scale | None = None
) -> Weights:
    """How much more often than its share each class is drawn. For `weights`, that is n / (k n_c)."""
    growth = _growth(sizes, balance, ratio, scale)
    return growth * sizes.sum() / (growth @ sizes)


def ratios(sizes: Sizes, scale: Scale | None) -> list[float]:
    """Those worth trying for `undersample`: from equal classes to nearly the whole table."""
    steps = np.geomspace(1, _crowding(sizes, scale).max(), RATIOS_TRIED + 1)[:-1]
    return np.unique(steps.round(1)).tolist()


def rebalance(
    rows: Rows, schema: Schema, sizes: Sizes, balance: str, ratio: float | None, rng: np.random.Generator
) -> Rebalanced:
    """`rows` are all or most of the training rows, whose `sizes` are given. Those with no label all stay."""
    weights = class_weights(sizes, balance, ratio, schema.scale)
    if balance in ("none", "weights"):
        return Rebalanced(rows, weights)
    before = rows.class_sizes(len(sizes))
    growth = _growth(sizes, balance, ratio, schema.scale)
    if balance == "undersample":
        rows = _undersampled(rows, np.ceil(growth * before - 1e-9).astype(int), rng)
    else:
        rows = _oversampled(rows, schema, (growth - 1) * before, rng)
    return Rebalanced(rows, weights * before / np.maximum(rows.class_sizes(len(sizes)), 1))


def _crowding(sizes: Sizes, scale: Scale | None) -> Weights:
    return scale.crowding if scale else np.maximum(sizes, 1) / sizes[sizes > 0].min()


def _growth(sizes: Sizes, balance: str, ratio: float | None, scale: Scale | None) -> Weights:
    """The rows of each class after the remedy, for each one before it."""
    crowding = _crowding(sizes, scale)
    if balance == "none":
        return np.ones(len(sizes))
    if balance == "undersample":
        assert ratio is not None
        return np.minimum(ratio / crowding, 1)
    if balance == "smote" and scale:  # Only rare values grow, to the share that `weights` gives them.
        common = ~scale.is_rare
        return np.where(common, 1, sizes[common].sum() / np.sum(sizes / crowding, where=common))
    return crowding.max() / crowding


def _undersampled(rows: Rows, kept: Sizes, rng: np.random.Generator) -> Rows:
    is_kept = rows.labels == NO_LABEL
    for label, count in enumerate(kept):
        is_kept[rng.permutation(np.flatnonzero(rows.labels == label))[:count]] = True
    return rows.take(is_kept)


def _oversampled(rows: Rows, schema: Schema, lacking: Weights, rng: np.random.Generator) -> Rows:
    """A new row lies between two of a class or, in regression, of one unbroken stretch of rare ranges."""
    kinds = np.cumsum(~schema.scale.is_rare) if schema.scale else np.arange(len(lacking))
    wanted = [
        (np.isin(rows.labels, np.flatnonzero((kinds == kind) & (lacking > 0))), min(count, MAX_SYNTHETIC))
        for kind, count in enumerate(np.bincount(kinds, lacking).round().astype(int))
        if count
    ]
    return Rows.concatenate([rows, *synthesise(rows, schema, wanted, rng)])

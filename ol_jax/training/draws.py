"""Which rows each round plays."""

import numpy as np
from jaxtyping import Float, Int

from ol_jax.core.task import NO_LABEL

UNLABELLED_SHARE = 0.5
"""The most that rows with no label weigh together, as a share of those with one."""


def class_weights(
    labels: Int[np.ndarray, " rows"], classes: int, balance: str
) -> Float[np.ndarray, " classes"]:
    """Inverse class frequency, n / (k n_c), when balancing; otherwise 1."""
    if balance == "none":
        return np.ones(classes)
    counts = np.bincount(labels[labels != NO_LABEL], minlength=classes)
    return counts.sum() / (classes * np.maximum(counts, 1))


def row_weights(
    labels: Int[np.ndarray, " rows"], weights: Float[np.ndarray, " classes"]
) -> Float[np.ndarray, " rows"]:
    """Rows with no label teach only Q, so however many there are, they must not crowd out the rest."""
    labelled = labels != NO_LABEL
    own = np.where(labelled, weights[labels], 0.0)
    return np.where(labelled, own, min(1.0, UNLABELLED_SHARE * own.sum() / max(np.sum(~labelled), 1)))


class Draws:
    """Draws rows in proportion to their weights.

    That weights P's loss and Q's alike, with less noise than multiplying them would.
    """

    def __init__(self, weights: Float[np.ndarray, " rows"], seed: tuple[int, ...]) -> None:
        self._cumulative = np.cumsum(weights, dtype=np.float64)
        self._seed = seed

    def __call__(self, round: int, count: int) -> Int[np.ndarray, " count"]:
        """The rows of a round depend on the seed and its number alone, so a resumed run draws the same."""
        shares = np.random.default_rng([*self._seed, round]).random(count)
        return np.searchsorted(self._cumulative, shares * self._cumulative[-1], side="right")

"""Drawing rows by their weights, on the host."""

import numpy as np
from jaxtyping import Float, Int

from ol_jax.core.task import NO_LABEL
from ol_jax.data.store import Store

Batch = tuple[Float[np.ndarray, "rows features"], Int[np.ndarray, " rows"]]

UNLABELLED_SHARE = 0.5
"""The most that rows with no label weigh together, as a share of those with one."""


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


def stored_rows(
    store: Store, weights: Float[np.ndarray, " classes"], unlabelled: bool, seed: tuple[int, ...], count: int
) -> Batch:
    """As `Draws` under `row_weights`, but of rows on disk. Any may come, so their order does not matter."""
    labelled, sizes = weights * store.sizes[:-1], store.sizes
    kinds = Draws(np.append(labelled, unlabelled * min(sizes[-1], UNLABELLED_SHARE * labelled.sum())), seed)(
        0, count
    )
    places = np.random.default_rng([*seed, 1]).integers(sizes[kinds])
    return store.read(kinds, places), np.where(kinds < len(sizes) - 1, kinds, NO_LABEL).astype(np.int32)

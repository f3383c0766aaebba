"""Which rows each round plays."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from jaxtyping import Float, Int

from ol_jax.core.task import NO_LABEL
from ol_jax.data.store import Store

Batch = tuple[Float[np.ndarray, "rows features"], Int[np.ndarray, " rows"]]

UNLABELLED_SHARE = 0.5
"""The most that rows with no label weigh together, as a share of those with one."""

_reader = ThreadPoolExecutor(1, "rows")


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


class StoredDraws:
    """As `Draws` under `row_weights`, but of rows on disk. It reads the next round's while this one plays.

    Any row may come in any round, so the order of the table does not matter.
    """

    def __init__(self, store: Store, weights: Float[np.ndarray, " classes"], seed: tuple[int, ...]) -> None:
        labelled = weights * store.sizes[:-1]
        unlabelled = min(store.sizes[-1], UNLABELLED_SHARE * labelled.sum())
        self._store, self._seed, self._kinds = store, seed, Draws(np.append(labelled, unlabelled), seed)
        self._coming: dict[tuple[int, int], Future[Batch]] = {}

    def __call__(self, round: int, count: int) -> Batch:
        coming = self._coming.get((round, count))
        batch = coming.result() if coming else self.read(round, count)
        self._coming = {(round + 1, count): _reader.submit(self.read, round + 1, count)}
        return batch

    def read(self, round: int, count: int) -> Batch:
        kinds, sizes = self._kinds(round, count), self._store.sizes
        places = np.random.default_rng([*self._seed, round, 1]).integers(sizes[kinds])
        return self._store.read(kinds, places), np.where(kinds < len(sizes) - 1, kinds, NO_LABEL).astype(
            np.int32
        )

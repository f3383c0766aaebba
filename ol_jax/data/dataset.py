"""A table that is split, priced and ready to learn from, and drawing its rows by their weights."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float, Int

from ol_jax.core.task import NO_LABEL
from ol_jax.data.chunks import Store
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Rows, Schema

# A table that is split, priced and ready to learn from.


@dataclass(frozen=True)
class Pruned:
    """What was taken out of a table before training."""

    features: tuple[str, ...] = ()
    outliers: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The ids of training rows, for each class or, in regression, for rare and for common values."""


@dataclass(frozen=True)
class Dataset:
    """A table as a method gets it: its features and classes, their prices, and its rows in three parts."""

    schema: Schema
    prices: PriceList
    train: Rows
    validation: Rows
    test: Rows
    store: Store | None = None
    """All training rows of a streamed table. The three parts above are then samples."""
    pruned: Pruned = field(default_factory=Pruned)
    split: str = field(default="", compare=False)
    """One sentence on how the rows were split."""
    dropped: tuple[int, ...] = ()
    """The places that the outliers had among the training rows."""
    is_shuffled: bool = field(default=False, compare=False)
    """Whether the validation rows were drawn at random, one by one, from the training rows' table."""

    @property
    def disjoint(self) -> "Dataset":
        """For a method that knows no overlapping bundles. `ByParts` then serves what it learned."""
        return replace(self, prices=self.prices.disjoint) if self.prices.more else self

    @property
    def class_sizes(self) -> Int[np.ndarray, " classes"]:
        """Among all training rows."""
        return self.store.sizes[:-1] if self.store else self.train.class_sizes(len(self.schema.classes))


# Drawing rows by their weights, on the host.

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

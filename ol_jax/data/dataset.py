"""A table that is split, priced and ready to learn from."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Int

from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Rows, Schema
from ol_jax.data.store import Store


@dataclass(frozen=True)
class Pruned:
    """What was taken out of a table before training."""

    features: tuple[str, ...] = ()
    outliers: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The ids of training rows, for each class or, in regression, for rare and for common values."""


@dataclass(frozen=True)
class Dataset:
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

    @property
    def disjoint(self) -> "Dataset":
        """For a method that knows no overlapping bundles. `ByParts` then serves what it learned."""
        return replace(self, prices=self.prices.disjoint) if self.prices.more else self

    @property
    def class_sizes(self) -> Int[np.ndarray, " classes"]:
        """Among all training rows."""
        return self.store.sizes[:-1] if self.store else self.train.class_sizes(len(self.schema.classes))

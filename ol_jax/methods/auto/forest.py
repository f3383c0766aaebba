"""Boosted trees as arrays, so that they vmap, store and export like a network."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.prices import array_module
from ol_jax.core.tiles import take

DEPTH = 10
GAP = -1e30
"""Trees see a cell that was bought and found empty as this value, and one that was not bought as missing."""


class Forest(NamedTuple):
    """The nodes of all trees. A leaf is its own child, under a threshold that nothing passes."""

    sets: Bool[Any, "sets features"]
    """A sample that knows exactly one of these has further trees. The first is for all other samples."""
    roots: Int[Any, "sets outputs trees"]
    column: Int[Any, " nodes"]
    """Of `columns`, taken twice: in the first copy a missing value goes left, and in the second right."""
    threshold: Float[Any, " nodes"]
    left: Int[Any, " nodes"]
    """The right child is the next node."""
    output: Float[Any, " nodes"]

    def outputs(
        self, values: Float[Array, " features"], known: Bool[Array, " features"]
    ) -> Float[Array, " outputs"]:
        own = columns(values, known)
        both = jnp.concatenate([jnp.where(jnp.isnan(own), missing, own) for missing in (-jnp.inf, jnp.inf)])
        nodes = take(self.roots, jnp.argmax(jnp.all(self.sets == known, 1)))
        for _ in range(DEPTH):
            goes_right = take(both, take(self.column, nodes)) > take(self.threshold, nodes)
            nodes = take(self.left, nodes) + goes_right
        return take(self.output, nodes).sum(1)

    def joined(self, more: "Forest") -> "Forest":
        """With the trees of `more`, which has no sets of its own, added for every sample."""
        count = len(self.left)
        roots = np.broadcast_to(more.roots + count, (len(self.roots), *more.roots.shape[1:]))
        nodes = map(np.concatenate, zip(self[2:], more._replace(left=more.left + count)[2:], strict=True))
        return Forest(self.sets, np.concatenate([self.roots, roots], 2), *nodes)


def columns(
    values: Float[Any, "*rows features"], known: Bool[Any, "*rows features"]
) -> Float[Any, "*rows columns"]:
    """What the trees read: the known values, and how many they are."""
    xp = array_module(values, known)
    seen = xp.where(known, xp.where(xp.isnan(values), GAP, values), xp.nan)
    return xp.concatenate([seen, xp.sum(known, -1, xp.float32, keepdims=True)], -1)

"""Mapping over many rows in bounded memory, and picking among them."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

In = TypeVar("In")
Out = TypeVar("Out")


def map_tiles(function: Callable[[In], Out], rows: In, most: int) -> Out:
    """Apply a batched `function` to equal tiles of at most `most` rows, so that it compiles only once."""
    count = len(jax.tree.leaves(rows)[0])
    tiles = -(-count // max(most, 1))
    size = -(-count // tiles)

    def split(leaf: jax.Array) -> jax.Array:
        padding = [(0, tiles * size - count)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding, mode="edge").reshape(tiles, size, *leaf.shape[1:])

    results = jax.lax.map(function, jax.tree.map(split, rows))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def take(table: jax.Array | np.ndarray, index: jax.Array | tuple[jax.Array, ...]) -> jax.Array:
    """`table[index]` for indices that are known to be in range, which spares a check of each."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

"""Mapping over many rows: in tiles that bound the memory, and over the devices of the current mesh."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

# Mapping over many rows in bounded memory, and picking among them.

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


# Spreading rows over the devices of the current mesh. With no mesh, these change nothing.
#
# No shape and no random number depends on the mesh, so any number of devices gives one result, to rounding.

AXIS = "devices"
ROWS, WHOLE = PartitionSpec(AXIS), PartitionSpec()


def device_count() -> int:
    return jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)


def spread(rows: In) -> In:
    """Give each device a part of the leading axis. The compiler adds the sums that gradients then need."""
    return rows if device_count() == 1 else jax.lax.with_sharding_constraint(rows, ROWS)


def replicated(tree: In) -> In:
    return tree if device_count() == 1 else jax.lax.with_sharding_constraint(tree, WHOLE)


def map_devices(function: Callable[..., Out], shared: tuple[Any, ...], rows: tuple[Any, ...]) -> Out:
    """`function(*shared, *rows)`, with each device taking its own part of the rows."""
    if (devices := device_count()) == 1:
        return function(*shared, *rows)
    count = len(jax.tree.leaves(rows)[0])
    padded = jax.tree.map(
        lambda leaf: leaf[jnp.minimum(jnp.arange(count + -count % devices), count - 1)], rows
    )
    specs = (WHOLE,) * len(shared) + (ROWS,) * len(rows)
    results = jax.shard_map(function, in_specs=specs, out_specs=ROWS, check_vma=False)(*shared, *padded)
    return jax.tree.map(lambda leaf: leaf[:count], results)


def sum_devices(function: Callable[..., Out], shared: tuple[Any, ...], rows: tuple[Any, ...]) -> Out:
    """The sum of `function(*shared, *rows)` over the devices' parts. The last row must add nothing."""
    if device_count() == 1:
        return function(*shared, *rows)
    parts = map_devices(lambda *own: jax.tree.map(lambda leaf: leaf[None], function(*own)), shared, rows)
    return jax.tree.map(lambda leaf: leaf.sum(0), parts)

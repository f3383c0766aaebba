"""Spreading rows over the devices of the current mesh. With no mesh, these change nothing.

No shape and no random number depends on the mesh, so any number of devices gives one result, to rounding.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

AXIS = "devices"
ROWS, WHOLE = PartitionSpec(AXIS), PartitionSpec()

In = TypeVar("In")
Out = TypeVar("Out")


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

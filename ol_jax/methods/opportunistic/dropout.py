"""A bank of dropout masks, each of which keeps a fixed number of units."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ol_jax.core.backend import platform

Bank = tuple[Int[Array, "samples kept"], ...]
"""For each hidden layer, the units that each dropout sample keeps."""

FEW_SAMPLES = 256
"""Up to this many, a sort takes less time than anything else takes to compile."""


def kept_units(width: int, rate: float) -> int:
    return max(1, round(width * (1 - rate)))


def draw_bank(key: PRNGKeyArray, widths: Sequence[int], rate: float, samples: int) -> Bank:
    """Independent samples, each uniform over the subsets of `kept_units` units."""
    draws = jnp.split(jax.random.uniform(key, (sum(widths), samples)), np.cumsum(widths[:-1], dtype=int))
    return tuple(_subsets(own, kept_units(len(own), rate)) for own in draws)


def _subsets(draws: Float[Array, "units samples"], size: int) -> Int[Array, "samples size"]:
    if platform() != "cpu" or draws.shape[1] <= FEW_SAMPLES:
        return jax.lax.top_k(draws.T, size)[1]

    # A CPU sorts slowly. Selection sampling (Knuth's Algorithm S) visits each unit once, for all samples.
    def visit(kept: Int[Array, " samples"], unit: tuple[Array, Array]) -> tuple[Array, Array]:
        draw, left = unit
        keeps = jnp.minimum(jnp.int32(draw * jnp.float32(left)), left - 1) < size - kept
        return kept + jnp.int32(keeps), jnp.where(keeps, kept, size)

    width, samples = draws.shape
    _, places = jax.lax.scan(visit, jnp.zeros(samples, jnp.int32), (draws, jnp.arange(width, 0, -1)))
    units, sample = jnp.indices(draws.shape)
    return jnp.zeros((samples, size), jnp.int32).at[sample, places].set(units, mode="drop")


def as_masks(bank: Bank, widths: Sequence[int]) -> list[Float[Array, "samples units"]]:
    """The bank as factors on the activations, scaled so that their mean is 1."""
    return [_factors(_is_kept(kept, width), kept, width) for kept, width in zip(bank, widths, strict=True)]


def consecutive_masks(
    bank: Bank, widths: Sequence[int], count: int
) -> Callable[[Int[Array, ""]], list[Float[Array, "units count"]]]:
    """A function that gives `count` masks from any sample on. They wait as booleans, which stay in cache."""
    wrapped = jnp.arange(len(bank[0]) + count) % len(bank[0])
    tables = [_is_kept(kept, width)[wrapped].T for kept, width in zip(bank, widths, strict=True)]
    return lambda first: [
        _factors(jax.lax.dynamic_slice_in_dim(table, first, count, axis=1), kept, len(table))
        for table, kept in zip(tables, bank, strict=True)
    ]


def _is_kept(kept: Int[Array, "samples kept"], width: int) -> Bool[Array, "samples units"]:
    return jnp.any(kept[:, :, None] == jnp.arange(width)[None, None], axis=1)


def _factors(is_kept: Bool[Array, "*n"], kept: Int[Array, "samples kept"], width: int) -> Float[Array, "*n"]:
    return jnp.where(is_kept, jnp.float32(width / kept.shape[1]), 0)

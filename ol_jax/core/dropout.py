"""A bank of dropout masks, each of which keeps a fixed number of units."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

Bank = tuple[Int[Array, "samples kept"], ...]
"""For each hidden layer, the units that each dropout sample keeps."""


def kept_units(width: int, rate: float) -> int:
    return max(1, round(width * (1 - rate)))


def draw_bank(key: PRNGKeyArray, widths: Sequence[int], rate: float, samples: int) -> Bank:
    """Independent samples, each uniform over the subsets of `kept_units` units."""
    return tuple(
        jax.lax.top_k(jax.random.uniform(layer_key, (samples, width)), kept_units(width, rate))[1]
        for layer_key, width in zip(jax.random.split(key, len(widths)), widths, strict=True)
    )


def as_masks(bank: Bank, widths: Sequence[int]) -> list[Float[Array, "samples units"]]:
    """The bank as factors on the activations, scaled so that their mean is 1."""

    def mask(kept: Int[Array, " kept"], width: int) -> Float[Array, " units"]:
        return jnp.zeros(width).at[kept].set(width / len(kept), unique_indices=True)

    return [jax.vmap(mask, (0, None))(kept, width) for kept, width in zip(bank, widths, strict=True)]

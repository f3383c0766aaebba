"""What changes over the rounds of training."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.settings import Settings

RAMP = 0.03
"""The share of the rounds over which an annealed learning rate rises."""


def teaches_q(settings: Settings, round: Int[Array, ""]) -> Bool[Array, ""]:
    """During the warm-up, purchases are random and only P learns."""
    return _progress(settings, round) >= settings.warm_up


def epsilon(settings: Settings, round: Int[Array, ""]) -> Float[Array, ""]:
    """1 during the warm-up, then falling by a constant factor to its floor (line 2 of Algorithm 1)."""
    fallen = (_progress(settings, round) - settings.warm_up) / jnp.maximum(settings.exploration, 1e-9)
    return settings.epsilon ** jnp.clip(fallen, 0, 1)


def learning_rate(settings: Settings, round: Int[Array, ""]) -> Float[Array, ""]:
    if not settings.anneal:
        return jnp.float32(settings.learning_rate)
    rise = jnp.minimum(_progress(settings, round + 1) / RAMP, 1)
    return settings.learning_rate * rise * (1 + jnp.cos(jnp.pi * _progress(settings, round))) / 2


def _progress(settings: Settings, round: Int[Array, ""]) -> Float[Array, ""]:
    return jnp.float32(round) / jnp.float32(settings.rounds)

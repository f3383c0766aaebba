"""What changes over the rounds of training."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.methods.opportunistic.settings import Settings

RAMP = 0.03
"""The share of the rounds over which the cosine schedule rises."""


def teaches_q(settings: Settings, round: Int[Array, ""]) -> Bool[Array, ""]:
    """During the warm-up, purchases are random and only P learns."""
    return _progress(settings, round) >= settings.warm_up


def epsilon(settings: Settings, round: Int[Array, ""]) -> Float[Array, ""]:
    """1 during the warm-up, then falling by a constant factor to its floor (line 2 of Algorithm 1)."""
    fallen = (_progress(settings, round) - settings.warm_up) / jnp.maximum(settings.exploration, 1e-9)
    return settings.epsilon ** jnp.clip(fallen, 0, 1)


def learning_rate(settings: Settings, round: Int[Array, ""]) -> Float[Array, ""]:
    progress = _progress(settings, round)
    match settings.schedule:
        case "constant":
            factor = jnp.float32(1)
        case "steps":
            factor = jnp.where(progress < 0.6, 1.0, jnp.where(progress < 0.8, 0.1, 0.01))
        case "cosine":
            factor = (
                jnp.minimum(_progress(settings, round + 1) / RAMP, 1) * (1 + jnp.cos(jnp.pi * progress)) / 2
            )
    return settings.learning_rate * factor


def _progress(settings: Settings, round: Int[Array, ""]) -> Float[Array, ""]:
    return jnp.float32(round) / jnp.float32(settings.rounds)

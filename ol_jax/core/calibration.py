"""From a value model's probabilities to ones that hold on new rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from ol_jax.core.task import Probs


class Calibration(NamedTuple):
    class_weights: Float[ArrayLike, " classes"]
    """How much more often than its share each class was drawn in training."""
    sharpness: Float[ArrayLike, " knots"]
    """The inverse temperature, from no feature known to all, on a logarithmic scale of their number."""


def unweighted(probs: Probs, class_weights: Float[ArrayLike, " classes"]) -> Probs:
    """Bayes' rule takes the class weights out again."""
    odds = probs / class_weights
    return odds / odds.sum()


def knot_shares(known: Bool[Array, " features"], knots: int) -> Float[Array, " knots"]:
    """The weights that interpolate between the knots of `sharpness`."""
    place = (knots - 1) * jnp.log1p(jnp.sum(known, dtype=jnp.float32)) / jnp.log1p(jnp.float32(len(known)))
    return jnp.maximum(1 - jnp.abs(jnp.arange(knots, dtype=jnp.float32) - place), 0)


def calibrated(calibration: Calibration, probs: Probs, known: Bool[Array, " features"]) -> Probs:
    sharpness = jnp.asarray(calibration.sharpness)
    logits = jnp.log(jnp.maximum(probs, 1e-30)) * (knot_shares(known, len(sharpness)) @ sharpness)
    return unweighted(jax.nn.softmax(logits), calibration.class_weights)

"""The reward of a purchase (equation 7), and two others that can stand in for it.

    r = ‖Cert(xᵗ) - Cert(xᵗ⁺¹)‖ / c

Each function here is a numerator, the gain. Q learns gains, and the policy divides them by the price c of
the moment, so one model serves any price list.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ol_jax.core.task import NO_LABEL, Label, Probs
from ol_jax.core.value_model import entropy, safe_log

Gain = Callable[[Probs, Probs, Label], Float[Array, ""]]


class Reward(NamedTuple):
    gain: Gain
    """Maps (probabilities before, probabilities after, label) to a gain. The label may be absent."""
    bound: Callable[[Probs], Float[Array, ""]] | None = None
    """The most that a purchase can be expected to gain from these probabilities, if that is known."""


def change(before: Probs, after: Probs, label: Label) -> Float[Array, ""]:
    """How far a purchase moved the prediction: the numerator of equation 7.

        ‖Cert(xᵗ) - Cert(xᵗ⁺¹)‖₁

    Args:
        before: the probability of each class before the purchase.
        after: the same after it.
        label: not read. Other rewards have a use for it.

    Example:
        >>> float(change(jnp.array([0.5, 0.5]), jnp.array([0.75, 0.25]), -1))
        0.5
    """
    return jnp.sum(jnp.abs(after - before))


def information(before: Probs, after: Probs, label: Label) -> Float[Array, ""]:
    """KL(after ‖ before), in nats."""
    return jnp.sum(after * (safe_log(after) - safe_log(before)))


def loss_fall(before: Probs, after: Probs, label: Label) -> Float[Array, ""]:
    """The fall in cross-entropy, in nats. With no label, its expectation under the newer probabilities."""
    truth = jnp.where(label == NO_LABEL, after, jax.nn.one_hot(label, after.shape[-1]))
    return jnp.sum(truth * (safe_log(after) - safe_log(before)))


REWARDS = {
    "l1": Reward(Partial(change)),
    "kl": Reward(Partial(information), Partial(entropy)),
    "loss": Reward(Partial(loss_fall), Partial(entropy)),
}
"""`Partial` makes a function a pytree, so that a reward can carry traced parameters into a compiled call."""

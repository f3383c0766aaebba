"""Reasons to stop while something is still affordable. Any function of the same shape is one too."""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from ol_jax.core.env import State
from ol_jax.core.ranges import Ranges, interval
from ol_jax.core.rollout import Stop
from ol_jax.core.task import Probs

StopRule = Callable[[State, Probs], Bool[Array, ""]]
"""The form that a user's own rule takes: whether to stop in a state, given the probabilities there."""


def by_rule(rule: StopRule, probs: Callable[[State], Probs]) -> Stop:
    return lambda state, score: jnp.asarray(rule(state, probs(state)))


def when_certain(certainty: Callable[[State], Float[Array, ""]], level: Float[ArrayLike, ""]) -> Stop:
    return lambda state, score: certainty(state) >= level


def when_narrow(ranges: Ranges, probs: Callable[[State], Probs], width: Float[ArrayLike, ""]) -> Stop:
    """Stop when the interval of a number is at most `width` wide."""

    def stop(state: State, score: Float[Array, ""]) -> Bool[Array, ""]:
        low, high = interval(ranges, probs(state))
        return high - low <= width

    return stop


def when_not_worth(threshold: Float[ArrayLike, ""]) -> Stop:
    """Stop when the best value per cost is below `threshold`."""
    return lambda state, score: score < threshold


def at_random(key: PRNGKeyArray, epsilon: Float[ArrayLike, ""], actions: int) -> Stop:
    """As if stopping were one more action for ε-greedy exploration to pick."""
    draws = jax.random.uniform(key, (actions,))
    return lambda state, score: draws[state.step] * (1 + jnp.sum(state.on_sale, dtype=jnp.float32)) < epsilon


def any_of(*rules: Stop) -> Stop:
    return lambda state, score: reduce(
        jnp.logical_or, (rule(state, score) for rule in rules), jnp.bool(False)
    )

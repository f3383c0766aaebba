"""Reasons to stop while something is still affordable. Any function of the same shape is one too."""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from ol_jax.core.env import State
from ol_jax.core.episode import Stop
from ol_jax.core.ranges import Ranges, interval
from ol_jax.core.task import Belief

StopRule = Callable[[State, Belief], Bool[Array, ""]]
"""The form that a user's own rule takes: whether to stop in a state, given what is believed there."""


def by_rule(rule: StopRule, belief: Callable[[State], Belief]) -> Stop:
    return lambda state, score: jnp.asarray(rule(state, belief(state)))


def when_certain(certainty: Callable[[State], Float[Array, ""]], level: Float[ArrayLike, ""]) -> Stop:
    return lambda state, score: certainty(state) >= level


def when_narrow(ranges: Ranges, belief: Callable[[State], Belief], width: Float[ArrayLike, ""]) -> Stop:
    """Stop when the interval of a number is at most `width` wide."""

    def stop(state: State, score: Float[Array, ""]) -> Bool[Array, ""]:
        low, high = interval(ranges, belief(state))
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

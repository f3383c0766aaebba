"""Purchases that are on sale only once other features are known, and how a policy plans for them."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from ol_jax.core.env import State
from ol_jax.core.policy import gain_per_cost
from ol_jax.core.prices import Prices, actions_with_any

Values = Float[Array, " actions"]


def planned(prices: Prices, state: State, gains: Values, score: Callable[[State, Values], Values]) -> Values:
    """`score(state, gains)`, where a step towards a locked action scores as well as all the way there.

    That way counts as one purchase, with the sum of its gains and of its prices. So a step that tells nothing
    is bought when what it unlocks is worth both.
    """
    if state.locked is None:
        return score(state, gains)
    ways, is_open = _ways(prices, state)
    whole = state._replace(asking=jnp.sum(ways * state.asking[None], 1))
    return _lifted(ways, is_open, score(whole, jnp.sum(jnp.where(ways, gains[None], 0), 1)))


def planned_per_cost(prices: Prices, state: State, gains: Values, overhead: Float[ArrayLike, ""]) -> Values:
    """`gain_per_cost`, with the steps towards locked actions counted in."""
    return planned(prices, state, gains, partial(gain_per_cost, prices, overhead=overhead))


def in_reach(prices: Prices, state: State, priorities: Values) -> Values:
    """A fixed order, in which each step comes as early as the action that it unlocks."""
    return priorities if state.locked is None else _lifted(*_ways(prices, state), priorities)


def _ways(prices: Prices, state: State) -> tuple[Bool[Array, "actions steps"], Bool[Array, " actions"]]:
    """What must still be bought to have each action, itself included, and whether all of that can be."""
    assert prices.before is not None
    assert state.locked is not None
    unknown = ~state.known if state.awaited is None else ~state.known & ~state.awaited
    lacking = jnp.asarray(prices.before) & actions_with_any(prices, unknown)[None] & state.locked[:, None]
    ways = lacking | jnp.eye(prices.actions, dtype=bool)
    is_offered = ~jnp.any(ways & ~(state.on_sale | state.locked)[None], 1)
    return ways, is_offered & (jnp.sum(ways * state.asking[None], 1) <= state.remaining)


def _lifted(ways: Bool[Array, "actions steps"], is_open: Bool[Array, " actions"], scores: Values) -> Values:
    return jnp.maximum(scores, jnp.max(jnp.where(ways & is_open[:, None], scores[:, None], -jnp.inf), 0))

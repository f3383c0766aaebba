"""A policy maps a state to a score for each action. The best affordable one is bought."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Real

from ol_jax.core.env import State
from ol_jax.core.prices import Prices

Scores = Float[Array, " actions"]
Policy = Callable[[State], Scores]


def as_cost(prices: Prices, units: Real[Array, "*n"]) -> Float[Array, "*n"]:
    """Money counted in mean prices, so that the currency changes nothing."""
    return units.astype(jnp.float32) / jnp.maximum(jnp.mean(prices.full.astype(jnp.float32)), 1e-6)


def per_cost(gain: Float[Array, "*n"], cost: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Equation 7's division. What a discount has made free counts as one mean price."""
    return gain / jnp.where(cost > 0, cost, 1.0)


def effective_price(state: State, overhead: Float[ArrayLike, ""]) -> Float[Array, " actions"]:
    """Each price, raised by the share `overhead` of the remaining budget while that binds.

    Without it, cheap trifles come first until the one test that matters is out of reach, though that test
    would have made most of them needless.
    """
    binds = state.remaining < jnp.sum(state.asking, where=state.offered)
    return jnp.float32(state.asking) + jnp.where(binds, overhead * jnp.float32(state.remaining), 0.0)


def gain_per_cost(prices: Prices, state: State, gains: Scores, overhead: Float[ArrayLike, ""]) -> Scores:
    """Each gain over its action's `effective_price`, counted in mean prices."""
    return per_cost(gains, as_cost(prices, effective_price(state, overhead)))


def random_order(key: PRNGKeyArray, actions: int) -> Policy:
    """Buy in one random order, which makes each choice uniform among those on offer."""
    priority = jax.random.uniform(key, (actions,))
    return lambda state: priority


def epsilon_greedy(key: PRNGKeyArray, policy: Policy, epsilon: Float[ArrayLike, ""], actions: int) -> Policy:
    """Make each purchase at random with probability `epsilon`."""
    coin_key, order_key = jax.random.split(key)
    coins, priority = jax.random.uniform(coin_key, (actions,)), jax.random.uniform(order_key, (actions,))
    return explores(policy, coins < epsilon, priority)


def explores(policy: Policy, when: Bool[Array, " steps"], priority: Scores) -> Policy:
    """Follow `priority` at the steps that `when` marks, and `policy` at the others."""
    return lambda state: jnp.where(when[state.step], priority, policy(state))

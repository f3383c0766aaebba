"""A policy maps a state to a score for each action. The best affordable one is bought."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ol_jax.core import env
from ol_jax.core.env import Market, State
from ol_jax.core.prices import Prices, shares_group

Scores = Float[Array, " actions"]
Policy = Callable[[State], Scores]


def per_cost(prices: Prices, gain: Float[Array, "*n"], price: Int[Array, "*n"]) -> Float[Array, "*n"]:
    """Equation 7's division. Cost is counted in mean prices, so that the currency changes nothing."""
    mean_price = jnp.maximum(jnp.mean(prices.full.astype(jnp.float32)), 1e-6)
    return gain * mean_price / jnp.where(price > 0, price.astype(jnp.float32), mean_price)


def leaves_enough(market: Market, state: State, gains: Scores) -> Bool[Array, " actions"]:
    """The actions after which the most valuable affordable one is still affordable, and that one itself.

    Value per cost alone spends on cheap trifles until the one test that matters is out of reach.
    """
    prices = market.prices
    best = jnp.argmax(jnp.where(env.affordable(market, state), gains, -jnp.inf))
    best_price = jnp.where(shares_group(prices, best), prices.discounted[best], state.asking[best])
    return (jnp.arange(prices.actions) == best) | (state.asking + best_price <= state.remaining)


def random_order(key: PRNGKeyArray, actions: int) -> Policy:
    """Buy in one random order, which makes each choice uniform among those on offer."""
    priority = jax.random.uniform(key, (actions,))
    return lambda state: priority


def epsilon_greedy(key: PRNGKeyArray, policy: Policy, epsilon: Float[ArrayLike, ""], actions: int) -> Policy:
    """Make each purchase at random with probability `epsilon`."""
    coin_key, order_key = jax.random.split(key)
    explores = jax.random.uniform(coin_key, (actions,)) < epsilon
    at_random = random_order(order_key, actions)
    return lambda state: jnp.where(explores[state.step], at_random(state), policy(state))

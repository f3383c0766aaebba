"""Buying in rounds: a set is ordered together, and nothing of it is seen until all of it is back."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core import env
from ol_jax.core.env import EnvParams, State
from ol_jax.core.policy import Policy
from ol_jax.core.prices import NO_GROUP, Prices, actions_with_any, features_of
from ol_jax.core.rollout import NO_ACTION, Episode, Stop, decide


class Round(NamedTuple):
    ordered: Bool[Any, " actions"]
    left: Int[Any, ""]
    """How many rounds may still be waited for, counting this one."""


def awaiting(prices: Prices, state: State, ordered: Bool[Array, " actions"]) -> State:
    """The state in which the `ordered` actions are paid for, and their cells are still unknown.

    Any of them may fail to come, or come first. So each discount group is charged its dearest premium.
    """
    premiums, groups = state.asking - prices.discounted, prices.group
    is_alike = (groups[:, None] == groups) & (groups != NO_GROUP)
    reserved = jnp.max(jnp.where(is_alike & ordered, premiums, 0), axis=1)
    is_first = jnp.argmax(is_alike, axis=1) == jnp.arange(len(groups))
    cost = jnp.sum(ordered * prices.discounted + is_first * reserved)
    awaited = features_of(prices, ordered) & ~state.known
    return state._replace(
        on_sale=state.on_sale & ~ordered & actions_with_any(prices, ~state.known & ~awaited),
        asking=prices.discounted + jnp.maximum(premiums - reserved, 0),
        spent=state.spent + cost,
        step=state.step + jnp.sum(ordered, dtype=jnp.int32),
        awaited=awaited,
    )


def decide_in_round(
    params: EnvParams, policy: Policy, stop: Stop, state: State, round: Round
) -> Int[Array, ""]:
    """What to add to the order, or `NO_ACTION`: to wait for it or, if nothing is ordered, to stop.

    A round spends its even share of the money that is left, or else buys one thing. The last may spend all.
    """
    waiting = awaiting(params.prices, state, round.ordered)
    action = decide(params, policy, stop, waiting)
    left = jnp.minimum(state.remaining, jnp.sum(state.asking * state.on_sale))
    cost = waiting.spent - state.spent + waiting.asking[action]
    fits = (round.left == 1) | (jnp.float32(cost) * jnp.float32(round.left) <= jnp.float32(left))
    is_taken = fits | ~round.ordered.any() | env.forced(params, waiting)[action]
    return jnp.where(is_taken & (round.left > 0), action, NO_ACTION)


def rollout_in_rounds(
    params: EnvParams,
    policy: Policy,
    sample: Float[Array, " features"],
    budget: Int[Array, ""] | int,
    max_rounds: Int[Array, ""] | int,
    stop: Stop,
) -> tuple[Episode, Int[Array, ""]]:
    """`rollout` for a sample that waits at most `max_rounds` times, and how often it did."""
    slots = jnp.arange(params.prices.actions)

    def advance(carry: tuple[Episode, State, Round, Array]) -> tuple[Episode, State, Round, Array]:
        """`seen` is the state when the round began. The episode's own runs ahead of it."""
        episode, seen, round, _ = carry
        action, state = decide_in_round(params, policy, stop, seen, round), episode.final
        buying, now = action != NO_ACTION, slots == state.step
        bought = Episode(
            jnp.where(now, action, episode.purchases),
            jnp.where(now, state.asking[action], episode.paid),
            env.step(params, state, action, sample),
        )
        ordering = bought, seen, Round(round.ordered | (slots == action), round.left)
        waiting = episode, state, Round(jnp.zeros_like(round.ordered), round.left - round.ordered.any())
        return *jax.tree.map(partial(jnp.where, buying), ordering, waiting), buying | round.ordered.any()

    start = env.reset(params, sample, budget)
    nothing = Episode(jnp.full_like(slots, NO_ACTION), jnp.zeros_like(slots), start)
    carry = nothing, start, Round(slots < 0, jnp.int32(max_rounds)), jnp.bool(True)
    episode, _, round, _ = jax.lax.while_loop(lambda carry: carry[-1], advance, carry)
    return episode, max_rounds - round.left

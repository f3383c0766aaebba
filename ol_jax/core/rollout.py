"""One sample's purchases, from the first to the stop: the inner loop of Algorithm 1."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core import env
from ol_jax.core.backend import platform
from ol_jax.core.env import EnvParams, State
from ol_jax.core.policy import Policy, Scores

NO_ACTION = -1

Stop = Callable[[State, Float[Array, ""]], Bool[Array, ""]]
"""Whether to stop in a state, given the score of the best purchase on offer there."""


class Episode(NamedTuple):
    purchases: Int[Array, " steps"]
    """The actions in the order taken, then `NO_ACTION`."""
    paid: Int[Array, " steps"]
    final: State


def never(state: State, score: Float[Array, ""]) -> Bool[Array, ""]:
    return jnp.bool(False)


def ranked(params: EnvParams, policy: Policy, state: State) -> Scores:
    """The policy's scores, with -∞ for what cannot be bought and ∞ for what must be."""
    lowest = jnp.finfo(jnp.float32).min
    scores = jnp.where(env.affordable(params, state), jnp.fmax(policy(state), lowest), -jnp.inf)
    return jnp.where(env.forced(params, state), jnp.inf, scores)


def choose(params: EnvParams, policy: Policy, state: State) -> tuple[Int[Array, ""], Float[Array, ""]]:
    """The next action and its score, or `NO_ACTION` when nothing can be bought."""
    scores = ranked(params, policy, state)
    best = jnp.argmax(scores)  # Never `scores == max(scores)`: XLA may compute and round them twice.
    return jnp.where(env.affordable(params, state)[best], best, NO_ACTION), scores[best]


def decide(params: EnvParams, policy: Policy, stop: Stop, state: State) -> Int[Array, ""]:
    """The next action, or `NO_ACTION` to end the episode. No rule can stop a forced purchase."""
    action, score = choose(params, policy, state)
    return jnp.where(env.forced(params, state)[action] | ~stop(state, score), action, NO_ACTION)


def rollout(
    params: EnvParams,
    policy: Policy,
    sample: Float[Array, " features"],
    budget: Int[Array, ""] | int,
    *,
    stop: Stop = never,
    steps: int | None = None,
) -> Episode:
    """Buy until nothing is affordable, `stop` says so, or `steps` purchases are made."""
    slots = params.prices.actions if steps is None else steps

    def advance(carry: tuple[Episode, Array]) -> tuple[Episode, Array]:
        episode, _ = carry
        state = episode.final
        action = decide(params, policy, stop, state)
        buying = action != NO_ACTION
        price, slot = jnp.where(buying, state.asking[action], 0), jnp.where(buying, state.step, slots)
        spent, step = state.spent + price, state.step + jnp.int32(buying)
        # With the scalars settled first, XLA can update the arrays in place, and copies none of them.
        action, price, slot, spent, step = jax.lax.optimization_barrier((action, price, slot, spent, step))
        buying, now = action != NO_ACTION, jnp.arange(slots) == slot
        after = jax.tree.map(partial(jnp.where, buying), env.step(params, state, action, sample), state)
        after = after._replace(spent=spent, step=step)
        episode = Episode(
            jnp.where(now, action, episode.purchases), jnp.where(now, price, episode.paid), after
        )
        return episode, buying & env.affordable(params, after).any()

    start = Episode(
        purchases=jnp.full(slots, NO_ACTION, jnp.int32),
        paid=jnp.zeros(slots, jnp.int32),
        final=env.reset(params, sample, budget),
    )
    carry = start, jnp.bool(True)
    if steps is None:
        return jax.lax.while_loop(lambda carry: carry[1], advance, carry)[0]
    # A fixed count spares an accelerator a round trip a step. Advancing a stopped episode does nothing.
    # In pairs, each step writes where the other read, so the scalars need no copies either.
    unroll = 1 if platform() == "cpu" else 2
    return jax.lax.fori_loop(0, steps, lambda _, carry: advance(carry), carry, unroll=unroll)[0]

"""A sample's purchases, from the first to the stop: one at a time, in rounds, and for many rows in lanes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core import env
from ol_jax.core.backend import platform
from ol_jax.core.env import EnvParams, State
from ol_jax.core.policy import Policy, Scores
from ol_jax.core.prices import NO_GROUP, Prices, actions_with_any, features_of
from ol_jax.core.tiles import take

# One sample's purchases, from the first to the stop: the inner loop of Algorithm 1.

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
    """Play one sample's episode: buy the affordable action with the best score, again and again.

    It is a pure function, so `jax.vmap` plays many samples and `jax.jit` compiles it.

    Args:
        params: the terms of sale.
        policy: gives a score for each action, from a state.
        sample: all the cells. The policy sees only those that were bought.
        budget: in the price list's whole units. The episode ends when nothing more is affordable.
        stop: ends it sooner, from the state and the best score.
        steps: the most purchases. With this, the loop has a fixed length, which suits an accelerator.

    Returns:
        The actions in the order taken, padded with `NO_ACTION`; what each cost; and the last state.

    Example:
        >>> params, sample = model.model_.params.env, jnp.array([54.0, 0.0, 31.0, 7.5])
        >>> rollout(params, lambda state: -1.0 * state.asking, sample, 10).purchases.tolist()
        [2, 3, -1, -1]
    """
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


# Buying in rounds: a set is ordered together, and nothing of it is seen until all of it is back.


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
    left = jnp.minimum(state.remaining, jnp.sum(state.asking * state.offered))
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


# The episodes of many rows, in one loop that spends no work on those that have ended.
#
# A few *lanes* each play one row. When its episode ends, a lane takes the next row that is waiting. Under a
# mean cost most rows stop early, and a batched `rollout` would go on with all until the last had stopped.

Decide = Callable[[Any, State, Int[Array, " lanes"]], tuple[Any, Int[Array, " lanes"]]]
"""From a memo, and the state and the row of each lane, to the next memo and each lane's action."""


class _Lanes(NamedTuple):
    row: Int[Array, " lanes"]
    is_idle: Bool[Array, " lanes"]
    states: State
    memo: Any
    begun: Int[Array, ""]
    purchases: Int[Array, "rows steps"]
    paid: Int[Array, "rows steps"]


def rollouts(
    params: EnvParams,
    decide: Decide,
    memo: Any,
    samples: Float[Array, "rows features"],
    budgets: Int[Array, " rows"],
    count: Int[Array, ""],
    lanes: int,
) -> tuple[Int[Array, "rows steps"], Int[Array, "rows steps"]]:
    """The purchases of the first `count` rows, and what they paid, as `rollout` gives them for each."""
    reset, step = (jax.vmap(partial(each, params)) for each in (env.reset, env.step))

    def advance(now: _Lanes) -> _Lanes:
        row = jnp.where(now.is_idle, now.begun + jnp.cumsum(now.is_idle, dtype=jnp.int32) - 1, now.row)
        inside = jnp.minimum(row, count - 1)
        sample, budget = take(samples, inside), take(budgets, inside)
        states = jax.tree.map(partial(jax.vmap(jnp.where), now.is_idle), reset(sample, budget), now.states)
        memo, action = decide(now.memo, states, inside)
        buys = (action != NO_ACTION) & (row < count)
        place = jnp.where(buys, row, len(samples)), states.step
        price, after = take(states.asking, (jnp.arange(lanes), action.clip(0))), step(states, action, sample)
        return _Lanes(
            row,
            ~(buys & jax.vmap(partial(env.affordable, params))(after).any(1)),
            after,
            memo,
            now.begun + now.is_idle.sum(dtype=jnp.int32),
            now.purchases.at[place].set(action, mode="drop"),
            now.paid.at[place].set(price, mode="drop"),
        )

    rows, nothing = jnp.zeros(lanes, jnp.int32), jnp.zeros((len(samples), params.prices.actions), jnp.int32)
    states = reset(samples[rows], budgets[rows])
    start = _Lanes(rows, rows == 0, states, memo, jnp.int32(0), nothing + NO_ACTION, nothing)
    end = jax.lax.while_loop(lambda now: (now.begun < count) | ~now.is_idle.all(), advance, start)
    return end.purchases, end.paid

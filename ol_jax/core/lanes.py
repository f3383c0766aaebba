"""The episodes of many rows, in one loop that spends no work on those that have ended.

A few *lanes* each play one row. When its episode ends, a lane takes the next row that is waiting. Under a
mean cost most rows stop early, and a batched `rollout` would go on with all until the last had stopped.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core import env
from ol_jax.core.env import EnvParams, State
from ol_jax.core.rollout import NO_ACTION
from ol_jax.core.tiles import take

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

"""The planner that some stored runs of `tuned` hold. Nothing trains one, but they must answer as before.

A value model knows what the next purchase gains. The planner knows what can still be gained after it with
the money left. It is rough, so it is heeded only where the difference is clear.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core import env
from ol_jax.core.encoder import Encoder, encode
from ol_jax.core.env import EnvParams, State
from ol_jax.core.policy import Scores, as_cost
from ol_jax.core.value_model import Output, entropy

MARGIN = 0.08
"""A clear difference, as a share of all that there is to gain."""

Ahead = Float[Array, "actions levels"]
"""What can still be gained after each action, with each level of money left."""


class Dense(NamedTuple):
    bias: Float[Any, " fan_out"]
    kernel: Float[Any, "fan_in fan_out"]

    def __call__(self, inputs: Float[Array, " fan_in"]) -> Float[Array, " fan_out"]:
        return inputs @ self.kernel + self.bias


class PlannerNetwork(NamedTuple):
    """Two heads on one body: the gain to be had from a state, and its change by each action."""

    change: Dense
    first: Dense
    now: Dense
    second: Dense


class Planner(NamedTuple):
    network: PlannerNetwork
    levels: Int[Array, " levels"]
    """The amounts of money, rising from 0, for which there are estimates."""
    ceiling: Float[Array, ""]
    """The most that there can be to gain."""
    encoder: Encoder


def look_ahead(planner: Planner, state: State) -> Ahead:
    """The network gives logits of a share of the ceiling. With no money there is nothing to gain."""
    network, inputs = planner.network, encode(planner.encoder, state.cells, state.known)
    summary = jax.nn.relu(network.second(jax.nn.relu(network.first(inputs))))
    logits = network.now(summary)[None] + network.change(summary).reshape(-1, len(planner.levels))
    return jnp.where((planner.levels > 0)[None], planner.ceiling * jax.nn.sigmoid(logits), 0)


def plan_values(params: EnvParams, planner: Planner, state: State, output: Output, ahead: Ahead) -> Scores:
    """What each action and the best use of the money left after it gain together; 0 if it is out of reach."""
    level = jnp.maximum(jnp.sum(_within_reach(planner, state), axis=1) - 1, 0)
    total = output.gains + jnp.take_along_axis(ahead, level[:, None], axis=1)[:, 0]
    return jnp.where(env.affordable(params, state), jnp.minimum(total, entropy(output.probs)), 0)


def wasteful(params: EnvParams, planner: Planner, state: State, output: Output) -> Bool[Array, " actions"]:
    """The actions after which clearly less can be gained with this budget."""
    totals = plan_values(params, planner, state, output, look_ahead(planner, state))
    return totals < jnp.max(totals) - MARGIN * planner.ceiling


def plan_gain_per_cost(params: EnvParams, planner: Planner, state: State, output: Output) -> Scores:
    """The best gain per cost of a plan that begins with each action, counting only what is clearly there."""
    totals = output.gains[:, None] + look_ahead(planner, state)
    clear = jnp.minimum(totals, entropy(output.probs)) - MARGIN * planner.ceiling
    costs = as_cost(params.prices, state.asking[:, None] + planner.levels[None])
    return jnp.max(clear / jnp.maximum(costs, 1e-9), axis=1, where=_within_reach(planner, state), initial=0)


def _within_reach(planner: Planner, state: State) -> Bool[Array, "actions levels"]:
    return planner.levels[None] <= (state.remaining - state.asking)[:, None]

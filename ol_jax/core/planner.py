"""Looking further than one purchase, with the remaining budget in mind.

Q knows what the next purchase gains. The planner learns what can still be gained after it with the money
left, by value iteration over stored rows. That reveals features that help only together, and discounts that a
first purchase unlocks. It is rougher than Q, so it speaks only where it expects a clear difference.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core import env
from ol_jax.core.agent import Agent, Outlook, bound
from ol_jax.core.encoder import encode
from ol_jax.core.env import State
from ol_jax.core.networks import Units, linear
from ol_jax.core.policy import Scores, as_cost

WIDTHS = (96, 48)
LEVELS = 20
MARGIN = 0.08
"""A clear difference, as a share of all that there is to gain."""

Ahead = Float[Array, "actions levels"]
"""What can still be gained after each action, with each level of money left."""


class PlannerNetwork(nnx.Module):
    """Two heads on one body: the gain to be had from a state, and its mean after each action."""

    def __init__(self, inputs: int, actions: int, levels: int) -> None:
        self.first = linear(inputs, WIDTHS[0])
        self.second = linear(*WIDTHS)
        self.now = linear(WIDTHS[1], levels, gain=0)
        self.change = linear(WIDTHS[1], actions * levels, gain=0)

    def __call__(self, first: Units) -> tuple[Float[Array, " levels"], Ahead]:
        """Both as logits of a share of the ceiling. Most actions change little, so `change` is small."""
        summary = jax.nn.relu(self.second(jax.nn.relu(first)))
        now = self.now(summary)
        return now, jax.lax.stop_gradient(now)[None] + self.change(summary).reshape(-1, len(now))


class Planner(NamedTuple):
    network: PlannerNetwork
    levels: Int[Array, " levels"]
    """The amounts of money, rising from 0, for which there are estimates."""
    ceiling: Float[Array, ""]
    """The most that there can be to gain."""


def as_gain(planner: Planner, logits: Float[Array, "*actions levels"]) -> Float[Array, "*actions levels"]:
    """With no money there is nothing to gain."""
    return jnp.where(
        jnp.broadcast_to(planner.levels > 0, logits.shape), planner.ceiling * jax.nn.sigmoid(logits), 0
    )


def look_ahead(agent: Agent, planner: Planner, state: State) -> Ahead:
    _, logits = planner.network(planner.network.first(encode(agent.encoder, state.cells, state.known)))
    return as_gain(planner, logits)


def plan_values(agent: Agent, planner: Planner, state: State, outlook: Outlook, ahead: Ahead) -> Scores:
    """What each action and the best use of the money left after it gain together; 0 if it is out of reach."""
    level = jnp.maximum(jnp.sum(_within_reach(planner, state), axis=1) - 1, 0)
    total = outlook.values + jnp.take_along_axis(ahead, level[:, None], axis=1)[:, 0]
    return jnp.where(env.affordable(agent.market, state), jnp.minimum(total, bound(agent, outlook.belief)), 0)


def wasteful(agent: Agent, planner: Planner, state: State, outlook: Outlook) -> Bool[Array, " actions"]:
    """The actions after which clearly less can be gained with this budget."""
    totals = plan_values(agent, planner, state, outlook, look_ahead(agent, planner, state))
    return totals < jnp.max(totals) - MARGIN * planner.ceiling


def plan_worth(agent: Agent, planner: Planner, state: State, outlook: Outlook) -> Scores:
    """The best value per cost of a plan that begins with each action, counting only what is clearly there."""
    totals = outlook.values[:, None] + look_ahead(agent, planner, state)
    clear = jnp.minimum(totals, bound(agent, outlook.belief)) - MARGIN * planner.ceiling
    costs = as_cost(agent.market.prices, state.asking[:, None] + planner.levels[None])
    return jnp.max(clear / jnp.maximum(costs, 1e-9), axis=1, where=_within_reach(planner, state), initial=0)


def _within_reach(planner: Planner, state: State) -> Bool[Array, "actions levels"]:
    return planner.levels[None] <= (state.remaining - state.asking)[:, None]

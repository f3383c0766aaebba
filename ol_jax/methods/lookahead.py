"""Looking further than one purchase, with the remaining budget in mind.

Q knows what the next purchase gains. The planner learns what can still be gained after it with the money
left, by value iteration over stored rows. That reveals features that help only together, and discounts that a
first purchase unlocks. It is rougher than Q, so it speaks only where it expects a clear difference.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ol_jax.core import env
from ol_jax.core.backend import map_stacked, matmul_precision
from ol_jax.core.encoder import encode
from ol_jax.core.env import State
from ol_jax.core.policy import Scores, as_cost
from ol_jax.core.prices import asking_prices
from ol_jax.methods.opportunistic.agent import Agent, Output, bound
from ol_jax.methods.opportunistic.gains import InputsOf, first_layer_term
from ol_jax.methods.opportunistic.model import joint_outlook
from ol_jax.methods.opportunistic.networks import Networks, Units, linear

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


def plan_values(agent: Agent, planner: Planner, state: State, output: Output, ahead: Ahead) -> Scores:
    """What each action and the best use of the money left after it gain together; 0 if it is out of reach."""
    level = jnp.maximum(jnp.sum(_within_reach(planner, state), axis=1) - 1, 0)
    total = output.values + jnp.take_along_axis(ahead, level[:, None], axis=1)[:, 0]
    return jnp.where(
        env.affordable(agent.env_params, state), jnp.minimum(total, bound(agent, output.probs)), 0
    )


def wasteful(agent: Agent, planner: Planner, state: State, output: Output) -> Bool[Array, " actions"]:
    """The actions after which clearly less can be gained with this budget."""
    totals = plan_values(agent, planner, state, output, look_ahead(agent, planner, state))
    return totals < jnp.max(totals) - MARGIN * planner.ceiling


def plan_gain_per_cost(agent: Agent, planner: Planner, state: State, output: Output) -> Scores:
    """The best value per cost of a plan that begins with each action, counting only what is clearly there."""
    totals = output.values[:, None] + look_ahead(agent, planner, state)
    clear = jnp.minimum(totals, bound(agent, output.probs)) - MARGIN * planner.ceiling
    costs = as_cost(agent.prices, state.asking[:, None] + planner.levels[None])
    return jnp.max(clear / jnp.maximum(costs, 1e-9), axis=1, where=_within_reach(planner, state), initial=0)


def _within_reach(planner: Planner, state: State) -> Bool[Array, "actions levels"]:
    return planner.levels[None] <= (state.remaining - state.asking)[:, None]


BATCH, CANDIDATES, LEARNING_RATE = 128, 16, 5e-3
SPARSE = 3
"""Masks take a uniform density to this power, since plans matter most while little is known."""


def fit_planner(
    agent: Agent,
    inputs_of: InputsOf,
    members: Networks,
    network: PlannerNetwork,
    rows: Float[Array, "rows features"],
    levels: Int[Array, " levels"],
    key: PRNGKeyArray,
) -> Planner:
    """Takes `settings.planner_updates` steps from `network`, on states made by masking `rows` at random."""
    actions, updates = agent.prices.actions, agent.settings.planner_updates
    start = joint_outlook(
        agent, members, env.reset(agent.env_params, rows[0], 0)._replace(known=jnp.zeros(rows.shape[1], bool))
    )
    planner = Planner(network, levels, jnp.maximum(bound(agent, start.probs), 1e-3))
    optimiser = optax.flatten(optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, updates)))
    Carry = tuple[PlannerNetwork, optax.OptState]

    def step(carry: Carry, key: PRNGKeyArray) -> tuple[Carry, None]:
        network, moments = carry
        noise = jax.random.uniform(key, (BATCH + 1, actions + 2))
        samples = rows[(noise[1:, 0] * len(rows)).astype(jnp.int32)]
        states = jax.vmap(_state, (None, 0, 0))(agent, samples, noise[1:, 2:] < noise[1:, 1:2] ** SPARSE)
        candidates = jax.lax.top_k(noise[0, 2:], min(CANDIDATES, actions))[1]
        with matmul_precision(agent.settings.precision):
            gradients = jax.grad(_loss)(
                network, planner, agent, inputs_of, members, samples, states, candidates
            )
        changes, moments = optimiser.update(gradients, moments)
        return (optax.apply_updates(network, changes), moments), None

    (network, _), _ = jax.lax.scan(step, (network, optimiser.init(network)), jax.random.split(key, updates))
    return planner._replace(network=network)


def _state(agent: Agent, sample: Float[Array, " features"], shown: Bool[Array, " actions"]) -> State:
    prices, start = agent.prices, env.reset(agent.env_params, sample, 0)
    owned = (shown & start.on_sale) | (prices.full == 0)
    known = owned[prices.action_of]
    return start._replace(
        cells=jnp.where(known, sample, jnp.nan),
        known=known,
        on_sale=start.on_sale & ~owned,
        asking=asking_prices(prices, owned),
    )


def _loss(
    network: PlannerNetwork,
    planner: Planner,
    agent: Agent,
    inputs_of: InputsOf,
    members: Networks,
    samples: Float[Array, "rows features"],
    states: State,
    candidates: Int[Array, " chosen"],
) -> Float[Array, ""]:
    def best_gain(state: State, ahead: Float[Array, "actions levels"]) -> Float[Array, " levels"]:
        output = joint_outlook(agent, members, state)

        def with_budget(budget: Int[Array, ""]) -> Float[Array, ""]:
            return jnp.max(plan_values(agent, planner, state._replace(budget=budget), output, ahead))

        return jax.vmap(with_budget)(planner.levels)

    def gain_after(action: Int[Array, ""]) -> Float[Array, "rows levels"]:
        after = frozen_first + first_layer_term(frozen.first, whole, inputs_of[action])
        return as_gain(planner, jax.vmap(frozen)(after)[0])

    def error(logits: Array, gain: Array) -> Array:
        return planner.ceiling * jax.nn.softplus(logits) - jnp.minimum(gain, planner.ceiling) * logits

    first = jax.vmap(network.first)(jax.vmap(encode, (None, 0, 0))(agent.encoder, states.cells, states.known))
    now, ahead = jax.vmap(network)(first)
    frozen, frozen_first, frozen_ahead = jax.lax.stop_gradient((network, first, ahead))
    whole = jax.vmap(encode, (None, 0, None))(agent.encoder, samples, jnp.ones(samples.shape[1], bool))

    now_error = error(now, jax.vmap(best_gain)(states, as_gain(planner, frozen_ahead)))
    ahead_error = error(ahead[:, candidates], map_stacked(gain_after, candidates).swapaxes(0, 1))
    return jnp.mean(now_error) + 4 * jnp.mean(jnp.where(states.on_sale[:, candidates, None], ahead_error, 0))

"""Fitted value iteration for the planner, on finished networks. It reads whole rows, and no labels."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ol_jax.core import env
from ol_jax.core.agent import Agent, bound
from ol_jax.core.backend import map_stacked, matmul_precision
from ol_jax.core.encoder import encode
from ol_jax.core.ensemble import joint_outlook
from ol_jax.core.env import State
from ol_jax.core.gains import InputsOf, first_layer_term
from ol_jax.core.networks import Networks
from ol_jax.core.planner import Planner, PlannerNetwork, as_gain, plan_values
from ol_jax.core.prices import asking_prices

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
    actions, updates = agent.market.prices.actions, agent.settings.planner_updates
    start = joint_outlook(
        agent, members, env.reset(agent.market, rows[0], 0)._replace(known=jnp.zeros(rows.shape[1], bool))
    )
    planner = Planner(network, levels, jnp.maximum(bound(agent, start.belief), 1e-3))
    optimiser = optax.flatten(optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, updates)))
    Carry = tuple[PlannerNetwork, optax.OptState]

    def step(carry: Carry, key: PRNGKeyArray) -> tuple[Carry, None]:
        network, moments = carry
        dice = jax.random.uniform(key, (BATCH + 1, actions + 2))
        samples = rows[(dice[1:, 0] * len(rows)).astype(jnp.int32)]
        states = jax.vmap(_state, (None, 0, 0))(agent, samples, dice[1:, 2:] < dice[1:, 1:2] ** SPARSE)
        candidates = jax.lax.top_k(dice[0, 2:], min(CANDIDATES, actions))[1]
        with matmul_precision(agent.settings.precision):
            gradients = jax.grad(_loss)(
                network, planner, agent, inputs_of, members, samples, states, candidates
            )
        changes, moments = optimiser.update(gradients, moments)
        return (optax.apply_updates(network, changes), moments), None

    (network, _), _ = jax.lax.scan(step, (network, optimiser.init(network)), jax.random.split(key, updates))
    return planner._replace(network=network)


def _state(agent: Agent, sample: Float[Array, " features"], shown: Bool[Array, " actions"]) -> State:
    prices, start = agent.market.prices, env.reset(agent.market, sample, 0)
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
        outlook = joint_outlook(agent, members, state)

        def with_budget(budget: Int[Array, ""]) -> Float[Array, ""]:
            return jnp.max(plan_values(agent, planner, state._replace(budget=budget), outlook, ahead))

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

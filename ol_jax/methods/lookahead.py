"""Looking further than one purchase, with the remaining budget in mind.

A value model knows what the next purchase gains. The planner learns what can still be gained after it with
the money left, by value iteration over stored rows. That reveals features that help only together, and
discounts that a first purchase unlocks. It is rough, so it is heeded only where the difference is clear.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ol_jax.core import env
from ol_jax.core.backend import map_stacked, matmul_precision
from ol_jax.core.encoder import Encoder, encode
from ol_jax.core.env import EnvParams, State
from ol_jax.core.policy import Scores, as_cost
from ol_jax.core.value_model import Output, ValueModel, entropy, output_of
from ol_jax.methods.opportunistic.gains import InputsOf, first_layer_term
from ol_jax.methods.opportunistic.networks import Units, linear
from ol_jax.methods.opportunistic.settings import OpportunisticSettings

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
    encoder: Encoder


def as_gain(planner: Planner, logits: Float[Array, "*actions levels"]) -> Float[Array, "*actions levels"]:
    """With no money there is nothing to gain."""
    return jnp.where(
        jnp.broadcast_to(planner.levels > 0, logits.shape), planner.ceiling * jax.nn.sigmoid(logits), 0
    )


def look_ahead(planner: Planner, state: State) -> Ahead:
    _, logits = planner.network(planner.network.first(encode(planner.encoder, state.cells, state.known)))
    return as_gain(planner, logits)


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


BATCH, CANDIDATES, LEARNING_RATE = 128, 16, 5e-3
SPARSE = 3
"""Masks take a uniform density to this power, since plans matter most while little is known."""


def fit_planner(
    params: EnvParams,
    inputs_of: InputsOf,
    model: ValueModel,
    settings: OpportunisticSettings,
    planner: Planner,
    rows: Float[Array, "rows features"],
    key: PRNGKeyArray,
) -> Planner:
    """Trains a blank `planner` on states made by masking `rows` at random."""
    actions, updates = params.prices.actions, settings.planner_updates
    start = env.reset(params, rows[0], 0)._replace(known=jnp.zeros(rows.shape[1], bool))
    planner = planner._replace(ceiling=jnp.maximum(entropy(output_of(model, start).probs), 1e-3))
    optimiser = optax.flatten(optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, updates)))
    Carry = tuple[PlannerNetwork, optax.OptState]

    def step(carry: Carry, key: PRNGKeyArray) -> tuple[Carry, None]:
        network, moments = carry
        noise = jax.random.uniform(key, (BATCH + 1, actions + 2))
        samples = rows[(noise[1:, 0] * len(rows)).astype(jnp.int32)]
        states = jax.vmap(_state, (None, 0, 0))(params, samples, noise[1:, 2:] < noise[1:, 1:2] ** SPARSE)
        candidates = jax.lax.top_k(noise[0, 2:], min(CANDIDATES, actions))[1]
        with matmul_precision(settings.precision):
            gradients = jax.grad(_loss)(
                network, planner, params, inputs_of, model, samples, states, candidates
            )
        changes, moments = optimiser.update(gradients, moments)
        return (optax.apply_updates(network, changes), moments), None

    (network, _), _ = jax.lax.scan(
        step, (planner.network, optimiser.init(planner.network)), jax.random.split(key, updates)
    )
    return planner._replace(network=network)


def _state(params: EnvParams, sample: Float[Array, " features"], shown: Bool[Array, " actions"]) -> State:
    offered = env.offered(params, sample)
    return env.make_state(
        params.prices, sample, (shown & offered) | (params.prices.full == 0), offered, budget=0
    )


def _loss(
    network: PlannerNetwork,
    planner: Planner,
    params: EnvParams,
    inputs_of: InputsOf,
    model: ValueModel,
    samples: Float[Array, "rows features"],
    states: State,
    candidates: Int[Array, " chosen"],
) -> Float[Array, ""]:
    def best_gain(state: State, ahead: Float[Array, "actions levels"]) -> Float[Array, " levels"]:
        output = output_of(model, state)

        def with_budget(budget: Int[Array, ""]) -> Float[Array, ""]:
            return jnp.max(plan_values(params, planner, state._replace(budget=budget), output, ahead))

        return jax.vmap(with_budget)(planner.levels)

    def gain_after(action: Int[Array, ""]) -> Float[Array, "rows levels"]:
        after = frozen_first + first_layer_term(frozen.first, whole, inputs_of[action])
        return as_gain(planner, jax.vmap(frozen)(after)[0])

    def error(logits: Array, gain: Array) -> Array:
        return planner.ceiling * jax.nn.softplus(logits) - jnp.minimum(gain, planner.ceiling) * logits

    first = jax.vmap(network.first)(
        jax.vmap(encode, (None, 0, 0))(planner.encoder, states.cells, states.known)
    )
    now, ahead = jax.vmap(network)(first)
    frozen, frozen_first, frozen_ahead = jax.lax.stop_gradient((network, first, ahead))
    whole = jax.vmap(encode, (None, 0, None))(planner.encoder, samples, jnp.ones(samples.shape[1], bool))

    now_error = error(now, jax.vmap(best_gain)(states, as_gain(planner, frozen_ahead)))
    ahead_error = error(ahead[:, candidates], map_stacked(gain_after, candidates).swapaxes(0, 1))
    return jnp.mean(now_error) + 4 * jnp.mean(jnp.where(states.on_sale[:, candidates, None], ahead_error, 0))

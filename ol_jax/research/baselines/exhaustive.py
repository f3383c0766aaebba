"""Exhaustive search by sensitivity (Early, Fienberg and Mankoff, UbiComp 2016), as the paper applies it.

Before each purchase it tries several values for every feature on sale, and buys the one that moves the
model's own P most for its cost. The values are quantiles of the training rows, whatever is already known.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ol_jax.core.backend import Program
from ol_jax.core.encoder import encode
from ol_jax.core.env import State
from ol_jax.core.policy import Scores, gain_per_cost
from ol_jax.core.rollout import rollout
from ol_jax.data.dataset import Draws
from ol_jax.data.encoding import inputs_of_actions
from ol_jax.data.schema import Rows
from ol_jax.evaluation.comparison import Comparison, Variant
from ol_jax.inference.batches import in_tiles
from ol_jax.inference.trace import Purchases
from ol_jax.methods.opportunistic.agent import Agent
from ol_jax.methods.opportunistic.building import agent_of, ensemble_of
from ol_jax.methods.opportunistic.certainty import softmax_certainty
from ol_jax.methods.opportunistic.ensemble import mean_over
from ol_jax.methods.opportunistic.gains import InputsOf, first_layer_term
from ol_jax.methods.opportunistic.networks import Networks

VALUES = 8
STATES_A_TILE = 2**13


def exhaustive(comparison: Comparison) -> list[Variant]:
    model, agent = comparison.model, agent_of(comparison.model)
    inputs_of, values = inputs_of_actions(agent.encoder, agent.prices), _typical_values(comparison)
    budget = model.prices.budget(comparison.ladder[-1])
    search = partial(_buy, agent, inputs_of, ensemble_of(model).members, values, budget)
    size = max(STATES_A_TILE // (VALUES * len(model.prices.actions)), 1)

    def buy(rows: Rows) -> Purchases:
        return Purchases.concatenate(
            [Purchases(*tile).trimmed() for tile in in_tiles(search, rows.cells, size=size)]
        )

    return comparison.prefixes(model, buy)


def _typical_values(comparison: Comparison) -> Float[np.ndarray, "values features"]:
    """Gaps sort last, and so get their share. A bundle's values come from the same rows."""
    cells = comparison.train.cells[
        Draws(comparison.weights(comparison.train), (comparison.seed,))(0, 256 * VALUES)
    ]
    action_of = comparison.model.prices.on_host.action_of
    leaders = np.unique(action_of, return_index=True)[1][action_of]
    return np.take_along_axis(cells, np.argsort(cells[:, leaders], axis=0)[128::256], axis=0)


@Program
def _buy(
    agent: Agent,
    inputs_of: InputsOf,
    members: Networks,
    values: Float[Array, "values features"],
    budget: Int[Array, ""],
    cells: Float[Array, "rows features"],
) -> tuple[Int[Array, "rows steps"], Int[Array, "rows steps"]]:
    tried = jax.vmap(encode, (None, 0, None))(agent.encoder, values, jnp.ones(values.shape[1], bool))
    terms = jax.vmap(
        lambda networks: jax.vmap(partial(first_layer_term, networks.p_network.first, tried))(inputs_of)
    )(members)

    def sensitivity(state: State, member: tuple[Networks, Float[Array, "actions values units"]]) -> Scores:
        p_network, terms = member[0].p_network, member[1]
        first = p_network.first(encode(agent.encoder, state.cells, state.known))
        before = agent.task.probs(p_network(first)[0])
        after = softmax_certainty(agent.task, p_network, (first + terms).reshape(-1, len(first)))
        return jnp.abs(after - before).sum(1).reshape(terms.shape[:2]).mean(1)

    def policy(state: State) -> Scores:
        gains = mean_over((members, terms), partial(sensitivity, state))
        return gain_per_cost(agent.prices, state, gains, overhead=0.0)

    episodes = jax.vmap(lambda sample: rollout(agent.env_params, policy, sample, budget))(cells)
    return episodes.purchases, episodes.paid

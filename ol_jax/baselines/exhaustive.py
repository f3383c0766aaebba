"""Exhaustive search by sensitivity (Early, Fienberg and Mankoff, UbiComp 2016), as the paper applies it.

Before each purchase it tries several values for every feature on sale, and buys the one that moves the
model's own P most for its cost. The values are quantiles of the training rows, whatever is already known.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ol_jax.baselines.contest import Contest
from ol_jax.baselines.tuning import Variant
from ol_jax.core.agent import Agent
from ol_jax.core.backend import Program
from ol_jax.core.certainty import softmax_certainty
from ol_jax.core.encoder import encode
from ol_jax.core.ensemble import mean_over
from ol_jax.core.env import State
from ol_jax.core.episode import play_episode
from ol_jax.core.gains import InputsOf, first_layer_term
from ol_jax.core.networks import Networks
from ol_jax.core.policy import Scores, value_per_cost
from ol_jax.data.encoding import inputs_of_actions
from ol_jax.data.schema import Rows
from ol_jax.model.model import in_tiles
from ol_jax.model.trace import Receipts
from ol_jax.training.draws import Draws

VALUES = 8
STATES_A_TILE = 2**13


def exhaustive(contest: Contest) -> list[Variant]:
    model, agent = contest.model, contest.model.engine.agent
    inputs_of, values = inputs_of_actions(agent.encoder, agent.market.prices), _typical_values(contest)
    budget = model.prices.budget(contest.ladder[-1])
    search = partial(_buy, agent, inputs_of, model.engine.members, values, budget)
    size = max(STATES_A_TILE // (VALUES * len(model.prices.actions)), 1)

    def buy(rows: Rows) -> Receipts:
        return Receipts.concatenate(
            [Receipts(*tile).trimmed() for tile in in_tiles(search, rows.cells, size=size)]
        )

    return contest.prefixes(model, buy)


def _typical_values(contest: Contest) -> Float[np.ndarray, "values features"]:
    """Gaps sort last, and so get their share. A bundle's values come from the same rows."""
    cells = contest.train.cells[Draws(contest.weights(contest.train), (contest.seed,))(0, 256 * VALUES)]
    action_of = contest.model.prices.on_host.action_of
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
        lambda networks: jax.vmap(partial(first_layer_term, networks.predictor.first, tried))(inputs_of)
    )(members)

    def sensitivity(state: State, member: tuple[Networks, Float[Array, "actions values units"]]) -> Scores:
        predictor, terms = member[0].predictor, member[1]
        first = predictor.first(encode(agent.encoder, state.cells, state.known))
        before = agent.task.belief(predictor(first)[0])
        after = softmax_certainty(agent.task, predictor, (first + terms).reshape(-1, len(first)))
        return jnp.abs(after - before).sum(1).reshape(terms.shape[:2]).mean(1)

    def policy(state: State) -> Scores:
        gains = mean_over((members, terms), partial(sensitivity, state))
        return value_per_cost(agent.market.prices, state, gains, overhead=0.0)

    episodes = jax.vmap(lambda sample: play_episode(agent.market, policy, sample, budget))(cells)
    return episodes.purchases, episodes.paid

"""P and Q on a stream: what a recipe changes there, and a round of learning from what was bought."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core import env
from ol_jax.core.backend import Program, map_stacked
from ol_jax.core.encoder import Encoder
from ol_jax.core.rollout import NO_ACTION, Episode
from ol_jax.data.encoding import fit_encoder
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Rows, Schema
from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.inference.user_code import UserCode
from ol_jax.methods.handful import without_extremes
from ol_jax.methods.opportunistic import learner as core
from ol_jax.methods.opportunistic.agent import new_networks
from ol_jax.methods.opportunistic.building import agent_of, ensemble_of, learner_of, new_agent
from ol_jax.methods.opportunistic.certainty import draw_bank
from ol_jax.methods.opportunistic.ensemble import Ensemble, stack
from ol_jax.methods.opportunistic.learner import Learner, LearnerState
from ol_jax.methods.opportunistic.networks import Networks
from ol_jax.methods.opportunistic.recipes import resolved
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.methods.protocol import STREAM_ROUND, Bought, Online, StreamShape

BUILT_IN = (
    "p_widths",
    "q_widths",
    "shared",
    "bins",
    "cuts",
    "known_flags",
    "empty_flags",
    "dropout",
    "predict_samples",
    "bounded",
    "bootstrap",
)
"""The settings that a trained model cannot change."""
SMALL_ROUNDS = {
    "updates": 4,
    "batch": 64,
    "masked": 32,
    "candidates": 0,
    "mask_density": 1.0,
    "replay_rounds": 64,
    "learning_rate": 1e-3,
    "target_rate": 0.2,
}
"""What `tuned` changes on a stream."""

_new_networks = Program(new_networks)


def new_settings(stream: StreamShape, given: Mapping[str, Any]) -> OpportunisticSettings:
    """Of a stream that begins with no model."""
    recipe = OpportunisticSettings(**resolved(stream.recipe, stream.shape, {"calibrate": False, **given}))
    return _on_stream(recipe, stream, given)


def untrained(
    schema: Schema, prices: PriceList, settings: Any, rows: Rows, bought: Bool[np.ndarray, "rows features"]
) -> tuple[Encoder, Ensemble]:
    flags = settings.bins, settings.cuts, settings.known_flags, settings.empty_flags
    rows = without_extremes(schema, rows) if settings.bins else rows
    encoder = fit_encoder(schema, rows, np.ones(len(rows)), *flags, bought=bought)
    networks_key, bank_key = jax.random.split(jax.random.key(settings.seed))
    agent = new_agent(schema, prices, settings, encoder)
    bank = draw_bank(bank_key, settings.p_widths, settings.dropout, settings.predict_samples)
    return encoder, Ensemble.of(agent, stack([_new_networks(agent, networks_key)]), bank)


def adapted(model: Model, stream: StreamShape, given: Mapping[str, Any]) -> Model:
    """A trained model, set to go on learning."""
    agent, ensemble = agent_of(model), ensemble_of(model)
    settings = _on_stream(replace(agent.settings, seed=model.settings.seed), stream, given)
    if fixed := [key for key in BUILT_IN if getattr(settings, key) != getattr(agent.settings, key)]:
        raise InputError(f"A trained model cannot change its {fixed[0]}. Leave that setting out.")
    ensemble = Ensemble.of(replace(agent, settings=settings), ensemble.members, ensemble.bank)
    return replace(model, settings=settings, value_model=ensemble)


def _on_stream(
    settings: OpportunisticSettings, stream: StreamShape, given: Mapping[str, Any]
) -> OpportunisticSettings:
    """`paper` keeps the size of its replay, and its replayed rows a transition."""
    shorter = settings.envs * settings.horizon / (STREAM_ROUND * stream.purchases)
    scaled = {
        "updates": math.ceil(settings.updates / shorter),
        "replay_rounds": math.ceil(settings.replay_rounds * settings.envs / STREAM_ROUND),
    }
    endless = {"envs": STREAM_ROUND, "horizon": stream.purchases, "schedule": "constant", "warm_up": 0.0}
    changes = endless | {"folds": 1, "checks": 0} | (SMALL_ROUNDS if settings.reads_whole_rows else scaled)
    return OpportunisticSettings(**resolved("tuned", stream.shape, asdict(settings) | changes | dict(given)))


def begin(model: Model, budget: float | None, code: UserCode) -> Online:
    """Every member's P and Q go on learning from the same episodes."""
    agent, key = agent_of(model), jax.random.key(model.settings.seed)
    learner = jax.device_put(learner_of(agent, code, model.class_weights, model.prices.budget(budget), key))
    states = _init(learner, ensemble_of(model).members)
    return Online(
        _learn, states, learner, agent.settings.envs, agent.settings.epsilon, without_rows=_forgotten
    )


def _forgotten(states: LearnerState) -> LearnerState:
    return states._replace(replay=jax.tree.map(np.zeros_like, states.replay))


@Program
def _init(learner: Learner, members: Networks) -> LearnerState:
    blank = core.init(learner, jnp.zeros(len(learner.agent.prices.action_of)), jnp.int32(0))
    return jax.vmap(lambda networks: blank._replace(networks=networks, target=networks))(members)


def _learn(
    learner: Learner, ensemble: Ensemble, states: LearnerState, bought: Bought
) -> tuple[Ensemble, LearnerState]:
    settings = learner.agent.settings
    settings = replace(settings, updates=math.ceil(settings.updates * len(bought.labels) / settings.envs))
    learner = learner._replace(agent=replace(learner.agent, settings=settings))
    purchases = bought.purchases[:, : settings.horizon]
    episodes = jax.vmap(partial(_retraced, learner))(bought.cells, purchases)

    def learn(member: tuple[Int[Array, ""], LearnerState]) -> LearnerState:
        number, state = member
        own = learner._replace(key=jax.random.fold_in(learner.key, number))
        bank = core.bank_of_round(own, state.round)
        state, _ = core.update(own, core.admit(own, state, bank, episodes, bought.labels), bank)
        return state._replace(round=state.round + 1)

    states = map_stacked(learn, (jnp.arange(len(states.round)), states))
    return ensemble.with_members(states.target), states


def _retraced(learner: Learner, cells: Float[Array, " features"], purchases: Int[Array, " steps"]) -> Episode:
    """The episode that made these purchases."""
    params = learner.agent.env_params

    def buy(state: env.State, action: Int[Array, ""]) -> tuple[env.State, Int[Array, ""]]:
        after = jax.tree.map(
            partial(jnp.where, action == NO_ACTION), state, env.step(params, state, action, cells)
        )
        return after, after.spent - state.spent

    final, paid = jax.lax.scan(buy, env.reset(params, cells, learner.budget), purchases)
    return Episode(purchases, paid, final)

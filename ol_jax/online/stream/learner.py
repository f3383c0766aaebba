"""The pure learner, driven a few samples at a time. It is given only the cells that were bought."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from ol_jax.core import env
from ol_jax.core.backend import Program, map_stacked
from ol_jax.core.policy import epsilon_greedy
from ol_jax.core.rollout import NO_ACTION, Episode, rollout
from ol_jax.core.stopping import StopRule
from ol_jax.data.encoding import inputs_of_actions
from ol_jax.inference import policy as inference
from ol_jax.inference.model import Cells, Model, in_tiles
from ol_jax.inference.policy import Engine, Limits
from ol_jax.inference.user_code import UserCode, with_code
from ol_jax.methods.opportunistic import learner as core
from ol_jax.methods.opportunistic.dropout import Bank
from ol_jax.methods.opportunistic.learner import Learner, LearnerState
from ol_jax.methods.opportunistic.networks import Networks
from ol_jax.online.stream.memory import Sample


class Played(NamedTuple):
    purchases: Int[Any, "rows steps"]
    paid: Int[Any, "rows steps"]
    probs: Float[Any, "rows classes"] | None


class OnlineLearner:
    """Every member of the model goes on learning from the same episodes."""

    def __init__(self, model: Model, budget: float | None, confidence: float | None, code: UserCode) -> None:
        self._start, self._rule, self.settings = model, code.stop, model.settings
        self.schema, self.decide, agent = model.schema, model.decide, model.engine.agent
        units, key = np.int32(model.prices.budget(budget)), jax.random.key(model.settings.seed)
        level: Any = None if confidence is None else np.float32(confidence)
        self._limits = jax.device_put(Limits(units, np.float32(0), level))  # type: ignore[arg-type]
        inputs_of = inputs_of_actions(model.encoder, agent.prices)
        self._learner = jax.device_put(Learner(with_code(agent, code), inputs_of, self._limits.budget, key))
        self.states: LearnerState = _init(self._learner, model.members)

    @property
    def model(self) -> Model:
        return replace(self._start, members=jax.tree.map(np.asarray, self.states.target))

    def class_weight(self, label: str) -> float:
        return float(self._start.class_weights[self.schema.classes.index(label)])

    def play(self, cells: Cells, seeds: UInt32[np.ndarray, " rows"], epsilon: float) -> Played:
        """A row's purchases depend on its own cells and seed, and on nothing else in the batch."""
        fixed = self._start.engine, self._start.bank, self.states.target, self._limits, self._learner.key
        play = partial(_play, *fixed, np.float32(epsilon), rule=self._rule)
        tiles = in_tiles(play, cells, seeds, size=self.settings.envs)
        return Played(*map(np.concatenate, zip(*tiles, strict=True)))

    def learn(self, samples: Sequence[Sample]) -> None:
        """One round, from `settings.envs` labelled samples."""
        schema, horizon = self._start.schema, self.settings.horizon
        cells = np.full((len(samples), len(schema.features)), np.nan, np.float32)
        purchases = np.full((len(samples), horizon), NO_ACTION, np.int32)
        for row, sample in enumerate(samples):
            cells[row, list(sample.values)] = np.array(list(sample.values.values()), float)
            purchases[row, : len(sample.purchases)] = sample.purchases[:horizon]
        labels = np.array([schema.classes.index(str(sample.label)) for sample in samples], np.int32)
        self.states = _learn(self._learner, self.states, cells, purchases, labels)


@Program
def _init(learner: Learner, members: Networks) -> LearnerState:
    blank = core.init(learner, jnp.zeros(len(learner.agent.prices.action_of)), jnp.int32(0))
    return jax.vmap(lambda networks: blank._replace(networks=networks, target=networks))(members)


@partial(Program, static_argnames="rule")
def _play(
    engine: Engine,
    bank: Bank,
    members: Networks,
    limits: Limits,
    key: PRNGKeyArray,
    epsilon: Float[Array, ""],
    cells: Float[Array, "rows features"],
    seeds: UInt32[Array, " rows"],
    rule: StopRule | None,
) -> Played:
    narrowed = None if engine.narrowed is None else inference.narrow_members(members, bank)
    engine, params = engine._replace(members=members, narrowed=narrowed), engine.agent.env_params
    policy, stop = inference.make_policy(engine, limits, rule)

    def episode(sample: Float[Array, " features"], seed: UInt32[Array, ""]) -> Episode:
        exploring = epsilon_greedy(jax.random.fold_in(key, seed), policy, epsilon, params.prices.actions)
        return rollout(params, exploring, sample, limits.budget, stop=stop)

    purchases, paid, final = jax.vmap(episode)(cells, seeds)
    return Played(purchases, paid, inference.probs(engine, final.cells, final.known))


@Program
def _learn(
    learner: Learner,
    states: LearnerState,
    cells: Float[Array, "rows features"],
    purchases: Int[Array, "rows steps"],
    labels: Int[Array, " rows"],
) -> LearnerState:
    episodes = jax.vmap(partial(_retraced, learner))(cells, purchases)

    def learn(member: tuple[Int[Array, ""], LearnerState]) -> LearnerState:
        number, state = member
        own = learner._replace(key=jax.random.fold_in(learner.key, number))
        bank = core.bank_of_round(own, state.round)
        state, _ = core.update(own, core.admit(own, state, bank, episodes, labels), bank)
        return state._replace(round=state.round + 1)

    return map_stacked(learn, (jnp.arange(len(states.round)), states))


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

"""The pure learner, driven a few samples at a time. It is given only the cells that were bought."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from ol_jax.core import env
from ol_jax.core.backend import Program, map_stacked
from ol_jax.core.env import EnvParams
from ol_jax.core.overlap import ByParts
from ol_jax.core.policy import Policy, epsilon_greedy, random_order
from ol_jax.core.rollout import NO_ACTION, Episode, Stop, never
from ol_jax.data.encoding import inputs_of_actions
from ol_jax.inference.model import Model, agent_of, ensemble_of
from ol_jax.inference.policy import Advice, PolicyParams, episode_of, make_policy, next_action, probs
from ol_jax.inference.user_code import UserCode, with_code
from ol_jax.methods.opportunistic import learner as core
from ol_jax.methods.opportunistic.ensemble import Ensemble
from ol_jax.methods.opportunistic.learner import Learner, LearnerState
from ol_jax.methods.opportunistic.networks import Networks
from ol_jax.online.ledger import Holding
from ol_jax.online.stream.memory import HeldSample


class Played(NamedTuple):
    """What one sample bought or, with a leading axis, several. During the warm-up there are no `probs`."""

    purchases: Int[Any, "*rows steps"]
    paid: Int[Any, "*rows steps"]
    probs: Float[Any, "*rows classes"] | None


class Draw(NamedTuple):
    """What tells one sample's policy from another's."""

    seed: UInt32[Any, "*rows"]
    budget: Int[Any, "*rows"]
    min_gain_per_cost: Float[Any, "*rows"]


class Actor(NamedTuple):
    """The policy as it stands: ε-greedy or, during the warm-up, random. Any `members` replace P and Q."""

    env: EnvParams
    key: PRNGKeyArray
    epsilon: Float[ArrayLike, ""] = 1.0
    params: PolicyParams | None = None
    members: Networks | None = None
    max_rounds: int | None = None


@Program
def play(actor: Actor, cells: Float[Array, "rows features"], draws: Draw) -> Played:
    """A row's purchases depend on its own cells and draw, and on nothing else in the batch."""
    params = _current(actor)

    def episode(sample: Float[Array, " features"], draw: Draw) -> Played:
        policy, stop = _policy(actor, params, draw)
        (purchases, paid, final), _ = episode_of(
            actor.env, policy, stop, sample, draw.budget, actor.max_rounds
        )
        return Played(purchases, paid, params and probs(params, final))

    return jax.vmap(episode)(cells, draws)


@Program
def advise(actor: Actor, holdings: Holding, draws: Draw) -> Advice:
    """One step of `play`, for samples whose cells are fetched."""
    params = _current(actor)

    def step(holding: Holding, draw: Draw) -> Advice:
        unused: Any = None
        state = holding.state(actor.env.prices)
        action = next_action(actor.env, *_policy(actor, params, draw), state, holding.round)
        return Advice(action, unused, unused, probs(params, state) if params else unused, unused, unused)

    return jax.vmap(step)(holdings, draws)


def _current(actor: Actor) -> PolicyParams | None:
    if actor.params is None or actor.members is None:
        return actor.params
    whole = actor.params.value_model
    ensemble = cast(Ensemble, whole.model if isinstance(whole, ByParts) else whole).with_members(
        actor.members
    )
    return replace(
        actor.params, value_model=whole._replace(model=ensemble) if isinstance(whole, ByParts) else ensemble
    )


def _policy(actor: Actor, params: PolicyParams | None, draw: Draw) -> tuple[Policy, Stop]:
    key, actions = jax.random.fold_in(actor.key, draw.seed), actor.env.prices.actions
    if params is None:
        return random_order(key, actions), never
    policy, stop = make_policy(params, draw.min_gain_per_cost)
    return epsilon_greedy(key, policy, actor.epsilon, actions), stop


class OnlineLearner(ABC):
    """A model that goes on learning, in rounds of `round_size` labelled samples."""

    states: Any
    """The arrays that learning needs beside the model."""

    def __init__(
        self, model: Model, confidence: float | None, code: UserCode, round_size: int, epsilon: float
    ) -> None:
        self.schema, self.decide, self.settings = model.schema, model.decide, model.settings
        self.forecast = model.forecast
        self.round_size, self.epsilon = round_size, epsilon
        self._start, self._key = replace(model, rule=code.stop), jax.random.key(model.settings.seed)
        self._params = jax.device_put(self._start.stopping_at(confidence))

    @property
    @abstractmethod
    def model(self) -> Model: ...

    @abstractmethod
    def actor(self, epsilon: float) -> Actor: ...

    @abstractmethod
    def learn(self, samples: Sequence[HeldSample]) -> None: ...

    def class_weight(self, label: str) -> float:
        return float(self._start.class_weights[self.schema.index_of(label)])

    def _arrays(
        self, samples: Sequence[HeldSample], steps: int
    ) -> tuple[Float[np.ndarray, "rows features"], Int[np.ndarray, "rows steps"], Int[np.ndarray, " rows"]]:
        """The cells that were bought, the first purchases, and the labels."""
        cells = np.full((len(samples), len(self.schema.features)), np.nan, np.float32)
        purchases = np.full((len(samples), steps), NO_ACTION, np.int32)
        for row, sample in enumerate(samples):
            cells[row, list(sample.values)] = np.array(list(sample.values.values()), float)
            purchases[row, : len(sample.purchases)] = sample.purchases[:steps]
        labels = [self.schema.index_of(str(sample.label)) for sample in samples]
        return cells, purchases, np.array(labels, np.int32)


class QLearner(OnlineLearner):
    """Every member's P and Q go on learning from the same episodes."""

    def __init__(self, model: Model, budget: float | None, confidence: float | None, code: UserCode) -> None:
        agent, units = agent_of(model), jnp.int32(model.prices.budget(budget))
        super().__init__(model, confidence, code, agent.settings.envs, agent.settings.epsilon)
        inputs_of, self._horizon = inputs_of_actions(model.encoder, agent.prices), agent.settings.horizon
        self._learner = jax.device_put(
            Learner(with_code(agent, code, model.class_weights), inputs_of, units, self._key)
        )
        self.states = _init(self._learner, ensemble_of(model).members)

    @property
    def model(self) -> Model:
        members = jax.tree.map(np.asarray, self.states.target)
        ensemble = Ensemble.of(self._learner.agent, members, ensemble_of(self._start).bank)
        return replace(self._start, value_model=ensemble)

    def actor(self, epsilon: float) -> Actor:
        return Actor(self._params.env, self._key, np.float32(epsilon), self._params, self.states.target)

    def learn(self, samples: Sequence[HeldSample]) -> None:
        if (parts := self._start.prices.parts) is not None:  # These networks buy parts, and none twice.
            is_sold = self._start.prices.disjoint.on_host.full > 0
            samples = [
                replace(
                    own,
                    purchases=[
                        *dict.fromkeys(np.nonzero(parts.contains[own.purchases] & is_sold)[1].tolist())
                    ],
                )
                for own in samples
            ]
        self.states = _learn(self._learner, self.states, *self._arrays(samples, self._horizon))


@Program
def _init(learner: Learner, members: Networks) -> LearnerState:
    blank = core.init(learner, jnp.zeros(len(learner.agent.prices.action_of)), jnp.int32(0))
    return jax.vmap(lambda networks: blank._replace(networks=networks, target=networks))(members)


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

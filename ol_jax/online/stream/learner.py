"""A model that buys and learns a few samples at a time. It is given only the cells that were bought."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from ol_jax.core.averaged import Averaged
from ol_jax.core.backend import Program
from ol_jax.core.env import EnvParams
from ol_jax.core.overlap import ByParts
from ol_jax.core.policy import Policy, epsilon_greedy, random_order
from ol_jax.core.rollout import NO_ACTION, Stop, never
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.inference.operating import Threshold, operating_point
from ol_jax.inference.policy import Advice, PolicyParams, episode_of, make_policy, next_action, probs
from ol_jax.inference.user_code import UserCode
from ol_jax.limits import Limits
from ol_jax.methods.protocol import Bought, Online
from ol_jax.methods.registry import DEFAULT, method_of
from ol_jax.online.session import Holding
from ol_jax.online.stream.memory import HeldSample
from ol_jax.online.stream.terms import StreamConfig

MIN_STAND_INS, MAX_STAND_INS = 50, 1000
"""Of the latest samples, how many are needed, and how many are used, to set a threshold."""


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
    """The policy as it stands: ε-greedy or, during the warm-up, random."""

    env: EnvParams
    key: PRNGKeyArray
    epsilon: Float[ArrayLike, ""] = 1.0
    params: PolicyParams | None = None
    max_rounds: int | None = None


@Program
def play(actor: Actor, cells: Float[Array, "rows features"], draws: Draw) -> Played:
    """A row's purchases depend on its own cells and draw, and on nothing else in the batch."""
    params = actor.params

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
    params = actor.params

    def step(holding: Holding, draw: Draw) -> Advice:
        unused: Any = None
        state = holding.state(actor.env.prices)
        action = next_action(actor.env, *_policy(actor, params, draw), state, holding.round)
        return Advice(action, unused, unused, probs(params, state) if params else unused, unused, unused)

    return jax.vmap(step)(holdings, draws)


def _policy(actor: Actor, params: PolicyParams | None, draw: Draw) -> tuple[Policy, Stop]:
    key, actions = jax.random.fold_in(actor.key, draw.seed), actor.env.prices.actions
    if params is None:
        return random_order(key, actions), never
    policy, stop = make_policy(params, draw.min_gain_per_cost)
    return epsilon_greedy(key, policy, actor.epsilon, actions), stop


class OnlineLearner:
    """A model that goes on learning by its method's `update`, in rounds of `round_size` labelled samples."""

    def __init__(self, model: Model, terms: StreamConfig, code: UserCode) -> None:
        self.schema, self.decide, self.settings = model.schema, model.decide, model.settings
        self.forecast, self.shift, self.far_out = model.forecast, model.shift, model.far_out
        self._start, self._key = replace(model, rule=code.stop), jax.random.key(model.settings.seed)
        self._params = self._start.under(terms).params
        if (online := _online(self._start, terms.budget, code)) is None and not terms.frozen:
            raise InputError(
                f"The method {method_of(model).name} has no `update`, so it cannot learn from a stream. "
                f"Use it with --frozen, or train by a method that has one, such as {DEFAULT}."
            )
        self._online = online = online or Online(lambda *_: (None, None))
        self.round_size, self.epsilon, self.states = online.round, online.epsilon, online.memory

    states: Any
    """The arrays that learning needs beside the model."""

    @property
    def model(self) -> Model:
        whole = self._params.value_model
        return replace(self._start, value_model=whole.model if isinstance(whole, ByParts) else whole)

    def actor(self, epsilon: float) -> Actor:
        return Actor(self._params.env, self._key, np.float32(epsilon), self._params)

    def learn(self, samples: Sequence[HeldSample]) -> None:
        whole, prices = self._params.value_model, self._start.prices
        cells = self._cells(samples)
        purchases = _padded([sample.purchases for sample in samples], len(prices.actions))
        labels = np.array([self.schema.index_of(str(sample.label)) for sample in samples], np.int32)
        bought = Bought(self._key, self._params.env.prices, cells, prices.known(purchases), purchases, labels)
        if isinstance(whole, ByParts):  # Its model buys parts, and none twice.
            sold = np.asarray(whole.parts.contains) & (prices.disjoint.on_host.full > 0)
            parts = [[*dict.fromkeys(np.nonzero(sold[own.purchases])[1].tolist())] for own in samples]
            bought = bought._replace(prices=whole.prices, purchases=_padded(parts, sold.shape[1]))
        update, _, constants, *_ = self._online
        learned, self.states = _update(update, constants, self.model.value_model, self.states, bought)
        learned = whole._replace(model=learned) if isinstance(whole, ByParts) else learned
        self._params = replace(self._params, value_model=learned)

    def threshold(self, samples: Iterable[HeldSample], limits: Limits) -> Threshold | None:
        """The one under which the model meets the mean cost on these samples, unless they are too few.

        A cell that a sample did not buy is drawn from those that the others bought of the same feature.
        """
        latest = [sample for sample in samples if sample.values][-MAX_STAND_INS:]
        if len(latest) < MIN_STAND_INS:
            return None
        cells, rng, numbers = self._cells(latest), np.random.default_rng(0), np.arange(len(latest))
        for feature, column in enumerate(cells.T):
            if (known := np.array([feature in sample.values for sample in latest])).any():
                column[~known] = rng.choice(column[known], np.sum(~known))
        rows = Rows(cells, np.full(len(latest), NO_LABEL), numbers.astype(str))
        return operating_point(self.model, limits, lambda: rows).threshold.finite

    def without_rows(self, unlearned: Sequence[HeldSample]) -> Self:
        """A copy that has learned from these samples too, and whose `states` hold none."""
        bare, forget = copy.copy(self), self._online.without_rows
        if unlearned:
            bare.learn(unlearned)
        bare.states = self._online.memory if forget is None else forget(bare.states)
        return bare

    def repeats(self, label: str) -> float:
        """How many times a sample of this class is expected to be studied."""
        if self._online.weighs_classes:
            return 1.0
        return float(self._start.class_weights[self.schema.index_of(label)])

    def _cells(self, samples: Sequence[HeldSample]) -> Float[np.ndarray, "rows features"]:
        cells = np.full((len(samples), len(self.schema.features)), np.nan, np.float32)
        for row, sample in zip(cells, samples, strict=True):
            row[list(sample.values)] = np.array(list(sample.values.values()), float)
        return cells


_update = Program(lambda update, *arguments: update(*arguments), static_argnums=0)


def _online(model: Model, budget: float | None, code: UserCode) -> Online | None:
    """The model of each fold learns for itself."""
    method = method_of(model)
    if not isinstance(model.value_model, Averaged):
        return method.online(model, budget, code)
    folds: list[Any] = [
        method.online(replace(model, value_model=each), budget, code) for each in model.value_model.folds
    ]
    forget = folds[0] and folds[0].without_rows
    return folds[0] and folds[0]._replace(
        update=_EachFold(folds[0].update),
        memory=[each.memory for each in folds],
        constants=[each.constants for each in folds],
        without_rows=forget and (lambda memories: [*map(forget, memories)]),
    )


@dataclass(frozen=True)
class _EachFold:
    update: Callable[..., tuple[Any, Any]]

    def __call__(
        self, constants: list[Any], model: Averaged, memories: list[Any], bought: Bought
    ) -> tuple[Averaged, list[Any]]:
        updated = [self.update(*own, bought) for own in zip(constants, model.folds, memories, strict=True)]
        return model._replace(folds=tuple(fold for fold, _ in updated)), [memory for _, memory in updated]


def _padded(purchases: Sequence[Sequence[int]], steps: int) -> Int[np.ndarray, "rows steps"]:
    return np.array([[*own, *[NO_ACTION] * (steps - len(own))] for own in purchases], np.int32)

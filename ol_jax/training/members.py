"""The learners of one run. Each tries one set of choices on one fold, and is judged on rows it never saw."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.backend import Program
from ol_jax.core.sharding import replicated
from ol_jax.core.task import NO_LABEL
from ol_jax.data.dataset import Dataset
from ol_jax.data.draws import Draws, StoredDraws, row_weights
from ol_jax.data.schema import Rows
from ol_jax.inference.model import map_rows
from ol_jax.methods.opportunistic import learner as core
from ol_jax.methods.opportunistic.agent import blank_networks
from ol_jax.methods.opportunistic.learner import Learner, LearnerState, RoundInfo
from ol_jax.methods.opportunistic.networks import Networks, initialised_on_host
from ol_jax.methods.opportunistic.rewards import REWARDS, one_of
from ol_jax.methods.opportunistic.settings import OpportunisticSettings, Trial
from ol_jax.methods.opportunistic.validation import path_losses
from ol_jax.preprocessing.imbalance.remedies import Rebalanced, rebalance
from ol_jax.training.devices import arranged

MAX_HELD_OUT, ROWS_A_CHECK = 2048, 128
LONG_ROUND = 100
"""From this many updates on, a round repays the compiler's full effort."""
HOST_ONLY: dict[str, Any] = {"trials": (), "folds": 1, "balance": "none", "ratio": None}
"""A round reads none of these, so runs that differ in them share its compilation."""

_path_losses = Program(path_losses)


@jax.jit
def _round_arguments(learner: Learner, cells: Float[Array, "1 features"], labels: Int[Array, " 1"]) -> Any:
    rows = (jnp.repeat(row, learner.agent.settings.envs, axis=0) for row in (cells, labels))
    return learner, core.init(learner, cells[0], labels[0]), *rows


def _round(learner: Learner, state: LearnerState, *rows: Array) -> tuple[LearnerState, RoundInfo]:
    state, info = core.train_round(learner, state, *rows)
    return arranged(state), replicated(info)


_short_round, _long_round = (
    Program(_round, runs_long, donate_argnames="state") for runs_long in (False, True)
)


class MemberState(NamedTuple):
    learning: LearnerState
    best: Networks
    """The target networks at their best check so far."""
    best_loss: Float[Any, ""]


class HeldOut(NamedTuple):
    cells: Float[np.ndarray, "rows features"]
    labels: Int[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]


@dataclass(frozen=True)
class Member:
    trial: int
    learner: Learner
    rows: Rows
    draws: Draws
    held_out: HeldOut
    stored: StoredDraws | None = None
    """For a streamed table, of which `rows` are only a sample."""

    def init(self) -> MemberState:
        """As `core.init`, but on the host. All but the networks begins as zeros."""
        rng = np.random.default_rng(jax.random.key_data(self.learner.key).tolist())
        networks = initialised_on_host(blank_networks(self.learner.agent), rng)
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.round_shapes()[1])
        own, target = (jax.tree.map(np.copy, networks) for _ in range(2))
        return MemberState(zeros._replace(networks=own, target=target), networks, np.float32(np.inf))

    def batch(self, round: int) -> tuple[Float[np.ndarray, "envs features"], Int[np.ndarray, " envs"]]:
        """The rows that a round plays. They depend on the seed and the round's number alone."""
        if self.stored:
            return self.stored(round, self.learner.agent.settings.envs)
        drawn = self.draws(round, self.learner.agent.settings.envs)
        return self.rows.cells[drawn], self.rows.labels[drawn]

    @property
    def round_program(self) -> Program[tuple[LearnerState, RoundInfo]]:
        return _long_round if self.learner.agent.settings.updates >= LONG_ROUND else _short_round

    def round_shapes(self) -> Any:
        """The arguments of a round: the learner, its state, and a batch's cells and labels."""
        cells, labels = self.rows.cells[:1], self.rows.labels[:1]
        return _round_arguments.eval_shape(self.learner, cells, labels)

    def step(self, state: MemberState, round: int) -> tuple[MemberState, RoundInfo]:
        learning, info = self.round_program(self.learner, state.learning, *self.batch(round))
        return state._replace(learning=learning), info

    def check(self, state: MemberState, networks: Networks) -> MemberState:
        """`networks` are a copy of the state's target networks, which is kept if they are the best so far."""
        cells, labels, weights = self.held_out
        losses = map_rows(partial(_path_losses, self.learner, networks), cells, labels, size=ROWS_A_CHECK)
        loss = np.float32(np.average(losses, weights=weights))
        return state._replace(best=networks, best_loss=loss) if loss < float(state.best_loss) else state


def new_members(
    dataset: Dataset, learner: Learner, class_weights: Float[np.ndarray, " classes"]
) -> list[Member]:
    """One for each trial and fold. With a single fold, the validation rows are the judge."""
    settings, rows = learner.agent.settings, dataset.train
    fold_of = _folds(rows.labels, settings.folds, settings.seed)
    judges = [dataset.validation]
    if settings.folds > 1:
        judges = [rows.take(fold_of == fold) for fold in range(settings.folds)]
    held_out = [_held_out(judge, class_weights) for judge in judges]
    members: list[Member] = []
    trials = settings.trials or (Trial(settings.reward, settings.sparsity, settings.weight_decay),)
    rewards = sorted({trial.reward for trial in trials} & REWARDS.keys())
    for trial, (reward, sparsity, weight_decay) in enumerate(trials):
        own = replace(settings, sparsity=sparsity, weight_decay=weight_decay, **HOST_ONLY)
        agent = replace(
            learner.agent,
            settings=own,
            reward=one_of(rewards, reward) if reward in REWARDS else learner.agent.reward,
        )
        for fold in range(settings.folds):
            seed = settings.seed, len(members)
            taught, weights = _taught(dataset, settings, fold_of != fold, np.random.default_rng(seed))
            draws = Draws(row_weights(taught.labels, weights), seed)
            stored = StoredDraws(dataset.store, class_weights, seed) if dataset.store else None
            seeded = learner._replace(agent=agent, key=jax.random.fold_in(learner.key, len(members)))
            members.append(Member(trial, jax.device_put(seeded), taught, draws, held_out[fold], stored))
    return members


def _taught(
    dataset: Dataset,
    settings: OpportunisticSettings,
    is_taught: Bool[np.ndarray, " rows"],
    rng: np.random.Generator,
) -> Rebalanced:
    """The remedy comes after a fold is set aside, lest a synthetic row give one of its rows away."""
    rows = dataset.train if is_taught.all() else dataset.train.take(is_taught)
    return rebalance(rows, dataset.schema, dataset.class_sizes, settings.balance, settings.ratio, rng)


def _folds(labels: Int[np.ndarray, " rows"], folds: int, seed: int) -> Int[np.ndarray, " rows"]:
    """Each class is dealt evenly. Rows with no label, and all rows when there is one fold, are in none."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    fold_of = np.empty(len(labels), int)
    fold_of[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % folds
    return np.where((labels == NO_LABEL) | (folds == 1), -1, fold_of)


def _held_out(rows: Rows, class_weights: Float[np.ndarray, " classes"]) -> HeldOut:
    weights = class_weights[rows.labels]
    if len(rows) <= MAX_HELD_OUT:
        return HeldOut(rows.cells, rows.labels, weights)
    drawn = Draws(weights, (0,))(0, MAX_HELD_OUT)
    return HeldOut(rows.cells[drawn], rows.labels[drawn], np.ones(MAX_HELD_OUT))

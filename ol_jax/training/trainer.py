"""The loop around the pure learner: one compiled call a round for each member."""

import math
import warnings
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ol_jax.core.backend import is_old_gpu, platform
from ol_jax.core.calibration import Calibration
from ol_jax.core.encoder import Encoder
from ol_jax.data.dataset import Dataset
from ol_jax.data.draws import row_weights
from ol_jax.data.encoding import fit_encoder, inputs_of_actions, padded
from ol_jax.errors import InputError, InputWarning
from ol_jax.inference.model import Model, new_agent
from ol_jax.inference.user_code import NO_CODE, UserCode, with_code
from ol_jax.methods.opportunistic.dropout import Bank, kept_units
from ol_jax.methods.opportunistic.ensemble import Ensemble, stack
from ol_jax.methods.opportunistic.learner import Learner, LearnerState, RoundInfo
from ol_jax.methods.opportunistic.networks import Networks
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.preprocessing.imbalance.remedies import class_weights
from ol_jax.training.calibrate import KNOTS, calibrate
from ol_jax.training.devices import Devices, Placement, usable_cores
from ol_jax.training.members import Member, MemberState, new_members
from ol_jax.training.planning import add_planner
from ol_jax.training.stack import Stack

Result = TypeVar("Result")

NEARLY_BEST = 1.03
"""Trials whose held-out loss is within this factor of the best one's join the ensemble."""
LEARNER, MASKS, PLANNER = range(3)
"""What the seed is used for."""


class Diverged(InputError):
    """The weights are no longer finite."""


def new_learner(
    dataset: Dataset,
    settings: OpportunisticSettings,
    code: UserCode = NO_CODE,
    encoders: dict[Hashable, Encoder] | None = None,
) -> Learner:
    """All that the pure core needs to learn from a table, with an encoder fitted on its training rows."""
    schema, prices, rows = dataset.schema, dataset.prices.disjoint, dataset.train
    encoding = settings.bins, settings.cuts, settings.known_flags, settings.empty_flags
    encoders = {} if encoders is None else encoders
    balance = "none" if settings.balance == "none" else "weights"
    if (key := (balance, encoding)) not in encoders:
        weights = row_weights(rows.labels, class_weights(dataset.class_sizes, balance, scale=schema.scale))
        fitted = fit_encoder(schema, rows, weights, *encoding)
        encoders[key] = padded(fitted) if settings.bins else fitted
    encoder = encoders[key]
    weights = class_weights(dataset.class_sizes, settings.balance, settings.ratio, schema.scale)
    agent = with_code(new_agent(schema, prices, settings, encoder), code, weights)
    budget = jax.device_put(np.int32(prices.units(math.inf if settings.budget is None else settings.budget)))
    return Learner(agent, inputs_of_actions(encoder, agent.prices), budget, _key(settings, LEARNER))


def _key(settings: OpportunisticSettings, purpose: int) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(settings.seed), purpose)


def draw_masks(settings: OpportunisticSettings, samples: int) -> Bank:
    """The fixed dropout masks of a saved model. NumPy draws them, which compiles nothing."""
    rng = np.random.default_rng([settings.seed, MASKS])
    orders = (np.argsort(rng.random((samples, width))).astype(np.int32) for width in settings.p_widths)
    return jax.device_put(tuple(order[:, : kept_units(order.shape[1], settings.dropout)] for order in orders))


class Trainer:
    """One training run. All that changes as it goes is in `state`, which is what a checkpoint holds."""

    def __init__(
        self,
        dataset: Dataset,
        settings: OpportunisticSettings,
        code: UserCode = NO_CODE,
        devices: Devices | None = None,
        encoders: dict[Hashable, Encoder] | None = None,
    ) -> None:
        """It spreads over `devices`, by default all. Trainers of one table may share their `encoders`."""
        self.dataset, self.settings, self.rounds_done = dataset, settings, 0
        if settings.precision == "bfloat16" and is_old_gpu():
            warnings.warn("This GPU has no bfloat16, so training goes on in float32.", InputWarning, 2)
        learner = new_learner(dataset, settings, code, encoders)
        self._agent, scale = learner.agent, dataset.schema.scale
        self._class_weights = class_weights(dataset.class_sizes, settings.balance, settings.ratio, scale)
        self.members = new_members(dataset.disjoint, learner, self._class_weights)
        devices = jax.devices() if devices is None else devices
        is_stacked = (
            platform() != "cpu"
            and len(self.members) > 1
            and len({each.process_index for each in devices}) == 1
        )
        self.stack = Stack(self.members, devices) if is_stacked else None
        """On one host's accelerators. It holds the members' learning, which `state` then lags behind."""
        self._placement = Placement(devices[:1] if is_stacked else devices)

    @cached_property
    def state(self) -> list[MemberState]:
        return self._placed([member.init() for member in self.members])

    def load(self, state: list[MemberState]) -> None:
        self.state, self.rounds_done = self._placed(state), int(state[0].learning.round)
        if self.stack:
            self.stack.is_loaded = False

    def take_over(self, learnings: list[LearnerState]) -> None:
        """Bring `state` up to date with rounds that a `Stack` took."""
        self.state = [state._replace(learning=own) for state, own in zip(self.state, learnings, strict=True)]

    def copy(self) -> list[MemberState]:
        """The whole state, on one device, where no later round will overwrite it."""
        self._catch_up()
        return [state._replace(learning=self._placement.copied(state.learning)) for state in self.state]

    @property
    def done(self) -> bool:
        return self.rounds_done >= self.settings.rounds

    @property
    def check_is_due(self) -> bool:
        """Checks crowd toward the start, where a small table peaks."""
        rounds, checks = self.settings.rounds, self.settings.checks
        return self.rounds_done in {
            math.ceil(rounds * ((check + 1) / checks) ** 2) for check in range(checks)
        }

    @property
    def best_losses(self) -> list[Float[Array, ""]]:
        return [state.best_loss for state in self.state]

    def step(self) -> list[RoundInfo]:
        """One round for every member, and a check on held-out rows if one is due."""

        def advance(member: Member, state: MemberState) -> tuple[MemberState, RoundInfo]:
            with self._placement.active():
                return self._placement.in_turn(member.step(state, self.rounds_done))

        if self.stack:
            infos = self.stack.step(self.rounds_done, lambda: [state.learning for state in self.state])
        else:
            self.state, infos = map(list, zip(*self._each(advance), strict=True))
        self.rounds_done += 1
        if self.check_is_due:
            self.check()
        return infos

    def check(self) -> None:
        self._catch_up()
        self.state = self._each(lambda member, state: member.check(state, self._target(state)))

    def trial_losses(self) -> list[float]:
        """Each trial's best held-out loss, averaged over its folds."""
        losses = np.array(self.best_losses)
        return losses.reshape(-1, self.settings.folds).mean(1).tolist()

    def ensemble(self) -> Model:
        """The best members as one model."""
        settings, members = self.settings, stack(self._chosen())
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(members)):
            raise Diverged("Training diverged. Train again with a lower learning_rate in the settings.")
        bank, dataset = draw_masks(settings, settings.predict_samples), self.dataset
        calibration = Calibration(self._class_weights.astype(np.float32), np.ones(KNOTS, np.float32))
        ensemble = Ensemble.of(self._agent, members, bank)
        return Model(dataset.schema, dataset.prices, settings, ensemble.encoder, ensemble, calibration)

    def model(self) -> Model:
        """The ensemble, calibrated, and with a planner if that helps."""
        settings, model = self.settings, self.ensemble()
        if settings.calibrate:
            model = calibrate(model, self.dataset.validation)
        return (
            add_planner(model, self.dataset, settings, _key(settings, PLANNER))
            if settings.planner_updates and not model.prices.more
            else model
        )

    def _catch_up(self) -> None:
        if self.stack and self.stack.is_loaded:
            self.take_over(self.stack.states())

    def _chosen(self) -> list[Networks]:
        self._catch_up()
        if not self.settings.checks:
            return [self._target(state) for state in self.state]
        losses = self.trial_losses()
        if not math.isfinite(min(losses)):
            return [self._target(self.state[0])]
        pairs = zip(self.members, self.state, strict=True)
        return [state.best for member, state in pairs if losses[member.trial] <= NEARLY_BEST * min(losses)]

    def _target(self, state: MemberState) -> Networks:
        return self._placement.copied(state.learning.target)

    def _placed(self, states: list[MemberState]) -> list[MemberState]:
        return [state._replace(learning=self._placement.placed(state.learning)) for state in states]

    def _each(self, work: Callable[[Member, MemberState], Result]) -> list[Result]:
        if len(self.members) == 1 or self._placement.mesh or platform() != "cpu":
            return list(map(work, self.members, self.state))
        # Small networks cannot keep several cores busy, so each core takes a member.
        with ThreadPoolExecutor(usable_cores()) as pool:
            return list(pool.map(lambda *pair: jax.block_until_ready(work(*pair)), self.members, self.state))

"""Fitting a run into a time limit, by choosing its number of rounds before it starts."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from time import monotonic

import jax

from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputWarning
from ol_jax.inference.user_code import NO_CODE, UserCode
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.training.balancing import PILOT_SHARE, ratios_to_try
from ol_jax.training.devices import Devices
from ol_jax.training.trainer import Trainer

MIN_ROUNDS = 5
FINISHING = 0.6
"""Calibrating and evaluating take about this share of the time that starting and compiling took."""
PLANNING = 1.2
"""And so does planning, which is dropped where it would take over half of the time left."""
SAFETY = 0.85


def within(
    seconds: float,
    dataset: Dataset,
    settings: OpportunisticSettings,
    began: float,
    code: UserCode = NO_CODE,
    devices: Devices | None = None,
) -> OpportunisticSettings:
    """`settings`, cut to end `seconds` after the monotonic time `began`. Training itself reads no clock.

    The pace is measured on a trainer that is thrown away. What it compiled is kept.
    """
    pilots = ratios_to_try(dataset, settings)
    trainer = Trainer(
        dataset, replace(settings, rounds=2**30, ratio=max(pilots, default=settings.ratio)), code, devices
    )

    def timed(work: Callable[[], object]) -> float:
        start = monotonic()
        jax.block_until_ready(work())
        return monotonic() - start

    round_seconds = [timed(trainer.step) for _ in range(2)][-1]
    check_seconds = [timed(trainer.check) for _ in range(2)][-1] if settings.checks else 0.0
    round_seconds *= 1 + len(pilots) * PILOT_SHARE / len(trainer.members)
    spent = monotonic() - began
    left = seconds - spent * (1 + FINISHING) - settings.checks * check_seconds
    if settings.planner_updates and PLANNING * spent > left / 2:
        settings = replace(settings, planner_updates=0)
    left -= PLANNING * spent if settings.planner_updates else 0
    rounds = int(min(SAFETY * left / round_seconds, settings.rounds))
    if rounds < min(MIN_ROUNDS, settings.rounds):
        warnings.warn(
            f"Starting and compiling took {spent:.0f} s, so {seconds:g} s is too short. "
            f"Training for {MIN_ROUNDS} rounds; expect a weak model.",
            InputWarning,
            stacklevel=2,
        )
    return replace(settings, rounds=min(max(rounds, MIN_ROUNDS), settings.rounds))

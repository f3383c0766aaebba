"""Every member of many runs, advanced by one compiled call a round."""

from collections.abc import Hashable, Sequence
from itertools import islice
from typing import Any

import jax
import numpy as np

from ol_jax.methods.opportunistic.learner import RoundInfo
from ol_jax.training.devices import Devices
from ol_jax.training.members import MemberState
from ol_jax.training.stack import Stack
from ol_jax.training.trainer import Trainer


def program_of(trainer: Trainer) -> Hashable:
    """Trainers that agree in this can share a `Batch`: all that they differ in is traced."""
    leaves, structure = jax.tree.flatten(trainer.members[0].learner)
    settings = trainer.settings
    return structure, tuple(map(np.shape, leaves)), len(trainer.members), settings.rounds, settings.checks


class Batch:
    """`trainers` hold the state only between `gather` and the next step.

    Args:
        width: the number of trainers to compile for, if a wider batch has been compiled already.
    """

    def __init__(self, trainers: Sequence[Trainer], devices: Devices | None = None, width: int = 0) -> None:
        self.trainers = trainers
        members = [member for trainer in trainers for member in trainer.members]
        self._stack = Stack(members, devices or jax.local_devices(), width * len(trainers[0].members))

    def step(self) -> list[list[RoundInfo]]:
        first = self.trainers[0]
        infos = self._stack.step(
            first.rounds_done, lambda: [each.learning for trainer in self.trainers for each in trainer.state]
        )
        for trainer in self.trainers:
            trainer.rounds_done += 1
        if first.check_is_due or first.done:
            self.gather()
            for trainer in self.trainers if first.check_is_due else ():
                trainer.check()
        return self._by_trainer(infos)

    def gather(self) -> None:
        for trainer, own in zip(self.trainers, self._by_trainer(self._stack.states()), strict=True):
            trainer.take_over(own)

    def copies(self) -> list[list[MemberState]]:
        self.gather()
        return [trainer.state for trainer in self.trainers]

    def bytes_a_device(self) -> int:
        """As the compiler counts them. Stepping then uses the same compilation."""
        used: Any = self._stack.traced().lower().compile().memory_analysis()
        return used.argument_size_in_bytes + used.temp_size_in_bytes

    def _by_trainer(self, of_members: list[Any]) -> list[list[Any]]:
        each = iter(of_members)
        return [list(islice(each, len(trainer.members))) for trainer in self.trainers]

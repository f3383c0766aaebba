"""Rounds of training into run folders, with their logs and checkpoints."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

import jax

from ol_jax.files import remove
from ol_jax.methods.opportunistic.learner import RoundInfo
from ol_jax.storage.folder import RunFolder
from ol_jax.training import hosts
from ol_jax.training.checkpoints import Checkpointer
from ol_jax.training.logs import TrainingLog
from ol_jax.training.members import MemberState
from ol_jax.training.trainer import Trainer

SECONDS_A_FLUSH = 5
PROFILED_ROUNDS = 3


class Runs(Protocol):
    """One or more runs that take their rounds together. Each list has an entry for each run."""

    @property
    def trainers(self) -> Sequence[Trainer]: ...

    def step(self) -> list[list[RoundInfo]]: ...

    def copies(self) -> list[list[MemberState]]: ...

    def agree(self, *facts: bool) -> list[bool]: ...


class Alone:
    """One run, which may span several processes."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainers = [trainer]

    def step(self) -> list[list[RoundInfo]]:
        return [self.trainers[0].step()]

    def copies(self) -> list[list[MemberState]]:
        return [self.trainers[0].copy()]

    def agree(self, *facts: bool) -> list[bool]:
        return hosts.anywhere(*facts)


def train(
    run: RunFolder,
    trainer: Trainer,
    go_on: Callable[[], bool],
    checkpoint_every: float,
    profile: bool = False,
) -> bool:
    """Train until the model is saved or, once `go_on` says no after a round, until a checkpoint is."""
    own = [run] if hosts.is_leader() else []
    finished = take_rounds(
        own, Alone(trainer), go_on, checkpoint_every, run.profile if profile and own else None
    )
    if finished:
        model = trainer.model()
        for run in own:
            run.write_model(model)
            remove(run.checkpoints)
    return finished


def take_rounds(
    runs: Sequence[RunFolder],
    lockstep: Runs,
    go_on: Callable[[], bool],
    checkpoint_every: float,
    profile: Path | None = None,
) -> bool:
    """Whether the last round was reached. `runs` are the folders that this process writes to."""
    first = lockstep.trainers[0]
    saved_at = flushed_at = time.monotonic()
    with ExitStack() as stack:
        checkpointer = stack.enter_context(Checkpointer())
        logs = [stack.enter_context(closing(TrainingLog(run, first.rounds_done))) for run in runs]
        step = stack.enter_context(_profiled(lockstep.step, profile))
        while not first.done:
            for log, trainer, infos in zip(logs, lockstep.trainers, step(), strict=False):
                log.add(first.rounds_done, infos, trainer.best_losses)
            is_due = bool(runs) and time.monotonic() - saved_at >= checkpoint_every
            stopping, is_due = lockstep.agree(not go_on(), is_due and not checkpointer.is_busy())
            if stopping or is_due or time.monotonic() - flushed_at >= SECONDS_A_FLUSH:
                for log in logs:
                    log.flush()
                flushed_at = time.monotonic()
            if stopping or is_due:
                for run, state in zip(runs, lockstep.copies(), strict=False):
                    checkpointer.save(run, first.rounds_done, state)
                saved_at = time.monotonic()
            if stopping:
                return False
    return True


@contextmanager
def _profiled(step: Callable[[], Any], folder: Path | None) -> Iterator[Callable[[], Any]]:
    """`step`, with a few rounds traced after the first, which compiles."""
    if folder is None:
        yield step
        return
    with ExitStack() as tracing:
        calls = iter(range(PROFILED_ROUNDS + 1))

        def traced() -> Any:
            if (call := next(calls, None)) == 1:
                tracing.enter_context(jax.profiler.trace(folder, create_perfetto_trace=True))
            result = step() if call is None else jax.block_until_ready(step())
            if call == PROFILED_ROUNDS:
                tracing.close()
            return result

        yield traced

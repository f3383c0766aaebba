"""The one loop that takes rounds of training, in memory or into run folders with logs and checkpoints."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import jax

from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputWarning
from ol_jax.files import remove
from ol_jax.inference.model import Model
from ol_jax.inference.user_code import NO_CODE, UserCode
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.storage.folder import RunFolder
from ol_jax.training import hosts
from ol_jax.training.batch import Batch
from ol_jax.training.checkpoints import Checkpointer
from ol_jax.training.logs import UNWATCHED, TrainingLog, Watcher, figures_of
from ol_jax.training.progress import watching
from ol_jax.training.trainer import Diverged, Trainer

SECONDS_A_FLUSH = 5
PROFILED_ROUNDS = 3


def fit(
    dataset: Dataset, settings: OpportunisticSettings, code: UserCode = NO_CODE, watcher: Watcher = UNWATCHED
) -> Model:
    """Train in memory, with no run folder."""
    trainer = Trainer(dataset, settings, code)
    with watching(trainer) if watcher.verbose else nullcontext(lambda: True) as go_on:
        while not trainer.done:
            infos = trainer.step()
            watcher.round(trainer.rounds_done, *map(figures_of, infos, trainer.best_losses))
            if not go_on():
                raise KeyboardInterrupt
    return trainer.model()


def train(
    batch: Trainer | Batch,
    runs: Sequence[RunFolder],
    go_on: Callable[[], bool],
    checkpoint_every: float,
    profile: bool = False,
) -> bool:
    """Train into one folder for each trainer, and say whether the models are saved.

    Once `go_on` says no after a round, checkpoints are saved instead.
    """
    if not take_rounds(batch, runs, go_on, checkpoint_every, profile):
        return False
    if isinstance(batch, Trainer):
        _finish(batch, runs[0] if hosts.is_leader() else None)
        return True
    # Finishing takes one run at a time, and must not lose the others if it is cut short.
    with Checkpointer() as checkpointer:
        for run, trainer in zip(runs, batch.trainers, strict=True):
            if len(runs) > 1 and (trainer.settings.calibrate or trainer.settings.planner_updates):
                checkpointer.save(run, trainer.rounds_done, trainer.state)
    for run, trainer in zip(runs, batch.trainers, strict=True):
        try:
            _finish(trainer, run)
        except Diverged:
            warnings.warn(f"{run.path.name} diverged, and is left out.", InputWarning, stacklevel=2)
        del trainer.state
    return True


def _finish(trainer: Trainer, run: RunFolder | None) -> None:
    model = trainer.model()
    if run is not None:
        run.write_model(model)
        remove(run.checkpoints)


def take_rounds(
    batch: Trainer | Batch,
    runs: Sequence[RunFolder] = (),
    go_on: Callable[[], bool] = lambda: True,
    checkpoint_every: float = math.inf,
    profile: bool = False,
) -> bool:
    """Whether the last round was reached. One trainer may span several processes, of which one writes."""
    trainers = [batch] if isinstance(batch, Trainer) else batch.trainers
    is_shared = isinstance(batch, Trainer) and bool(runs)
    first, own = trainers[0], () if is_shared and not hosts.is_leader() else runs
    saved_at = flushed_at = time.monotonic()
    with ExitStack() as stack:
        checkpointer = stack.enter_context(Checkpointer())
        logs = [stack.enter_context(closing(TrainingLog(run, first.rounds_done))) for run in own]
        step = stack.enter_context(_profiled(batch.step, own[0].profile if profile and own else None))
        while not first.done:
            infos = [step()] if batch is first else step()
            for log, trainer, info in zip(logs, trainers, infos, strict=False):
                log.add(first.rounds_done, *map(figures_of, info, trainer.best_losses))
            is_due = bool(own) and time.monotonic() - saved_at >= checkpoint_every
            facts = not go_on(), is_due and not checkpointer.is_busy()
            stopping, is_due = hosts.anywhere(*facts) if is_shared else facts
            if stopping or is_due or time.monotonic() - flushed_at >= SECONDS_A_FLUSH:
                for log in logs:
                    log.flush()
                flushed_at = time.monotonic()
            if stopping or is_due:
                states = [batch.copy()] if isinstance(batch, Trainer) else batch.copies()
                for run, state in zip(own, states, strict=False):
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

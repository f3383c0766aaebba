"""Saving a trainer's state while it goes on, and bringing it back on any number of devices."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np

from ol_jax.files import remove
from ol_jax.storage.arrays import Arrays, flatten, load_arrays, save_arrays, unflatten
from ol_jax.storage.folder import RunFolder
from ol_jax.training.members import MemberState
from ol_jax.training.trainer import Trainer


def rounds_saved(run: RunFolder) -> int:
    return max((int(path.name) for path in run.checkpoints.glob("*") if path.name.isdigit()), default=0)


def restore(run: RunFolder, trainer: Trainer) -> None:
    """Bring `trainer` to the run's latest checkpoint, if it has one."""
    if rounds := rounds_saved(run):
        with run.reading(latest := run.checkpoints / str(rounds)):
            inputs = trainer.members[0].learner.agent.encoder.inputs
            arrays = _with_dead_inputs(load_arrays(latest), inputs)
            trainer.load(unflatten(arrays, trainer.state))


def _with_dead_inputs(arrays: Arrays, inputs: int) -> Arrays:
    """Format 1 did not round the number of inputs up. Those that are added are always 0."""
    first_layers = ("predictor-first-kernel", "valuer-layers-0-kernel")
    return arrays | {
        name: np.pad(kernel, [(0, inputs - len(kernel)), (0, 0)])
        for name, kernel in arrays.items()
        if name.endswith(first_layers)
    }


class Checkpointer:
    """Writes in a thread of its own. Leaving the context waits for it, and raises what it raised."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._writing: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._thread.shutdown()
        for write in self._writing:
            write.result()

    def is_busy(self) -> bool:
        while self._writing and self._writing[0].done():
            self._writing.pop(0).result()
        return bool(self._writing)

    def save(self, run: RunFolder, rounds: int, state: list[MemberState]) -> None:
        """`state` must be a copy, since a round reuses the buffers of the last."""
        self._writing.append(self._thread.submit(_write, run, rounds, state))


def _write(run: RunFolder, rounds: int, state: list[MemberState]) -> None:
    """The older checkpoint goes only once the new one is whole."""
    latest = run.checkpoints / str(rounds)
    if not latest.exists():
        save_arrays(latest, flatten(state))
    for path in set(run.checkpoints.iterdir()) - {latest}:
        remove(path)

"""Each round's figures, as JSON lines and for TensorBoard."""

import json
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from ol_jax.errors import note
from ol_jax.files import appending, replacing
from ol_jax.methods.opportunistic.learner import RoundInfo
from ol_jax.storage.folder import RunFolder

Figures = Mapping[str, Any]


class Watcher(NamedTuple):
    """Is told how a fit goes: each step as it begins, and each round's figures."""

    step: Callable[[str], None] = lambda text: None
    round: Callable[..., None] = lambda number, *figures: None
    """Takes the round's number, and the `Figures` of each member."""
    verbose: bool = False

    @staticmethod
    def of(round: Callable[..., None], verbose: bool) -> "Watcher":
        return Watcher(note if verbose else UNWATCHED.step, round, verbose)


UNWATCHED = Watcher()


class History:
    """Figures stay on the device until they are read, so that logging does not hold a round up."""

    def __init__(self) -> None:
        self._waiting: list[tuple[int, float, tuple[Figures, ...]]] = []

    def add(self, round: int, *members: Figures) -> None:
        self._waiting.append((round, time.time(), members))

    def take(self) -> list[dict[str, float]]:
        """A record for each round and member that has been added since the last time."""
        waiting, self._waiting = jax.device_get(self._waiting), []
        return [
            {"round": round, "member": member, "time": clock} | _finite(figures)
            for round, clock, members in waiting
            for member, figures in enumerate(members)
        ]


class TrainingLog(History):
    def __init__(self, run: RunFolder, rounds_done: int) -> None:
        super().__init__()
        self._run, self._from = run, rounds_done + 1
        self._board: Any = None
        if run.log_file.exists():  # Rounds after the checkpoint are played again.
            kept = [record for record in read_log(run) if record["round"] <= rounds_done]
            with replacing(run.log_file) as file:
                file.write(_lines(kept))

    def flush(self) -> None:
        records, steps = self.take(), dict[tuple[Any, float], dict[str, float]]()
        with appending(self._run.log_file) as file:
            file.write(_lines(records))
        for record in records:
            step, member = (record.pop("round"), record.pop("time")), record.pop("member")
            steps.setdefault(step, {}).update(
                {f"{name}/member_{member}": own for name, own in record.items()}
            )
        # This can take seconds, as it imports PyTorch if that is there.
        from ol_jax.training.board import Board

        self._board = self._board or Board(self._run.tensorboard, self._from)
        self._board.add((*step, tagged) for step, tagged in steps.items())

    close = flush


def read_log(run: RunFolder) -> list[dict[str, float]]:
    lines = run.log_file.read_bytes().splitlines(keepends=True) if run.log_file.exists() else []
    return [json.loads(line) for line in lines if line.endswith(b"\n")]


def figures_of(info: RoundInfo, best_loss: Any) -> Figures:
    figures = {"p_loss": info.losses.p, "q_loss": info.losses.q, "epsilon": info.epsilon}
    return figures | {"purchases": info.purchases, "best_held_out_loss": best_loss}


def _lines(records: list[dict[str, float]]) -> bytes:
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def _finite(figures: Figures) -> dict[str, float]:
    """JSON cannot hold the others."""
    return {name: float(f"{figure:.6g}") for name, figure in figures.items() if math.isfinite(figure)}

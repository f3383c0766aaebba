"""Each round's figures, as JSON lines and for TensorBoard."""

import json
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from ol_jax.files import appending, replacing
from ol_jax.methods.opportunistic.learner import RoundInfo
from ol_jax.storage.folder import RunFolder

Figures = Mapping[str, Any]


class Watcher(NamedTuple):
    """Is told how a fit goes: each step as it begins, and each round's figures."""

    step: Callable[[str], None] = lambda text: None
    round: Callable[[int, Figures], None] = lambda number, figures: None


UNWATCHED = Watcher()


class TrainingLog:
    """Figures stay on the device until `flush`, so that logging does not hold a round up."""

    def __init__(self, run: RunFolder, rounds_done: int) -> None:
        self._run, self._from = run, rounds_done + 1
        self._waiting: list[tuple[int, float, tuple[Figures, ...]]] = []
        self._board: Any = None
        if run.log_file.exists():  # Rounds after the checkpoint are played again.
            lines = run.log_file.read_bytes().splitlines(keepends=True)
            with replacing(run.log_file) as file:
                file.writelines(
                    line
                    for line in lines
                    if line.endswith(b"\n") and json.loads(line)["round"] <= rounds_done
                )

    def add(self, round: int, *members: Figures) -> None:
        self._waiting.append((round, time.time(), members))

    def flush(self) -> None:
        waiting, self._waiting, steps = jax.device_get(self._waiting), [], []
        with appending(self._run.log_file) as file:
            for round, clock, members in waiting:
                tagged: dict[str, float] = {}
                for member, figures in enumerate(map(_finite, members)):
                    line = json.dumps({"round": round, "member": member, "time": clock} | figures)
                    file.write(f"{line}\n".encode())
                    tagged |= {f"{name}/member_{member}": figure for name, figure in figures.items()}
                steps.append((round, clock, tagged))
        # This can take seconds, as it imports PyTorch if that is there.
        from ol_jax.training.board import Board

        self._board = self._board or Board(self._run.tensorboard, self._from)
        self._board.add(steps)

    close = flush


def figures_of(info: RoundInfo, best_loss: Any) -> Figures:
    figures = {"p_loss": info.losses.p, "q_loss": info.losses.q, "epsilon": info.epsilon}
    return figures | {"purchases": info.purchases, "best_held_out_loss": best_loss}


def _finite(figures: Figures) -> dict[str, float]:
    """JSON cannot hold the others."""
    return {name: float(f"{figure:.6g}") for name, figure in figures.items() if math.isfinite(figure)}

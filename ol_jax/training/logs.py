"""Each round's figures, as JSON lines and for TensorBoard."""

import json
import math
import time
from typing import Any

import jax

from ol_jax.files import replacing
from ol_jax.methods.opportunistic.learner import RoundInfo
from ol_jax.storage.folder import RunFolder


class TrainingLog:
    """Figures stay on the device until `flush`, so that logging does not hold a round up."""

    def __init__(self, run: RunFolder, rounds_done: int) -> None:
        self._run, self._from = run, rounds_done + 1
        self._waiting: list[tuple[int, float, list[RoundInfo], list[Any]]] = []
        self._board: Any = None
        if run.log_file.exists():  # Rounds after the checkpoint are played again.
            lines = run.log_file.read_bytes().splitlines(keepends=True)
            with replacing(run.log_file) as file:
                file.writelines(
                    line
                    for line in lines
                    if line.endswith(b"\n") and json.loads(line)["round"] <= rounds_done
                )

    def add(self, round: int, infos: list[RoundInfo], best_losses: list[Any]) -> None:
        self._waiting.append((round, time.time(), infos, best_losses))

    def flush(self) -> None:
        waiting, self._waiting, steps = jax.device_get(self._waiting), [], []
        with self._run.log_file.open("a") as file:
            for round, clock, infos, best_losses in waiting:
                tagged: dict[str, float] = {}
                for member, figures in enumerate(map(_figures, infos, best_losses)):
                    file.write(json.dumps({"round": round, "member": member, "time": clock} | figures) + "\n")
                    tagged |= {f"{name}/member_{member}": figure for name, figure in figures.items()}
                steps.append((round, clock, tagged))
        # This can take seconds, as it imports PyTorch if that is there.
        from ol_jax.training.board import Board

        self._board = self._board or Board(self._run.tensorboard, self._from)
        self._board.add(steps)

    close = flush


def _figures(info: RoundInfo, best_loss: Any) -> dict[str, float]:
    """Without those that are not finite, which JSON cannot hold."""
    figures = {"p_loss": info.losses.p, "q_loss": info.losses.q, "epsilon": info.epsilon}
    figures |= {"purchases": info.purchases, "best_held_out_loss": best_loss}
    return {name: float(f"{figure:.6g}") for name, figure in figures.items() if math.isfinite(figure)}

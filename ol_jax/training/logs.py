"""Each step's figures, as JSON lines and for TensorBoard."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from ol_jax.files import appending, replacing
from ol_jax.storage.folder import RunFolder

Record = dict[str, Any]

ABOUT = ("round", "member", "stage", "time")
"""The keys of a record that are no figures. `round` is the step's number, counted through all stages."""


class History:
    """A record for each step and member that has figures."""

    def __init__(self) -> None:
        self.records: list[Record] = []

    def add(
        self, first: int, member: int, stage: str, metrics: Mapping[str, Float[np.ndarray, " steps"]]
    ) -> None:
        now = time.time()
        for number, figures in enumerate(zip(*metrics.values(), strict=True), first):
            # JSON can hold only the finite ones.
            finite = {
                name: float(f"{own:.6g}")
                for name, own in zip(metrics, figures, strict=True)
                if math.isfinite(own)
            }
            self.records.append(dict(zip(ABOUT, (number, member, stage, now), strict=True)) | finite)

    def flush(self) -> None:
        self.records.sort(key=lambda record: (record["round"], record["member"]))


class TrainingLog(History):
    def __init__(self, run: RunFolder, steps_done: int) -> None:
        super().__init__()
        self._run, self._from = run, steps_done + 1
        self._board: Any = None
        if run.log_file.exists():  # Steps after the checkpoint are taken again.
            kept = [record for record in read_log(run) if record["round"] <= steps_done]
            with replacing(run.log_file) as file:
                file.write(_lines(kept))

    def flush(self) -> None:
        super().flush()
        records, self.records = self.records, []
        with appending(self._run.log_file) as file:
            file.write(_lines(records))
        steps: dict[int, dict[str, float]] = defaultdict(dict)
        for record in records:
            steps[record["round"]] |= {
                f"{name}/member_{record['member']}": own for name, own in record.items() if name not in ABOUT
            }
        # This can take seconds, as it imports PyTorch if that is there.
        from ol_jax.training.board import Board

        times = {record["round"]: record["time"] for record in records}
        self._board = self._board or Board(self._run.tensorboard, self._from)
        self._board.add((step, times[step], tagged) for step, tagged in steps.items())

    close = flush


def read_log(run: RunFolder) -> list[Record]:
    lines = run.log_file.read_bytes().splitlines(keepends=True) if run.log_file.exists() else []
    return [json.loads(line) for line in lines if line.endswith(b"\n")]


def _lines(records: list[Record]) -> bytes:
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()

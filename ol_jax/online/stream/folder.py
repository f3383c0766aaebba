"""A stream that outlives a kill.

Rows go into a journal before anything is done with them. A checkpoint holds the state, and how long the file
of predictions was, and begins a new journal. To resume is to replay the journal. Answers already written
stand, even where a replay on another device would round its way to different ones. At the end of the input
there is nothing to resume exactly, and the rows are let go.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ol_jax.data.cells import Column
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.files import appending, replacing
from ol_jax.inference.predictions import csv_lines
from ol_jax.inference.user_code import UserCode
from ol_jax.online.stream.arrivals import StreamRows
from ol_jax.online.stream.process import StreamLoop
from ol_jax.online.stream.snapshot import read_snapshot, write_snapshot
from ol_jax.storage.folder import RunFolder
from ol_jax.training import runs

# Telling rows that a stream has taken already from new ones, without keeping them.


@dataclass(frozen=True)
class Taken:
    """A run of rows: how many, a digest of the first, and one of them all."""

    rows: int = 0
    first: str = ""
    digest: str = ""

    def and_also(self, table: Table, names: Sequence[str]) -> Self:
        """Only the columns in `names` count, so that labels may be filled in, and columns moved."""
        first, digest, table = self.first, self.digest, table.respelled(names)
        columns = (Column(table, name).text().to_pylist() for name in names if name in table.columns)
        for row in zip(*columns, strict=True):
            digest = hashlib.blake2b(repr((digest, row)).encode(), digest_size=16).hexdigest()
            first = first or digest
        return type(self)(self.rows + len(table), first, digest)


def beyond(taken: Taken, tables: Iterator[Table], names: Sequence[str]) -> Iterator[Table]:
    """The rows after those `taken`, which `tables` must begin with."""
    seen, rest = Taken(), None
    while seen.rows < taken.rows and (table := next(tables, None)) is not None:
        old = min(taken.rows - seen.rows, len(table))
        seen, rest = seen.and_also(table.part(0, old), names), table.part(old, len(table))
    if seen != taken:
        raise InputError(
            f"The input begins as an earlier one did, but its first {taken.rows:,} rows are not those that "
            "the stream took. Send the same rows, or if these are all new, add --new-rows."
        )
    yield from [rest] if rest else []
    yield from tables


# The stream's journal and checkpoints.

CHECKPOINT, PREDICTIONS = "stream.npz", "predictions.csv"


def header(is_number: bool) -> str:
    return f"id,prediction,certainty,cost,acquired{',low,high' * is_number}\n"


class StreamFolder:
    """The caller holds the folder's lock. `taken` tells of the rows of the present input."""

    def __init__(self, path: Path, process: StreamLoop, checkpoint_every: float) -> None:
        self.path, self.process, self.taken = path, process, Taken()
        self._ever, self._written, self.keeps_rows = Taken(), 0, False
        self._answered = 0
        """While catching up, how many of the journal's next answers the file already has."""
        self._keys = [*process.terms.names, *filter(None, [process.terms.options.id])]
        self._every, self._saved_at, self._generation = checkpoint_every, time.monotonic(), 0

    @classmethod
    def begin(cls, path: Path, process: StreamLoop, checkpoint_every: float, keep_rows: bool) -> Self:
        """The model of an earlier stream stays until `close` writes this one's."""
        folder = cls(path, process, checkpoint_every)
        folder.keeps_rows = keep_rows
        (path / CHECKPOINT).unlink(missing_ok=True)
        with replacing(path / PREDICTIONS) as predictions:
            predictions.write(header(process.terms.options.is_regression).encode())
        folder.checkpoint()
        return folder

    @classmethod
    def open(cls, path: Path, code: UserCode, checkpoint_every: float) -> Self:
        """At its checkpoint. `catch_up` must follow."""
        with (path / CHECKPOINT).open("rb") as file:
            process, keeper = read_snapshot(file, str(path / CHECKPOINT), code)
        folder = cls(path, process, checkpoint_every)
        folder.taken, folder._ever = Taken(**keeper["taken"]), Taken(**keeper["ever"])
        folder._generation, folder._written = keeper["generation"], keeper["written"]
        folder.keeps_rows = keeper.get("keep_rows", False)
        return folder

    def catch_up(self) -> str:
        """Replay the journal, and give the predictions that the kill kept from being written."""
        predictions = self.path / PREDICTIONS
        if not predictions.exists() or predictions.stat().st_size < self._written:
            raise InputError(f"{predictions} is shorter than the stream left it. Restore it from a copy.")
        self._answered, size = _whole_records(predictions, self._written)
        os.truncate(predictions, self._written + size)
        untold: list[str] = []
        with suppress(InputError):  # The stream was killed at a bad row, which will come again.
            for table in self._journalled():
                self._apply(table, untold.append)
        self._answered = 0
        self.checkpoint()
        return "".join(untold)

    def begin_input(self, tables: Iterator[Table], all_new: bool) -> Iterator[Table]:
        """The new rows of an input, which may repeat the last input or the whole stream before it goes on."""
        if (opening := next(tables, None)) is None:
            return tables
        first = Taken().and_also(opening.part(0, 1), self._keys).first
        repeated = (taken for taken in (self.taken, self._ever) if taken.first == first and not all_new)
        self.taken = next(repeated, Taken())
        self.checkpoint()
        return beyond(self.taken, chain([opening], tables), self._keys)

    def take(self, table: Table, emit: Callable[[str], None]) -> None:
        used = {*self._keys, self.process.terms.options.target or ""}
        table = table.respelled(used)
        columns = {name: Column(table, name).text().to_pylist() for name in table.columns if name in used}
        entry = vars(table) | {"columns": columns, "lines": table.lines.tolist()}
        with appending(self._journal) as journal:
            journal.write(f"{json.dumps(entry)}\n".encode())
        self._apply(table, emit)
        if time.monotonic() - self._saved_at >= self._every:
            self.checkpoint()

    def finish(self) -> None:
        """`close`, at the end of the input. Only with ids can a label come later than its row."""
        if not self.keeps_rows:
            self.process = self.process.without_rows(labels_may_come=bool(self.process.terms.options.id))
        self.close()

    def close(self) -> None:
        """Checkpoint, and make the folder a run that the other commands can read."""
        self.checkpoint()
        if self.process.learner is not None:
            runs.save(RunFolder(self.path), self.process.model, None, self.process.terms.recipe)

    def checkpoint(self) -> None:
        self._generation += 1
        self._journal.write_bytes(b"")
        self._written = (self.path / PREDICTIONS).stat().st_size
        keeper: dict[str, Any] = {"taken": asdict(self.taken), "ever": asdict(self._ever)}
        keeper |= {"generation": self._generation, "written": self._written, "keep_rows": self.keeps_rows}
        with replacing(self.path / CHECKPOINT) as file:
            write_snapshot(file, self.process, keeper)
        for journal in set(self.path.glob("journal-*.jsonl")) - {self._journal}:
            journal.unlink()
        self._saved_at = time.monotonic()

    def _apply(self, table: Table, emit: Callable[[str], None]) -> None:
        arrivals, answers, done = StreamRows.of_file(self.process.terms, table), [], 0
        try:
            for answer in self.process.take(arrivals):
                done += 1
                if answer is not None and not answer.is_repeat:
                    answers.append(answer)
        finally:
            same, part = self.taken == self._ever, table.part(0, done)
            self.taken = self.taken.and_also(part, self._keys)
            self._ever = self.taken if same else self._ever.and_also(part, self._keys)
            columns = self.process.columns([answer.sample for answer in answers])
            lines = csv_lines({"id": [answer.id for answer in answers], **columns})
            lines, self._answered = lines[self._answered :], max(self._answered - len(lines), 0)
            with appending(self.path / PREDICTIONS) as file:
                file.write("".join(lines).encode())
            emit("".join(lines))

    @property
    def _journal(self) -> Path:
        return self.path / f"journal-{self._generation}.jsonl"

    def _journalled(self) -> Iterator[Table]:
        with suppress(FileNotFoundError), self._journal.open() as journal:
            for line in journal:
                if line.endswith("\n"):  # A kill may cut the last entry short. Its rows were not taken.
                    entry = json.loads(line)
                    columns = {name: pa.array(cells, pa.string()) for name, cells in entry["columns"].items()}
                    yield Table(**entry | {"columns": columns, "lines": np.array(entry["lines"])})


def _whole_records(path: Path, start: int) -> tuple[int, int]:
    """The number of CSV records from byte `start` on, and their size, without one that was cut short."""
    with path.open("rb") as file:
        file.seek(start)
        text = np.frombuffer(file.read(), np.uint8)
    ends = np.flatnonzero((text == ord("\n")) & (np.cumsum(text == ord('"')) % 2 == 0))
    return len(ends), int(ends.max(initial=-1)) + 1

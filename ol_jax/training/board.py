"""TensorBoard's event files. tensorboardX's own writer would hold three files and two threads a run."""

import struct
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from ol_jax.files import appending


class Board:
    def __init__(self, folder: Path, first_step: int) -> None:
        """Hides whatever earlier files hold from `first_step` on."""
        folder.mkdir(exist_ok=True)
        self._file = folder / f"events.out.tfevents.{(now := time.time()):.3f}"
        restart = Event(wall_time=now, step=first_step, session_log=SessionLog(status=SessionLog.START))
        self._append([Event(wall_time=now, file_version="brain.Event:2"), restart])

    def add(self, steps: Iterable[tuple[int, float, Mapping[str, float]]]) -> None:
        """Each is a step's number, its time and its figures."""
        self._append(
            Event(wall_time=clock, step=step, summary=_summary(figures)) for step, clock, figures in steps
        )

    def _append(self, events: Iterable[Event]) -> None:
        with appending(self._file) as file:
            for event in events:
                body = event.SerializeToString()
                for part in (struct.pack("<Q", len(body)), body):  # A TFRecord.
                    file.write(part + struct.pack("<I", masked_crc32c(part)))


def _summary(figures: Mapping[str, float]) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, simple_value=figure) for tag, figure in figures.items()])

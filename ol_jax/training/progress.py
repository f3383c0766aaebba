"""The time that a fit may take, showing how far it is, and stopping without losing work."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Self

from ol_jax.errors import InputError, note

# The time that a fit may take.

TO_TRAIN = 0.8
"""The share of a time limit by which the last stage that can be cut ends. Finishing takes the rest."""


@dataclass(frozen=True)
class Clock:
    limit: float | None
    began: float

    @classmethod
    def start(cls, limit: float | None) -> Self:
        if limit is not None and not (isinstance(limit, Real) and 0 <= limit < math.inf):
            raise InputError(f"A time limit of {limit!r} cannot be kept. Give a number of seconds, or None.")
        return cls(limit, time.monotonic())

    def deadline(self, share: float) -> float:
        """The monotonic time at which this share of the time that is left for training has gone."""
        if self.limit is None:
            return math.inf
        now = time.monotonic()
        return now + share * max(self.began + TO_TRAIN * self.limit - now, 0)


NO_CLOCK = Clock(None, 0.0)


# Showing how far training is, and stopping without losing work.

SECONDS_A_LINE = 10


def _raise_interrupt() -> None:
    raise KeyboardInterrupt


@contextmanager
def on_interrupt(handle: Callable[[], None] = _raise_interrupt) -> Iterator[None]:
    """Within this context, Ctrl-C and SIGTERM call `handle`. Only the main thread is told of them."""
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {each: signal.signal(each, lambda *_: handle()) for each in signals}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Display:
    """A bar on a terminal, and lines in a log."""

    def __init__(self, stages: int, shown: bool) -> None:
        from rich import progress
        from rich.console import Console

        columns = progress.BarColumn(), progress.TextColumn("{task.description}")
        self.bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
        self.has_bar, self.is_interrupted = shown and self.bar.console.is_terminal, False
        self._task, self._stages, self._shown = self.bar.add_task("compiling", total=stages), stages, shown
        self._logged_at, self._resumed = -math.inf, 0

    def resumes(self, step: int) -> None:
        if step > self._resumed and self._shown:
            note(f"Resuming after step {step}.")
            self._resumed = step

    def begins(self, index: int, name: str) -> None:
        self._index, self._title = index, f"Stage {index + 1} of {self._stages}, {name}"
        self._show(0, self._title)

    def reaches(self, step: int, steps: int, pace: float) -> None:
        """A stage that stops early takes fewer steps."""
        left = timedelta(seconds=round((steps - step) * pace))
        self._show(step / steps, f"{self._title}: step {step} of up to {steps}, at most {left} left")

    def interrupt(self) -> None:
        if self.is_interrupted:
            raise KeyboardInterrupt
        self.is_interrupted = True
        note("Saving a checkpoint, and stopping. Ctrl-C again stops at once.")

    def _show(self, share: float, text: str) -> None:
        self.bar.update(self._task, completed=self._index + share, description=text)
        if self._shown and not self.has_bar and time.monotonic() - self._logged_at >= SECONDS_A_LINE:
            note(text)
            self._logged_at = time.monotonic()


@contextmanager
def watching(stages: int, shown: bool, saves: bool) -> Iterator[Display]:
    """If the fit `saves`, the first interrupt only asks it to stop. A second raises."""
    progress = Display(stages, shown)
    with (
        on_interrupt(progress.interrupt) if saves else nullcontext(),
        progress.bar if progress.has_bar else nullcontext(),
    ):
        yield progress

"""Showing how far training is, and stopping without losing work."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING

from ol_jax.errors import note

if TYPE_CHECKING:
    from ol_jax.training.trainer import Trainer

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


@contextmanager
def watching(trainer: "Trainer", shown: bool = True) -> Iterator[Callable[[], bool]]:
    """Yields a function to call after each round, which shows progress and says whether to go on.

    Progress is a bar on a terminal, and lines in a log. The first interrupt ends training after the round,
    so that it can be saved. A second raises.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console, total = Console(stderr=True), trainer.settings.rounds
    bar = Progress(BarColumn(), TextColumn("{task.description}"), console=console, transient=True)
    task = bar.add_task("compiling", total=total)
    first: tuple[int, float] | None = None
    logged_at, interrupted = -math.inf, False

    def interrupt() -> None:
        nonlocal interrupted
        if interrupted:
            raise KeyboardInterrupt
        interrupted = True
        note("Stopping after this round. Ctrl-C again stops at once.")

    def go_on() -> bool:
        nonlocal first, logged_at
        done, now = trainer.rounds_done, time.monotonic()
        if first is None:  # The first round includes compilation, so the pace is measured from its end.
            first = done, now
            return not interrupted
        left = timedelta(seconds=round((total - done) * (now - first[1]) / (done - first[0])))
        bar.update(task, completed=done, description=(text := f"round {done} of {total}, {left} left"))
        if shown and not console.is_terminal and now - logged_at >= SECONDS_A_LINE:
            note(text)
            logged_at = now
        return not interrupted

    with on_interrupt(interrupt), bar if shown and console.is_terminal else nullcontext():
        yield go_on

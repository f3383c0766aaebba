"""Keeps values out of the log. The text of any warning or exception may quote one, so none is printed."""

import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

from ol_jax.errors import InputWarning, note

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def log_fault(error: Exception) -> None:
    """Says what kind of error was raised and where."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    note(f"error: A request failed with {type(error).__name__}, whose message is withheld.\n{frames}")


@contextmanager
def warnings_withheld() -> Iterator[None]:
    """Warnings about input go to `collected_warnings` or nowhere. Of others, only the place is printed."""

    def show(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
        if not issubclass(category, InputWarning):
            note(f"warning: {category.__name__} at {filename}:{lineno}")
        elif (collected := _collected.get()) is not None and str(message) not in collected:
            collected.append(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)  # Otherwise Python remembers the text of each.
        warnings.showwarning = cast(Any, show)
        yield


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Those of this thread alone, which `warnings.catch_warnings` cannot tell from the others'."""
    before = _collected.set(collected := list[str]())
    try:
        yield collected
    finally:
        _collected.reset(before)

"""Results go to standard output; progress and warnings go to standard error."""

import errno
import os
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TextIO

from ol_jax.errors import InputError, InputWarning
from ol_jax.errors import note as note

BAD_INPUT, UNFINISHED, INTERRUPTED = 2, 3, 130
"""Exit statuses."""


_ROOM = "Make room, or write to another disk. Then run this again, with --resume if it has that flag."
REMEDIES = {
    errno.ENOSPC: _ROOM,
    errno.EDQUOT: _ROOM,
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f) or use another disk, and run this again.",
    errno.EACCES: "Change its permissions, or name another place.",
    errno.EROFS: "Name another place.",
}


def failure(error: Exception) -> str | None:
    """One line for what the input or the machine caused, or None for a fault in this program."""
    if isinstance(error, InputError):
        return str(error)
    cause = " ".join(str(error).split())
    is_exhausted = re.search("RESOURCE_EXHAUSTED|Out of memory|bad_alloc|can't start new thread", cause)
    if isinstance(error, MemoryError) or is_exhausted or getattr(error, "errno", None) == errno.ENOMEM:
        return (
            f"There is too little memory{f' ({cause[:160]})' * bool(cause)}. Free some, use fewer rows or "
            "columns, or give smaller sizes with --set."
        )
    if isinstance(error, OSError):
        is_write = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # Every other file is named.
        place = f"{os.fsdecode(error.filename)}: " if error.filename else "Standard output: " * is_write
        return f"{place}{error.strerror or error}. {REMEDIES.get(error.errno or 0, '')}".rstrip()
    return None


def warning_printer() -> Callable[..., None]:
    """For `warnings.showwarning`. A command may read a file several times, and says each thing once."""
    said: set[str] = set()

    def show(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
        if not issubclass(category, InputWarning):
            note(warnings.formatwarning(message, category, filename, lineno).rstrip())
        elif str(message) not in said:
            said.add(str(message))
            note(f"warning: {message}")

    return show


def print_table(rows: Sequence[Sequence[str]], file: TextIO | None = None, names_first: bool = False) -> None:
    """Plain aligned columns, which survive a pipe. The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = [cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)]
        print(first.ljust(widths[0]) if names_first else first.rjust(widths[0]), *cells, sep="  ", file=file)

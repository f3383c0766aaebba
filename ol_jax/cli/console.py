"""Results go to standard output; progress and warnings go to standard error."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any, TextIO

from ol_jax.errors import InputWarning


def note(text: str) -> None:
    print(f"{text}\n", end="", file=sys.stderr, flush=True)  # In one write, as threads may share the stream.


def show_warning(
    message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any
) -> None:
    if issubclass(category, InputWarning):
        note(f"warning: {message}")
    else:
        note(warnings.formatwarning(message, category, filename, lineno).rstrip())


def print_table(rows: Sequence[Sequence[str]], file: TextIO | None = None, names_first: bool = False) -> None:
    """Plain aligned columns, which survive a pipe. The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = [cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)]
        print(first.ljust(widths[0]) if names_first else first.rjust(widths[0]), *cells, sep="  ", file=file)

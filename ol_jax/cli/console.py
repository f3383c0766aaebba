"""Results go to standard output; progress and warnings go to standard error."""

import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ol_jax.errors import InputWarning
from ol_jax.files import replacing

BAD_INPUT, UNFINISHED, INTERRUPTED = 2, 3, 130
"""Exit statuses."""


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


@contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    """The file of `--out`, or else standard output."""
    if path is None:
        yield sys.stdout
    else:
        with replacing(path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
            yield text

"""What the user is told: errors and warnings about their input, and notes on progress.

Messages are written with the flags of the command. Outside one, `--split-by` is spelled `split_by=`.
"""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_FLAG_OR_QUOTE = re.compile(r"""`[^`]*`|(?<!\w)'[^']*'|"[^"]*"|(?<![^\s(])--([a-z][a-z-]*)""")
_in_command = False


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy, and needs no traceback."""

    def __init__(self, message: str = "") -> None:
        super().__init__(_respelled(message))


class NoRows(InputError):
    """The rows that a model was trained on cannot be had."""


class NoGuarantee(InputError):
    """A sound request, for a guarantee that this model's rows cannot give."""


class InputWarning(UserWarning):
    """Input that can be used, but perhaps not as its owner expects."""


def warn(message: str) -> None:
    """Issue an `InputWarning`."""
    warnings.warn(_respelled(message), InputWarning, stacklevel=3)


def note(text: str) -> None:
    print(f"{text}\n", end="", file=sys.stderr, flush=True)  # In one write, as threads may share the stream.


def either(command: str, python: str) -> str:
    """Part of a message, where Python has no argument of the flag's name."""
    return command if _in_command else python


@contextmanager
def in_command() -> Iterator[None]:
    global _in_command
    before, _in_command = _in_command, True
    try:
        yield
    finally:
        _in_command = before


def _respelled(message: str) -> str:
    if _in_command:
        return message
    return _FLAG_OR_QUOTE.sub(
        lambda found: f"{found[1].replace('-', '_')}=" if found[1] else found[0], message
    )

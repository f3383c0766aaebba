"""What the user is told when their input is at fault."""

import warnings


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy, and needs no traceback."""


class InputWarning(UserWarning):
    """Input that can be used, but perhaps not as its owner expects."""


def warn(message: str) -> None:
    """Issue an `InputWarning`."""
    warnings.warn(message, InputWarning, stacklevel=3)

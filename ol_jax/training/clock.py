"""The time that a fit may take."""

import math
import time
from dataclasses import dataclass
from numbers import Real
from typing import Self

from ol_jax.errors import InputError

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

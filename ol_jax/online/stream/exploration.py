"""How often a stream buys at random: never less than a floor, and more after its errors rise."""

import math
from dataclasses import dataclass

FAST, SLOW = 100, 2000
"""The labels over which the recent and the usual error rates are averaged."""
SIGMAS = 4.0
ON_DRIFT = 0.3
HALF_LIFE = 200
"""In labels, since exploring teaches nothing without them."""


@dataclass
class Exploration:
    """An EWMA chart on the errors, after Ross et al. (2012). Its whole state is these numbers."""

    boost: float = 0.0
    recent: float = 0.0
    usual: float = 0.0
    labels: int = 0
    """Since the last drift."""

    def epsilon(self, floor: float) -> float:
        return max(floor, self.boost)

    def drifted(self, wrong: bool) -> bool:
        """Count one outcome, and say whether the error rate has now risen beyond chance."""
        self.labels += 1
        self.boost *= 0.5 ** (1 / HALF_LIFE)
        self.recent += (wrong - self.recent) / min(self.labels, FAST)
        self.usual += (wrong - self.usual) / min(self.labels, SLOW)
        variance = max(self.usual * (1 - self.usual), 1 / FAST) / (2 * FAST - 1)
        if self.recent <= self.usual + SIGMAS * math.sqrt(variance):
            return False
        self.boost, self.labels = max(self.boost, ON_DRIFT), 0
        return True

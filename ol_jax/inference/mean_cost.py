"""Spending a given amount on average: more on hard samples, less on easy ones."""

import hashlib
import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Shaped

from ol_jax.data.schema import Rows
from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Purchases, Trace

OCTAVES = (-24.0, 12.0)
"""The range searched, in powers of two of the dearest error's cost."""
FINEST_STEP = 1 / 64
CLOSE_ENOUGH = 0.1
"""Two thresholds are mixed once their mean costs are this close, or there is a jump between them."""


@dataclass(frozen=True)
class Threshold:
    """The least gain per cost worth paying for.

    Mean cost jumps as the threshold falls, so a share of the samples take a second, lower, one.
    """

    low_cost: float
    high_cost: float = 0.0
    high_cost_share: float = 0.0

    @property
    def finite(self) -> "Threshold":
        """For JSON, which cannot spell infinity."""
        return replace(self, low_cost=min(self.low_cost, 1e20))

    def for_rows(self, ids: Shaped[np.ndarray, " rows"], mix: bool = True) -> Float[np.ndarray, " rows"]:
        """Which one a sample takes depends on its id alone. Without `mix`, all take `low_cost`."""
        if not (mix and self.high_cost_share):
            return np.full(len(ids), self.low_cost, float)
        high_cost = np.array([uniform_hash(str(id)) < self.high_cost_share for id in ids], bool)
        return np.where(high_cost, self.high_cost, self.low_cost)


@dataclass(frozen=True)
class Paced:
    """The threshold that meets a mean cost, for a model that has no validation rows to set one."""

    mean_cost: float
    threshold: Threshold


class CostCurve:
    """What a model does on its validation rows under each threshold, counted in octaves."""

    def __init__(
        self,
        model: Model,
        rows: Rows,
        budget: float | None = None,
        max_rows: int = 5000,
    ) -> None:
        self.model, self._budget = model, budget
        self.rows = rows.sample(max_rows)
        self._costs: dict[float, float] = {}

    def min_gain_per_cost(self, octave: float) -> float:
        """The two ends of the range stand for buying everything, and nothing."""
        if octave <= OCTAVES[0]:
            return 0.0
        return math.inf if octave >= OCTAVES[1] else 2**octave * float(self.model.error_costs.max())

    def run(self, octave: float) -> Trace:
        return self.model.trace(self.rows.cells, self._buy(octave))

    def threshold(self, mean_cost: float) -> Threshold:
        """The threshold under which these rows cost `mean_cost` on average, or all that they can."""
        high_cost, low_cost = OCTAVES
        if not mean_cost >= self._cost(low_cost) - 1e-9:
            raise InputError(
                f"A mean cost of {mean_cost:g} cannot be met. The least is {self._cost(low_cost):g}."
            )
        if mean_cost <= self._cost(low_cost):
            return Threshold(math.inf)
        while low_cost - high_cost > FINEST_STEP:
            middle = (high_cost + low_cost) / 2
            high_cost, low_cost = (
                (middle, low_cost) if self._cost(middle) > mean_cost else (high_cost, middle)
            )
            if (
                high_cost > OCTAVES[0]
                and self._cost(high_cost) - self._cost(low_cost) <= CLOSE_ENOUGH * mean_cost
            ):
                break
        below, above = self._cost(low_cost), self._cost(high_cost)
        if above <= mean_cost:
            return Threshold(0.0)
        return Threshold(
            self.min_gain_per_cost(low_cost),
            self.min_gain_per_cost(high_cost),
            (mean_cost - below) / (above - below),
        )

    def _buy(self, octave: float) -> Purchases:
        return self.model.buy(self.rows.cells, self._budget, self.min_gain_per_cost(octave))

    def _cost(self, octave: float) -> float:
        if octave not in self._costs:
            self._costs[octave] = float(self.model.prices.money(self._buy(octave).paid.sum(1)).mean())
        return self._costs[octave]


def uniform_hash(id: str) -> float:
    return int.from_bytes(hashlib.blake2b(id.encode(), digest_size=8).digest()) / 2**64

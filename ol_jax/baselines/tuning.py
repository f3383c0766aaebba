"""Each baseline gets, for each limit, whichever of its variants does best on validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from ol_jax.core.episode import NO_ACTION
from ol_jax.model.trace import Trace

ROUNDING = 1e-9


@dataclass(frozen=True)
class Variant:
    """What one way of setting a baseline does on the validation rows, and on the rows under test."""

    validation: Trace
    test: Trace


class Tuner:
    """The variants must include one that buys only what it has to."""

    def __init__(
        self,
        variants: Sequence[Variant],
        labels: Int[np.ndarray, " rows"],
        error_costs: Float[np.ndarray, "truth prediction"],
    ) -> None:
        self._variants, self._labels, self._error_costs = variants, labels, error_costs
        self._costs = np.array([variant.validation.cost.mean() for variant in variants])
        self._errors = np.array([self._error(variant.validation) for variant in variants])
        self._idle = min(
            variants, key=lambda variant: (variant.validation.cost.max(), self._error(variant.validation))
        )

    def under_budget(self, budget: float) -> Trace:
        """A row that a variant cannot afford is predicted as if nothing had been bought."""

        def capped(trace: Trace, idle: Trace) -> Trace:
            return _either(trace.cost <= budget + ROUNDING, trace, idle)

        best = min(
            self._variants, key=lambda variant: self._error(capped(variant.validation, self._idle.validation))
        )
        return capped(best.test, self._idle.test)

    def at_mean_cost(self, mean_cost: float) -> Trace:
        """The best variant, or random mix of two, that costs at most `mean_cost` on average."""
        cheap = np.flatnonzero(self._costs <= max(mean_cost, self._costs.min()) + ROUNDING)[:, None]
        dear = np.arange(len(self._costs))[None]
        extra = self._costs[dear] - self._costs[cheap]
        share = np.clip((mean_cost - self._costs[cheap]) / np.where(extra > 0, extra, np.inf), 0, 1)
        errors = self._errors[cheap] + share * (self._errors[dear] - self._errors[cheap])
        row, column = np.unravel_index(np.argmin(errors), errors.shape)
        first, second = self._variants[cheap[row, 0]].test, self._variants[int(column)].test
        return _either(np.random.default_rng(0).random(len(first.cost)) < share[row, column], second, first)

    def _error(self, trace: Trace) -> float:
        return float(self._error_costs[self._labels, trace.prediction].mean())


def _either(choice: Bool[np.ndarray, " rows"], chosen: Trace, other: Trace) -> Trace:
    steps = max(chosen.purchases.shape[1], other.purchases.shape[1])
    padded = (
        np.pad(trace.purchases, [(0, 0), (0, steps - trace.purchases.shape[1])], constant_values=NO_ACTION)
        for trace in (chosen, other)
    )
    return Trace(
        purchases=np.where(choice[:, None], *padded),
        cost=np.where(choice, chosen.cost, other.cost),
        belief=np.where(choice[:, None], chosen.belief, other.belief),
        prediction=np.where(choice, chosen.prediction, other.prediction),
    )

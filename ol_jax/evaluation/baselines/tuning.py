"""Each baseline gets, for each limit, whichever of its variants does best on validation rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from jaxtyping import Bool, Shaped

from ol_jax.core.rollout import NO_ACTION
from ol_jax.inference.trace import Trace, padded

ROUNDING = 1e-9


@dataclass(frozen=True)
class Variant:
    """What one way of setting a baseline does on the validation rows, and on the rows under test."""

    validation: Trace
    test: Trace
    shorter: "Variant | None" = None
    """Where this one passes on its way, and can stop if the money runs out."""


class Tuner:
    """The variants must include one that buys only what it has to."""

    def __init__(
        self,
        variants: Sequence[Variant],
        error: Callable[[Trace], float],
        queries: Shaped[np.ndarray, " rows"] | None = None,
    ) -> None:
        """`error` judges a trace of the validation rows. Test rows of one of `queries` are never mixed."""
        self._variants, self._error = variants, error
        rows = len(variants[0].test.cost)
        units = np.arange(rows) if queries is None else np.unique(queries, return_inverse=True)[1]
        self._draws = (np.random.default_rng(0).permutation(units.max() + 1)[units] + 0.5) / (units.max() + 1)
        self._costs = np.array([variant.validation.cost.mean() for variant in variants])
        self._errors = np.array([error(variant.validation) for variant in variants])
        self._cheapest = min(variants, key=lambda each: (each.validation.cost.max(), error(each.validation)))

    def under_budget(self, budget: float) -> Trace:
        """A row stops at the last stage of a variant that it can afford."""

        def capped(variant: Variant, part: Callable[[Variant], Trace]) -> Trace:
            trace = part(variant)
            fits = trace.cost <= budget + ROUNDING
            if fits.all() or variant is self._cheapest:
                return trace
            return _either(fits, trace, capped(variant.shorter or self._cheapest, part))

        best = min(self._variants, key=lambda variant: self._error(capped(variant, attrgetter("validation"))))
        return capped(best, attrgetter("test"))

    def at_mean_cost(self, mean_cost: float) -> Trace:
        """The best variant, or random mix of two, that costs at most `mean_cost` on average."""
        cheap = np.flatnonzero(self._costs <= max(mean_cost, self._costs.min()) + ROUNDING)[:, None]
        costly = np.arange(len(self._costs))[None]
        extra = self._costs[costly] - self._costs[cheap]
        share = np.clip((mean_cost - self._costs[cheap]) / np.where(extra > 0, extra, np.inf), 0, 1)
        errors = self._errors[cheap] + share * (self._errors[costly] - self._errors[cheap])
        row, column = np.unravel_index(np.argmin(errors), errors.shape)
        first, second = self._variants[cheap[row, 0]].test, self._variants[int(column)].test
        return _either(self._draws < share[row, column], second, first)


def _either(choice: Bool[np.ndarray, " rows"], chosen: Trace, other: Trace) -> Trace:
    steps = max(chosen.purchases.shape[1], other.purchases.shape[1])
    purchases = (padded(trace.purchases, steps, NO_ACTION) for trace in (chosen, other))
    return Trace(
        purchases=np.where(choice[:, None], *purchases),
        cost=np.where(choice, chosen.cost, other.cost),
        probs=np.where(choice[:, None], chosen.probs, other.probs),
        prediction=np.where(choice, chosen.prediction, other.prediction),
        shift=None
        if chosen.shift is None or other.shift is None
        else np.where(choice, chosen.shift, other.shift),
    )

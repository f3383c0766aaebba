"""The baselines by name, each tuned on validation rows."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from ol_jax.data.schema import Rows
from ol_jax.evaluation.baselines.cegb import cegb, limited_to
from ol_jax.evaluation.baselines.comparison import Comparison, Traces
from ol_jax.evaluation.baselines.orders import cheapest_first, greedy_order, random_order
from ol_jax.evaluation.baselines.tuning import Variant
from ol_jax.inference.model import Model

Order = Callable[[Rows], ArrayLike]
"""Orders predict with the model's own P, so that only the choice of purchases differs."""


class Baseline(NamedTuple):
    title: str
    run: Callable[[Comparison], Traces]
    simplified: str = ""
    """How it departs most from its paper, short enough for a legend."""
    is_random: bool = False


def at_random(model: Model, seed: int = 0) -> Order:
    return lambda rows: random_order(len(rows), len(model.prices.actions), seed)


def _under_each_budget(comparison: Comparison, order: Order) -> list[Variant]:
    traces = (
        comparison.model.run_budgets(part.cells, comparison.ladder, order(part)) for part in comparison.parts
    )
    return [Variant(*pair) for pair in zip(*traces, strict=True)]


def _as_it_comes(comparison: Comparison, order: Order) -> Traces:
    own = _under_each_budget(comparison, order)
    return comparison.tuned(own)._replace(
        by_budget=[own[comparison.ladder.index(budget)].test for budget in comparison.budgets]
    )


def _random(comparison: Comparison) -> Traces:
    return _as_it_comes(comparison, at_random(comparison.model, comparison.seed))


def _cheapest(comparison: Comparison) -> Traces:
    return _as_it_comes(comparison, lambda rows: cheapest_first(comparison.model, comparison.seed))


def _fixed(comparison: Comparison) -> Traces:
    return comparison.tuned([variant for order in _fixed_orders(comparison) for variant in order])


@lru_cache(maxsize=1)
def _fixed_orders(comparison: Comparison) -> list[list[Variant]]:
    powers = (1.0,) if comparison.model.prices.is_flat else (0.0, 0.5, 1.0)
    orders = (greedy_order(comparison.model, comparison.dataset.train, power) for power in powers)
    return [_under_each_budget(comparison, lambda rows, order=order: order) for order in orders]  # type: ignore[misc]


def _cegb(comparison: Comparison) -> Traces:
    affordable_sets = {
        tuple(comparison.model.known(order[comparison.ladder.index(budget)].validation.purchases).max(0))
        for budget in comparison.budgets
        for order in _fixed_orders(comparison)
    }
    boosters = cegb(comparison)
    limited = [
        variant for own in sorted(affordable_sets) for variant in limited_to(comparison, np.array(own))
    ]
    return Traces(comparison.tuned(boosters + limited).by_budget, comparison.tuned(boosters).by_mean_cost)


USUAL = {
    "random": Baseline("random order", _random, is_random=True),
    "cheapest": Baseline("cheapest first", _cheapest, is_random=True),
    "fixed": Baseline("fixed order", _fixed),
    "cegb": Baseline("CEGB", _cegb),
}

"""The baselines of `evaluate --baselines`, each tuned on validation rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from ol_jax.baselines.cegb import Cegb
from ol_jax.baselines.orders import cheapest_first, greedy_order, random_order
from ol_jax.baselines.tuning import Tuner, Variant
from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import Rows
from ol_jax.evaluation.curves import default_budgets
from ol_jax.model.model import Model
from ol_jax.model.trace import Trace

Order = Callable[[Rows], ArrayLike]


class Traces(NamedTuple):
    """What a policy does under each of some hard budgets, and at each of some mean costs."""

    by_budget: list[Trace]
    by_mean_cost: list[Trace]


def at_random(model: Model) -> Order:
    return lambda rows: random_order(len(rows), len(model.prices.actions))


def run_baselines(
    model: Model, dataset: Dataset, rows: Rows, budgets: Sequence[float], mean_costs: Sequence[float]
) -> dict[str, Traces]:
    """The orders predict with the model's own P, so that only the choice of purchases differs."""
    ladder = sorted({*default_budgets(model.prices), *budgets, *mean_costs})

    def variants(order: Order) -> list[Variant]:
        traces = (model.run_budgets(part.cells, ladder, order(part)) for part in (dataset.validation, rows))
        return [Variant(*pair) for pair in zip(*traces, strict=True)]

    def tuned(variants: list[Variant]) -> Traces:
        tuner = Tuner(variants, dataset.validation.labels, model.error_costs)
        return Traces([*map(tuner.under_budget, budgets)], [*map(tuner.at_mean_cost, mean_costs)])

    def as_it_comes(order: Order) -> Traces:
        own = variants(order)
        return tuned(own)._replace(by_budget=[own[ladder.index(budget)].test for budget in budgets])

    def fixed(priorities: ArrayLike) -> Order:
        return lambda rows: priorities

    cegb = Cegb(model, dataset, rows)
    powers = (1.0,) if model.prices.is_flat else (0.0, 0.5, 1.0)
    fixed_orders = [variants(fixed(greedy_order(model, dataset.train, power))) for power in powers]
    affordable_sets = {
        tuple(model.known(order[ladder.index(budget)].validation.purchases).max(0))
        for order in fixed_orders
        for budget in budgets
    }
    boosters = cegb.trade_offs()
    limited = [
        variant for allowed in sorted(affordable_sets) for variant in cegb.limited_to(np.array(allowed))
    ]
    return {
        "random order": as_it_comes(at_random(model)),
        "cheapest first": as_it_comes(fixed(cheapest_first(model))),
        "fixed order": tuned([variant for order in fixed_orders for variant in order]),
        "CEGB": Traces(tuned(boosters + limited).by_budget, tuned(boosters).by_mean_cost),
    }

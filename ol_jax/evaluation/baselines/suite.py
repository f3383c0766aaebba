"""The default baselines, each tuned on validation rows: three orders of purchase, and CEGB.

An order ignores what it sees. It is a priority for every action, for `Model.run`, and predicts with the model
itself, so that only the choice of purchases differs.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.core.prices import features_of
from ol_jax.data.draws import Draws, row_weights
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.evaluation.baselines.boosting import cegb, limited_to
from ol_jax.evaluation.baselines.comparison import Comparison, Priorities, Traces
from ol_jax.evaluation.baselines.tuning import Variant
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace
from ol_jax.preprocessing.selection.forward import forward_selection, price_powers

SEARCH_ROWS, JUDGED_ROWS = 512, 2048
MAX_SEARCHED = 50
"""The places of a fixed order that are searched."""


class Baseline(NamedTuple):
    title: str
    run: Callable[[Comparison], Traces]
    simplified: str = ""
    """How it departs most from its paper, short enough for a legend."""
    is_random: bool = False


def random_order(model: Model, rows: Rows, seed: int = 0) -> Priorities:
    """A new order for each row."""
    return np.random.default_rng(seed).random((len(rows), len(model.prices.actions)), np.float32)


def cheapest_first(model: Model, seed: int = 0) -> Float[np.ndarray, " actions"]:
    """Equal prices are in a random order, so that the table's column order plays no part."""
    prices = model.prices.on_host.full
    order = np.lexsort((np.random.default_rng(seed).random(len(prices)), prices))
    return -np.argsort(order).astype(np.float32)


def greedy_order(model: Model, rows: Rows, price_power: float) -> Float[np.ndarray, " actions"]:
    """`forward_selection` by the model's log loss on `rows`."""
    weights = row_weights(rows.labels, model.class_weights) * (rows.labels != NO_LABEL)
    rows = rows.take(Draws(weights, (0,))(0, SEARCH_ROWS))

    def loss(owned: Bool[np.ndarray, " actions"]) -> float:
        probs = model.probs(
            rows.cells, np.broadcast_to(features_of(model.prices.on_host, owned), rows.cells.shape)
        )
        return model.log_loss(probs, rows.labels).mean()

    return forward_selection(model.prices, loss, price_power, MAX_SEARCHED)


def best_orders(comparison: Comparison) -> list[Trace]:
    """Under each budget, the order with the least loss on some validation rows. This is `_fixed` in haste."""
    model, budgets, rows = (
        comparison.model,
        comparison.budgets,
        comparison.dataset.validation.sample(JUDGED_ROWS),
    )
    if not budgets:
        return []
    powers = price_powers(model.prices)
    orders = getattr(model.value_model, "fixed_orders", []) or [
        greedy_order(model, comparison.dataset.train, power) for power in powers
    ]

    def losses(order: Priorities) -> list[float]:
        traces = model.run_budgets(rows.cells, budgets, order)
        return [model.log_loss(trace.probs, rows.labels) @ comparison.weights(rows) for trace in traces]

    best = np.argmin([*map(losses, orders)], 0) if len(orders) > 1 else np.zeros(len(budgets), int)
    traces: dict[float, Trace] = {}
    for number in np.unique(best):
        own = np.array(budgets)[best == number].tolist()
        traces |= zip(own, model.run_budgets(comparison.rows.cells, own, orders[number]), strict=True)
    return [traces[budget] for budget in budgets]


def _under_each_budget(comparison: Comparison, order: Priorities | None) -> list[Variant]:
    """With no `order`, each row has a random one."""

    def run(rows: Rows) -> list[Trace]:
        priorities = random_order(comparison.model, rows, comparison.seed) if order is None else order
        return comparison.model.run_budgets(rows.cells, comparison.ladder, priorities)

    return [*map(Variant, *map(run, comparison.parts))]


def _one_order(comparison: Comparison, order: Priorities | None = None) -> Traces:
    """Under a budget it buys all that it can. Only mean costs are tuned."""
    variants = _under_each_budget(comparison, order)
    by_budget = [variants[comparison.ladder.index(budget)].test for budget in comparison.budgets]
    return Traces(by_budget, comparison.tuned(variants).by_mean_cost)


def _cheapest(comparison: Comparison) -> Traces:
    return _one_order(comparison, cheapest_first(comparison.model, comparison.seed))


def _fixed(comparison: Comparison) -> Traces:
    return comparison.tuned([variant for order in _fixed_orders(comparison) for variant in order])


@lru_cache(maxsize=1)
def _fixed_orders(comparison: Comparison) -> list[list[Variant]]:
    powers = price_powers(comparison.model.prices)
    orders = (greedy_order(comparison.model, comparison.dataset.train, power) for power in powers)
    return [
        _under_each_budget(comparison, order)
        for order in (*orders, *getattr(comparison.model.value_model, "fixed_orders", []))
    ]


def _cegb(comparison: Comparison) -> Traces:
    affordable = {
        tuple(comparison.model.known(order[comparison.ladder.index(budget)].validation.purchases).max(0))
        for budget in comparison.budgets
        for order in _fixed_orders(comparison)
    }
    boosters = cegb(comparison)
    limited = [variant for each in sorted(affordable) for variant in limited_to(comparison, np.array(each))]
    return Traces(comparison.tuned(boosters + limited).by_budget, comparison.tuned(boosters).by_mean_cost)


DEFAULT_BASELINES = {
    "random": Baseline("random order", _one_order, is_random=True),
    "cheapest": Baseline("cheapest first", _cheapest, is_random=True),
    "fixed": Baseline("fixed order", _fixed),
    "cegb": Baseline("CEGB", _cegb),
}

"""The default baselines, each tuned on validation rows: three orders of purchase, and CEGB.

An order ignores what it sees. It is a priority for every action, for `Model.run`, and predicts with the model
itself, so that only the choice of purchases differs.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.data.draws import Draws, row_weights
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.evaluation.baselines.boosting import cegb, limited_to
from ol_jax.evaluation.baselines.comparison import Comparison, Priorities, Traces, run_budgets
from ol_jax.evaluation.baselines.tuning import Variant
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace

SEARCH_ROWS = 512
MAX_CANDIDATES, MAX_SEARCHED = 12, 50
"""The search for a fixed order tries this many actions at each place, for this many places."""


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
    """Forward selection on `rows`, by fall in log loss over price to `price_power`.

    Only the actions that looked best when last tried are tried again (lazy greedy, after Minoux, 1978).
    """
    weights = row_weights(rows.labels, model.class_weights) * (rows.labels != NO_LABEL)
    rows, prices = rows.take(Draws(weights, (0,))(0, SEARCH_ROWS)), model.prices.on_host

    def loss(owned: Bool[np.ndarray, " actions"]) -> float:
        probs = model.probs(rows.cells, np.broadcast_to(owned[prices.action_of], rows.cells.shape))
        return model.log_loss(probs, rows.labels).mean()

    owned, gains = (prices.full == 0) | prices.required, np.zeros(len(prices.full))
    order: list[int] = []
    while not owned.all():
        asking = model.prices.asking(owned).clip(min=1e-3) ** price_power
        candidates = np.flatnonzero(~owned)
        if len(order) < MAX_SEARCHED:
            candidates = candidates[np.argsort(-(gains / asking)[candidates])]
            candidates, now = candidates[: MAX_CANDIDATES if order else None], loss(owned)
            gains[candidates] = [now - loss(owned | (np.arange(len(owned)) == each)) for each in candidates]
        order.append(int(candidates[np.argmax((gains / asking)[candidates])]))
        owned[order[-1]] = True
    priorities = np.zeros(len(owned), np.float32)
    priorities[order] = -np.arange(len(order))
    return priorities


def _under_each_budget(comparison: Comparison, order: Priorities | None) -> list[Variant]:
    """With no `order`, each row has a random one."""

    def run(rows: Rows) -> list[Trace]:
        priorities = random_order(comparison.model, rows, comparison.seed) if order is None else order
        return run_budgets(comparison.model, rows, comparison.ladder, comparison.confidence, priorities)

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
    powers = (1.0,) if comparison.model.prices.is_flat else (0.0, 0.5, 1.0)
    orders = (greedy_order(comparison.model, comparison.dataset.train, power) for power in powers)
    return [_under_each_budget(comparison, order) for order in orders]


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

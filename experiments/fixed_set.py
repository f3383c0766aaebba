"""The peer that a user would try first: a fixed set of features, chosen forward, and LightGBM on that set."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool
from scipy.stats import entropy

from ol_jax.data.schema import Rows
from ol_jax.evaluation.comparison import Comparison, Traces, Variant
from ol_jax.inference.trace import Trace
from ol_jax.preprocessing.selection.forward import forward_selection, price_powers
from ol_jax.preprocessing.trees import Examples, fit_trees

SEARCH_ROWS, SEARCH_ROUNDS, MAX_PLACES = 8000, 30, 16
SMALL, FULL, FULL_ROUNDS = (
    {"num_leaves": 16, "learning_rate": 0.25, "lambda_l2": 1.0},
    {"learning_rate": 0.1, "lambda_l2": 1.0},
    400,
)
Owned = Bool[np.ndarray, " actions"]


def fixed_set_traces(comparison: Comparison) -> Traces:
    prices = comparison.model.prices
    sets = {tuple(owned) for power in price_powers(prices) for owned in _sets(comparison, power)}
    return comparison.tuned([_variant(comparison, np.array(owned)) for owned in sorted(sets) if any(owned)])


def _sets(comparison: Comparison, price_power: float) -> Iterator[Owned]:
    """For each limit, what fits of the order. Every action is tried at each place, by its validation loss."""
    prices, rows = comparison.model.prices, comparison.train.sample(SEARCH_ROWS)
    limits = [prices.units(limit) for limit in (*comparison.budgets, *comparison.mean_costs)]

    def loss(owned: Owned) -> float:
        if not owned.any():
            return _loss_of_nothing(comparison)
        (least,) = _boost(comparison, rows, owned, SEARCH_ROUNDS, SMALL).best_score["valid_0"].values()
        return least

    largest = max(limit for limit in limits if limit < prices.units(prices.total))
    places = min(np.searchsorted(np.cumsum(np.sort(prices.on_host.full)), largest, "right"), MAX_PLACES)
    priorities = forward_selection(prices, loss, price_power, places, candidates=len(prices.actions))
    for limit in limits:
        owned, left = prices.on_host.full == 0, limit
        for action in np.argsort(-priorities):
            if not owned[action] and (price := prices.asking(owned)[action]) <= left:
                owned[action], left = True, left - price
        yield owned


def _loss_of_nothing(comparison: Comparison) -> float:
    if comparison.model.schema.scale:
        return 1.0  # The target is a z-score.
    return float(entropy(comparison.dataset.class_sizes * comparison.model.class_weights))


def _boost(comparison: Comparison, rows: Rows, owned: Owned, rounds: int, settings: dict[str, float]) -> Any:
    schema, read = comparison.model.schema, owned[comparison.model.prices.on_host.action_of]
    parts = (
        Examples(part.cells[:, read], comparison.targets(part), comparison.weights(part))
        for part in (rows, comparison.dataset.validation)
    )
    return fit_trees(
        *parts, schema.is_category[read], None if schema.scale else len(schema.classes), rounds, settings
    )


def _variant(comparison: Comparison, owned: Owned) -> Variant:
    booster = _boost(comparison, comparison.train, owned, FULL_ROUNDS, FULL)
    read = owned[comparison.model.prices.on_host.action_of]

    def trace(rows: Rows) -> Trace:
        raw = booster.predict(rows.cells[:, read], raw_score=True, num_threads=1).reshape(len(rows), -1)
        return comparison.trace(rows, np.broadcast_to(read, rows.cells.shape), comparison.probs(raw))

    return comparison.variant(trace)

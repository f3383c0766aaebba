"""The default baselines, each tuned on validation rows: three orders of purchase, and CEGB."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from ol_jax.core.prices import features_of
from ol_jax.data.dataset import Draws, row_weights
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.evaluation.comparison import Comparison, Priorities, Raw, Read, Traces, Variant
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace
from ol_jax.preprocessing.selection.forward import forward_selection, price_powers
from ol_jax.preprocessing.trees import Examples, fit_trees

# Boosted trees from LightGBM, the features that each row reads on its way through them, and CEGB.

LENGTHS = (1, 3, 10, 30, 100)
CEGB_LEAVES = (6, 31)
SHALLOW = {"num_leaves": 16, "max_depth": 4}
"""The trees of the papers of Chen, Xu, and Nan and Saligrama."""


class Leaves(NamedTuple):
    values: Float[np.ndarray, " leaves"]
    reads: Bool[np.ndarray, "leaves features"]


class Prefix(NamedTuple):
    """Where some rows stand after some rounds."""

    raw: Raw
    read: Read


class Trees:
    """A trained booster. Each round has one tree for each output."""

    def __init__(self, booster: Any) -> None:
        self._booster, self.outputs = booster, booster.num_model_per_iteration()
        self.trees = [_tree(tree, booster.num_feature()) for tree in booster.dump_model()["tree_info"]]
        self.rounds = len(self.trees) // self.outputs

    @cached_property
    def features(self) -> Bool[np.ndarray, "trees features"]:
        return np.array([tree.reads.any(0) for tree in self.trees])

    def leaves(self, rows: Rows) -> Int[np.ndarray, "trees rows"]:
        return self._booster.predict(rows.cells, pred_leaf=True, num_threads=1).reshape(len(rows), -1).T

    def raw(self, rows: Rows) -> Raw:
        return self._booster.predict(rows.cells, raw_score=True, num_threads=1).reshape(len(rows), -1)

    def stages(self, rows: Rows, after: Collection[int] = ()) -> Iterator[Prefix]:
        """After each of these numbers of rounds, and after the last."""
        raw, read = np.zeros((len(rows), self.outputs)), np.zeros(rows.cells.shape, bool)
        for number, (tree, leaves) in enumerate(zip(self.trees, self.leaves(rows), strict=True)):
            raw[:, number % self.outputs] += tree.values[leaves]
            read |= tree.reads[leaves]
            if (number + 1) / self.outputs in (*after, self.rounds):
                yield Prefix(raw.copy(), read.copy())


def boost(
    comparison: Comparison,
    settings: dict[str, Any],
    parts: tuple[Rows, Rows] | None = None,
    weights: tuple[Float[np.ndarray, " rows"], ...] = (),
    targets: tuple[Float[np.ndarray, " rows"], ...] = (),
) -> Trees:
    """Fit the first of `parts`, by default the training rows, for as long as that helps on the second."""
    parts = parts or (comparison.train, comparison.dataset.validation)
    weights = weights or tuple(map(comparison.weights, parts))
    targets = targets or tuple(map(comparison.targets, parts))
    training, validation = map(Examples, (part.cells for part in parts), targets, weights)
    schema = comparison.model.schema
    classes = None if comparison.ndcg_at or schema.scale else len(schema.classes)
    booster = fit_trees(training, validation, schema.is_category, classes, comparison.effort.trees, settings)
    return Trees(booster)


def coupled(
    comparison: Comparison, trade_off: float, paid: Bool[ArrayLike, " #features"] = False
) -> dict[str, Any]:
    """Settings that charge a feature once, to the first split that uses it, unless it is `paid` for."""
    penalties = np.where(paid, 0, comparison.feature_costs) * len(comparison.train)
    return SHALLOW | {"cegb_tradeoff": trade_off, "cegb_penalty_feature_coupled": penalties.tolist()}


def cut_at_lengths(comparison: Comparison, trees: Trees) -> list[Variant]:
    """The booster, and its first few rounds. A row pays for the features on its own paths alone."""
    variants: list[Variant] = []
    for stages in zip(*(trees.stages(part, LENGTHS) for part in comparison.parts), strict=True):
        pairs = zip(comparison.parts, stages, strict=True)
        validation, test = (
            comparison.trace(rows, read, comparison.probs(raw)) for rows, (raw, read) in pairs
        )
        variants.append(Variant(validation, test, variants[-1] if variants else None))
    return variants


def cegb(comparison: Comparison) -> list[Variant]:
    """Cost-efficient gradient boosting (Peter et al., NeurIPS 2017), as LightGBM implements it.

    A split is charged for each row that has not yet read its feature. One booster is trained for each
    trade-off between loss and cost, and cut at several lengths.
    """
    lazy = {"cegb_penalty_feature_lazy": comparison.feature_costs.tolist()}
    boosters = (
        boost(comparison, lazy | {"num_leaves": leaves, "cegb_tradeoff": trade_off})
        for trade_off in (0.0, *comparison.effort.grid(1e-5, 1.0, 25))
        for leaves in CEGB_LEAVES
    )
    return [variant for trees in boosters for variant in cut_at_lengths(comparison, trees)]


def limited_to(comparison: Comparison, allowed: Bool[np.ndarray, " features"]) -> list[Variant]:
    """CEGB knows no hard budget, so its user would give it only a set of features that fits in one."""
    if not allowed.any():
        return []
    parts = comparison.train, comparison.dataset.validation
    train, validation = (replace(rows, cells=np.where(allowed, rows.cells, 0)) for rows in parts)
    boosters = (boost(comparison, {"num_leaves": leaves}, (train, validation)) for leaves in CEGB_LEAVES)
    return [variant for trees in boosters for variant in cut_at_lengths(comparison, trees)]


def _tree(dumped: dict[str, Any], features: int) -> Leaves:
    tree = Leaves(np.zeros(dumped["num_leaves"]), np.zeros((dumped["num_leaves"], features), bool))
    pending: list[tuple[dict[str, Any], list[int]]] = [(dumped["tree_structure"], [])]
    while pending:
        node, path = pending.pop()
        if "split_feature" in node:
            path = [*path, node["split_feature"]]
            pending += [(node["left_child"], path), (node["right_child"], path)]
        else:
            leaf = node.get("leaf_index", 0)
            tree.values[leaf], tree.reads[leaf, path] = node["leaf_value"], True
    return tree


# The default baselines, each tuned on validation rows: three orders of purchase, and CEGB.
#
# An order ignores what it sees. It is a priority for every action, for `Model.run`, and predicts with the
# model itself, so that only the choice of purchases differs.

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

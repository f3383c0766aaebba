"""Boosted trees from LightGBM, the features that each row reads on its way through them, and CEGB."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from ol_jax.data.schema import Rows
from ol_jax.evaluation.baselines.comparison import Comparison, Raw, Read
from ol_jax.evaluation.baselines.tuning import Variant
from ol_jax.preprocessing.trees import Examples, fit_trees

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

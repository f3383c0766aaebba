"""Cronus (Chen et al., AISTATS 2012) and CSTC (Xu et al., JMLR 2014): a cascade, and a tree, of classifiers.

Every node is a linear model over one ensemble of boosted trees, and sends each row on by its own output. All
nodes minimise their squared loss plus a mixed norm, which charges a feature once along each path. The norm is
minimised as in the papers, by reweighted least squares, a node at a time. Unlike there, routing is hard, and
each threshold passes on a fixed share of the rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.data.schema import Rows
from ol_jax.evaluation.baselines import SHALLOW, Trees, boost, coupled
from ol_jax.evaluation.comparison import Comparison, Raw, Variant
from ol_jax.inference.trace import Trace

Layout = tuple[tuple[int | None, int | None], ...]
"""For each node, where its rows of low and of high doubt go: to a later node, or out with its prediction."""

CASCADE: Layout = ((None, 1), (None, 2), (None, 3), (None, None))
TREE: Layout = ((1, 2), (3, 4), (5, 6), *[(None, None)] * 4)
PASSED_SHARES = (0.5, 0.75)
MAX_ROWS, MAX_TREES = 10_000, 200
CYCLES, REWEIGHTINGS = 4, 6
RIDGE, NEGLIGIBLE, TIE = 0.05, 1e-3, 1e-9


def routed(layout: Layout, comparison: Comparison) -> Iterator[Variant]:
    """The trees are plain, as in the papers, or the Greedy Miser's, which make far cheaper nodes possible."""
    depths = np.unique(_paths(layout).sum(1))  # Under a hard budget, a row may have to stop on its way.
    for settings in (SHALLOW, coupled(comparison, 1e-3), coupled(comparison, 1e-2)):
        ensemble = TreeInputs(comparison, boost(comparison, settings))
        parts = [ensemble.encode(part) for part in comparison.parts]
        for trade_off in comparison.effort.grid(1e-4, 0.1, 8):
            for share in PASSED_SHARES:
                nodes, variant = _fit(ensemble, layout, trade_off, share), None
                for depth in depths if comparison.budgets else depths[-1:]:
                    validation, test = (_run(ensemble, layout, nodes, depth, part) for part in parts)
                    variant = Variant(validation, test, variant)
                assert variant
                yield variant


class EncodedRows(NamedTuple):
    rows: Rows
    leaves: np.ndarray
    inputs: Float[np.ndarray, "rows trees"]


class TreeInputs:
    """Each tree's output, standardised, is an input to the linear models of its own class."""

    def __init__(self, comparison: Comparison, booster: Trees) -> None:
        self.comparison, self._booster = comparison, booster
        self.trees, rows = booster.trees[:MAX_TREES], comparison.train.sample(MAX_ROWS)
        self.features = booster.features[:MAX_TREES]
        self.output_of = np.eye(booster.outputs)[np.arange(len(self.trees)) % booster.outputs]
        self._centre, self._scale = 0.0, 1.0
        values = self.encode(rows).inputs
        self._centre, self._scale = values.mean(0), values.std(0) + 1e-9
        self.inputs, weights = (values - self._centre) / self._scale, comparison.weights(rows)
        self.weights = weights / weights.sum()
        classes = np.eye(len(comparison.model.schema.classes))[rows.labels][:, -booster.outputs :]
        self.targets = comparison.grades[rows.labels, None] if comparison.ndcg_at else classes

    def encode(self, rows: Rows) -> EncodedRows:
        leaves = self._booster.leaves(rows)[: len(self.trees)]
        values = np.stack([tree.values[own] for tree, own in zip(self.trees, leaves, strict=True)], axis=1)
        return EncodedRows(rows, leaves, (values - self._centre) / self._scale)


class LeastSquares:
    """The weighted least-squares problem of the rows that reach one node."""

    def __init__(self, ensemble: TreeInputs, reached: Bool[np.ndarray, " rows"]) -> None:
        self.share = ensemble.weights[reached].sum()
        reached = reached if reached.any() else ~reached  # No training row came here, but a new one may.
        weights, self._output_of = ensemble.weights[reached], ensemble.output_of
        inputs, targets = ensemble.inputs[reached], ensemble.targets[reached]
        self._inputs, self._targets = np.average(inputs, 0, weights), np.average(targets, 0, weights)
        roots = np.sqrt(weights)[:, None]
        centred = roots * (inputs - self._inputs)
        self._gram = centred.T @ centred * (self._output_of @ self._output_of.T)
        self._moments = np.sum(centred.T @ (roots * (targets - self._targets)) * self._output_of, 1)
        self._ridge = RIDGE * weights.sum()

    def solve(self, penalties: Float[np.ndarray, " trees"]) -> "Node":
        """An infinite penalty leaves a tree out."""
        free, weights = np.isfinite(penalties), np.zeros(len(penalties))
        system = self._gram[np.ix_(free, free)] + np.diag(penalties[free] + self._ridge)
        weights[free] = np.linalg.solve(system, self._moments[free])
        return Node(weights, self._targets - (self._inputs * weights) @ self._output_of)


@dataclass
class Node:
    weights: Float[np.ndarray, " trees"]
    bias: Float[np.ndarray, " outputs"]
    threshold: float = 0.0

    def raw(self, ensemble: TreeInputs, inputs: Float[np.ndarray, "rows trees"]) -> Raw:
        means = inputs @ (self.weights[:, None] * ensemble.output_of) + self.bias
        if ensemble.comparison.ndcg_at:
            return means
        probs = means.clip(1e-3, 1 - 1e-3)
        return np.log(probs / (1 - probs) if means.shape[1] == 1 else probs)


def _fit(ensemble: TreeInputs, layout: Layout, trade_off: float, passed: float) -> list[Node]:
    paths, uses, costs = _paths(layout), ensemble.features.astype(float), ensemble.comparison.feature_costs
    nodes = [Node(np.full(len(ensemble.trees), 0.1), np.zeros(1)) for _ in layout]
    reaching = np.ones(len(layout))

    def mixed_norm(number: int) -> Float[np.ndarray, " trees"]:
        """The quadratic that bounds the norm from above, and touches it at the present weights."""
        leaving = np.maximum(reaching - [sum(reaching[child] for child in own if child) for own in layout], 0)
        norms = np.sqrt(paths @ np.array([node.weights for node in nodes]) ** 2 @ uses) + 1e-6
        return trade_off / 2 * uses @ (costs * ((leaving * paths[:, number]) @ (1 / norms)))

    def paid_for(number: int) -> Float[np.ndarray, " trees"]:
        """Fine-tuning: any tree is free whose features this path has bought."""
        bought = paths[number] @ (np.abs([node.weights for node in nodes]) > NEGLIGIBLE) @ uses > 0
        return np.where(uses @ (~bought & (costs > 0)), np.inf, 0)

    for cycle in range(CYCLES + 1):
        reached = {0: np.ones(len(ensemble.inputs), bool)}
        for number, children in enumerate(layout):
            squares = LeastSquares(ensemble, reached[number])
            reaching[number] = squares.share
            for _ in range(REWEIGHTINGS if cycle < CYCLES else 1):
                nodes[number] = squares.solve(mixed_norm(number) if cycle < CYCLES else paid_for(number))
            doubt = ensemble.comparison.doubt(nodes[number].raw(ensemble, ensemble.inputs))
            if reached[number].any():
                nodes[number].threshold = np.quantile(doubt[reached[number]], 1 - passed) - TIE
            for child, side in zip(children, (False, True), strict=True):
                if child:
                    reached[child] = reached[number] & ((doubt >= nodes[number].threshold) == side)
                    reaching[child] = ensemble.weights[reached[child]].sum()
    return nodes


def _paths(layout: Layout) -> Float[np.ndarray, "ends nodes"]:
    """1 for the nodes on the way to each node, itself included."""
    paths = np.eye(len(layout))
    for parent, children in enumerate(layout):
        for child in filter(None, children):
            paths[child] += paths[parent]
    return paths


def _run(ensemble: TreeInputs, layout: Layout, nodes: list[Node], depth: int, part: EncodedRows) -> Trace:
    node_of, read = np.zeros(len(part.rows), int), np.zeros(part.rows.cells.shape, bool)
    raw = np.zeros((len(part.rows), ensemble.output_of.shape[1]))
    depths = _paths(layout).sum(1)
    for number, (node, (low, high)) in enumerate(zip(nodes, layout, strict=True)):
        if depths[number] > depth:
            break
        here = np.flatnonzero(node_of == number)
        raw[here], met = node.raw(ensemble, part.inputs[here]), read[here]
        for tree in np.flatnonzero(node.weights):
            met |= ensemble.trees[tree].reads[part.leaves[tree, here]]
        read[here] = met
        node_of[here] = np.where(
            ensemble.comparison.doubt(raw[here]) >= node.threshold, high or -1, low or -1
        )
    return ensemble.comparison.trace(part.rows, read, ensemble.comparison.probs(raw))

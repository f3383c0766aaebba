"""LightGBM grows one forest for all subsets of the features, on rows as the policy sees them."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ol_jax.core.bins import Bins, ordered
from ol_jax.errors import InputError, InputWarning
from ol_jax.methods.auto.forest import DEPTH, Forest, columns
from ol_jax.preprocessing.trees import Examples, fit_trees, import_package
from ol_jax.training.auto.problem import Problem
from ol_jax.training.auto.states import Episodes, States, draw_states

WORK = 1.2e9
"""Cells of masked rows, times trees."""
STATES_A_ROW, MAX_STATES = 10, 160_000
MIN_ROUNDS, MAX_ROUNDS = 60, 400
"""With many classes and features, too few rounds are affordable, and there is no forest."""


def affordable_rounds(problem: Problem) -> int:
    outputs = problem.classes if problem.classes > 2 and problem.values is None else 1
    rounds = int(WORK * problem.work / (_states(problem) * (problem.features + 10) * outputs))
    if rounds < MIN_ROUNDS:
        return 0
    try:
        import_package("lightgbm")
    except InputError:
        warnings.warn(
            "LightGBM cannot be imported, so this model has no forest. With one it may be more accurate.",
            InputWarning,
            stacklevel=2,
        )
        return 0
    return min(rounds, int(MAX_ROUNDS * problem.work))


def _states(problem: Problem) -> int:
    return int(min(STATES_A_ROW * problem.dataset.class_sizes.sum(), MAX_STATES * problem.work**0.5))


def grow_forest(
    problem: Problem,
    bins: Bins,
    episodes: Episodes,
    validation: States,
    rounds: int,
    go_on: Callable[[], bool],
) -> tuple[Forest, int]:
    """The forest that did best on `validation`, and the number of rounds tried."""

    def examples(states: States, weigh: bool) -> Examples:
        rows = states.rows
        targets = rows.labels if rows.values is None else problem.standardised(rows.values)
        return Examples(
            columns(ordered(bins, rows.cells), states.known),
            targets,
            problem.class_weights[rows.labels] if weigh else None,
        )

    tried = []

    def watch(progress: Any) -> None:
        tried.append(progress.iteration)
        if not go_on():
            raise import_package("lightgbm").EarlyStopException(
                progress.iteration, progress.evaluation_result_list
            )

    states, rows = _states(problem), problem.dataset.class_sizes.sum()
    settings = {
        "learning_rate": 0.1 if rounds > 200 else 0.15,
        "num_leaves": int(np.clip(rows**0.5 / 2, 8, 96)),
        "max_depth": DEPTH,
        "min_data_in_leaf": max(int(8 * states / rows), 20),
        "lambda_l2": 10.0,
        "feature_fraction_bynode": 0.6,
        "seed": problem.settings.seed,
    }
    training = examples(draw_states(problem, episodes, states, "forest"), False)
    classes = problem.classes if problem.values is None else None
    booster = fit_trees(
        training, examples(validation.sample(MAX_STATES // 10), True), [], classes, rounds, settings, [watch]
    )
    return as_arrays(booster), len(tried)


def as_arrays(booster: Any) -> Forest:
    nodes = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    roots = np.arange(len(nodes), dtype=np.int32).reshape(-1, booster.num_model_per_iteration()).T
    fields = []
    for number, node in enumerate(nodes):  # Children join the list as it is read.
        if "leaf_value" in node:
            fields.append((0, np.inf, number, node["leaf_value"]))
        else:
            column = node["split_feature"] + booster.num_feature() * (not node["default_left"])
            fields.append((column, min(node["threshold"], float(np.finfo(np.float32).max)), len(nodes), 0.0))
            nodes += [node["left_child"], node["right_child"]]
    column, threshold, left, value = np.array(fields).T
    rounded = threshold.astype(np.float32)  # Down, so that every float32 stays on its side.
    rounded = np.where(rounded > threshold, np.nextafter(rounded, -np.inf), rounded)
    return Forest(roots, column.astype(np.int32), rounded, left.astype(np.int32), value.astype(np.float32))

"""LightGBM grows one forest for all subsets of the features, on rows as the policy sees them.

It then boosts further for each of the sets that many samples end with, as a user of that set alone would.
"""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.core.bins import Bins, ordered
from ol_jax.core.prices import features_of
from ol_jax.errors import InputError, InputWarning
from ol_jax.evaluation.baselines.suite import forward_selection
from ol_jax.methods.auto.forest import DEPTH, Forest, columns
from ol_jax.preprocessing.trees import Examples, fit_trees, import_package
from ol_jax.training.auto.problem import Known, Problem
from ol_jax.training.auto.states import Episodes, States, draw_states, whole

WORK = 6e8
"""Cells of masked rows, times trees."""
STATES_A_ROW, MAX_STATES, MAX_STOPPING_STATES = 10, 100_000, 10_000
MIN_ROUNDS, MAX_ROUNDS = 40, 250
"""With many classes and features, too few rounds are affordable, and there is no forest."""
LEAST_SHARE = 0.015
"""A set is boosted further if this share of the states know exactly it."""
SEARCH_FITS, SEARCH_ROWS, SEARCH_ROUNDS, CANDIDATES, MIN_PLACES, MAX_PLACES = 100, 5000, 12, 8, 3, 6
RATE = 0.15


def affordable_rounds(problem: Problem) -> int:
    rounds = int(WORK * problem.work / (_states(problem) * (problem.features + 10) * _outputs(problem)))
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


def _outputs(problem: Problem) -> int:
    return problem.classes if problem.classes > 2 and problem.values is None else 1


@dataclass(frozen=True)
class Grower:
    problem: Problem
    bins: Bins

    def fixed_order(self, gains: Float[np.ndarray, " actions"]) -> Float[np.ndarray, " actions"] | None:
        """By forward selection with small forests, which see detail that a young network does not."""
        problem, prices = self.problem, self.problem.dataset.prices
        places = int(min(SEARCH_FITS / (_outputs(problem) * CANDIDATES), MAX_PLACES) * problem.work**0.5)
        if places < MIN_PLACES:
            return None
        parts = problem.train.sample(SEARCH_ROWS), problem.dataset.validation.sample(SEARCH_ROWS // 2)
        both = [self._examples(whole(problem, rows)) for rows in parts]

        @cache
        def loss(*owned: bool) -> float:
            read = np.append(features_of(prices.on_host, np.array(owned)), True)
            training, validation = (part._replace(cells=part.cells[:, read]) for part in both)
            booster = self._boost(training, validation, SEARCH_ROUNDS, num_leaves=16, learning_rate=0.45)
            return min(booster.best_score["valid_0"].values())

        return forward_selection(prices, lambda owned: loss(*owned), 0.5, places, gains, CANDIDATES)

    def forest(
        self, episodes: Episodes, validation: States, rounds: int, most_sets: int, go_on: Callable[[], bool]
    ) -> tuple[Forest, int, int]:
        """The forest that did best on `validation`, and the numbers of rounds and of sets that were tried."""
        problem, tried = self.problem, []

        def watch(progress: Any) -> None:
            tried.append(progress.iteration)
            if not go_on():
                stop = import_package("lightgbm").EarlyStopException
                raise stop(progress.iteration, progress.evaluation_result_list)

        states, rows = _states(problem), problem.dataset.class_sizes.sum()
        shared = self._boost(
            self._examples(draw_states(problem, episodes, states, "forest"))._replace(weights=None),
            self._examples(validation.sample(MAX_STOPPING_STATES)),
            rounds,
            watch,
            num_leaves=int(np.clip(rows**0.5 / 2, 8, 96)),
            min_data_in_leaf=max(int(8 * states / rows), 20),
            feature_fraction_bynode=0.6,
        )
        sets, further = _common_sets(validation, most_sets), partial(self._further, shared)
        with ThreadPoolExecutor(2) as pool:
            boosters = [*pool.map(lambda known: further(known) if go_on() else None, sets), None]
        done = boosters.index(None)
        return as_arrays(shared, boosters[:done], sets[:done]), len(tried), done

    def _further(self, shared: Any, known: Bool[np.ndarray, " features"]) -> Any:
        problem, both = self.problem, []
        for rows in (
            problem.train.sample(_states(problem) // 3),
            problem.dataset.validation.sample(MAX_STOPPING_STATES),
        ):
            part = self._examples(States(rows, np.broadcast_to(known, rows.cells.shape)))
            both.append(part._replace(start=shared.predict(part.cells, raw_score=True, num_threads=1)))
        leaves = int(np.clip(len(problem.train) ** 0.5 / 4, 4, 48))
        return self._boost(both[0], both[1], MAX_ROUNDS, num_leaves=leaves)

    def _examples(self, states: States) -> Examples:
        problem, rows = self.problem, states.rows
        targets = rows.labels if rows.values is None else problem.standardised(rows.values)
        cells = columns(ordered(self.bins, rows.cells), states.known)
        return Examples(cells, targets, problem.class_weights[rows.labels])

    def _boost(
        self,
        training: Examples,
        validation: Examples,
        rounds: int,
        *watch: Callable[[Any], None],
        **own: float,
    ) -> Any:
        settings = {
            "learning_rate": RATE,
            "max_depth": DEPTH,
            "lambda_l2": 10.0,
            "early_stopping_round": 10,
            "early_stopping_min_delta": 1e-4,
            "bin_construct_sample_cnt": 30_000,
            "seed": self.problem.settings.seed % 2**31,
        }
        classes = self.problem.classes if self.problem.values is None else None
        return fit_trees(training, validation, [], classes, rounds, settings | own, watch)


def _common_sets(states: States, most: int) -> Known:
    """The commonest first. With one feature or none, there is little more to learn."""
    known = states.known[states.known.sum(1) > 1]
    _, first, counts = np.unique(np.packbits(known, 1), axis=0, return_index=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:most]
    return known[first[order[counts[order] >= LEAST_SHARE * len(states.known)]]]


def as_arrays(shared: Any, further: Sequence[Any], sets: Known) -> Forest:
    """From LightGBM's boosters: one for all states, and a further one for each of the `sets`."""
    nodes: list[dict[str, Any]] = [{"leaf_value": 0.0}]  # The first node pads the lists of roots.
    roots: list[np.ndarray] = []
    for booster in (shared, *further):
        trees = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
        own = len(nodes) + np.arange(len(trees)).reshape(-1, shared.num_model_per_iteration()).T
        roots.append(np.hstack([*roots[:1], own]))
        nodes += trees
    fields: list[tuple[int, float, int, float]] = []
    width, largest = shared.num_feature(), float(np.finfo(np.float32).max)
    for number, node in enumerate(nodes):  # Children join the list as it is read.
        if "leaf_value" in node:
            fields.append((0, np.inf, number, node["leaf_value"]))
        else:
            column = node["split_feature"] + width * (not node["default_left"])
            fields.append((column, min(node["threshold"], largest), len(nodes), 0.0))
            nodes += [node["left_child"], node["right_child"]]
    column, threshold, left, value = np.array(fields).T
    rounded = threshold.astype(np.float32)  # Down, so that every float32 stays on its side.
    longest = max(own.shape[1] for own in roots)
    return Forest(
        sets=np.pad(sets, [(1, 0), (0, 0)]),
        roots=np.array([np.pad(own, [(0, 0), (0, longest - own.shape[1])]) for own in roots], np.int32),
        column=column.astype(np.int32),
        threshold=np.where(rounded > threshold, np.nextafter(rounded, -np.inf), rounded),
        left=left.astype(np.int32),
        output=value.astype(np.float32),
    )

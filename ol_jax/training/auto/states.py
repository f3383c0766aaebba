"""The states that predictors learn from: mostly those that the policy visits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.draws import Draws, StoredDraws
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.training.auto.problem import Known, Problem

VISITED, WHOLE = 0.6, 0.2
"""Shares of a batch. The rest are random subsets, for samples that come with some features known."""
AT_THE_END = 0.3
"""The share of visited states that are the last of their episode."""
MOST_RANDOM = 200


class States(NamedTuple):
    rows: Rows
    known: Known

    @staticmethod
    def concatenate(parts: Sequence["States"]) -> "States":
        return States(
            Rows.concatenate([part.rows for part in parts]), np.concatenate([part.known for part in parts])
        )

    def sample(self, most: int) -> "States":
        index = np.random.default_rng(0).permutation(len(self.rows))[:most]
        return States(self.rows.take(index), self.known[index])

    def share(self, share: float) -> "States":
        return self.sample(math.ceil(share * len(self.rows)))


@dataclass(frozen=True)
class Episodes:
    """What a policy bought for some of the training rows."""

    index: Int[np.ndarray, " episodes"]
    step_of: Int[np.ndarray, "episodes actions"]
    """When each action was taken, from 1. One that was not has a number above `lengths`."""
    lengths: Int[np.ndarray, " episodes"]
    weights: Float[np.ndarray, " episodes"]

    @classmethod
    def of(
        cls, index: Int[np.ndarray, " episodes"], purchases: Int[np.ndarray, "episodes steps"], actions: int
    ) -> Self:
        step_of = np.full(
            (len(index), actions + 1), np.iinfo(np.int16).max, np.int16
        )  # `NO_ACTION` marks the last.
        np.put_along_axis(step_of, purchases, np.arange(1, purchases.shape[1] + 1, dtype=np.int16), 1)
        return cls(
            index, step_of[:, :-1], np.sum(purchases != NO_ACTION, 1), np.full(len(index), 1 / len(index))
        )

    @classmethod
    def mixed(cls, parts: Sequence[Self], shares: Sequence[float]) -> Self:
        parts = [
            replace(part, weights=share * part.weights) for part, share in zip(parts, shares, strict=True)
        ]
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def whole(problem: Problem, rows: Rows) -> States:
    return States(rows, problem.known(rows.cells, np.ones(len(problem.dataset.prices.actions), bool)))


def draw_states(problem: Problem, episodes: Episodes, count: int, *purpose: int | str) -> States:
    """Rows come as often as their classes weigh.

    Where only some rows have an episode, the others borrow one. What was bought tells nothing that its values
    do not, so the label's distribution given the known cells is the same either way.
    """
    rng, train, actions = problem.rng("states", *purpose), problem.train, episodes.step_of.shape[1]
    seed = (int(rng.integers(2**31)),)
    picked = Draws(episodes.weights * problem.class_weights[train.labels[episodes.index]], seed)(0, count)
    lengths = episodes.lengths[picked]
    steps = np.where(rng.random(count) < AT_THE_END, lengths, rng.integers(lengths + 1))
    wanted = episodes.step_of[picked] <= steps[:, None].astype(np.int16)

    kinds = rng.random(count)
    wanted[kinds > 1 - WHOLE] = True
    at_random = np.flatnonzero((kinds > VISITED) & (kinds <= 1 - WHOLE))
    density = rng.random((len(at_random), 1), np.float32) * min(MOST_RANDOM / actions, 1)
    wanted[at_random] = rng.random((len(at_random), actions), np.float32) < density

    played = 1 / np.sum(episodes.weights**2)  # The effective number of episodes.
    is_own = kinds < VISITED * min(played / problem.dataset.class_sizes.sum(), 0.8) ** 0.5
    index = np.where(
        is_own, episodes.index[picked], Draws(problem.class_weights[train.labels], seed)(1, count)
    )
    rows = Rows(
        train.cells[index],
        train.labels[index],
        index,
        values=None if train.values is None else train.values[index],
    )
    if problem.dataset.store is not None:
        _read_from_store(problem, rows, np.flatnonzero(~is_own), seed)
    return States(rows, problem.known(rows.cells, wanted))


def _read_from_store(
    problem: Problem, rows: Rows, places: Int[np.ndarray, " n"], seed: tuple[int, ...]
) -> None:
    """Put rows from disk at those `places`. Of a number, the store has only the range."""
    assert problem.dataset.store is not None
    cells, labels = StoredDraws(problem.dataset.store, problem.class_weights, seed).read(2, len(places))
    places, cells, labels = (each[labels != NO_LABEL] for each in (places, cells, labels))
    rows.cells[places], rows.labels[places] = cells, labels
    if (scale := problem.dataset.schema.scale) and rows.values is not None:
        rows.values[places] = scale.ranges.means[labels]

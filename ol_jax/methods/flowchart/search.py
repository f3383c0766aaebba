"""The best tree of each size that keeps a budget.

A greedy tree spends its budget on whatever tells most at first. So near the root several questions are each
followed to the end, and dynamic programming then shares the leaves among the branches.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ol_jax.core.rollout import NO_ACTION
from ol_jax.inference.model import Cells
from ol_jax.methods.flowchart.purse import Purse
from ol_jax.methods.flowchart.questions import Loss, Questions, Sums
from ol_jax.methods.flowchart.tree import NO, UNAVAILABLE, YES, Question

LEAF_COST, BUDGET_COST = 0.0007, 0.003
"""A leaf, and spending the whole budget on every row, must each save this share of what is at stake."""

Index = Int[np.ndarray, " some"]


class Node(NamedTuple):
    spent: int
    action: int = NO_ACTION
    question: Question = Question(0)
    children: tuple[tuple[int, "Node"], ...] = ()
    """Each with its branch."""


class Option(NamedTuple):
    """Some branches, or one whole tree as the only one."""

    leaves: int
    loss: float
    children: tuple[tuple[int, Node], ...] = ()


@dataclass(frozen=True)
class Search:
    """The rows that trees are grown on, and the terms of their growth.

    Args:
        lacks: the actions that each row cannot have.
        widths: how many questions are followed at each depth. No path asks more than there are of these.
    """

    questions: Questions
    loss: Loss
    cells: Cells
    lacks: Bool[np.ndarray, "rows actions"]
    budget: int
    at_stake: float
    widths: Sequence[int]

    def trees(self, purse: Purse, most: int) -> list[Option]:
        """From the smallest, with up to `most` leaves. Each has less loss than those before it."""
        return self._grown(np.arange(len(self.cells)), purse, 0, most, YES)

    def _grown(
        self,
        rows: Index,
        purse: Purse,
        depth: int,
        most: int,
        branch: int,
        barred: frozenset[int] = frozenset(),
        so_far: Sums | None = None,
    ) -> list[Option]:
        """An `UNAVAILABLE` branch needs no leaf, as the answer `so_far` stands until something is bought."""
        sums, leaf = self.questions.sums[rows].sum(0), Node(purse.spent)
        if so_far is None:
            options = [Option(1, float(self.loss(sums)) + LEAF_COST * self.at_stake, ((branch, leaf),))]
        else:
            options = [Option(0, float(self.loss(sums, so_far)))]
        if most < 2 or depth >= len(self.widths) or not len(rows):
            return options
        for question, steps in self._candidates(rows, purse, depth, barred, must_buy=so_far is not None):
            found = self._asked(rows, purse, depth, most, barred, so_far, question, steps)
            options += [own._replace(children=((branch, own.children[0][1]),)) for own in found]
        return _frontier(options)

    def _candidates(
        self, rows: Index, purse: Purse, depth: int, barred: frozenset[int], must_buy: bool
    ) -> list[tuple[Question, tuple[int, ...]]]:
        """In turn those that gain most for their price, and those that gain most, with what they must buy."""
        (gains, question), left = self.questions.best(rows), self.budget - purse.spent
        found = {}
        for column in np.argsort(gains)[np.sum(gains <= LEAF_COST * self.at_stake / 2) :].tolist():
            for steps, price in purse.ways(feature := int(self.questions.features[column])):
                if price <= left and barred.isdisjoint(steps) and (steps or not must_buy):
                    found[feature, steps] = column, gains[column], price / max(left, 1)
        thrifty = sorted(found, key=lambda key: -found[key][1] / (0.5 + found[key][2]))
        greedy = sorted(found, key=lambda key: (-found[key][1], found[key][2]))
        cheap = sorted(found, key=lambda key: -found[key][1] / (0.05 + found[key][2]))
        picked = [*dict.fromkeys(chain(*zip(thrifty, greedy, cheap, strict=True)))][: self.widths[depth]]
        return [(question(found[key][0]), key[1]) for key in picked]

    def _asked(
        self,
        rows: Index,
        purse: Purse,
        depth: int,
        most: int,
        barred: frozenset[int],
        so_far: Sums | None,
        question: Question,
        steps: tuple[int, ...],
    ) -> list[Option]:
        """The trees that begin by buying these `steps`. Each but the last is a node that asks nothing."""
        action, after = (
            (steps[0], purse.after(steps[0])) if steps else (int(purse.source[question.feature]), purse)
        )
        so_far = self.questions.sums[rows].sum(0) if so_far is None else so_far
        is_lacking = self.lacks[rows, action] & (action != NO_ACTION)
        rows, lacking = rows[~is_lacking], rows[is_lacking]
        if len(steps) > 1:
            own = Question(int(np.argmax(after.source == action)))
            parts = [self._asked(rows, after, depth, most, barred, None, question, steps[1:])]
        else:
            own, is_yes = question, _answers(question, self.cells[rows, question.feature])
            parts = [
                self._grown(rows[side], after, depth + 1, most - 1, branch, barred)
                for branch, side in ((YES, is_yes), (NO, ~is_yes))
            ]
        if len(lacking):
            room = (most - 2) * bool(steps)
            parts.append(self._grown(lacking, purse, depth + 1, room, UNAVAILABLE, barred | {action}, so_far))
        share = len(rows) / len(self.cells) * (after.spent - purse.spent) / max(self.budget, 1)
        options = [Option(0, BUDGET_COST * self.at_stake * share)]
        for part in parts:
            options = _frontier(
                Option(one.leaves + other.leaves, one.loss + other.loss, one.children + other.children)
                for one in options
                for other in part
                if one.leaves + other.leaves <= most
            )
        return [
            each._replace(children=((YES, Node(purse.spent, action, own, each.children)),))
            for each in options
        ]


def _answers(question: Question, cells: Cells) -> Bool[np.ndarray, " rows"]:
    if question.categories:
        is_yes = np.isin(cells, question.categories)
    else:
        is_yes = cells > question.threshold if question.is_strict else cells >= question.threshold
    return np.where(np.isnan(cells), question.if_empty, is_yes)


def _frontier(options: Iterable[Option]) -> list[Option]:
    kept: list[Option] = []
    for option in sorted(options, key=lambda own: own[:2]):
        if not kept or option.loss < kept[-1].loss:
            kept.append(option)
    return kept

"""From a trained model to a flowchart: rows that it labels, the search, the size, and each node's answer."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import entr

from ol_jax.core.prices import actions_with_any
from ol_jax.data.dataset import Dataset
from ol_jax.data.levels import levels_of
from ol_jax.data.scale import HANDFUL
from ol_jax.data.schema import NO_LABEL, Feature, Rows
from ol_jax.errors import NoRows
from ol_jax.inference.model import Cells, Model
from ol_jax.inference.summary import draw_summary
from ol_jax.methods.flowchart.purse import Purse
from ol_jax.methods.flowchart.questions import TINY, Loss, Questions, Sums
from ol_jax.methods.flowchart.search import LEAF_COST, Node, Search
from ol_jax.methods.flowchart.tree import ROOT, UNAVAILABLE, Question, Tree

MIN_ROWS, MIN_STAND_INS = 2 * HANDFUL, 8 * HANDFUL
"""The fewest in a leaf. Several stand-ins are drawn for each row of a small table."""
MAX_FEATURES = 32
SMALL_TABLE = 2000
"""With fewer rows than this, made-up ones are added."""
OUTCOME_SHARE = 0.5
"""The weight of a real row's own label in its target. The rest is the teacher's probabilities."""
TEACHER_ROWS = 20
"""In a node's answer, the teacher counts as much as this many outcomes."""
TRAINING_ROWS = 100
"""In the choice of size, the training loss counts as much as this many validation rows."""


class Effort(NamedTuple):
    rows: int
    draws: int
    """Of made-up rows, for the smallest table."""
    widths: Sequence[int]
    """As in `Search`."""


THOROUGH, QUICK = Effort(10_000, 4, (5, 3, 2, 1, 1, 1)), Effort(2000, 1, (2, 1, 1, 1, 1))


class Lesson(NamedTuple):
    """Rows with the teacher's probabilities. One that was made up has `NO_LABEL`."""

    cells: Cells
    labels: Int[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]
    probs: Float[np.ndarray, "rows classes"]
    lacks: Bool[np.ndarray, "rows actions"]

    @property
    def is_real(self) -> Bool[np.ndarray, " rows"]:
        return self.labels != NO_LABEL

    @property
    def outcomes(self) -> Float[np.ndarray, "rows classes"]:
        return (self.labels[:, None] == np.arange(self.probs.shape[1])).astype(float)

    @property
    def masses(self) -> Float[np.ndarray, "rows classes"]:
        own = OUTCOME_SHARE * self.is_real[:, None]
        return self.weights[:, None] * (own * self.outcomes + (1 - own) * self.probs)


def fit_tree(
    teacher: Model, dataset: Dataset | None, budget: float | None, max_leaves: int, effort: Effort = THOROUGH
) -> Tree:
    """The `dataset` must hold no row that is kept apart. Without one, the teacher's stand-ins serve."""
    prices, loss = teacher.prices, Loss(teacher)
    units = min(prices.budget(budget), prices.units(prices.total))
    lesson, judges = _lessons(teacher, dataset, effort)
    sums, at_stake = loss.sums(lesson.masses, lesson.is_real), loss.at_stake(lesson.masses)
    questions = Questions(
        _features(teacher, lesson, sums, budget),
        lesson.cells,
        lesson.lacks[:, prices.on_host.action_of],
        sums,
        loss,
        MIN_ROWS if dataset else MIN_STAND_INS,
    )
    search = Search(questions, loss, lesson.cells, lesson.lacks, units, at_stake, effort.widths)
    options = search.trees(Purse(prices).settled, max_leaves)
    trees = [_answering(_as_arrays(own.children[0][1], units), lesson, teacher) for own in options]
    scores = TRAINING_ROWS * np.array([own.loss for own in options]) / at_stake
    if judges is not None:
        held, scale = loss.sums(judges.masses), lesson.weights.sum() / judges.weights.sum() / at_stake
        for number, (tree, option) in enumerate(zip(trees, options, strict=True)):
            answers = loss.sums(tree.answers / teacher.class_weights)[tree.ends(judges.cells, judges.lacks)]
            scores[number] += len(held) * (scale * loss(held, answers).sum() + LEAF_COST * option.leaves)
    is_priced = teacher.own_error_costs is not None
    return trees[int(scores.argmin())]._replace(error_costs=teacher.error_costs if is_priced else None)


def stump(probs: Float[np.ndarray, " classes"]) -> Tree:
    """A flowchart that asks nothing."""
    return _as_arrays(Node(0), 0)._replace(answers=probs[None].astype(np.float32))


def _lessons(teacher: Model, dataset: Dataset | None, effort: Effort) -> tuple[Lesson, Lesson | None]:
    """To grow trees on, and to choose one of them by."""
    if dataset is None:
        if teacher.summary is None:
            raise NoRows(
                "A flowchart is fitted to rows, and this model has neither its own nor stand-ins for them. "
                "Make it from the model as it was fitted to a table, or from that model's run."
            )
        rows = teacher.summary.validation
        return _lesson(teacher, rows, np.ones(len(rows))), None
    rows, weights = _sample(dataset.train, dataset.class_sizes, effort.rows)
    if (size := dataset.class_sizes.sum()) < SMALL_TABLE:
        cells = _made_up(dataset, math.ceil(effort.draws * (1 - size / SMALL_TABLE)))
        made = Rows(cells, np.full(len(cells), NO_LABEL, np.int32), np.full(len(cells), ""))
        weight = min(SMALL_TABLE - size, len(made)) / len(made)
        rows, weights = Rows.concatenate([rows, made]), np.append(weights, np.full(len(made), weight))
    judging = _sample(
        dataset.validation, dataset.validation.class_sizes(len(dataset.class_sizes)), effort.rows
    )
    return _lesson(teacher, rows, weights), _lesson(teacher, *judging) if len(judging[0]) else None


def _made_up(dataset: Dataset, draws: int) -> Cells:
    """Stand-ins for the training rows alone. Each order of those gives another draw."""
    orders = (np.random.default_rng(draw).permutation(len(dataset.train)) for draw in range(draws))
    tables = (
        replace(dataset, train=dataset.train.take(own), validation=dataset.train.take([])) for own in orders
    )
    return np.concatenate([draw_summary(table).past for table in tables])


def _sample(
    rows: Rows, sizes: Int[np.ndarray, " classes"], most: int
) -> tuple[Rows, Float[np.ndarray, " rows"]]:
    """Labelled rows, thinned only in the commonest classes, and the weights that give back these `sizes`."""
    counts = rows.class_sizes(len(sizes))
    cap = int(counts.max())
    while np.minimum(counts, cap).sum() > most and cap > 1:
        cap = int(0.95 * cap)
    shuffled = np.random.default_rng(0).permutation(len(rows))
    kept = rows.take(
        np.concatenate([shuffled[rows.labels[shuffled] == own][:cap] for own in range(len(sizes))])
    )
    return kept, sizes[kept.labels] / np.minimum(counts, cap)[kept.labels]


def _lesson(teacher: Model, rows: Rows, weights: Float[np.ndarray, " rows"]) -> Lesson:
    """The teacher sees whole rows, so that a tree is free to find its own way within the budget."""
    prices, cells = teacher.prices.on_host, rows.cells
    lacks = (
        ~actions_with_any(prices, ~np.isnan(cells)) & (prices.full > 0) & (teacher.settings.gaps != "charged")
    )
    known = teacher.known_without_limit(cells)
    probs = teacher.probs(cells, ~np.isnan(cells) if known is None else known)
    return Lesson(cells, rows.labels, weights, probs.astype(float), lacks)


def _features(teacher: Model, lesson: Lesson, sums: Sums, budget: float | None) -> dict[int, Feature]:
    """Of a wide table, those that tell most alone, with a preference for what the teacher buys."""
    features = dict(enumerate(teacher.schema.features))
    if len(features) <= MAX_FEATURES:
        return features
    some = np.random.default_rng(0).permutation(len(sums))[:1000]
    use = teacher.known(teacher.buy(lesson.cells[some[:256]], budget).purchases).mean(0)
    weights, targets = sums[some, 1], sums[some, 2:]
    targets = targets - weights[:, None] * targets.sum(0) / weights.sum()

    def merit(number: int) -> float:
        places, names = levels_of(features[number], lesson.cells[some, number])
        levels = np.eye(len(names))[places].T
        return float(
            np.sum((levels @ targets) ** 2 / (levels @ weights + TINY)[:, None]) * (use[number] + 0.01)
        )

    return {number: features[number] for number in sorted(features, key=merit)[-MAX_FEATURES:]}


def _as_arrays(root: Node, budget: int) -> Tree:
    """With no answers yet."""
    nodes: list[tuple[int, int, Node]] = []

    def add(parent: int, branch: int, node: Node) -> None:
        number = len(nodes)
        nodes.append((parent, branch, node))
        for child in node.children:
            add(number, *child)

    add(0, ROOT, root)
    questions: list[Question] = [node.question for *_, node in nodes]
    parent, branch, action, spent = np.array(
        [(*link, own.action, own.spent) for *link, own in nodes], np.int32
    ).T
    path = np.eye(len(nodes), dtype=bool)
    for number in range(1, len(nodes)):
        path[number] |= path[parent[number]]
    codes = range(1 + max(max(own.categories, default=0) for own in questions))
    zeros = np.zeros(len(nodes), np.float32)
    return Tree(
        parent,
        branch,
        path,
        action,
        spent,
        feature=np.array([own.feature for own in questions], np.int32),
        threshold=np.array([own.threshold for own in questions], np.float32),
        is_strict=np.array([own.is_strict for own in questions]),
        categories=np.array([[code in own.categories for code in codes] for own in questions]),
        if_empty=np.array([own.if_empty for own in questions]),
        answers=zeros[:, None],
        worth=zeros,
        share=zeros + 1,
        budget=np.int32(budget),
    )


def _answering(tree: Tree, lesson: Lesson, teacher: Model) -> Tree:
    """Each node answers with the outcomes of its real rows, drawn towards the teacher's probabilities."""
    ends = tree.ends(lesson.cells, lesson.lacks)
    visits = tree.path[ends].T * lesson.weights
    real, counts = visits * lesson.is_real, tree.path[ends[lesson.is_real]].sum(0)[:, None]
    answers = counts * _shares(real @ lesson.outcomes) + TEACHER_ROWS * _shares(visits @ lesson.probs + TINY)
    answers = _shares(answers * teacher.class_weights)
    for node in np.flatnonzero(tree.branch == UNAVAILABLE):
        answers[node] = answers[tree.parent[node]]

    doubt, prices = entr(answers).sum(1), np.zeros(len(answers))
    np.maximum.at(prices, tree.parent, tree.spent - tree.spent[tree.parent])
    told, paid = doubt - _shares(visits) @ doubt[ends], _shares(visits) @ tree.spent[ends] - tree.spent
    worth = np.maximum(told * prices / np.maximum(np.maximum(paid, prices), 1), 1e-4)
    share = real.sum(1) / real[0].sum()
    return tree._replace(answers=np.float32(answers), worth=np.float32(worth), share=np.float32(share))


def _shares(masses: Float[np.ndarray, "sets parts"]) -> Float[np.ndarray, "sets parts"]:
    return masses / np.maximum(masses.sum(1, keepdims=True), TINY)

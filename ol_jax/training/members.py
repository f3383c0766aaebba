"""A member is one learner of a run: one fold, under one ratio of undersampling."""

import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from ol_jax.core.arrays import Arrays
from ol_jax.core.stage import Batch, DeviceRows, Given, HostStage, Stage, round_up
from ol_jax.data.dataset import Draws, row_weights, stored_rows
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.errors import InputError
from ol_jax.inference.held_out import folds_of
from ol_jax.methods.protocol import Method, Problem
from ol_jax.preprocessing.imbalance import rebalance

# Which rows a learner gets, and how they reach the device.

MAX_VALIDATION_ROWS = 16_384
WINDOW_CELLS = 2**22
"""A window holds this many cells, or the rows of one step if those are more."""


def as_taught(problem: Problem, learns_unlabelled: bool) -> Problem:
    """The problem of one fold, under the remedy for rare classes.

    The remedy comes after the fold is set aside, lest a synthetic row give one of its rows away. Rows that
    are left out stay in the table with a weight of 0, so that all learners share it.
    """
    dataset, settings = problem.dataset, problem.settings
    rows, (folds, is_first_half) = dataset.train, folds_of(dataset.train.labels, settings)
    chooses = folds == problem.fold
    if settings.cross_fit:  # Its own fold is to judge it, and so must not choose it.
        chooses = (folds == (problem.fold + 1) % settings.folds) & is_first_half
    is_held_out = chooses | (folds == problem.fold)
    numbered = replace(rows, ids=np.arange(len(rows)))
    taught, class_weights = rebalance(
        numbered.take(~is_held_out) if is_held_out.any() else numbered,
        dataset.schema,
        dataset.class_sizes,
        settings.balance,
        settings.ratio,
        problem.rng("remedy"),
    )
    real = min(len(taught), np.sum(~is_held_out))  # SMOTE's rows follow the others.
    weights = row_weights(taught.labels, class_weights) * (learns_unlabelled | (taught.labels != NO_LABEL))
    weights = np.append(np.bincount(taught.ids[:real], weights[:real], len(rows)), weights[real:])
    if real < len(taught):
        made = taught.take(slice(real, None))
        rows = Rows.concatenate([rows, replace(made, ids=rows.ids[made.ids])])
    validation = dataset.train.take(chooses) if settings.folds > 1 else dataset.validation
    return replace(problem, train=rows, weights=weights, validation=validation)


def resident(problem: Problem, most_cells: float) -> Problem:
    """With only as many training rows as the device can hold, and at least one of each class."""
    rows, most = problem.train, int(min(most_cells / problem.features, len(problem.train)))
    if most == len(rows):
        return problem
    shuffled = np.random.default_rng(0).permutation(len(rows))
    firsts = np.unique(rows.labels[shuffled], return_index=True)[1]
    kept = np.union1d(shuffled[:most], shuffled[firsts])
    sample = problem.once(("resident", id(rows), most), lambda: (rows, rows.take(kept)))[1]
    return replace(problem, train=sample, weights=problem.weights[kept])


def training_rows(problem: Problem) -> DeviceRows:
    batch = problem.once(
        ("train", id(problem.train)), lambda: (problem.train, _padded(problem, problem.train))
    )[1]
    return _indexed(problem, batch, problem.weights)


def validation_rows(problem: Problem, most_cells: float) -> DeviceRows:
    rows, most = problem.validation, int(np.clip(most_cells / problem.features, 512, MAX_VALIDATION_ROWS))

    def shuffled() -> tuple[Rows, Batch]:
        return rows, _padded(problem, rows.take(np.random.default_rng(0).permutation(len(rows))[:most]))

    batch = problem.once(("validation", id(rows)), shuffled)[1]
    return _indexed(problem, batch, problem.class_weights[batch.labels[: min(len(rows), most)]])


def window_size(problem: Problem, rows_a_step: int) -> tuple[int, int]:
    """Its rows, and the steps that it serves. Each row is then drawn about once."""
    steps = max(WINDOW_CELLS // (problem.features * rows_a_step), 1)
    return steps * rows_a_step, steps


def window_reader(problem: Problem, learns_unlabelled: bool) -> Callable[[tuple[int, ...], int], DeviceRows]:
    """Draws rows from the whole of a table that is on disk, or too large for the device, given a seed."""
    store, scale = problem.dataset.store, problem.dataset.schema.scale

    def read(seed: tuple[int, ...], count: int) -> DeviceRows:
        if store is None:
            rows = problem.train.take(Draws(problem.weights, seed)(0, count))
        else:  # Of a number, the store has only the range.
            cells, labels = stored_rows(store, problem.class_weights, learns_unlabelled, seed, count)
            rows = Rows(cells, labels, labels, values=None if scale is None else scale.ranges.means[labels])
        return _indexed(problem, _padded(problem, rows), np.ones(count))

    return read


def _padded(problem: Problem, rows: Rows) -> Batch:
    """The padding repeats the first rows, so that it is harmless to compute with."""
    index = np.arange(round_up(len(rows))) % len(rows)
    values = (
        None if problem.dataset.schema.scale is None else problem.standardised(np.asarray(rows.values)[index])
    )
    return Batch(rows.cells[index], rows.labels[index].astype(np.int32), values)


def _indexed(problem: Problem, batch: Batch, weights: Float[np.ndarray, " rows"]) -> DeviceRows:
    """All rows of a class that count at all must have the same weight."""
    weights, kinds = (
        np.pad(weights, (0, len(batch.labels) - len(weights))),
        batch.labels % (problem.classes + 1),
    )
    counts: Bool[np.ndarray, " rows"] = weights > 0
    shuffled = problem.rng("order").permutation(len(kinds))
    order = shuffled[np.argsort(np.where(counts, kinds, problem.classes + 1)[shuffled], kind="stable")]
    sizes, totals = (np.bincount(kinds, own, problem.classes + 1) for own in (counts, weights))
    cumulative = np.cumsum(totals)
    return DeviceRows(
        batch, np.float32(weights), np.int32(order), np.int32(sizes), np.float32(cumulative / cumulative[-1])
    )


# The learners.

FIRST, LAST = -1, -2
"""In place of a step's number, for the keys of `init` and `finish`."""

_reader = ThreadPoolExecutor(1, "rows")


class Standing(NamedTuple):
    """What stays the same through a member's stage."""

    seed: UInt32[Any, " 2"]
    train: DeviceRows
    validation: DeviceRows
    constants: Any

    def given(
        self, window: DeviceRows | None, step: Int[Array, ""] | int, steps: Int[Array, ""] | int
    ) -> Given:
        """Any two keys are independent, so none needs folding, which would add kernels to every program."""
        words = self.seed + np.arange(2, dtype=np.uint32) * jax.numpy.int32(step).astype(np.uint32)
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        return Given(key, step, steps, self.train, self.validation, window, self.constants)  # type: ignore[arg-type]


class Paused(NamedTuple):
    """A stage under way, as a checkpoint holds it."""

    stage: str
    step: int
    state: Arrays


class Member:
    def __init__(self, method: Method, problem: Problem, most_cells: float) -> None:
        whole = as_taught(problem, method.learns_unlabelled)
        self.problem = resident(whole, most_cells)
        self.stages = list(method.stages(self.problem))
        _check(method, self.stages)
        self.fitted: dict[str, Any] = {}
        """The result of each stage that has ended, on the host."""
        self.taken: dict[str, int] = {}
        """And the steps that it took."""
        self.paused: Paused | None = None

        self._rows = training_rows(self.problem), validation_rows(self.problem, most_cells)
        is_large = problem.dataset.store is not None or self.problem is not whole
        self._read = window_reader(whole, method.learns_unlabelled) if is_large else None
        self._windows: dict[tuple[str, int], Future[DeviceRows]] = {}

    def inputs(self, stage: Stage | HostStage) -> Standing:
        seed = self.problem.rng("stage", stage.name).integers(2**32, size=2, dtype=np.uint32)
        return Standing(seed, *self._rows, stage.constants)

    def steps_a_window(self, stage: Stage | HostStage) -> int | None:
        """None where all rows are on the device, or the stage draws none."""
        return window_size(self.problem, stage.rows)[1] if self._read and stage.rows else None

    def window(self, stage: Stage | HostStage, step: int) -> DeviceRows | None:
        """It depends on the step's number alone. The next one is read while this one is in use."""
        if (steps := self.steps_a_window(stage)) is None or (read := self._read) is None:
            return None
        rows, own = window_size(self.problem, stage.rows)[0], self.problem
        seed = own.settings.seed, own.fold, zlib.crc32(stage.name.encode())
        numbers = [
            step // steps,
            *[step // steps + 1] * ((step // steps + 1) * steps < getattr(stage, "steps", 0)),
        ]
        self._windows = {
            (stage.name, number): self._windows.get((stage.name, number))
            or _reader.submit(read, (*seed, number), rows)
            for number in numbers
        }
        return self._windows[stage.name, numbers[0]].result()


def needed(stage: Stage | HostStage, result_of: Callable[[str], Any]) -> list[Any]:
    """The arguments that a stage takes from earlier ones."""

    def part(need: str) -> Any:
        name, _, field = need.partition(".")
        result = result_of(name)
        return (
            result
            if not field
            else result[field]
            if isinstance(result, Mapping)
            else attrgetter(field)(result)
        )

    return [need and part(need) for need in stage.needs]


def _check(method: Method, stages: list[Stage | HostStage]) -> None:
    names: list[str] = []
    for stage in stages:
        if not isinstance(stage, Stage | HostStage):
            raise InputError(
                f"The method {method.name} gives {stage!r} among its stages. Give only Stage or HostStage."
            )
        if stage.name in names or not stage.name.isidentifier():
            raise InputError(
                f"The method {method.name} has a stage {stage.name!r}. Name each by one word of its own."
            )
        if unknown := [need for need in stage.needs if need and need.partition(".")[0] not in names]:
            raise InputError(
                f"The stage {stage.name} of {method.name} needs {unknown[0]!r}, which no earlier stage gives."
            )
        names.append(stage.name)

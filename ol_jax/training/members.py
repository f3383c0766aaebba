"""A member is one learner of a run: one fold, under one ratio of undersampling."""

import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from operator import attrgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, UInt32

from ol_jax.core.arrays import Arrays
from ol_jax.core.stage import DeviceRows, Given, HostStage, Stage
from ol_jax.errors import InputError
from ol_jax.methods.protocol import Method, Problem
from ol_jax.training.rows import (
    as_taught,
    resident,
    training_rows,
    validation_rows,
    window_reader,
    window_size,
)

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

"""A fit's programs and the shapes of its results, worked out before anything runs."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any, Self

import jax

from ol_jax.core.backend import compiling_for, usable_cores
from ol_jax.core.stage import HostStage, Stage
from ol_jax.training.devices import Devices, spans_hosts
from ol_jax.training.members import Member
from ol_jax.training.programs import Group, program_of


def groups_of(
    members: Sequence[Member],
    index: int,
    devices: Devices,
    slots: int,
    result_of: Callable[[Member, str], Any],
) -> list[Group]:
    """Those of the `members` whose stage at this place runs on the device, with like ones together."""
    alike: dict[Hashable, list[Member]] = defaultdict(list)
    for member in members:
        if index < len(member.stages) and isinstance(stage := member.stages[index], Stage):
            steps = min(
                stage.steps, dict(member.problem.settings.stage_steps or ()).get(stage.name, stage.steps)
            )
            place = member.paused and member.paused.step, id(member) if spans_hosts(devices) else None
            alike[steps, place, program_of(member, stage, partial(result_of, member))].append(member)
    return [Group(own, index, key[0], devices, slots * (len(alike) == 1)) for key, own in alike.items()]  # type: ignore[index]


def outline(
    members: Sequence[Member],
    devices: Devices,
    slots: int = 0,
    shapes: dict[tuple[Member, str], Any] | None = None,
) -> Iterator[tuple[int, Group, list[jax.stages.Traced]]]:
    """Each group with its programs, stage after stage, up to one that needs a host stage with no blank.

    The `shapes` of every member's results are filled in on the way.
    """
    shapes = {} if shapes is None else shapes
    for index in range(max(len(member.stages) for member in members)):
        for member in members:
            for stage in member.stages[index : index + 1]:
                if isinstance(stage, HostStage) and stage.blank is not None:
                    shapes[member, stage.name] = stage.blank
        try:
            groups = groups_of(members, index, devices, slots, lambda *key: shapes[key])
        except KeyError:
            return
        for group in groups:
            programs = group.traced(lambda *key: shapes[key])
            shapes.update({(each, each.stages[index].name): group.result(programs) for each in group.members})
            yield index, group, programs


def bytes_a_device(members: Sequence[Member], devices: Devices) -> int:
    """The most that any stage takes, as the compiler counts it. Training then uses the same compilations."""
    used: list[Any] = [
        each.lower().compile().memory_analysis()
        for _, _, programs in outline(members, devices)
        for each in programs
    ]
    return max(
        (each.argument_size_in_bytes + each.output_size_in_bytes + each.temp_size_in_bytes for each in used),
        default=0,
    )


class Compiler:
    """Compiles the stages to come, in threads, while earlier ones run. JAX's own cache hands them over.

    It keeps as many stages ahead as there are cores. On few, that leaves the last programs to a time when a
    core is idle, as beside a host stage.

    It only saves time: what it misses, or fails on, is compiled again when it is called, and fails there.
    """

    def __init__(self, members: Sequence[Member], first: int, devices: Devices, slots: int) -> None:
        self._pool, self._is_over = (
            ThreadPoolExecutor(1 + min(usable_cores(), 8), "compiler"),
            threading.Event(),
        )
        self._stages: list[Future[list[Future[Any]]]] = [
            Future() for _ in range(max(len(each.stages) for each in members))
        ]
        self._turns = threading.Semaphore(0)
        self._allowed = 0
        self._arguments = members, first, devices, slots, compiling_for.value

    def __enter__(self) -> Self:
        self._pool.submit(self._compile, *self._arguments)
        return self

    def __exit__(self, *error: object) -> None:
        self._is_over.set()
        self._turns.release(len(self._stages) + 1)
        self._pool.shutdown(wait=False, cancel_futures=True)

    def reaches(self, index: int) -> None:
        """Training has come to the stage at this place."""
        while self._allowed <= index + usable_cores():
            self._allowed += 1
            self._turns.release()

    def is_ready(self, index: int, seconds: float) -> bool:
        stage = self._stages[index]
        return not wait([stage], seconds).not_done and not wait(stage.result(), seconds).not_done

    def _compile(
        self, members: Sequence[Member], first: int, devices: Devices, slots: int, platform: Any
    ) -> None:
        compiling: dict[Hashable, Future[Any]] = {}
        begun = 0
        found: dict[int, list[Future[Any]]] = defaultdict(list)

        def announce(stages: Sequence[Future[list[Future[Any]]]]) -> None:
            for index, stage in enumerate(stages):
                if not stage.done():
                    stage.set_result(found[index])

        # Where one member's rows are divided, the compiler chooses the places of what comes out of a program.
        is_foreseen = len(devices) == 1 or (max(len(members), slots) > 1 and not spans_hosts(devices))
        with suppress(Exception), compiling_for(platform):
            for index, group, programs in outline(members, devices, slots) if is_foreseen else ():
                announce(self._stages[:index])
                while begun <= index:
                    begun += self._turns.acquire()
                if self._is_over.is_set():
                    break
                for program in programs if index >= first else ():
                    if (key := program.jaxpr) not in compiling:
                        compiling[key] = self._pool.submit(program.lower().compile)
                    found[index].append(compiling[key])
                if len(group.members) == len(members):
                    announce(self._stages[: index + 1])
        announce(self._stages)

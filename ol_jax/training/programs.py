"""A stage as three compiled programs, for one member or for many that are alike."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.arrays import filled
from ol_jax.core.backend import Effort, Program, platform
from ol_jax.core.stage import Stage
from ol_jax.core.tiles import replicated
from ol_jax.training.devices import MEMBERS, Devices, Placement, shapes_of
from ol_jax.training.members import FIRST, LAST, Member, Standing, needed

MAX_CHUNK = 256
"""The most steps in one call."""
LANES = "lanes"


class Stacking(NamedTuple):
    """How stacked members hand their `Standing` to a program. The rows that they share are not stacked."""

    placement: Placement
    structure: Any


class Chunk(NamedTuple):
    """What some steps of a member came to."""

    end: Int[Any, ""]
    """The number of the next step."""
    is_done: Bool[Any, ""]
    metrics: dict[str, Float[Any, " most"]]
    """From the chunk's first step on."""


def _for_members(function: Callable[..., Any], layout: Stacking | None, inputs: Any, *own: Any) -> Any:
    """`function(inputs, *own)` for every member.

    An accelerator takes them as one `vmap`, which launches each kernel once. A CPU takes them in turn inside
    the program, so that its products stay in cache and a member that is done costs nothing.
    """
    if layout is None:
        return function(inputs, *own)

    def some(shared: list[Any], stacked: Any) -> Any:
        def one(member: Any) -> Any:
            leaves = [each if mine is None else mine for each, mine in zip(shared, member[0], strict=True)]
            return function(layout.structure.unflatten(leaves), *member[1])

        return jax.lax.map(one, stacked) if platform() == "cpu" else jax.vmap(one, axis_name=LANES)(stacked)

    if (mesh := layout.placement.mesh) is not None:
        each = PartitionSpec(MEMBERS)
        some = jax.shard_map(
            some, mesh=mesh, in_specs=(PartitionSpec(), each), out_specs=each, check_vma=False
        )
    return some(inputs[0], (inputs[1], own))


def _settled(tree: Any, arrange: Callable[[Any], Any] | None = None) -> Any:
    """With firm types and places, so that the state that comes out of a program needs no other."""
    firm = jax.tree.map(
        lambda leaf: jnp.asarray(leaf, jax.typeof(leaf).dtype) if jax.typeof(leaf).weak_type else leaf, tree
    )
    return (arrange or replicated)(firm)


def _init(
    functions: tuple[Any, Any],
    layout: Stacking | None,
    inputs: Any,
    window: Any,
    needs: list[Any],
    steps: Array,
) -> Any:
    init, arrange = functions

    def member(inputs: Standing, window: Any, needs: list[Any]) -> Any:
        return _settled(jax.jit(init)(inputs.given(window, FIRST, steps), *needs), arrange)

    return _for_members(member, layout, inputs, window, needs)


def _advance(
    functions: tuple[Any, Any, Any],
    layout: Stacking | None,
    inputs: Any,
    window: Any,
    state: Any,
    span: Int[Array, " 3"],
) -> tuple[Any, Chunk]:
    """The steps from `start` up to `stop`, or until the member is done."""
    (step, done, arrange), (start, stop, steps) = functions, span
    step, is_lane = jax.jit(step), layout is not None and platform() != "cpu"

    def member(inputs: Standing, window: Any, state: Any) -> tuple[Any, Chunk]:
        def goes_on(now: tuple[Array, Any, Chunk]) -> Bool[Array, ""]:
            # Lanes share the step's number, so that a choice which depends on it stays a branch.
            is_done = jax.lax.pmin(jnp.int32(now[2].is_done), LANES) > 0 if is_lane else now[2].is_done
            return (now[0] < stop) & ~is_done

        def advance(now: tuple[Array, Any, Chunk]) -> tuple[Array, Any, Chunk]:
            number, state, chunk = now
            new, figures = step(inputs.given(window, number, steps), state)
            metrics = {name: row.at[number - start].set(figures[name]) for name, row in chunk.metrics.items()}
            after = _settled(new, arrange), Chunk(number + 1, is_over(new), metrics)
            if is_lane and done is not None:
                after = jax.tree.map(partial(jnp.where, chunk.is_done), (state, chunk), after)
            return number + 1, *after

        def is_over(state: Any) -> Bool[Array, ""]:
            return jnp.bool(False if done is None else done(state))

        names = jax.eval_shape(step, inputs.given(window, start, steps), state)[1]
        chunk = Chunk(start, is_over(state), {name: jnp.zeros(MAX_CHUNK) for name in names})
        _, state, chunk = jax.lax.while_loop(goes_on, advance, (start, state, chunk))
        return _settled(state, arrange), replicated(chunk)

    return _for_members(member, layout, inputs, window, state)


def _finish(finish: Any, layout: Stacking | None, inputs: Any, window: Any, state: Any, steps: Array) -> Any:
    def member(inputs: Standing, window: Any, state: Any) -> Any:
        return _settled(jax.jit(finish)(inputs.given(window, LAST, steps), state))

    return _for_members(member, layout, inputs, window, state)


@cache
def _program(part: int, effort: Effort) -> Program[Any]:
    return Program((_init, _advance, _finish)[part], effort, static_argnums=(0, 1))


_arranged = Program(_settled, static_argnums=1)


def program_of(member: Member, stage: Stage, result_of: Callable[[str], Any]) -> Hashable:
    """Members that agree in this can be stacked: all that they differ in is traced."""
    leaves, structure = jax.tree.flatten((member.inputs(stage), needed(stage, result_of)))
    functions = stage.init, stage.step, stage.finish, stage.done, stage.arrange
    return functions, member.steps_a_window(stage), structure, tuple(shapes_of(leaves))


class Group:
    """The members that take a stage together, on these devices.

    Args:
        members: those whose `program_of` this stage is the same.
        index: the stage's place among each one's stages.
        steps: how many they take at the most.
        slots: the number of members to compile for, if a larger group has been compiled already.
    """

    def __init__(
        self, members: Sequence[Member], index: int, steps: int, devices: Devices, slots: int = 0
    ) -> None:
        self.members, self.steps, self.step = members, steps, 0
        self._stages: list[Any] = [member.stages[index] for member in members]
        self.stage: Stage = self._stages[0]
        self.placement = Placement.of(devices, max(len(members), slots))
        self.taken = np.zeros(len(members), int)
        self._init, self._advance, self._finish = map(_program, range(3), self.stage.efforts)
        self.is_done = False
        self._window_number: int | None = None

    @property
    def is_over(self) -> bool:
        return self.is_done or self.step >= self.steps

    @property
    def room(self) -> int:
        """The most steps that the next chunk may have."""
        lasts = self.members[0].steps_a_window(self.stage) or self.steps
        return min(self.steps - self.step, lasts - self.step % lasts, MAX_CHUNK)

    def traced(self, result_of: Callable[[Member, str], Any]) -> list[jax.stages.Traced]:
        """The programs of `start`, `advance` and `finish`. They need only the shapes of earlier results."""
        stage, place = self.stage, self.placement
        layout, inputs = self._placed_inputs(shapes_of)
        window = place.each([shapes_of(self.members[0].window(stage, 0))] * len(self.members))
        steps, span = place.whole(shapes_of((np.int32(0), np.zeros(3, np.int32))))
        needs = place.each(
            [shapes_of(needed(own, partial(result_of, member))) for member, own in self._pairs]
        )
        programs = [
            self._init.jitted.trace((stage.init, stage.arrange), layout, inputs, window, needs, steps)
        ]
        state = place.each([self._one(programs[0].out_info)] * len(self.members))
        if stage.step is not None:
            advance = self._advance.jitted
            programs.append(advance.trace(self._functions, layout, inputs, window, state, span))
        if stage.finish is not None:
            programs.append(self._finish.jitted.trace(stage.finish, layout, inputs, window, state, steps))
        return programs

    def result(self, programs: list[jax.stages.Traced]) -> Any:
        """The shapes of one member's."""
        return self._one(programs[-1 if self.stage.finish else 0].out_info)

    def start(self) -> None:
        """From the first step or, if the members were restored in the middle of this stage, from there."""
        place, stage, paused = self.placement, self.stage, [member.paused for member in self.members]
        self._layout, self._inputs = self._placed_inputs(lambda tree: tree)
        needs = place.each([needed(own, member.fitted.__getitem__) for member, own in self._pairs])
        self.step, self.is_done = max(each.step if each else 0 for each in paused), False
        arguments = (
            (stage.init, stage.arrange),
            self._layout,
            self._inputs,
            self._window(),
            needs,
            self._steps,
        )
        with place.active():
            if not self.step:
                self.state, self.taken[:] = self._init(*arguments), 0
                return
            blank = self._one(self._init.jitted.eval_shape(*arguments))
            state = place.each([filled(blank, each.state) for each in paused if each])
            self.state = _arranged(state, stage.arrange) if place.divides_rows else state
        self.taken[:] = [member.taken.pop(stage.name) for member in self.members]
        for member in self.members:
            member.paused = None

    def advance(self, count: int) -> None:
        """Set the device going. `wait` must follow."""
        span = self.placement.whole(np.array([self.step, self.step + count, self.steps], np.int32))
        arguments = self._functions, self._layout, self._inputs, self._window(), self.state, span
        with self.placement.active():
            self.state, self._chunk = self._advance(*arguments)
        self._span = self.step, self.step + count

    def wait(self) -> list[Chunk]:
        """Each member's, with only the figures of the steps that it took."""
        jax.block_until_ready(self.state)  # Or CPUs that share rows could mix up two programs' messages.
        chunks, (start, self.step) = self.placement.apart(self._chunk, len(self.members)), self._span
        self.taken = np.array(
            [each.end if each.end > start else old for each, old in zip(chunks, self.taken, strict=True)]
        )
        self.is_done = all(each.is_done for each in chunks)
        return [
            each._replace(metrics={name: row[: each.end - start] for name, row in each.metrics.items()})
            for each in chunks
        ]

    def finish(self) -> Any:
        """The members' results as they stand, still on the device."""
        if self.stage.finish is None:
            return self.state
        window = self._window(max(self.step - 1, 0))
        with self.placement.active():
            results = self._finish(
                self.stage.finish, self._layout, self._inputs, window, self.state, self._steps
            )
        return jax.block_until_ready(results) if self.placement.divides_rows else results

    @property
    def _pairs(self) -> list[tuple[Member, Stage]]:
        return list(zip(self.members, self._stages, strict=True))

    @property
    def _functions(self) -> tuple[Any, Any, Any]:
        return self.stage.step, self.stage.done, self.stage.arrange

    @property
    def _steps(self) -> Any:
        return self.placement.whole(np.int32(self.steps))

    def _one(self, shapes: Any) -> Any:
        skipped = self.placement.slots is not None
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[skipped:], leaf.dtype), shapes)

    def _window(self, step: int | None = None) -> Any:
        step, lasts = self.step if step is None else step, self.members[0].steps_a_window(self.stage)
        if (number := step // lasts if lasts else 0) != self._window_number:
            self._rows = self.placement.each([member.window(own, step) for member, own in self._pairs])
            self._window_number = number
        return self._rows

    def _placed_inputs(self, form: Callable[[Any], Any]) -> tuple[Stacking | None, Any]:
        place, inputs = self.placement, [member.inputs(own) for member, own in self._pairs]
        if place.slots is None:
            return None, place.whole(form(inputs[0]))
        tables = {id(leaf) for leaf in jax.tree.leaves((inputs[0].train.rows, inputs[0].validation.rows))}
        shared, own = [], []
        for leaves in zip(*map(jax.tree.leaves, inputs), strict=True):
            is_shared = id(leaves[0]) in tables and all(leaf is leaves[0] for leaf in leaves)
            shared.append(place.whole(form(leaves[0])) if is_shared else None)
            own.append(None if is_shared else place.each(form(leaves)))
        return Stacking(place, jax.tree.structure(inputs[0])), (shared, own)

"""Members that take their rounds as one `vmap`, so that each kernel is launched once for all of them."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from ol_jax.core.backend import Program
from ol_jax.core.sharding import AXIS, ROWS
from ol_jax.methods.opportunistic import learner as core
from ol_jax.methods.opportunistic.learner import LearnerState, RoundInfo
from ol_jax.training.devices import Devices
from ol_jax.training.members import Member


@partial(Program, runs_long=True, static_argnames="mesh", donate_argnums=1)
def _rounds(*arguments: Any, mesh: Mesh) -> tuple[LearnerState, RoundInfo]:
    """Each device takes some of the members, so they never talk."""
    each = jax.shard_map(
        jax.vmap(core.train_round), mesh=mesh, in_specs=ROWS, out_specs=ROWS, check_vma=False
    )
    return each(*arguments)


class Stack:
    """The members must differ only in what is traced.

    Args:
        slots: the number of members to compile for, if a larger stack has been compiled already.
    """

    def __init__(self, members: Sequence[Member], devices: Devices, slots: int = 0) -> None:
        self._members, self._mesh = members, Mesh(devices, (AXIS,))
        slots = max(slots, len(members))
        self._slots = slots + -slots % self._mesh.size
        self._sharding = NamedSharding(self._mesh, ROWS)
        self.is_loaded = False

    def step(self, round: int, states: Callable[[], Sequence[LearnerState]]) -> list[RoundInfo]:
        """`states` is asked for only if none are loaded."""
        if not self.is_loaded:
            self._learners = self._stacked([member.learner for member in self._members])
            self._state, self._next_rows, self.is_loaded = self._stacked(states()), self._rows(round), True
        self._state, infos = _rounds(self._learners, self._state, *self._next_rows, mesh=self._mesh)
        self._next_rows = self._rows(round + 1)  # While the device works.
        return self._unstacked(infos)

    def states(self) -> list[LearnerState]:
        """Copies, on the host."""
        return self._unstacked(self._state)

    def traced(self) -> jax.stages.Traced:
        """The program that `step` runs."""
        shapes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(
                (self._slots, *leaf.shape), leaf.dtype, sharding=self._sharding
            ),
            self._members[0].round_shapes(),
        )
        return _rounds.jitted.trace(*shapes, mesh=self._mesh)

    def _rows(self, round: int) -> Any:
        return self._stacked([member.batch(round) for member in self._members])

    def _stacked(self, trees: Sequence[Any]) -> Any:
        """Spare slots repeat the last member."""

        def stack(*leaves: Any) -> Any:
            if jax.dtypes.issubdtype(getattr(leaves[0], "dtype", float), jax.dtypes.prng_key):
                return jax.random.wrap_key_data(stack(*map(jax.random.key_data, leaves)))
            return np.stack(leaves)

        padded = [*trees, *[trees[-1]] * (self._slots - len(trees))]
        return jax.device_put(jax.tree.map(stack, *padded), self._sharding)

    def _unstacked(self, stacked: Any) -> list[Any]:
        on_host = jax.device_get(stacked)
        return [jax.tree.map(itemgetter(slot), on_host) for slot in range(len(self._members))]

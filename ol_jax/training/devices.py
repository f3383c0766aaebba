"""Where a learner's state lives: on one device, or over a mesh of them."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from ol_jax.core.backend import Program, platform
from ol_jax.core.sharding import AXIS, device_count, replicated, spread
from ol_jax.errors import InputError
from ol_jax.methods.opportunistic.learner import LearnerState

Tree = TypeVar("Tree")
Devices = Sequence[Any]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def first_devices(count: int | None, local: bool = False) -> Devices:
    """The first `count` devices of each process, or of just this one. Default: all."""
    if count is not None and not 1 <= count <= jax.local_device_count():
        raise InputError(f"--devices {count} cannot be had. JAX sees {jax.local_device_count()} here.")
    processes = [jax.process_index()] if local else range(jax.process_count())
    return [device for process in processes for device in jax.local_devices(process)[:count]]


class Placement:
    """Networks are whole on every device. The replay, a round's episodes and an update's rows are spread."""

    def __init__(self, devices: Devices | None = None) -> None:
        devices = jax.devices() if devices is None else devices
        self.mesh = Mesh(devices, (AXIS,)) if len(devices) > 1 else None

    def active(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.mesh is None else jax.set_mesh(self.mesh)

    def in_turn(self, result: Tree) -> Tree:
        """CPUs may start a program before the last has ended, and the two then mix up their messages."""
        return jax.block_until_ready(result) if self.mesh and platform() == "cpu" else result

    def placed(self, state: LearnerState) -> LearnerState:
        if self.mesh is None:
            return jax.device_put(state)
        with self.active():
            return self.in_turn(_arranged(jax.device_get(state)))

    def copied(self, tree: Tree) -> Tree:
        """A whole copy on one device of this process. Every process must ask at once."""
        with self.active():
            whole = self.in_turn(_copy(tree))
        return whole if self.mesh is None else jax.tree.map(lambda leaf: leaf.addressable_data(0), whole)


def arranged(state: LearnerState) -> LearnerState:
    episodes, is_even = state.replay.episodes, state.replay.capacity % device_count() == 0
    rest = replicated(state._replace(replay=state.replay._replace(episodes=None)))  # type: ignore[arg-type]
    return rest._replace(replay=rest.replay._replace(episodes=(spread if is_even else replicated)(episodes)))


_arranged = Program(arranged)
_copy = Program(lambda tree: replicated(jax.tree.map(jnp.copy, tree)))

"""Where a fit's arrays live: on one device, with its rows divided among several, or with its members."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self, TypeVar

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from ol_jax.core.arrays import is_key
from ol_jax.core.tiles import AXIS
from ol_jax.errors import InputError

Tree = TypeVar("Tree")
Devices = Sequence[Any]

MEMBERS = "members"
ROWS_SHARE = 0.25
"""Of a device's memory, the most that a table's rows may take."""


def first_devices(count: int | None, local: bool = False) -> Devices:
    """The first `count` devices of each process, or of just this one. Default: all."""
    if count is not None and not 1 <= count <= jax.local_device_count():
        raise InputError(f"--devices {count} cannot be had. JAX sees {jax.local_device_count()} here.")
    processes = [jax.process_index()] if local else range(jax.process_count())
    return [device for process in processes for device in jax.local_devices(process)[:count]]


def spans_hosts(devices: Devices) -> bool:
    return len({device.process_index for device in devices}) > 1


def room_for_cells() -> float:
    """How many cells of a table a device can hold. A CPU holds whatever is in memory."""
    stats = jax.local_devices()[0].memory_stats()
    return ROWS_SHARE * stats["bytes_limit"] / 4 if stats and "bytes_limit" in stats else math.inf


def free_bytes(devices: Devices) -> int:
    """What a batch may take of each device. The rest is for checks, copies and finishing."""
    if stats := devices[0].memory_stats():
        return int(0.7 * (stats["bytes_limit"] - stats["bytes_in_use"]))
    return psutil.virtual_memory().total // (4 * len(devices))


@dataclass(frozen=True)
class Placement:
    """One member divides its rows among the devices. Several are stacked, and divided themselves."""

    mesh: Mesh | None
    slots: int | None
    """The members that are stacked, with spare ones to fill the devices. None for one that is alone."""
    device: Any = None
    """The only one, if it is not JAX's default."""

    @classmethod
    def of(cls, devices: Devices, members: int) -> Self:
        mesh = Mesh(np.array(devices), (AXIS if members == 1 else MEMBERS,)) if len(devices) > 1 else None
        other = None if mesh or devices[0] == jax.local_devices()[0] else devices[0]
        return cls(mesh, None if members == 1 else members + -members % len(devices), other)

    @property
    def divides_rows(self) -> bool:
        return self.mesh is not None and self.slots is None

    def active(self) -> AbstractContextManager[Any]:
        return jax.set_mesh(self.mesh) if self.divides_rows else nullcontext()

    def whole(self, tree: Tree) -> Tree:
        """The same on every device."""
        return self._put(tree, PartitionSpec())

    def each(self, trees: Sequence[Tree]) -> Tree:
        """One for each member. Spare slots repeat the last."""
        if self.slots is None:
            return self.whole(trees[0])
        padded = [*trees, *[trees[-1]] * (self.slots - len(trees))]
        return self._put(jax.tree.map(_stacked, *padded), PartitionSpec(MEMBERS))

    def apart(self, tree: Tree, members: int) -> list[Tree]:
        """Each member's part, on the host. Where rows span hosts, every process must ask at once."""
        tree = jax.tree.map(_on_data(_fetched), tree)
        if self.slots is None:
            return [tree]
        return [jax.tree.map(_on_data(itemgetter((slot, ...))), tree) for slot in range(members)]

    def _put(self, tree: Tree, spec: PartitionSpec) -> Tree:
        """Shapes, which stand for arrays while a program is compiled ahead, are only marked."""
        alone = self.device and SingleDeviceSharding(self.device)
        sharding = alone if self.mesh is None else NamedSharding(self.mesh, spec)

        def put(leaf: Any) -> Any:
            if isinstance(leaf, jax.ShapeDtypeStruct):
                return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)
            if sharding is None:
                return jax.device_put(leaf if is_key(leaf) else np.asarray(leaf))
            return _on_data(
                lambda own: jax.make_array_from_callback(np.shape(own), sharding, np.asarray(own).__getitem__)
            )(leaf)

        return jax.tree.map(put, tree)


def shapes_of(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((own := jax.typeof(leaf)).shape, own.dtype), tree)


def _stacked(*leaves: Any) -> Any:
    if isinstance(leaves[0], jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct((len(leaves), *leaves[0].shape), leaves[0].dtype)
    return _on_data(lambda *own: np.stack(own))(*leaves)


def _fetched(leaf: jax.Array) -> np.ndarray:
    is_at_hand = leaf.is_fully_addressable or leaf.is_fully_replicated
    return np.asarray(leaf if is_at_hand else multihost_utils.process_allgather(leaf, tiled=True))


def _on_data(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` for random keys too, which NumPy cannot hold."""

    def call(*leaves: Any) -> Any:
        if not is_key(leaves[0]):
            return function(*leaves)
        return jax.random.wrap_key_data(function(*map(jax.random.key_data, leaves)))

    return call

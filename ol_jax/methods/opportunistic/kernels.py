"""Certainty over a round's states, by the kernel that the settings name."""

from collections.abc import Callable
from functools import partial

from jaxtyping import Array, Float

from ol_jax.core.backend import is_old_gpu, platform
from ol_jax.core.task import Classification, Task
from ol_jax.core.tiles import map_tiles
from ol_jax.methods.opportunistic.certainty import certainty, narrow, tiling
from ol_jax.methods.opportunistic.dropout import Bank
from ol_jax.methods.opportunistic.networks import PNetwork
from ol_jax.methods.opportunistic.settings import Kernel

FUSED_STATES = 16_384
"""The most for one launch, which bounds its partial sums."""

Estimate = Callable[[Float[Array, "states units"]], Float[Array, "states outputs"]]


def can_fuse() -> bool:
    return platform() == "gpu" and not is_old_gpu()


def dropout_certainty(
    task: Task, p_network: PNetwork, bank: Bank, precision: str, kernel: Kernel
) -> Estimate:
    """Gather the weights once, for any number of calls. XLA stands in where the fused kernel cannot run."""
    if kernel == "fused" and can_fuse() and isinstance(task, Classification):
        from ol_jax.methods.opportunistic import fused  # Pallas is slow to import.

        tile = partial(fused.fused_certainty, task.classes, fused.pack(p_network, bank, precision))
        most = FUSED_STATES
    else:
        narrowed = narrow(p_network, bank, "bfloat16" if kernel == "bfloat16" else precision)
        tile, most = partial(certainty, task, narrowed), tiling().states
    return lambda first: tile(first) if len(first) <= most else map_tiles(tile, first, most)

"""Certainty over a round's states, by the kernel that the settings name."""

from collections.abc import Callable
from functools import partial

from jaxtyping import Array, Float

from ol_jax.core.backend import is_old_gpu, platform
from ol_jax.core.certainty import certainty, narrow, tiling
from ol_jax.core.dropout import Bank
from ol_jax.core.networks import Predictor
from ol_jax.core.settings import Kernel
from ol_jax.core.task import Classification, Task
from ol_jax.core.tiles import map_tiles

FUSED_STATES = 16_384
"""The most for one launch, which bounds its partial sums."""

Estimate = Callable[[Float[Array, "states units"]], Float[Array, "states outputs"]]


def can_fuse() -> bool:
    return platform() == "gpu" and not is_old_gpu()


def dropout_certainty(
    task: Task, predictor: Predictor, bank: Bank, precision: str, kernel: Kernel
) -> Estimate:
    """Gather the weights once, for any number of calls. XLA stands in where the fused kernel cannot run."""
    if kernel == "fused" and can_fuse() and isinstance(task, Classification):
        from ol_jax.core import fused  # Pallas is slow to import.

        tile = partial(fused.fused_certainty, task.classes, fused.pack(predictor, bank, precision))
        most = FUSED_STATES
    else:
        tile, most = partial(certainty, task, narrow(predictor, bank, precision)), tiling().states
    return lambda first: tile(first) if len(first) <= most else map_tiles(tile, first, most)

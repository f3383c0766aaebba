"""The kernels that compute certainty, and choosing one by trying them on the device at hand."""

import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from ol_jax.core.backend import Program, is_old_gpu, platform
from ol_jax.core.task import Classification, Task
from ol_jax.core.tiles import map_tiles
from ol_jax.errors import InputWarning
from ol_jax.hosts import anywhere
from ol_jax.methods.opportunistic.certainty import Bank, certainty, draw_bank, narrow, tiling
from ol_jax.methods.opportunistic.networks import PNetwork
from ol_jax.methods.opportunistic.settings import Kernel

# Certainty over a round's states, by the kernel that the settings name.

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


# Choosing certainty's kernel by trying two on the device at hand.

WIDEST = 1024
"""A tile of a wider layer does not fit on chip, and the compiler can take minutes to say so."""
MAX_STATES = 32_768
WIDE, CPU_SAMPLES = 512, 40
"""In a narrower network, converting to `bfloat16` takes a CPU longer than its products save."""
TOLERANCES = {"fused": 0.01, "bfloat16": 0.005}
MARGIN = 1.1
"""Another kernel must win by this factor, so that noise seldom decides."""
REPEATS = 7

Round = Callable[[], Float[Array, "states classes"]]

_draw_bank = Program(draw_bank, static_argnums=(1, 2, 3))


class Workload(NamedTuple):
    """The shape of a round's certainty."""

    widths: tuple[int, ...]
    classes: int
    dropout: float
    samples: int
    states: int
    precision: str


@cache
def choose_kernel(work: Workload) -> Kernel:
    """Another than `xla` if it compiles, agrees with that and is faster, in every process.

    On a GPU that is `fused`. On a CPU it is `bfloat16`, for a wide network, if the processor is quick at it.
    """
    rival: Kernel
    if platform() == "cpu" and work.precision == "float32" and work.widths[0] >= WIDE:
        rival, work = "bfloat16", work._replace(states=min(work.states, 1024), samples=CPU_SAMPLES)
    elif can_fuse() and work.precision == "bfloat16" and max(*work.widths, work.classes) <= WIDEST:
        rival, work = "fused", work._replace(states=min(work.states, MAX_STATES))
    else:
        return "xla"
    (lost,) = anywhere(not _wins(rival, work))
    return "xla" if lost else rival


def random_p_network(inputs: int, widths: tuple[int, ...], classes: int, seed: int = 0) -> PNetwork:
    """No bias is zero, so that a kernel cannot lose one unseen. NumPy draws them, which compiles nothing."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(
        lambda leaf: rng.normal(0, leaf.shape[0] ** -0.5, leaf.shape), PNetwork(inputs, widths, classes)
    )


def _wins(kernel: Kernel, work: Workload) -> bool:
    xla, rival = _round(work, "xla"), _round(work, kernel)
    try:
        found = np.asarray(rival())
    except Exception as error:  # Pallas, Triton and the driver each fail in their own way.
        cause = str(error).partition("\n")[0][:200]
        warnings.warn(f"The {kernel} kernel does not run here, so XLA is used: {cause}", InputWarning, 2)
        return False
    if not np.allclose(found, xla(), rtol=0, atol=TOLERANCES[kernel]):
        warnings.warn(f"The {kernel} kernel disagrees with XLA here, so XLA is used.", InputWarning, 2)
        return False
    return MARGIN * _seconds(rival) < _seconds(xla)


def _round(work: Workload, kernel: Kernel) -> Round:
    """The same random weights, masks and states for either kernel. Gathering the weights is timed too."""
    p_network = random_p_network(1, work.widths, work.classes)
    first = np.random.default_rng(0).standard_normal((work.states, work.widths[0]), np.float32)
    bank = _draw_bank(jax.random.key(0), work.widths, work.dropout, work.samples)

    def estimate(
        p_network: PNetwork, bank: Bank, first: Float[Array, "states units"]
    ) -> Float[Array, "states classes"]:
        return dropout_certainty(Classification(work.classes), p_network, bank, work.precision, kernel)(first)

    return partial(Program(estimate), *jax.device_put((p_network, bank, first)))


def _seconds(round: Round) -> float:
    def once() -> float:
        start = time.perf_counter()
        round().block_until_ready()
        return time.perf_counter() - start

    return min(once() for _ in range(REPEATS))

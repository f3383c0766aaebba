"""Certainty by MC dropout (equation 6), which is nearly all of the method's arithmetic.

A dropout sample is a narrower network. `narrow` gathers each sample's weights once, and `certainty` then
multiplies only those, for many states at a time.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ol_jax.core.backend import platform
from ol_jax.core.task import Task
from ol_jax.core.tiles import take
from ol_jax.methods.layers import bias_of
from ol_jax.methods.opportunistic.networks import PNetwork

# A bank of dropout masks, each of which keeps a fixed number of units.

Bank = tuple[Int[Array, "samples kept"], ...]
"""For each hidden layer, the units that each dropout sample keeps."""

FEW_SAMPLES = 256
"""Up to this many, a sort takes less time than anything else takes to compile."""


def kept_units(width: int, rate: float) -> int:
    return max(1, round(width * (1 - rate)))


def draw_bank(key: PRNGKeyArray, widths: Sequence[int], rate: float, samples: int) -> Bank:
    """Independent samples, each uniform over the subsets of `kept_units` units."""
    draws = jnp.split(jax.random.uniform(key, (sum(widths), samples)), np.cumsum(widths[:-1], dtype=int))
    return tuple(_subsets(own, kept_units(len(own), rate)) for own in draws)


def _subsets(draws: Float[Array, "units samples"], size: int) -> Int[Array, "samples size"]:
    if platform() != "cpu" or draws.shape[1] <= FEW_SAMPLES:
        return jax.lax.top_k(draws.T, size)[1]

    # A CPU sorts slowly. Selection sampling (Knuth's Algorithm S) visits each unit once, for all samples.
    def visit(kept: Int[Array, " samples"], unit: tuple[Array, Array]) -> tuple[Array, Array]:
        draw, left = unit
        keeps = jnp.minimum(jnp.int32(draw * jnp.float32(left)), left - 1) < size - kept
        return kept + jnp.int32(keeps), jnp.where(keeps, kept, size)

    width, samples = draws.shape
    _, places = jax.lax.scan(visit, jnp.zeros(samples, jnp.int32), (draws, jnp.arange(width, 0, -1)))
    units, sample = jnp.indices(draws.shape)
    return jnp.zeros((samples, size), jnp.int32).at[sample, places].set(units, mode="drop")


def as_masks(bank: Bank, widths: Sequence[int]) -> list[Float[Array, "samples units"]]:
    """The bank as factors on the activations, scaled so that their mean is 1."""
    return [_factors(_is_kept(kept, width), kept, width) for kept, width in zip(bank, widths, strict=True)]


def consecutive_masks(
    bank: Bank, widths: Sequence[int], count: int
) -> Callable[[Int[Array, ""]], list[Float[Array, "units count"]]]:
    """A function that gives `count` masks from any sample on. They wait as booleans, which stay in cache."""
    wrapped = jnp.arange(len(bank[0]) + count) % len(bank[0])
    tables = [_is_kept(kept, width)[wrapped].T for kept, width in zip(bank, widths, strict=True)]
    return lambda first: [
        _factors(jax.lax.dynamic_slice_in_dim(table, first, count, axis=1), kept, len(table))
        for table, kept in zip(tables, bank, strict=True)
    ]


def _is_kept(kept: Int[Array, "samples kept"], width: int) -> Bool[Array, "samples units"]:
    return jnp.any(kept[:, :, None] == jnp.arange(width)[None, None], axis=1)


def _factors(is_kept: Bool[Array, "*n"], kept: Int[Array, "samples kept"], width: int) -> Float[Array, "*n"]:
    return jnp.where(is_kept, jnp.float32(width / kept.shape[1]), 0)


# Certainty over those samples.

BLOCK_BYTES, MAX_BLOCKS = 2**18, 8
"""Of activations, states by kept units, that one core multiplies at a time. They fit its cache."""


class Tiling(NamedTuple):
    states: int
    samples: int
    unroll: int
    path_states: int
    """Along episodes. It bounds the memory that their first layers take."""


def tiling() -> Tiling:
    """A CPU wants a sample to stay in its cache, and several unrolled for its cores; an accelerator, bulk."""
    return Tiling(1024, 1, 20, 1024) if platform() == "cpu" else Tiling(2048, 50, 1, 131_072)


class Narrowed(NamedTuple):
    """P after its first layer, once for each dropout sample."""

    first_kept: Int[Array, "samples kept"]
    kernels: tuple[Float[Array, "samples fan_out fan_in"], ...]
    biases: tuple[Float[Array, "samples fan_out"], ...]


def narrow(p_network: PNetwork, bank: Bank, dtype: DTypeLike = jnp.float32) -> Narrowed:
    """Gather each sample's kept weights. Products will take `dtype` and be summed in float32."""

    def sample(kept: Bank) -> Narrowed:
        every_output = jnp.arange(p_network.rest[-1].out_features)
        kernels, biases = [], []
        for layer, fan_in, fan_out in zip(p_network.rest, kept, [*kept[1:], every_output], strict=True):
            kernel = _to_move((layer.kernel[...].T * (layer.in_features / len(fan_in))).astype(dtype))
            kernels.append(take(kernel, (fan_out[:, None], fan_in[None, :])))
            biases.append(take(bias_of(layer), fan_out))
        return Narrowed(kept[0], tuple(kernels), tuple(biases))

    return jax.vmap(sample)(bank)


def certainty(
    task: Task, narrowed: Narrowed, first: Float[Array, "states units"]
) -> Float[Array, "states outputs"]:
    """The mean softmax over the dropout samples, from the outputs of P's first layer."""
    samples, kept = narrowed.first_kept.shape
    size = max(size for size in range(1, tiling().samples + 1) if samples % size == 0)
    dtype = _to_multiply(narrowed.kernels[0]).dtype
    block = (
        max(BLOCK_BYTES // dtype.itemsize // kept, -(-len(first) // MAX_BLOCKS), 1)
        if size == 1
        else len(first)
    )
    blocks = [first[start : start + block] for start in range(0, len(first), block)]
    activations = [_to_move(jax.nn.relu(own).astype(dtype)).T for own in blocks]

    def summed(tile: Narrowed, units: Float[Array, "units states"]) -> Float[Array, "outputs states"]:
        def probs(sample: Narrowed) -> Float[Array, "outputs states"]:
            kernels = [*map(_to_multiply, sample.kernels)]
            return _probs(task, kernels, sample.biases, _to_multiply(take(units, sample.first_kept)))

        return probs(tile) if size == 1 else jax.vmap(probs)(tile).sum(0)

    def add_tile(totals: list[Array], tile: Narrowed) -> tuple[list[Array], None]:
        return [total + summed(tile, units) for total, units in zip(totals, activations, strict=True)], None

    tiles = narrowed
    if size > 1:  # A batch of one would turn each plain product into a slower, batched one.
        tiles = jax.tree.map(lambda leaf: leaf.reshape(-1, size, *leaf.shape[1:]), narrowed)
    # A CPU's cores share out the blocks or, if there is one, the samples. Few states do not repay unrolling.
    unroll = tiling().unroll if len(blocks) == 1 and 2 * len(first) >= tiling().states else 1
    zeros = [jnp.zeros((task.outputs, len(own))) for own in blocks]
    return jnp.hstack(jax.lax.scan(add_tile, zeros, tiles, unroll=unroll)[0]).T / samples


def softmax_certainty(
    task: Task, p_network: PNetwork, first: Float[Array, "states units"]
) -> Float[Array, "states outputs"]:
    """The softmax of P without dropout: what figure 5 compares MC dropout with."""
    kernels = [layer.kernel[...].T for layer in p_network.rest]
    return _probs(task, kernels, [bias_of(layer) for layer in p_network.rest], jax.nn.relu(first).T).T


def _to_move(array: Array) -> Array:
    """A CPU would widen `bfloat16` to gather or slice it. As bits it stays half the size."""
    is_halved = array.dtype == jnp.bfloat16 and platform() == "cpu"
    return jax.lax.bitcast_convert_type(array, jnp.uint16) if is_halved else array


def _to_multiply(array: Array) -> Array:
    return jax.lax.bitcast_convert_type(array, jnp.bfloat16) if array.dtype == jnp.uint16 else array


def _probs(
    task: Task,
    kernels: Sequence[Float[Array, "fan_out fan_in"]],
    biases: Sequence[Float[Array, " fan_out"]],
    units: Float[Array, "units states"],
) -> Float[Array, "outputs states"]:
    for kernel, bias in zip(kernels, biases, strict=True):
        sums = jnp.dot(kernel, units, preferred_element_type=jnp.float32) + bias[:, None]
        units = jax.nn.relu(sums).astype(kernel.dtype)
    return jax.vmap(task.probs, in_axes=1, out_axes=1)(sums)

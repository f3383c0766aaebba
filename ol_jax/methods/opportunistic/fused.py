"""Certainty as one Pallas kernel, in which a tile of states stays on chip through many dropout samples.

XLA writes every sample's activations to memory after each layer, and that traffic bounds a small network.
Only this module knows the back end, Triton. It wants blocks whose sides are powers of two, of 16 or more,
and cannot slice them. So a layer is padded with zeros, and held as a list of blocks.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas
from jax.experimental.pallas import triton
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ol_jax.methods.opportunistic.certainty import Bank, as_masks, narrow
from ol_jax.methods.opportunistic.networks import PNetwork

STATES, SAMPLES = 128, 50
"""What one program of the grid works through."""
NARROWEST_BLOCK, WIDEST_BLOCK = 16, 128

Blocks = list[Float[Array, "states block"]]
Ref = Any


class PaddedLayers(NamedTuple):
    """P after its first layer, once for each dropout sample, padded to whole blocks."""

    kernels: tuple[Float[Array, "samples fan_in fan_out"], ...]
    biases: tuple[Float[Array, "samples fan_out"], ...]


def pack(p_network: PNetwork, bank: Bank, dtype: DTypeLike = jnp.bfloat16) -> PaddedLayers:
    """As `narrow`, but the first layer's dropped units get zero weights, so all samples read one tile."""
    (mask,) = as_masks(bank[:1], p_network.widths[:1])
    every_unit = jnp.broadcast_to(jnp.arange(mask.shape[1]), mask.shape)
    _, (entry, *deeper), (*hidden, last) = narrow(p_network, (every_unit, *bank[1:]))
    kernels = [entry * mask[:, None], *deeper]
    return PaddedLayers(
        tuple(_pad(kernel.mT.astype(dtype)) for kernel in kernels),
        (*map(_pad, hidden), _pad(last, -jnp.inf)),  # A class that is only padding has no probability.
    )


def fused_certainty(
    classes: int, packed: PaddedLayers, first: Float[Array, "states units"], interpret: bool = False
) -> Float[Array, "states classes"]:
    """The mean softmax over the dropout samples, from the outputs of P's first layer."""
    samples, units, _ = packed.kernels[0].shape
    outputs = packed.biases[-1].shape[1]
    small = max(max(kernel.shape[1:]) for kernel in packed.kernels) <= WIDEST_BLOCK
    states = STATES if units <= 4 * WIDEST_BLOCK else STATES // 2
    tiles, groups = pallas.cdiv(len(first), states), pallas.cdiv(samples, SAMPLES)
    activations = _pad(jax.nn.relu(first).astype(packed.kernels[0].dtype))
    activations = jnp.pad(activations, [(0, tiles * states - len(first)), (0, 0)])
    totals = pallas.pallas_call(
        _add_samples,
        # Each group of samples has its own total: atomic sums would differ from run to run.
        jax.ShapeDtypeStruct(
            (groups, tiles * states, outputs),
            jnp.float32,
            manual_axis_type=jax.typeof(first).manual_axis_type,
        ),
        grid=(tiles, groups),
        in_specs=[
            pallas.BlockSpec((states, units), lambda tile, group: (tile, 0)),
            jax.tree.map(lambda _: pallas.BlockSpec(), packed),
        ],
        out_specs=pallas.BlockSpec((None, states, outputs), lambda tile, group: (group, tile, 0)),
        # A warp takes 16 or 32 states. Only small layers leave room to fetch the next samples' weights early.
        compiler_params=triton.CompilerParams(
            num_warps=states // (32 if small else 16), num_stages=2 if small else 1
        ),
        interpret=interpret,
        name="certainty",
    )(activations, packed)
    return totals.sum(0)[: len(first), :classes] / samples


def _add_samples(activations: Ref, packed: PaddedLayers, totals: Ref) -> None:
    """One program: the sum of a tile's probabilities over a group of samples."""
    states, outputs = totals.shape
    tile = [activations[:, block] for block in _blocks(activations.shape[1])]

    def add(sample: Int[Array, ""], sums: Blocks) -> Blocks:
        units = tile
        for kernel, bias in zip(packed.kernels, packed.biases, strict=True):
            logits = _layer(kernel, bias, sample, units)
            units = [jnp.maximum(block, 0).astype(kernel.dtype) for block in logits]
        return list(map(jnp.add, sums, _softmax(logits)))

    start = pallas.program_id(1) * SAMPLES
    stop = jnp.minimum(start + SAMPLES, packed.biases[0].shape[0])
    zeros = [jnp.zeros((states, block.stop - block.start), jnp.float32) for block in _blocks(outputs)]
    for block, total in zip(_blocks(outputs), jax.lax.fori_loop(start, stop, add, zeros), strict=True):
        totals[:, block] = total


def _layer(kernel: Ref, bias: Ref, sample: Int[Array, ""], units: Blocks) -> Blocks:
    precision = "highest" if kernel.dtype == jnp.float32 else "default"
    dot = partial(jnp.dot, precision=precision, preferred_element_type=jnp.float32)
    rows, columns = map(_blocks, kernel.shape[1:])
    return [
        reduce(
            jnp.add, (dot(part, kernel[sample, row, column]) for part, row in zip(units, rows, strict=True))
        )
        + bias[sample, column][None]
        for column in columns
    ]


def _softmax(logits: Blocks) -> Blocks:
    top = reduce(jnp.maximum, (block.max(1) for block in logits))
    odds = [jnp.exp(block - top[:, None]) for block in logits]
    scale = 1 / reduce(jnp.add, (block.sum(1) for block in odds))
    return [block * scale[:, None] for block in odds]


def _blocks(width: int) -> Sequence[slice]:
    size = min(max(pallas.next_power_of_2(width), NARROWEST_BLOCK), WIDEST_BLOCK)
    return [slice(start, start + size) for start in range(0, width, size)]


def _pad(rows: Float[Array, "rows *widths"], value: float = 0) -> Float[Array, "rows *padded"]:
    padding = [(0, _blocks(width)[-1].stop - width) for width in rows.shape[1:]]
    return jnp.pad(rows, [(0, 0), *padding], constant_values=value)

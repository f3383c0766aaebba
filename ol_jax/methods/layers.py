"""Dense layers as Flax modules, and their products for batches that lie on the last axis."""

from itertools import pairwise
from types import SimpleNamespace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from ol_jax.core.arrays import Arrays
from ol_jax.core.backend import platform
from ol_jax.core.noise import Noise

Activations = Float[Array, "units states"]
Kernel = Float[Array, "fan_in fan_out"]

_NO_KEYS: Any = SimpleNamespace(params=lambda: None)


def dense(kernel: Float[Any, "*stack fan_in fan_out"], bias: Float[Any, "*stack fan_out"]) -> nnx.Linear:
    """A layer with these weights. Making it compiles nothing."""
    return nnx.Linear(
        *kernel.shape[-2:], kernel_init=lambda *_: kernel, bias_init=lambda *_: bias, rngs=_NO_KEYS
    )


class Layers(nnx.Module):
    """A perceptron with two hidden layers of ReLUs."""

    def __init__(self, first: nnx.Linear, second: nnx.Linear, last: nnx.Linear) -> None:
        self.first, self.second, self.last = first, second, last

    @classmethod
    def new(cls, rng: np.random.Generator, inputs: int, width: int, outputs: int, last: float = 0.0) -> Self:
        """LeCun's normal weights. The `last` layer's are scaled, by default to 0, so as to claim nothing."""
        sizes = pairwise((inputs, width, width, outputs))
        return cls(
            *(
                dense(
                    gain * rng.standard_normal(shape, np.float32) / shape[0] ** 0.5, np.zeros(shape[1], "f4")
                )
                for shape, gain in zip(sizes, (1.0, 1.0, last), strict=True)
            )
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        names = ("first", "second", "last")
        return cls(*(dense(arrays[f"{name}-kernel"], arrays[f"{name}-bias"]) for name in names))

    def __call__(self, inputs: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        return self.after_first(self.first(inputs))

    def after_first(self, sums: Float[Array, " units"]) -> Float[Array, " outputs"]:
        return self.last(jax.nn.relu(self.second(jax.nn.relu(sums))))

    def on_columns(self, units: Activations, noise: Noise | None = None) -> Float[Array, "outputs states"]:
        """With the states on the last axis, a CPU sums a bias's gradient several times sooner."""
        for depth, layer in enumerate((self.first, self.second)):
            units = jax.nn.relu(affine(layer, units))
            units = units if noise is None else noise.fold(depth).thinned(units)
        return affine(self.last, units)


def bias_of(layer: nnx.Linear) -> Float[Array, " fan_out"]:
    assert layer.bias is not None
    return layer.bias[...]


def affine(layer: nnx.Linear, *parts: Activations) -> Activations:
    """A layer's outputs. Its inputs may come in `parts`, which spares joining them."""
    total, start = bias_of(layer)[:, None], 0
    for part in parts:
        total = total + product(jnp.asarray(layer.kernel[start : start + len(part)]), part)
        start += len(part)
    return total


@jax.custom_vjp
def product(kernel: Kernel, units: Activations) -> Activations:
    """`kernel.T @ units`. XLA's fast CPU products take no transposed left side, so that is copied first."""
    return (jax.lax.optimization_barrier(kernel.T) if platform() == "cpu" else kernel.T) @ units


def _gradients(saved: tuple[Kernel, Activations], of_outputs: Activations) -> tuple[Kernel, Activations]:
    kernel, units = saved
    return units @ of_outputs.T, kernel @ of_outputs


product.defvjp(lambda kernel, units: (product(kernel, units), (kernel, units)), _gradients)

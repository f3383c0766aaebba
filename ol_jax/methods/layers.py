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
    def from_arrays(cls, arrays: Arrays) -> "Layers":
        names = ("first", "second", "last")
        layers = cls(*(dense(arrays[f"{name}-kernel"], arrays[f"{name}-bias"]) for name in names))
        return Ensemble(layers, arrays["styles"]) if "styles" in arrays else layers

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


class Ensemble(Layers):
    """Several perceptrons that share their weights, each with its own scales and shifts of the hidden units.

    This is BatchEnsemble (Wen et al., 2020), as in TabM (Gorishniy et al., 2025), but for the first layer,
    which all members share whole so that a purchase adds one term to it. The outputs have an axis of members.
    """

    def __init__(self, layers: Layers, styles: Float[Any, "4 members units"]) -> None:
        super().__init__(layers.first, layers.second, layers.last)
        self.styles = nnx.Param(styles)

    @staticmethod
    def around(layers: Layers, rng: np.random.Generator, members: int) -> "Ensemble":
        """Random signs set the members apart from the start."""
        signs = rng.choice(np.array([-1, 1], np.float32), (members, layers.first.out_features))
        return Ensemble(layers, np.stack([signs, 0 * signs, signs**2, 0 * signs]))

    def after_first(self, sums: Float[Array, " units"]) -> Float[Array, "members outputs"]:
        scale, shift, later_scale, later_shift = self.styles[...]
        units = self.second(jax.nn.relu(sums[None] * scale + shift))
        return self.last(jax.nn.relu(units * later_scale + later_shift))

    def on_columns(
        self, units: Activations, noise: Noise | None = None
    ) -> Float[Array, "members outputs states"]:
        scale, shift, later_scale, later_shift = self.styles[...].swapaxes(1, 2)[..., None]
        units = jax.nn.relu(affine(self.first, units)[:, None] * scale + shift)
        shape, units = units.shape, affine(self.second, units.reshape(len(units), -1))
        units = jax.nn.relu(units.reshape(shape) * later_scale + later_shift)
        return affine(self.last, units.reshape(len(units), -1)).reshape(-1, *shape[1:]).swapaxes(0, 1)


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

"""P and Q for a batch of states, as training runs them. `networks` has the same for one state.

States lie on the last axis. Layers of 8 to 32 units then still fill a vector, and dropping units or picking
inputs copies whole rows.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from ol_jax.core.backend import platform
from ol_jax.methods.opportunistic.networks import PNetwork, QNetwork

Activations = Float[Array, "units states"]
Kernel = Float[Array, "fan_in fan_out"]


def bias_of(layer: nnx.Linear) -> Float[Array, " fan_out"]:
    assert layer.bias is not None
    return layer.bias[...]


def affine(layer: nnx.Linear, *parts: Activations) -> Activations:
    """A layer's outputs. Its inputs may come in `parts`, which spares joining them."""
    total, start = bias_of(layer)[:, None], 0
    for part in parts:
        total = total + product(layer.kernel[start : start + len(part)], part)
        start += len(part)
    return total


def p_outputs(
    p_network: PNetwork, first: Activations, masks: Sequence[Activations] | None = None
) -> tuple[Float[Array, "outputs states"], list[Activations]]:
    """P's outputs and each hidden layer's activations, from its first layer's outputs and dropout `masks`."""
    activations, units = [], first
    for depth, layer in enumerate(p_network.rest):
        activations.append(jax.nn.relu(units) if masks is None else jax.nn.relu(units) * masks[depth])
        units = affine(layer, activations[-1])
    return units, activations


def q_summary(q_network: QNetwork, inputs: Activations, activations: Sequence[Activations]) -> Activations:
    """Q's last hidden layer. No gradient flows back into P's `activations`."""
    parts = [inputs]
    for depth, layer in enumerate(q_network.layers):
        parts = [jax.nn.relu(affine(layer, *parts))]
        if q_network.shares:
            parts.append(jax.lax.stop_gradient(activations[depth]))
    return jnp.concatenate(parts)


def q_head(
    q_network: QNetwork, actions: Int[Array, " chosen"]
) -> tuple[Float[Array, "units chosen"], Float[Array, " chosen"]]:
    """The kernel and the bias that give Q's output for `actions`."""
    if platform() == "cpu":
        return q_network.head[actions].T, q_network.head_bias[actions]
    # A gather's gradient is a scatter-add, which an accelerator sums in another order each time.
    chosen = jax.nn.one_hot(actions, len(q_network.head_bias), axis=0)
    return q_network.head[...].T @ chosen, jnp.sum(q_network.head_bias[:, None] * chosen, axis=0)


@jax.custom_vjp
def product(kernel: Kernel, units: Activations) -> Activations:
    """`kernel.T @ units`. XLA's fast CPU products take no transposed left side, so that is copied first."""
    return (jax.lax.optimization_barrier(kernel.T) if platform() == "cpu" else kernel.T) @ units


def _gradients(saved: tuple[Kernel, Activations], of_outputs: Activations) -> tuple[Kernel, Activations]:
    kernel, units = saved
    return units @ of_outputs.T, kernel @ of_outputs


product.defvjp(lambda kernel, units: (product(kernel, units), (kernel, units)), _gradients)

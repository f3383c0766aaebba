"""P and Q for a batch of states, as training runs them. `networks` has the same for one state.

States lie on the last axis. Layers of 8 to 32 units then still fill a vector, and dropping units or picking
inputs copies whole rows.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ol_jax.core.backend import platform
from ol_jax.methods.layers import Activations, affine
from ol_jax.methods.opportunistic.networks import PNetwork, QNetwork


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

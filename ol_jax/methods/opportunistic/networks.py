"""P, which predicts, and Q, which values each purchase (figure 1). Both are written for one state."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ol_jax.core.backend import platform
from ol_jax.core.task import Outputs
from ol_jax.methods.layers import Activations, affine, dense

Inputs = Float[Array, " inputs"]
Units = Float[Array, " units"]
Module = TypeVar("Module", bound=nnx.Module)

TRUNCATED_SPREAD = 0.87962566
"""The standard deviation of a unit normal that is cut off at ±2."""


def linear(fan_in: int, fan_out: int, rngs: nnx.Rngs | None = None) -> nnx.Linear:
    """With no `rngs` it is blank: each weight holds the spread from which `initialised` will draw it."""
    if rngs is not None:
        return nnx.Linear(fan_in, fan_out, rngs=rngs)
    return dense(np.full((fan_in, fan_out), fan_in**-0.5, np.float32), np.zeros(fan_out, np.float32))


def initialised(blank: Module, key: PRNGKeyArray) -> Module:
    """LeCun's normal weights. One draw serves all layers, since each draw is slow to compile."""
    spreads, unravel = ravel_pytree(blank)
    return unravel(spreads * jax.random.truncated_normal(key, -2, 2, spreads.shape) / TRUNCATED_SPREAD)


def initialised_on_host(blank: Module, rng: np.random.Generator) -> Module:
    """The same distribution from NumPy, which compiles nothing."""

    def draw(spreads: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        normal = rng.standard_normal(spreads.shape, np.float32)
        while (far := np.abs(normal) > 2).any():
            normal[far] = rng.standard_normal(far.sum(), np.float32)
        return spreads * normal / np.float32(TRUNCATED_SPREAD)

    return jax.tree.map(draw, blank)


class PNetwork(nnx.Module):
    """The P network. Its first layer stands apart, since no dropout comes before it and it is linear."""

    def __init__(
        self, inputs: int, widths: Sequence[int], outputs: int, rngs: nnx.Rngs | None = None
    ) -> None:
        self.first = linear(inputs, widths[0], rngs)
        self.rest = nnx.List(linear(m, n, rngs) for m, n in pairwise([*widths, outputs]))

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.in_features for layer in self.rest)

    def __call__(self, first: Units, masks: Sequence[Units] | None = None) -> tuple[Outputs, list[Units]]:
        """The outputs and each hidden layer's activations, from `self.first(inputs)` and dropout `masks`."""
        activations, units = [], first
        for depth, layer in enumerate(self.rest):
            units = jax.nn.relu(units) if masks is None else jax.nn.relu(units) * masks[depth]
            activations.append(units)
            units = layer(units)
        return units, activations


class QNetwork(nnx.Module):
    """The Q network. With sharing, each layer's activations are joined by those of P at the same depth."""

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int],
        shared: Sequence[int],
        actions: int,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        self.shares = bool(shared)
        joined = [own + other for own, other in zip(widths, shared, strict=True)] if shared else widths
        self.layers = nnx.List(
            linear(m, n, rngs) for m, n in zip([inputs, *joined[:-1]], widths, strict=True)
        )
        # One row an action, so that an update reads and writes only the rows of the actions that it teaches.
        self.head = nnx.Param(np.zeros((actions, joined[-1]), np.float32))
        self.head_bias = nnx.Param(np.zeros(actions, np.float32))

    def summarise(self, inputs: Inputs, activations: Sequence[Units]) -> Units:
        """The last hidden layer. No gradient flows back into P's `activations`."""
        units = inputs
        for depth, layer in enumerate(self.layers):
            units = jax.nn.relu(layer(units))
            if self.shares:
                units = jnp.concatenate([units, jax.lax.stop_gradient(activations[depth])])
        return units

    def __call__(
        self, summary: Units, actions: Int[Array, "*chosen"] | slice = slice(None)
    ) -> Float[Array, "*chosen"]:
        """The raw output for each of `actions`."""
        return self.head[actions] @ summary + self.head_bias[actions]


class Networks(nnx.Module):
    p_network: PNetwork
    q_network: QNetwork

    def __init__(self, p_network: PNetwork, q_network: QNetwork) -> None:
        self.p_network = p_network
        self.q_network = q_network

    def __call__(
        self, inputs: Inputs, masks: Sequence[Units] | None = None
    ) -> tuple[Outputs, Float[Array, " actions"]]:
        """P's outputs, and Q's raw output for each action."""
        outputs, activations = self.p_network(self.p_network.first(inputs), masks)
        return outputs, self.q_network(self.q_network.summarise(inputs, activations))


# P and Q for a batch of states, as training runs them. `networks` has the same for one state.
#
# States lie on the last axis. Layers of 8 to 32 units then still fill a vector, and dropping units or picking
# inputs copies whole rows.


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

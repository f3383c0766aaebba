"""P, which predicts, and Q, which values each purchase (figure 1). Both are written for one state."""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from ol_jax.core.task import Outputs

Inputs = Float[Array, " inputs"]
Units = Float[Array, " units"]


class Predictor(nnx.Module):
    """The P network. Its first layer stands apart, since no dropout comes before it and it is linear."""

    def __init__(self, inputs: int, widths: Sequence[int], outputs: int, rngs: nnx.Rngs) -> None:
        self.first = nnx.Linear(inputs, widths[0], rngs=rngs)
        self.rest = nnx.List(nnx.Linear(m, n, rngs=rngs) for m, n in pairwise([*widths, outputs]))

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


class Valuer(nnx.Module):
    """The Q network. With sharing, each layer's activations are joined by those of P at the same depth."""

    def __init__(
        self, inputs: int, widths: Sequence[int], shared: Sequence[int], actions: int, rngs: nnx.Rngs
    ) -> None:
        self.shares = bool(shared)
        joined = [own + other for own, other in zip(widths, shared, strict=True)] if shared else widths
        self.layers = nnx.List(
            nnx.Linear(m, n, rngs=rngs) for m, n in zip([inputs, *joined[:-1]], widths, strict=True)
        )
        # One row an action, so that an update reads and writes only the rows of the actions that it teaches.
        self.head = nnx.Param(jnp.zeros((actions, joined[-1])))
        self.head_bias = nnx.Param(jnp.zeros(actions))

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
    def __init__(self, predictor: Predictor, valuer: Valuer) -> None:
        self.predictor = predictor
        self.valuer = valuer

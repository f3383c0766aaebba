"""A network that predicts from any subset of the features."""

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.backend import Program
from ol_jax.core.encoder import Encoder, encode

AVERAGED_SHARE = 0.1
"""The weights that predict are an average over about this share of the updates so far."""


class Layer(NamedTuple):
    weights: Float[Any, "outputs inputs"]
    bias: Float[Any, " outputs"]


class Layers(NamedTuple):
    first: Layer
    second: Layer
    last: Layer


class Network(NamedTuple):
    encoder: Encoder
    layers: Layers
    readout: Float[Any, "classes classes"] | None
    """In regression, lets each output raise a bump of neighbouring ranges."""

    def log_probs(
        self, cells: Float[Array, "features *states"], known: Bool[Array, "features *states"]
    ) -> Float[Array, "classes *states"]:
        def apply(layer: Layer, inputs: Array) -> Array:
            return layer.weights @ inputs + jnp.expand_dims(layer.bias, range(1, inputs.ndim))

        hidden = jax.nn.relu(apply(self.layers.first, encode(self.encoder, cells, known)))
        logits = apply(self.layers.last, jax.nn.relu(apply(self.layers.second, hidden)))
        return jax.nn.log_softmax(logits if self.readout is None else self.readout @ logits, 0)


def new_layers(rng: np.random.Generator, inputs: int, width: int, outputs: int) -> Layers:
    """The last starts at 0, so that an untrained network claims nothing."""
    first, second, last = (
        Layer(rng.standard_normal((after, before), np.float32) / before**0.5, np.zeros(after, np.float32))
        for before, after in pairwise((inputs, width, width, outputs))
    )
    return Layers(first, second, last._replace(weights=0 * last.weights))


class MaskedBatch(NamedTuple):
    cells: Float[Any, "features rows"]
    known: Bool[Any, "features rows"]
    labels: Int[Any, " rows"]


class Learning(NamedTuple):
    layers: Layers
    averaged: Layers
    moments: optax.OptState
    updates: Float[Any, ""]


class Rates(NamedTuple):
    learning: float
    decay: float
    lasso: float
    """Pulls the weights of the first layer to 0, so that an input must earn its place."""


def start_learning(layers: Layers) -> Learning:
    zeros = jax.tree.map(np.zeros_like, layers)
    return Learning(layers, layers, optax.ScaleByAdamState(np.int32(0), zeros, zeros), np.float32(0))


def loss(network: Network, batch: MaskedBatch, values: Float[Array, " classes"] | None) -> Float[Array, ""]:
    """The cross-entropy and, if the classes are ranges with these `values`, the squared error too."""
    log_probs = network.log_probs(batch.cells, batch.known)
    losses = -jnp.sum(log_probs * (jnp.arange(len(log_probs))[:, None] == batch.labels), 0)
    return jnp.mean(
        losses if values is None else losses + 2 * (values @ jnp.exp(log_probs) - values[batch.labels]) ** 2
    )


def _learn(
    network: Network,
    learning: Learning,
    batches: MaskedBatch,
    values: Float[Array, " classes"] | None,
    rates: Rates,
) -> Learning:
    """A step of AdamW for each of `batches`. Averaging replaces a schedule, so any round may be the last."""

    def update(now: Learning, batch: MaskedBatch) -> tuple[Learning, None]:
        gradients = jax.grad(lambda layers: loss(network._replace(layers=layers), batch, values))(now.layers)
        steps, moments = optax.scale_by_adam(b2=0.99).update(gradients, now.moments)
        layers = jax.tree.map(
            lambda old, step: old - rates.learning * (step + rates.decay * old), now.layers, steps
        )
        weights, pull = layers.first.weights, rates.learning * rates.lasso
        layers = layers._replace(first=layers.first._replace(weights=weights - weights.clip(-pull, pull)))
        averaged = optax.incremental_update(layers, now.averaged, 1 / (1 + AVERAGED_SHARE * now.updates))
        return Learning(layers, averaged, moments, now.updates + 1), None

    return jax.lax.scan(update, learning, batches)[0]


learn = Program(_learn, runs_long=True)
log_probs_of_rows = Program(jax.vmap(Network.log_probs, (None, 0, 0)))

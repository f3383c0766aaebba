"""What GDFS, DIME, SEFA and AACO share: networks that read a row under a mask of actions.

Training runs on batches, with any further axes (an episode's steps, say) in front of the rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ol_jax.core.encoder import Encoder, encode
from ol_jax.core.env import State
from ol_jax.core.noise import Noise
from ol_jax.core.prices import segment_any
from ol_jax.core.task import Probs
from ol_jax.core.value_model import Gains
from ol_jax.methods.layers import Layers
from ol_jax.methods.unknown import as_read

Cells = Float[Array, "*rows features"]
Mask = Float[Array, "*steps_and_rows actions"]
"""1 for an action that is bought. GDFS's lie between 0 and 1."""


class PricedRows(NamedTuple):
    cells: Float[Any, "rows features"]
    labels: Int[Any, " rows"]
    start: Bool[Any, "rows actions"]
    """What a row has before any choice: the free actions and the required ones."""
    on_sale: Bool[Any, "rows actions"]


class MaskedNetwork(Protocol):
    @property
    def action_of(self) -> Int[Array, " features"]: ...

    def __call__(self, cells: Cells, mask: Mask, noise: Noise | None = None) -> Float[Array, "... outputs"]:
        """Logits from the cells that the mask shows."""


class Mlp(NamedTuple):
    """Two hidden layers, on the masked inputs and the mask."""

    layers: Layers
    encoder: Encoder
    action_of: Int[Array, " features"]
    reveals: Float[Array, "actions inputs"] | None
    """None if each action is one input. As a product, its gradient needs no scatter, which a GPU reorders."""

    def __call__(self, cells: Cells, mask: Mask, noise: Noise | None = None) -> Float[Array, "... outputs"]:
        shown = inputs_of(self.encoder, cells) * (mask if self.reveals is None else mask @ self.reveals)
        units = jnp.concatenate([shown, jnp.broadcast_to(mask, (*shown.shape[:-1], mask.shape[-1]))], -1)
        return two_layers(self.layers, units, noise)


def inputs_of(encoder: Encoder, cells: Cells) -> Float[Array, "*rows inputs"]:
    return jnp.vectorize(lambda row: encode(encoder, row, jnp.bool(True)), signature="(f)->(i)")(cells)


def two_layers(
    layers: Layers, inputs: Float[Array, "*rows inputs"], noise: Noise | None = None
) -> Float[Array, "*rows outputs"]:
    if noise is None:
        return layers(inputs)
    outputs = layers.on_columns(inputs.reshape(-1, inputs.shape[-1]).T, noise)
    return outputs.T.reshape(*inputs.shape[:-1], -1)


def mask_of(action_of: Int[Array, " features"], state: State) -> Float[Array, " actions"]:
    return jnp.float32(segment_any(state.known, action_of, len(state.on_sale)))


def logits_in(network: MaskedNetwork, state: State) -> Float[Array, " outputs"]:
    state = as_read(network.encoder, state) if isinstance(network, Mlp) else state
    return network(state.cells, mask_of(network.action_of, state))


def cross_entropy(
    logits: Float[Array, "*rows classes"], labels: Int[Array, "*#rows"]
) -> Float[Array, "*rows"]:
    is_label = jnp.broadcast_to(jax.nn.one_hot(labels, logits.shape[-1]), logits.shape)
    return -jnp.sum(jax.nn.log_softmax(logits) * is_label, -1)


def random_mask(batch: PricedRows, noise: Noise, least: Float[ArrayLike, ""] = 0.0) -> Mask:
    """Each row has a density of its own, uniform from `least` to 1."""
    density = least + (1 - least) * noise.fold(0).uniform((len(batch.labels), 1))
    return jnp.float32(batch.start | batch.on_sale & (noise.fold(1).uniform(batch.on_sale.shape) < density))


def bought(scores: Mask, on_sale: Bool[Array, "rows actions"]) -> Bool[Array, "rows actions"]:
    """The best action on sale, one-hot. On a CPU, `argmax` would take as long as the network."""
    scores, places = jnp.where(on_sale, scores, -jnp.inf), jnp.arange(on_sale.shape[1])[None]
    is_best = scores >= scores.max(1, keepdims=True)
    return on_sale & (places == jnp.min(jnp.where(is_best, places, places.size), 1, keepdims=True))


def play(scores: Callable[[Mask, Int[Array, ""]], Mask], batch: PricedRows, steps: int) -> Mask:
    """The mask at the start, and after each purchase of the action that `scores(mask, step)` puts first."""

    def step(owned: Bool[Array, "rows actions"], number: Int[Array, ""]) -> tuple[Array, Array]:
        owned |= bought(scores(jnp.float32(owned), number), batch.on_sale & ~owned)
        return owned, owned

    masks = jax.lax.scan(step, batch.start, jnp.arange(steps))[1]
    return jnp.float32(jnp.concatenate([batch.start[None], masks]))


class Predictor(NamedTuple):
    """A network alone, with no view of what to buy."""

    predictor: Mlp | MaskedNetwork

    @property
    def buys_parts(self) -> bool:
        return True

    def probs(self, state: State) -> Probs:
        return jax.nn.softmax(logits_in(self.predictor, state))

    def gains(self, state: State) -> Gains:
        return jnp.zeros(len(state.on_sale))


def masked_loss(
    network: MaskedNetwork, batch: PricedRows, noise: Noise, least: Float[ArrayLike, ""]
) -> Float[Array, " rows"]:
    """The cross-entropy under random masks, by which a predictor is pretrained."""
    mask = random_mask(batch, noise.fold(0), least)
    return cross_entropy(network(batch.cells, mask, noise.fold(1)), batch.labels)

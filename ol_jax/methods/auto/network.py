"""A network that predicts from any subset of the features."""

from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Float

from ol_jax.core.encoder import Encoder, encode
from ol_jax.methods.layers import Layers


class Network(NamedTuple):
    encoder: Encoder
    layers: Layers
    readout: Float[Any, "classes classes"] | None
    """In regression, lets each output raise a bump of neighbouring ranges."""

    def log_probs(
        self, cells: Float[Array, "features *states"], known: Bool[Array, "features *states"]
    ) -> Float[Array, "classes *states"]:
        """Of one state, or of a batch that lies on the last axis."""
        inputs = encode(self.encoder, cells, known)
        logits = self.layers(inputs) if inputs.ndim == 1 else self.layers.on_columns(inputs)
        return self._normalised(logits)

    def after_first_layer(self, sums: Float[Array, " units"]) -> Float[Array, " classes"]:
        """`log_probs`, from what the first layer gives."""
        return self._normalised(self.layers.after_first(sums))

    def _normalised(self, logits: Float[Array, "classes *states"]) -> Float[Array, "classes *states"]:
        return jax.nn.log_softmax(logits if self.readout is None else self.readout @ logits, 0)

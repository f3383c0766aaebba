"""A task gives the loss, and turns network outputs into probabilities."""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

NO_LABEL = -1
BUMPS = ((3.0, 0.15), (1.0, 0.04), (0.5, 1e-3))
"""Heights, and reaches as shares of all ranges."""

Outputs = Float[Array, " outputs"]
Probs = Float[Array, " outputs"]
"""A distribution over the classes or, in regression, over ranges of the target."""
Label = Shaped[Array, ""]


class Task(Protocol):
    @property
    def outputs(self) -> int: ...

    def probs(self, outputs: Outputs) -> Probs: ...

    def loss(self, outputs: Outputs, label: Label) -> Float[Array, ""]: ...

    def is_labelled(self, label: Label) -> Bool[Array, ""]: ...


@dataclass(frozen=True)
class Classification:
    """A softmax over the classes, with the cross-entropy as its loss."""

    classes: int

    @property
    def outputs(self) -> int:
        return self.classes

    def probs(self, outputs: Outputs) -> Probs:
        return jax.nn.softmax(outputs)

    def loss(self, outputs: Outputs, label: Int[Array, ""]) -> Float[Array, ""]:
        return -jnp.sum(jax.nn.one_hot(label, self.classes) * jax.nn.log_softmax(outputs))

    def is_labelled(self, label: Int[Array, ""]) -> Bool[Array, ""]:
        return label != NO_LABEL


@dataclass(frozen=True)
class Regression:
    """A probability for each range of a number, so the forecast may be skewed or have several peaks.

    Each output raises a broad bump of ranges with a fine tip. What is learned of one range thus carries over
    to its neighbours, and a sharp forecast can still be had.
    """

    outputs: int

    def probs(self, outputs: Outputs) -> Probs:
        return jax.nn.softmax(self._logits(outputs))

    def loss(self, outputs: Outputs, label: Int[Array, ""]) -> Float[Array, ""]:
        return Classification(self.outputs).loss(self._logits(outputs), label)

    def is_labelled(self, label: Int[Array, ""]) -> Bool[Array, ""]:
        return label != NO_LABEL

    @property
    def readout(self) -> Float[np.ndarray, "outputs outputs"]:
        apart = np.subtract.outer(*[np.linspace(0, 1, self.outputs)] * 2)
        bumps = sum(height * np.exp(-((apart / reach) ** 2) / 2) for height, reach in BUMPS)
        return np.asarray(bumps / np.sqrt(self.outputs), np.float32)

    def _logits(self, outputs: Outputs) -> Outputs:
        return jnp.asarray(self.readout) @ outputs

"""A task gives the loss, and turns network outputs into a belief."""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

NO_LABEL = -1

Outputs = Float[Array, " outputs"]
Belief = Float[Array, " outputs"]
"""What is thought of the target. The mean of several beliefs is a belief (equation 6)."""
Label = Shaped[Array, ""]


class Task(Protocol):
    @property
    def outputs(self) -> int: ...

    def belief(self, outputs: Outputs) -> Belief: ...

    def loss(self, outputs: Outputs, label: Label) -> Float[Array, ""]: ...

    def is_labelled(self, label: Label) -> Bool[Array, ""]: ...


@dataclass(frozen=True)
class Classification:
    """A belief is the probability of each class."""

    classes: int

    @property
    def outputs(self) -> int:
        return self.classes

    def belief(self, outputs: Outputs) -> Belief:
        return jax.nn.softmax(outputs)

    def loss(self, outputs: Outputs, label: Int[Array, ""]) -> Float[Array, ""]:
        return -jnp.sum(jax.nn.one_hot(label, self.classes) * jax.nn.log_softmax(outputs))

    def is_labelled(self, label: Int[Array, ""]) -> Bool[Array, ""]:
        return label != NO_LABEL

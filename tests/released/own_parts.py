"""A user's own code, which the stored pickles name by this module's path. It must not move or change."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx


class SmallP(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(12, 8, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(8, 3, rngs=rngs)

    def __call__(self, values, known):
        return self.head(self.dropout(nnx.relu(self.hidden(jnp.concatenate([values, known])))))


def guideline(state, probs):
    """TSH first. If it is high, the size; otherwise T3."""
    second = jnp.where(state.cells[4] > 1.5, 2, 4)
    return jnp.ones(len(state.on_sale)).at[second].set(2).at[3].set(3) * (1 - probs.max())


class NearestMean(NamedTuple):
    means: jax.Array
    worth: jax.Array

    def probs(self, state):
        return jax.nn.softmax(-jnp.nansum((state.cells - self.means) ** 2, axis=1) / 2)

    def gains(self, state):
        return self.worth * (1 - self.probs(state).max())


def nearest_mean(key, data, settings):
    rows = (data.train.cells[data.train.labels == label] for label in range(len(data.schema.classes)))
    return NearestMean(jnp.stack([jnp.nanmean(cells, axis=0) for cells in rows]), jnp.arange(1.0, 6.0))

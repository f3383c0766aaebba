"""How a pooled model goes on learning from a stream. Its forest and its plans stay as they are.

Each sample is learned from once, and none is kept. So the pools weigh their members by samples that those
have not yet seen. On samples that came again, whichever member remembers best would seem to predict best.

While the gradients are noise, steps are as small as one more sample's share of all that the model has seen.
They grow once the gradients agree, as they do after a drift (Schaul et al., 2013).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from ol_jax.core.env import State, state_knowing
from ol_jax.core.prices import features_of
from ol_jax.methods.auto.pooled import Pool, Pooled
from ol_jax.methods.layers import Layers
from ol_jax.methods.mixture import PAST_ROWS, counted
from ol_jax.methods.protocol import Bought

VIEWS = np.array([0.5, 0.25, 0.25], np.float32)
"""The weights of a sample's last state and of two earlier ones, which keep smaller budgets served."""
RATES, POWERS = np.array([[0.04, 0.005, 0.1], [0.5, 1, 1]], np.float32)
"""For each part of `Trainable`: the full rate, and the power of the gradient's variance that divides it."""
FULL_RATE_ROWS = 50
"""A model that has seen this many rows takes full steps in any case."""
AGREEMENT_ROWS, VARIANCE_ROWS = 500, 4000
CLEAR, LEAST_NOISE = 3, 10
"""Agreement begins where the square of the gradients' sum is this many times the sum of their squares. The
latter counts for a few mistakes at least, since a run of easy samples agrees too."""
FORGETTING_ROWS = 800
"""While the gradients fully agree, the past fades over this many samples."""


class Trainable(NamedTuple):
    layers: Layers | None
    weights: list[Float[Any, "knots members"]]
    biases: list[Float[Any, "knots classes"]]

    @staticmethod
    def of(model: Pooled) -> "Trainable":
        pools = [pool for pool in (model.pool, model.forest_pool) if pool is not None]
        return Trainable(model.network and model.network.layers, *map(list, zip(*pools, strict=True)))

    def into(self, model: Pooled) -> Pooled:
        network = model.network._replace(layers=self.layers) if model.network and self.layers else None
        pool, *forest_pool = map(Pool, self.weights, self.biases)
        return model._replace(network=network, pool=pool, forest_pool=next(iter(forest_pool), None))

    @property
    def squares(self) -> Float[Array, " parts"]:
        return jnp.array([optax.tree.norm(part, squared=True) for part in self], jnp.float32)


class Gradients(NamedTuple):
    """Fading sums over the latest gradients."""

    total: Trainable
    noise: Float[Any, " parts"]
    """What the square of `total` would be if they did not agree."""
    squares: Float[Any, " parts"]
    samples: Float[Any, ""]
    """These two fade more slowly, and give one sample's variance."""

    @staticmethod
    def new(model: Pooled) -> "Gradients":
        zeros = np.zeros_like(RATES)
        return Gradients(jax.tree.map(np.zeros_like, Trainable.of(model)), zeros, zeros, np.float32(0))

    def after(self, gradient: Trainable, samples: int) -> "Gradients":
        kept, longer = 1 - samples / AGREEMENT_ROWS, 1 - samples / VARIANCE_ROWS
        return Gradients(
            optax.tree.add_scale(gradient, kept, self.total),
            kept**2 * self.noise + gradient.squares,
            longer * self.squares + gradient.squares,
            longer * self.samples + samples,
        )

    @property
    def agreement(self) -> Float[Array, " parts"]:
        """From 0 to 1."""
        return jnp.maximum(1 - CLEAR * (self.noise + LEAST_NOISE) / self.total.squares, 0) ** 2


def adapt(
    class_weights: Float[Array, " classes"], model: Pooled, latest: Gradients, bought: Bought
) -> tuple[Pooled, Gradients]:
    """A step down the whole pool's log loss, so that the network makes up for what the forest has missed."""
    samples, rows = len(bought.labels), jnp.float32(PAST_ROWS if model.rows is None else model.rows)
    states = _states(bought, jax.random.fold_in(bought.key, jax.lax.bitcast_convert_type(rows, jnp.uint32)))
    gradient = _gradient(class_weights, model, states, bought)
    latest = latest.after(gradient, samples)
    pace = latest.agreement + jnp.minimum(FULL_RATE_ROWS / rows, 1)
    rates = pace * RATES / (1 + latest.squares / latest.samples) ** POWERS
    trained = Trainable(*map(optax.tree.add_scale, Trainable.of(model), -rates, gradient))

    last = jax.vmap(model.read)(jax.tree.map(lambda views: views[0], states))
    mixture = counted(model.mixture, last, bought.labels, class_weights, rows)
    rows = rows * (1 - latest.agreement.max() * samples / FORGETTING_ROWS) + samples
    return trained.into(model)._replace(mixture=mixture, rows=rows), latest


def _states(bought: Bought, key: Array) -> State:
    """The `VIEWS` of each sample. Had cells been hidden at random, those left would hint at their values."""
    prices, purchases = bought.prices, bought.purchases
    shares = jax.random.uniform(key, (len(VIEWS), len(purchases))).at[0].set(1)
    steps = jnp.round(jnp.float32(jnp.sum(purchases >= 0, 1) + 1)[None] ** shares) - 1

    def state(cells: Float[Array, " features"], own: Array, steps: Float[Array, ""]) -> State:
        made = jnp.where(jnp.arange(len(own)) < jnp.int32(steps), own, -1)
        owned = jnp.any(made[:, None] == jnp.arange(prices.actions)[None], 0) | (prices.full == 0)
        return state_knowing(prices, cells, features_of(prices, owned))

    return jax.vmap(jax.vmap(state), (None, None, 0))(bought.cells, purchases, steps)


def _gradient(
    class_weights: Float[Array, " classes"], model: Pooled, states: State, bought: Bought
) -> Trainable:
    """Of the summed log loss, with the class weights taken out so that probabilities stay risks."""

    def log_risks(trainable: Trainable) -> Float[Array, "views samples classes"]:
        odds = jax.vmap(jax.vmap(trainable.into(model).probs))(states) / class_weights[None, None]
        return jnp.log(odds / odds.sum(2, keepdims=True) + 1e-6)

    logs, pull_back = jax.vjp(log_risks, Trainable.of(model))
    risks, weights = jnp.exp(logs), VIEWS[:, None, None]
    errors = weights * (risks - jax.nn.one_hot(bought.labels, len(class_weights))[None])
    # What a bias can explain is left to the biases. The network would chase each round's share of a class.
    curvature = weights * risks * (1 - risks)
    shift = errors.sum((0, 1), keepdims=True) / (curvature.sum((0, 1), keepdims=True) + 0.1)
    return pull_back(errors)[0]._replace(layers=pull_back(errors - curvature * shift)[0].layers)

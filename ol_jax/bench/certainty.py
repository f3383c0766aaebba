"""The certainty that training uses, beside the obvious way to write it."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from ol_jax.bench.timing import device, median_seconds
from ol_jax.core.certainty import certainty, narrow, tiling
from ol_jax.core.dropout import draw_bank
from ol_jax.core.networks import Predictor
from ol_jax.core.task import Classification
from ol_jax.core.tiles import map_tiles
from ol_jax.training.recipes import TABLE_1, default_precision

DROPOUT = 0.5
Inputs = Float[Array, "states inputs"]
Beliefs = Float[Array, "states classes"]


@dataclass(frozen=True)
class CertaintySpeed:
    net: str
    device: str
    precision: str
    samples: int
    states: int
    states_per_s: float
    naive_states_per_s: float
    speedup: float


@partial(jax.jit, static_argnames=("samples", "precision"))
def fast(predictor: Predictor, inputs: Inputs, key: PRNGKeyArray, samples: int, precision: str) -> Beliefs:
    """A round's whole work: draw the bank, gather the weights, and evaluate every state."""
    narrowed = narrow(predictor, draw_bank(key, predictor.widths, DROPOUT, samples), precision)
    task = Classification(predictor.rest[-1].out_features)
    return map_tiles(
        lambda tile: certainty(task, narrowed, jax.vmap(predictor.first)(tile)), inputs, tiling().states
    )


@partial(jax.jit, static_argnames="samples")
def naive(predictor: Predictor, inputs: Inputs, key: PRNGKeyArray, samples: int) -> Beliefs:
    """`vmap` over states and samples, with fresh Bernoulli masks for each, in float32."""

    def belief(inputs: Float[Array, " inputs"], key: PRNGKeyArray) -> Float[Array, " classes"]:
        keys = jax.random.split(key, len(predictor.widths))
        kept = [
            jax.random.bernoulli(key, 1 - DROPOUT, (width,))
            for key, width in zip(keys, predictor.widths, strict=True)
        ]
        masks = [jnp.where(mask, 1 / (1 - DROPOUT), 0.0) for mask in kept]
        return jax.nn.softmax(predictor(predictor.first(inputs), masks)[0])

    keys = jax.random.split(key, (len(inputs), samples))
    return jax.vmap(jax.vmap(belief, (None, 0)))(inputs, keys).mean(1)


def bench_certainty(net: str, states: int, samples: int, repeats: int) -> CertaintySpeed:
    shape, precision, key = TABLE_1[net], default_precision(), jax.random.key(0)
    predictor = Predictor(shape.features, shape.p_widths, shape.classes, nnx.Rngs(key))
    inputs = jax.random.normal(key, (states, shape.features))
    rate = states / median_seconds(partial(fast, predictor, inputs, key, samples, precision), repeats)

    # The naive way holds every sample's activations at once, so it gets the batch size that suits it.
    sizes = (8, 32, 128) if jax.default_backend() == "cpu" else (128, 512, 2048)
    naive_rate = max(
        size / median_seconds(partial(naive, predictor, inputs[:size], key, samples), repeats)
        for size in {min(size, states) for size in sizes}
    )
    return CertaintySpeed(net, device(), precision, samples, states, rate, naive_rate, rate / naive_rate)

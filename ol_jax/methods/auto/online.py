"""How a pooled model goes on learning from a stream. Its forest and its plans stay as they are."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.env import State, state_knowing
from ol_jax.methods.auto.pooled import Pool, Pooled
from ol_jax.methods.layers import Layers
from ol_jax.methods.mixture import PAST_ROWS, counted
from ol_jax.methods.protocol import Bought

REPLAYED_ROWS, UPDATES, BATCH = 1024, 2, 64
NETWORK_RATE, POOL_RATE = 2e-4, 4e-3


class Labelled(NamedTuple):
    cells: Float[Any, "rows features"]
    known: Bool[Any, "rows features"]
    labels: Int[Any, " rows"]


class Trainable(NamedTuple):
    layers: Layers | None
    pools: tuple[Pool, Pool | None]

    @staticmethod
    def of(model: Pooled) -> "Trainable":
        return Trainable(model.network and model.network.layers, (model.pool, model.forest_pool))

    def into(self, model: Pooled) -> Pooled:
        network = model.network._replace(layers=self.layers) if model.network and self.layers else None
        return model._replace(network=network, pool=self.pools[0], forest_pool=self.pools[1])


class Adapting(NamedTuple):
    moments: optax.OptState
    replay: Labelled
    """The latest rows come first."""
    rows: Int[Any, ""]


def start_adapting(model: Pooled, features: int) -> Adapting:
    zeros, shape = jax.tree.map(np.zeros_like, Trainable.of(model)), (REPLAYED_ROWS, features)
    replay = Labelled(np.zeros(shape, np.float32), np.zeros(shape, bool), np.zeros(REPLAYED_ROWS, np.int32))
    return Adapting(optax.ScaleByAdamState(np.int32(0), zeros, zeros), replay, np.int32(0))


def adapt(constants: None, model: Pooled, adapting: Adapting, bought: Bought) -> tuple[Pooled, Adapting]:
    """Steps down the whole pool's log loss, so that the network makes up for what the forest has missed."""
    key, prices, new = bought.key, bought.prices, Labelled(bought.cells, bought.known, bought.labels)

    def states(rows: Labelled) -> State:
        return jax.vmap(state_knowing, (None, 0, 0))(prices, rows.cells, rows.known)

    def loss(trainable: Trainable, batch: Labelled) -> Float[Array, ""]:
        probs = jax.vmap(trainable.into(model).probs)(states(batch))
        return -jnp.mean(jnp.log(probs[jnp.arange(BATCH), batch.labels] + 1e-6))

    replay = jax.tree.map(lambda *both: jnp.concatenate(both)[:REPLAYED_ROWS], new, adapting.replay)
    rows = jnp.minimum(adapting.rows, 2**30) + len(new.labels)
    # A few rows, replayed again and again, must not undo what a whole table taught.
    pace = jnp.minimum(rows / REPLAYED_ROWS, 1)

    def update(
        now: tuple[Trainable, Any], picked: Int[Array, " batch"]
    ) -> tuple[tuple[Trainable, Any], None]:
        gradients = jax.grad(loss)(now[0], jax.tree.map(lambda part: part[picked], replay))
        steps, moments = optax.scale_by_adam(b2=0.99).update(gradients, now[1])
        layers = optax.tree.add_scale(now[0].layers, -pace * NETWORK_RATE, steps.layers)
        pools = optax.tree.add_scale(now[0].pools, -pace * POOL_RATE, steps.pools)
        return (Trainable(layers, pools), moments), None

    picks = jax.random.randint(
        jax.random.fold_in(key, rows), (UPDATES, BATCH), 0, rows.clip(max=REPLAYED_ROWS)
    )
    (trainable, moments), _ = jax.lax.scan(update, (Trainable.of(model), adapting.moments), picks)
    mixture = counted(model.mixture, states(new), new.labels, PAST_ROWS)
    return trainable.into(model)._replace(mixture=mixture), Adapting(moments, replay, rows)

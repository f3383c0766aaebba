"""Training one network for each trade-off between accuracy and cost, as one sweep."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ol_jax.core.backend import Program, map_stacked
from ol_jax.data.dataset import Draws
from ol_jax.evaluation.comparison import Comparison

Scalar = Float[Array, ""]

CHECKS = 4
"""Networks are kept this many times in training, as variants, which stops it early where that is better."""


class Rival(NamedTuple):
    """Two pure functions, whose first argument is whatever stays fixed."""

    init: Callable[[Any, PRNGKeyArray], Any]
    step: Callable[[Any, Any, Scalar, Scalar, PRNGKeyArray, Array, Array], Any]
    """Takes a state, the trade-off, the share of training done, a key, and a batch's cells and labels."""


def sweep(
    comparison: Comparison, method: Rival, fixed: Any, trade_offs: Sequence[float], steps: int, batch: int
) -> Iterator[tuple[float, Any]]:
    """Each trade-off with its state, at each check."""
    steps = max(round(steps * comparison.effort.updates / CHECKS), 1)
    rows, draws = comparison.train, Draws(comparison.weights(comparison.train), (comparison.seed,))
    cells, labels, prices = jax.device_put((rows.cells, rows.labels, np.array(trade_offs, np.float32)))
    key = jax.random.key(comparison.seed)
    states = _init(method, fixed, jax.random.split(key, len(trade_offs)))
    for check in range(CHECKS):
        done = (check + np.arange(steps, dtype=np.float32) / steps) / CHECKS
        drawn = draws(check, steps * batch).reshape(steps, batch)
        plan = done, jax.random.split(jax.random.fold_in(key, check), steps), drawn
        states = _train(method, fixed, states, prices, plan, cells, labels)
        for number, trade_off in enumerate(trade_offs):
            yield trade_off, jax.tree.map(itemgetter(number), states)


@partial(Program, static_argnums=0)
def _init(method: Rival, fixed: Any, keys: PRNGKeyArray) -> Any:
    return jax.vmap(partial(method.init, fixed))(keys)


@partial(Program, static_argnums=0)
def _train(
    method: Rival,
    fixed: Any,
    states: Any,
    trade_offs: Float[Array, " trade_offs"],
    plan: tuple[Float[Array, " steps"], PRNGKeyArray, Int[Array, "steps batch"]],
    cells: Float[Array, "rows features"],
    labels: Int[Array, " rows"],
) -> Any:
    def train(state: Any, trade_off: Scalar) -> Any:
        def step(state: Any, planned: tuple[Scalar, PRNGKeyArray, Int[Array, " batch"]]) -> tuple[Any, None]:
            done, key, drawn = planned
            return method.step(fixed, state, trade_off, done, key, cells[drawn], labels[drawn]), None

        return jax.lax.scan(step, state, plan)[0]

    return map_stacked(lambda pair: train(*pair), (states, trade_offs))


def cosine(done: Scalar) -> Scalar:
    return (1 + jnp.cos(jnp.pi * done)) / 2

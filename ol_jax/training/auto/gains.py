"""Scales the mixture's gains to those that the network finds, action by action.

With too few components for all that features share, the mixture values a near copy of a known feature as if
it were news. Many such cheap features then crowd out a dear one that is worth more.
"""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from ol_jax.core.backend import Program
from ol_jax.core.env import state_knowing
from ol_jax.core.prices import Prices
from ol_jax.core.value_model import Gains
from ol_jax.data.schema import Rows
from ol_jax.inference.model import map_rows
from ol_jax.methods.auto.pooled import Pooled
from ol_jax.training.auto.choosing import GREEDY, ends_of, losses_of
from ol_jax.training.auto.networks import network_log_probs, network_losses
from ol_jax.training.auto.problem import Problem
from ol_jax.training.auto.states import States

MAX_STATES, MAX_PAIRS = 2048, 200_000
PRIOR = 0.02
"""Of the largest gain. Gains that are far smaller than this keep their size."""


def with_scaled_gains(problem: Problem, model: Pooled, rows: Rows, always: bool | None) -> Pooled:
    """Unless `always`, the scales are kept only if they lower the loss on the validation `rows`."""
    assert model.network is not None
    ends = ends_of(problem, model, GREEDY, rows)
    scaled = model._replace(gain_scales=_scales(problem, model, States.concatenate(ends)))
    if always:
        return scaled
    both = ends, ends_of(problem, scaled, GREEDY, rows)
    losses = losses_of(problem, both, partial(network_losses, problem, model.network))
    return scaled if losses[1].mean() < losses[0].mean() else model


def _scales(problem: Problem, model: Pooled, states: States) -> Float[np.ndarray, " actions"]:
    """The mean KL divergence by which each purchase moves the network, over the gain that was expected."""
    assert model.network is not None
    prices = problem.dataset.prices.on_host
    rows, known = states = states.sample(min(MAX_STATES, MAX_PAIRS // prices.actions))
    expected = map_rows(partial(_gains, model, problem.dataset.prices.arrays()), rows.cells, known)
    before, weights = network_log_probs(model.network, states), problem.class_weights[rows.labels]
    sums = np.zeros((2, prices.actions))
    for action, wanted in enumerate(np.eye(prices.actions, dtype=bool)):
        more = known | problem.known(rows.cells, wanted)
        after = network_log_probs(model.network, States(rows, more))
        found = np.sum(np.exp(after) * (after - before), 1)
        sums[:, action] = np.stack([found, expected[:, action]]) @ (weights * (more != known).any(1))
    found, expected = sums + PRIOR * sums.max() + 1e-9
    return (found / expected).astype(np.float32)


@Program
@partial(jax.vmap, in_axes=(None, None, 0, 0))
def _gains(
    model: Pooled, prices: Prices, cells: Float[Array, " features"], known: Bool[Array, " features"]
) -> Gains:
    return model.gains(state_knowing(prices, cells, known))

"""Fits the weights of the predictors to validation rows, and chooses a plan for each budget."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.calibration import knot_shares
from ol_jax.core.env import state_knowing
from ol_jax.core.settings import static
from ol_jax.core.stage import Batch, Given
from ol_jax.methods.auto.episodes import GREEDY, Arena, Episodes, map_ends, picks, row_weights
from ol_jax.methods.auto.pooled import KNOTS, Network, Pool, forest_log_probs
from ol_jax.methods.auto.setup import Known, Setup
from ol_jax.methods.auto.trials import NEAR, choose

Opinions = Float[Array, "members classes states"]
Shares = Float[Array, "knots states"]

WEIGHT_SPREAD, TOTAL_SPREAD, BIAS_SPREAD, STEP_SPREAD = 0.3, 0.1, 0.5, 0.15
"""A normal prior around equal weights steadies a small validation set. These are its standard deviations: of
a weight, the sum of the weights, a bias, and the change in any of them from one knot to the next."""
MAX_ENTRIES = 120_000
"""Validation states times classes. A pool has so few weights that more would change nothing."""
NEWTON_STEPS, CONJUGATE_STEPS = 6, 20
"""Fixed counts keep the fit one program. The loss is convex, and starts near its least."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pooling(Arena):
    calibrates: bool = static()
    first_to_look_ahead: int = static()


class Pools(NamedTuple):
    pool: Pool
    forest_pool: Pool | None
    chosen: Int[Array, " budgets+1"]


class _States(NamedTuple):
    """Validation states, on the last axis."""

    opinions: Opinions
    forest: Float[Array, "outputs states"] | None
    shares: Shares
    rows: Batch


def pools(
    given: Given,
    played: Episodes,
    network: Network | None,
    forest: Float[Array, "plans slots rows outputs"] | None,
) -> Pools:
    arena: Pooling = given.constants
    now, setup, classes = played.state, arena.setup, len(arena.setup.class_weights)
    model, members = now.model._replace(network=network), 1 + (network is not None)

    def asked(cells: Float[Array, " features"], known: Bool[Array, " features"]) -> Float[Array, " answers"]:
        opinions = model.opinions(state_knowing(setup.env.prices, cells, known))
        return jnp.append(opinions.ravel(), knot_shares(known, KNOTS))

    def of_tile(rows: Batch, known: Known) -> Float[Array, "rows answers"]:
        return jax.vmap(asked)(rows.cells, known)

    table = map_ends(given, now, of_tile)

    def states(*index: Int[Array, " states"]) -> _States:
        answers, outputs = table[index].T, None if forest is None else forest[index]
        if outputs is not None and setup.values is None:
            outputs = jax.vmap(forest_log_probs)(outputs)
        opinions, rows = answers[:-KNOTS].reshape(members, classes, -1), given.validation.rows.take(index[2])
        return _States(opinions, None if outputs is None else outputs.T, answers[-KNOTS:], rows)

    fitted = Pool.equal(members, classes), None if forest is None else Pool.equal(2, classes)
    if arena.calibrates:
        chosen = picks(arena, now, max(MAX_ENTRIES // classes, 4000))
        fitted = _fitted(setup, states(*chosen[:3]), chosen.is_first, now.rows)
    if arena.plans == 1:
        return Pools(*fitted, jnp.zeros(len(arena.budgets) + 1, int))

    def losses_of(plan: Int[Array, ""]) -> Float[Array, "budgets rows"]:
        slot, row = jnp.indices((len(arena.budgets), arena.rows))
        losses = _losses(setup, *fitted, states(plan + 0 * row.ravel(), slot.ravel() + 1, row.ravel()))
        return losses.reshape(row.shape) * row_weights(given, now)[None]

    losses = jax.lax.map(losses_of, jnp.arange(arena.plans))
    best = choose(now, losses)
    # What pays only under the largest budget pays beyond it too. A mean cost may stop early, so it must not
    # do harm under the smaller ones.
    is_harmless = losses[best[-2]].sum() <= (1 + NEAR) * losses[GREEDY].sum()
    goes_beyond = is_harmless & (best[-2] >= arena.first_to_look_ahead)
    return Pools(*fitted, best.at[-1].set(jnp.where(goes_beyond, best[-2], best[-1])))


def _losses(setup: Setup, pool: Pool, forest_pool: Pool | None, states: _States) -> Float[Array, " states"]:
    """The Brier score or, of a number, the squared error."""
    log_probs, labels = _pooled(pool, states.shares, states.opinions), states.rows.labels
    if setup.values is not None:
        means = setup.values @ jnp.exp(log_probs)
        if forest_pool is not None and states.forest is not None:
            means += forest_pool.weights[:, 1] @ states.shares * (states.forest[0] - means)
        return (means - states.rows.values) ** 2
    if forest_pool is not None and states.forest is not None:
        log_probs = _pooled(forest_pool, states.shares, jnp.stack([log_probs, states.forest]))
    return jnp.sum((jnp.exp(log_probs) - jax.nn.one_hot(labels, len(log_probs), axis=0)) ** 2, 0)


def _pooled(pool: Pool, shares: Shares, opinions: Opinions) -> Float[Array, "classes states"]:
    return jax.nn.log_softmax(_logits(pool, shares, opinions), 0)


def _logits(pool: Pool, shares: Shares, opinions: Opinions) -> Float[Array, "classes states"]:
    return jnp.sum((pool.weights.T @ shares)[:, None] * opinions, 0) + pool.bias.T @ shares


def _fitted(
    setup: Setup, states: _States, counts: Bool[Array, " states"], rows: Int[Array, ""]
) -> tuple[Pool, Pool | None]:
    """The pool of the mixture and the network, and then the pool of that and the forest."""
    truth = jax.nn.one_hot(states.rows.labels, len(setup.class_weights), axis=0) * counts[None]
    # Rows are weighted to the training rows' shares of the classes, which are known better than their own.
    truth *= (setup.class_shares / truth.sum(1).clip(1))[:, None]

    def fit(opinions: Opinions, joining: Array | None) -> tuple[Opinions, Pool]:
        pool = _fit_pool(setup, states.shares, opinions, truth / truth.sum(), rows)
        pooled = _pooled(pool, states.shares, opinions)
        return pooled[None] if joining is None else jnp.stack([pooled, joining]), pool

    if states.forest is not None and setup.values is None:
        both = jax.lax.scan(lambda opinions, _: fit(opinions, states.forest), states.opinions, length=2)[1]
        return Pool(both.weights[0], both.bias[0]), Pool(both.weights[1], both.bias[1])
    pooled, pool = fit(states.opinions, None)
    if states.forest is None:
        return pool, None
    assert setup.values is not None
    assert states.rows.values is not None
    # Of a number the forest knows only the mean. Its weight is how far the pool's mean should move to it.
    means, weights = setup.values @ jnp.exp(pooled[0]), setup.class_weights[states.rows.labels] * counts
    errors, moves = states.rows.values - means, states.shares * (states.forest[0] - means)[None]
    prior = jnp.sum(errors**2 * counts) / rows
    gram, target = (
        moves * weights[None] @ moves.T + prior * jnp.eye(KNOTS),
        moves @ (weights * errors) + prior / 2,
    )
    share = _solved(lambda own: gram @ own, target).clip(0, 1)
    return pool, Pool.equal(2, 1)._replace(weights=jnp.stack([1 - share, share], 1))


def _fit_pool(
    setup: Setup,
    shares: Shares,
    opinions: Opinions,
    truth: Float[Array, "classes states"],
    rows: Int[Array, ""],
) -> Pool:
    """Newton's method on the log loss, with the class weights taken out so that probabilities are risks."""
    members, classes, _ = opinions.shape
    start, centred = np.hstack(Pool.equal(members, classes)), opinions - opinions.max(1, keepdims=True)
    weights, is_weight = truth.sum(0, keepdims=True), np.arange(members + classes) < members
    low, high = (np.where(is_weight, *ends).astype(np.float32)[None] for ends in ((0, -5), (3, 5)))

    def logits(flat: Float[Array, "knots terms"]) -> Float[Array, "classes states"]:
        return _logits(Pool(flat[:, :members], flat[:, members:]), shares, centred)

    def log_probs(flat: Float[Array, "knots terms"]) -> Float[Array, "classes states"]:
        return jax.nn.log_softmax(logits(flat) - jnp.log(setup.class_weights)[:, None], 0)

    def back(errors: Float[Array, "classes states"]) -> Float[Array, "knots terms"]:
        return shares @ jnp.concatenate([jnp.sum(centred * errors[None], 1), errors]).T

    def pull(moved: Float[Array, "knots terms"]) -> Float[Array, "knots terms"]:
        return _precision(moved, is_weight) / rows

    def loss(flat: Float[Array, "knots terms"]) -> Float[Array, ""]:
        return jnp.vdot(flat - start, pull(flat - start)) / 2 - jnp.vdot(truth, log_probs(flat))

    def newton(_: Array, flat: Float[Array, "knots terms"]) -> Float[Array, "knots terms"]:
        probs = jnp.exp(log_probs(flat))

        def curvature(along: Float[Array, "knots terms"]) -> Float[Array, "knots terms"]:
            moves = logits(along)
            return back(weights * probs * (moves - jnp.sum(probs * moves, 0, keepdims=True))) + pull(along)

        step = _solved(curvature, back(weights * probs - truth) + pull(flat - start))
        tried = (flat[None] - np.array([0, 0.1, 0.4, 1], np.float32)[:, None, None] * step[None]).clip(
            low[None], high[None]
        )
        return tried[jnp.nanargmin(jax.lax.map(loss, tried)).clip(0)]

    best = jax.lax.fori_loop(0, NEWTON_STEPS, newton, start)
    return Pool(best[:, :members], best[:, members:])


def _precision(
    moved: Float[Array, "knots terms"], is_weight: Bool[np.ndarray, " terms"]
) -> Float[Array, "knots terms"]:
    """The prior's precision matrix times a change in the pool."""
    loose = (np.sum(~is_weight) / 2) ** 0.5  # Among more classes, the members' sharpness is further off.
    steps, is_weight = np.diff(np.eye(KNOTS, dtype=np.float32), axis=0), is_weight[None]
    total = is_weight * jnp.sum(moved * is_weight, 1, keepdims=True) / np.float32(loose * TOTAL_SPREAD) ** 2
    own = moved / np.float32(np.where(is_weight, WEIGHT_SPREAD, BIAS_SPREAD)) ** 2
    smooth = steps.T @ steps @ moved / np.float32(STEP_SPREAD * np.where(is_weight, loose, 1)) ** 2
    return (own + total) / KNOTS + smooth


def _solved(times: Callable[[Array], Array], target: Array) -> Array:
    """By conjugate gradients. `jax.scipy`'s would compile the product twice."""

    def step(_: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        solution, rest, along = now
        size, curved = jnp.vdot(rest, rest) + 1e-30, times(along)
        length = size / (jnp.vdot(along, curved) + 1e-30)
        rest -= length * curved
        return solution + length * along, rest, rest + jnp.vdot(rest, rest) / size * along

    return jax.lax.fori_loop(0, CONJUGATE_STEPS, step, (0 * target, target, target))[0]

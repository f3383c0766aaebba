"""Fits the weights of the predictors, and a bias for each class, to validation rows."""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import sparse
from scipy.optimize import minimize, nnls
from scipy.special import log_softmax

from ol_jax.core.backend import Program
from ol_jax.core.calibration import knot_shares
from ol_jax.core.env import state_knowing
from ol_jax.core.prices import Prices
from ol_jax.inference.model import map_rows
from ol_jax.methods.auto.pooled import Pool, Pooled
from ol_jax.training.auto.problem import Problem
from ol_jax.training.auto.states import States

Opinions = Float[np.ndarray, "states members classes"]
Shares = Float[np.ndarray, "states knots"]

KNOTS = 5
WEIGHT_SPREAD, TOTAL_SPREAD, BIAS_SPREAD, STEP_SPREAD = 0.3, 0.1, 0.5, 0.15
"""A normal prior around equal weights steadies a small validation set. These are its standard deviations: of
a weight, the sum of the weights, a bias, and the change in any of them from one knot to the next."""
MAX_ENTRIES = 120_000


def equal_pool(members: int, classes: int) -> Pool:
    return Pool(np.full((KNOTS, members), 1 / members, np.float32), np.zeros((KNOTS, classes), np.float32))


def with_pools(problem: Problem, model: Pooled, states: States) -> Pooled:
    if not problem.settings.calibrate:
        return model._replace(forest_pool=model.forest and equal_pool(2, problem.classes))
    states = states.sample(max(MAX_ENTRIES // problem.classes, 4000))
    shares, opinions, of_forest = _ask(problem, model, states)
    model = model._replace(pool=(pool := _fit_pool(problem, states, shares, opinions)))
    if of_forest is None:
        return model
    pooled = _log_probs(pool, shares, opinions)
    if problem.values is None:
        return model._replace(
            forest_pool=_fit_pool(problem, states, shares, np.stack([pooled, of_forest], 1))
        )
    # Of a number the forest knows only the mean. Its weight is how far the pool's mean should move to it.
    means, scale = np.exp(pooled) @ problem.values, problem.class_weights[states.rows.labels] ** 0.5
    errors = problem.standardised(np.asarray(states.rows.values)) - means
    prior = np.eye(KNOTS) * (len(errors) / len(problem.dataset.validation) * np.mean(errors**2)) ** 0.5
    moves = shares * (scale * (of_forest[:, 0] - means))[:, None]
    weights = nnls(np.vstack([moves, prior]), np.append(scale * errors, prior.sum(1) / 2))[0].clip(max=1)
    return model._replace(
        forest_pool=equal_pool(2, 1)._replace(weights=np.asarray([1 - weights, weights], np.float32).T)
    )


def pooled_losses(problem: Problem, model: Pooled, states: States) -> Float[np.ndarray, " rows"]:
    """The Brier score or, of a number, the squared error. `Pooled.probs` would need a program of its own."""
    (shares, opinions, of_forest), rows = _ask(problem, model, states), states.rows
    pool, forest_pool = jax.device_get((model.pool, model.forest_pool))
    pooled = _log_probs(pool, shares, opinions)
    if problem.values is not None:
        means = np.exp(pooled) @ problem.values
        if forest_pool is not None:
            means += shares @ forest_pool.weights[:, 1] * (of_forest[:, 0] - means)
        return (means - problem.standardised(np.asarray(rows.values))) ** 2
    if forest_pool is not None:
        pooled = _log_probs(forest_pool, shares, np.stack([pooled, of_forest], 1))
    return np.sum((np.exp(pooled) - np.eye(problem.classes)[rows.labels]) ** 2, 1)


def _ask(problem: Problem, model: Pooled, states: States) -> tuple[Shares, Opinions, np.ndarray]:
    members = jax.device_put((model._replace(plans=None, forest_pool=None), problem.dataset.prices.arrays()))
    return map_rows(partial(_opinions, *members), states.rows.cells, states.known)


@Program
@partial(jax.vmap, in_axes=(None, None, 0, 0))
def _opinions(
    model: Pooled, prices: Prices, cells: Float[Array, " features"], known: Bool[Array, " features"]
) -> tuple[Array, Array, Array | None]:
    state = state_knowing(prices, cells, known)
    return knot_shares(known, KNOTS), model.opinions(state), model.forest and model.forest_opinion(state)


def _log_probs(pool: Pool, shares: Shares, opinions: Opinions) -> Float[np.ndarray, "states classes"]:
    return log_softmax(np.einsum("sm,smc->sc", shares @ pool.weights, opinions) + shares @ pool.bias, 1)


def _precision(members: int, classes: int) -> sparse.sparray:
    is_weight, steps = np.arange(members + classes) < members, np.diff(np.eye(KNOTS), axis=0)
    loose = (classes / 2) ** 0.5  # Among more classes, the members' sharpness is further off.
    total = sparse.coo_array(is_weight[None] / (loose * TOTAL_SPREAD))
    own = sparse.diags_array(np.where(is_weight, WEIGHT_SPREAD, BIAS_SPREAD) ** -2) + total.T @ total
    smooth = sparse.kron(
        steps.T @ steps / STEP_SPREAD**2, sparse.diags_array(np.where(is_weight, loose**-2, 1))
    )
    return sparse.csr_array(sparse.kron(np.eye(KNOTS) / KNOTS, own) + smooth)


def _fit_pool(problem: Problem, states: States, shares: Shares, opinions: Opinions) -> Pool:
    """By the log loss with the class weights taken out, so a class's mean probability is its share."""
    _, members, classes = opinions.shape
    start, truth = (
        np.hstack(equal_pool(members, classes), dtype=float),
        np.eye(classes, dtype=np.float32)[states.rows.labels],
    )
    precision = _precision(members, classes) / len(np.unique(states.rows.ids))
    # Rows are weighted to the training rows' shares of the classes, which are known better than their own.
    weights = (problem.dataset.class_sizes / truth.sum(0).clip(1))[states.rows.labels, None]
    weights = (weights / weights.sum()).astype(np.float32)
    centred = opinions - opinions.max(2, keepdims=True)

    def pool_of(flat: np.ndarray) -> Pool:
        return Pool(*np.hsplit(flat.reshape(KNOTS, -1), [members]))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        pool, moved = pool_of(flat.astype(np.float32)), flat - start.ravel()
        log_probs = _log_probs(pool._replace(bias=pool.bias - np.log(problem.class_weights)), shares, centred)
        errors = weights * (np.exp(log_probs) - truth)
        gradient = shares.T @ np.hstack([np.einsum("sc,smc->sm", errors, centred), errors])
        value = -np.sum(weights * truth * log_probs, dtype=float) + moved @ precision @ moved / 2
        return value, gradient.ravel() + precision @ moved

    bounds = ([(0, 3)] * members + [(-5, 5)] * classes) * KNOTS
    best = minimize(loss, start.ravel(), jac=True, bounds=bounds, options={"maxiter": 50, "ftol": 1e-6}).x
    return pool_of(best.astype(np.float32))

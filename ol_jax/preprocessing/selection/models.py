"""Methods that fit a model, and so see what features do together."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from ol_jax.preprocessing.selection.pool import Pool, Worth

Importance = Callable[[Any, Float[np.ndarray, "rows columns"]], Float[np.ndarray, " columns"]]

PENALTIES, MIN_PENALTY = 60, 1e-3
ELIMINATED_SHARE = 0.25
SHAP_ROWS = 1000


def lasso(pool: Pool) -> Worth:
    """The largest penalty, as a share of the first, under which an action has a weight for some class."""
    points = pool.points / pool.penalty[pool.action_of[pool.standard.feature]]
    # The triangle of a QR decomposition poses the same least squares, with no more rows than columns.
    triangle = np.linalg.qr(np.hstack([points, pool.targets]), mode="r")
    inputs, targets = np.hsplit(triangle, [points.shape[1]])
    least = MIN_PENALTY / pool.penalty.max()
    shares = np.geomspace(1, least, PENALTIES)
    first = np.linalg.norm(inputs.T @ targets, axis=1).max() / len(inputs)
    if not first > 0:
        return np.zeros(len(pool.penalty))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        _, weights, _ = lasso_path(inputs, targets, alphas=first * shares, tol=1e-3, max_iter=200)
    sizes = pool.best_input(np.linalg.norm(weights, axis=0))
    entry = np.argmax(sizes > 0, axis=1)
    size = sizes[np.arange(len(sizes)), entry]
    return np.where(size > 0, shares[entry] * (1 + 0.1 * size / (1 + size)), 0)  # The size breaks ties.


def trees(pool: Pool) -> Worth:
    """The share of boosted trees' gain that comes from splits on an action."""
    return _importance(pool, np.ones(len(pool.penalty), bool), _gain)


def elimination(pool: Pool, importance: Importance | None = None) -> Worth:
    """Fit, drop the least important quarter, and repeat. The worth is the number of fits survived."""
    left, worth = ~pool.is_given, np.zeros(len(pool.penalty))
    while left.any():
        merits = _importance(pool, left | pool.is_given, importance or _gain)
        worst = np.flatnonzero(left)[np.argsort(merits[left], kind="stable")]
        count = max(int(ELIMINATED_SHARE * len(worst)), np.sum(merits[left] == 0), 1)
        worth[left] += 1
        worth[worst[:count]] += merits[worst[:count]] - 1  # A share below 1 orders those that go together.
        left[worst[:count]] = False
    return worth


def elimination_by_shap(pool: Pool) -> Worth:
    return elimination(pool, _shap)


def _importance(pool: Pool, actions: Bool[np.ndarray, " actions"], importance: Importance) -> Worth:
    features = actions[pool.action_of]
    cells = pool.rows.cells[:, features]
    merits = importance(pool.boost(cells, pool.dataset.schema.is_category[features]), cells)
    return np.bincount(pool.action_of[features], merits / (merits.sum() or 1), len(actions)) / pool.penalty


def _gain(booster: Any, cells: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, " columns"]:
    return booster.feature_importance("gain")


def _shap(booster: Any, cells: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, " columns"]:
    """The mean size of TreeSHAP's values. Each class has a last one for its bias."""
    values = booster.predict(cells[:: len(cells) // SHAP_ROWS + 1], pred_contrib=True, num_threads=1)
    return np.abs(values).reshape(-1, cells.shape[1] + 1).mean(0)[:-1]

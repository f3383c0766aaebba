"""What a set of features is good for: the score of boosted trees that are given just those."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from sklearn.metrics import balanced_accuracy_score, r2_score

from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import Rows
from ol_jax.preprocessing.imbalance.remedies import is_uneven
from ol_jax.preprocessing.selection.pool import Pool

MAX_JUDGING_ROWS = 10_000


@dataclass(frozen=True)
class Verdict:
    size: int
    """In purchases or, for PCA, in components."""
    cost: float
    validation: float
    test: float | None
    loss: float
    """The log loss or squared error on the validation rows."""


def measure_of(dataset: Dataset) -> str:
    if dataset.schema.scale:
        return "R²"
    return "balanced accuracy" if is_uneven(dataset.class_sizes) else "accuracy"


def judge_set(pool: Pool, actions: Bool[np.ndarray, " actions"]) -> Verdict:
    features = actions[pool.action_of]
    is_category = pool.dataset.schema.is_category[features]
    return _judge(pool, int(actions.sum()), actions, lambda rows: rows.cells[:, features], is_category)


def judge_components(pool: Pool, counts: list[int]) -> list[Verdict]:
    """PCA. A component reads every feature that varies, so even one costs as much as all of those."""
    points = pool.standard(pool.rows.cells)
    axes = np.linalg.eigh(np.atleast_2d(np.cov(points, rowvar=False)))[1][:, ::-1]
    read = pool.is_given | (pool.best_input(points.std(0)) > 0)

    def judged(count: int) -> Verdict:
        return _judge(
            pool, count, read, lambda rows: pool.standard(rows.cells) @ axes[:, :count], np.zeros(count, bool)
        )

    return [judged(count) for count in sorted({min(count, len(axes)) for count in counts})]


def cost_of(pool: Pool, actions: Bool[np.ndarray, " actions"]) -> float:
    prices = pool.dataset.prices
    return prices.money(prices.most_for(actions, owned=prices.on_host.full == 0))


def _judge(
    pool: Pool,
    size: int,
    actions: Bool[np.ndarray, " actions"],
    columns: Callable[[Rows], Float[np.ndarray, "rows columns"]],
    is_category: Bool[np.ndarray, " columns"],
) -> Verdict:
    dataset, booster = pool.dataset, pool.boost(columns(pool.rows), is_category)

    def scored(rows: Rows) -> tuple[float, float]:
        rows = rows.sample(MAX_JUDGING_ROWS)
        said = booster.predict(columns(rows), num_threads=1)
        if (taught := pool.rows.values) is not None:
            said = taught.mean(dtype=np.float64) + taught.std(dtype=np.float64) * said
            return r2_score(rows.values, said), np.mean((said - rows.values) ** 2)
        probs = np.c_[1 - said, said] if said.ndim == 1 else said
        loss = -np.log(np.minimum(probs[np.arange(len(rows)), rows.labels] + 1e-4, 1)).mean()
        if measure_of(dataset) == "accuracy":
            return float(np.mean(probs.argmax(1) == rows.labels)), loss
        return balanced_accuracy_score(
            rows.labels, np.argmax(probs / np.maximum(dataset.class_sizes, 1), axis=1)
        ), loss

    validation, loss = scored(dataset.validation)
    return Verdict(
        size,
        cost_of(pool, actions),
        validation,
        scored(dataset.test)[0] if len(dataset.test) else None,
        loss,
    )

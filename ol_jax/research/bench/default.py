"""The default method beside LightGBM, fitted on every feature of the same rows, on the same cores."""

import multiprocessing
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from ol_jax.core.backend import usable_cores
from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import NO_LABEL, UNSEEN, Feature, Rows, Schema
from ol_jax.errors import InputWarning
from ol_jax.estimators.loading import around
from ol_jax.estimators.storage import EstimatorInfo
from ol_jax.inference.budgets import default_budgets
from ol_jax.inference.model import Model
from ol_jax.methods.opportunistic.ensemble import Ensemble
from ol_jax.online.case import Case
from ol_jax.preprocessing.trees import Examples, fit_trees
from ol_jax.research.bench.timing import Machine, Rate, device, machine, measure
from ol_jax.training.config import Config
from ol_jax.training.fitting import fit

# How long a live case keeps its caller waiting.

MAX_PURCHASES = 20


@dataclass(frozen=True)
class LiveSpeed:
    model: str
    device: str
    features: int
    members: int
    steps: int
    first_case_ms: float
    """It includes compiling."""
    step_ms: float
    step_p99_ms: float


def bench_live(name: str, model: Model, rows: Rows, cases: int) -> LiveSpeed:
    """A step is `next`, which runs the networks, and `observe`. The median is reported."""
    schema = model.schema

    def steps(cells: np.ndarray) -> list[float]:
        values = {each.name: each.spelled(cell) for each, cell in zip(schema.features, cells, strict=True)}
        case, seconds = Case(model), list[float]()
        while len(seconds) < MAX_PURCHASES:
            start = time.perf_counter()
            if (feature := case.next()) is None:
                break
            case.observe(feature, values[feature])
            seconds.append(time.perf_counter() - start)
        return seconds

    first = sum(steps(rows.cells[0]))
    seconds = np.concatenate([steps(rows.cells[case % len(rows)]) for case in range(cases)])
    median, worst = 1000 * np.percentile(seconds, [50, 99])
    members = len(own.members.q_network.head[...]) if isinstance(own := model.value_model, Ensemble) else 1
    return LiveSpeed(name, device(), len(schema.features), members, len(seconds), 1000 * first, median, worst)


# Fitting and predicting.

ROUNDS, RATE = 400, 0.1
"""Of LightGBM, which is stopped early on the validation rows."""


@dataclass(frozen=True)
class FitSpeed:
    """Scores are on the test rows, with every feature."""

    rows: int
    features: int
    cold_s: float
    """In a new process, with an empty compilation cache."""
    warm_s: float
    lightgbm_s: float
    metric: str
    score: float
    lightgbm_score: float
    machine: Machine


@dataclass(frozen=True)
class PredictSpeed:
    budget: float
    metric: str
    score_at_budget: float
    score: float
    lightgbm_score: float
    batch_time_over_lightgbm: float
    row_time_over_lightgbm: float
    """These two are with no limit."""
    live_step_ms: float
    rates: dict[str, Rate]
    machine: Machine


def bench_fit(config: Config) -> FitSpeed:
    dataset = config.load()
    began, booster = time.perf_counter(), _lightgbm(dataset)
    seconds, test = time.perf_counter() - began, dataset.test
    metric, theirs = _score(dataset.schema, booster.predict(test.cells), test)
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        (cold, ours), (warm, _) = pool.map(partial(_timed_fit, config), [cache] * 2)
    shape = int(dataset.class_sizes.sum()), len(dataset.schema.features)
    return FitSpeed(*shape, cold, warm, seconds, metric, ours, theirs, machine())


def bench_predict(
    dataset: Dataset, model: Model | None, budget: float | None, rows: int, repeats: int
) -> PredictSpeed:
    """From a data frame of the test rows, repeated to that many. By default, under the middle budget."""
    model, booster, test = model or fit(dataset), _lightgbm(dataset), dataset.test
    budget = float(np.median(default_budgets(model.prices))) if budget is None else budget
    estimator, cells = around(model, dataset, EstimatorInfo("text")), test.cells[np.arange(rows) % len(test)]
    ours = pd.DataFrame(
        dict(zip(model.schema.names, map(_column, model.schema.features, cells.T), strict=True))
    )
    predictors = {
        "at the budget": (partial(estimator.predict, budget=budget), ours),
        "no limit": (estimator.predict, ours),
        "LightGBM": (booster.predict, pd.DataFrame(cells)),
    }
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        rates = {
            f"{title}, {name}": measure(partial(predict, frame[:size]), size, repeats)
            for title, size in (("batch", rows), ("one row", 1))
            for name, (predict, frame) in predictors.items()
        }
        step = bench_live("", model, test, 20).step_ms
    metric, theirs = _score(model.schema, booster.predict(test.cells), test)
    limited, whole = (_own_score(model, test, limit) for limit in (budget, None))
    batch, row = (
        rates[f"{of}, LightGBM"].median / rates[f"{of}, no limit"].median for of in ("batch", "one row")
    )
    return PredictSpeed(budget, metric, limited, whole, theirs, batch, row, step, rates, machine())


def _timed_fit(config: Config, cache: str) -> tuple[float, float]:
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    warnings.simplefilter("ignore", InputWarning)
    dataset = config.load()
    began, model = time.perf_counter(), fit(dataset)
    return time.perf_counter() - began, _own_score(model, dataset.test, None)


def _lightgbm(dataset: Dataset) -> Any:
    schema = dataset.schema
    parts = (rows.take(rows.labels != NO_LABEL) for rows in (dataset.train, dataset.validation))
    training, validation = (
        Examples(own.cells, own.labels if own.values is None else own.values) for own in parts
    )
    classes, settings = None if schema.scale else len(schema.classes), {"learning_rate": RATE}
    return fit_trees(
        training, validation, schema.is_category, classes, ROUNDS, settings | {"num_threads": usable_cores()}
    )


def _own_score(model: Model, rows: Rows, budget: float | None) -> float:
    if budget is None:
        probs = model.probs(rows.cells, np.ones(rows.cells.shape, bool))
    else:
        probs = model.run(rows.cells, budget=budget).probs
    if scale := model.schema.scale:
        return _score(model.schema, model.forecast(probs).value - scale.origin, rows)[1]
    return _score(model.schema, probs[:, 1] if probs.shape[1] == 2 else probs, rows)[1]


def _score(schema: Schema, answers: Float[np.ndarray, "rows *classes"], rows: Rows) -> tuple[str, float]:
    """`answers` are as LightGBM gives them."""
    if schema.scale:
        return "rmse", float(root_mean_squared_error(rows.values, answers))
    if answers.ndim == 1:
        return "auroc", float(roc_auc_score(rows.labels, answers))
    return "accuracy", float(np.mean(answers.argmax(1) == rows.labels))


def _column(feature: Feature, cells: Float[np.ndarray, " rows"]) -> Any:
    """As a user's frame would hold it."""
    if feature.categories is not None:
        codes = np.nan_to_num(cells, nan=UNSEEN).astype(int)
        return pd.Categorical.from_codes(codes, pd.Index(feature.categories))
    is_plain = not (feature.time or feature.origin or feature.writing.unit == "%")
    return cells if is_plain else [*map(feature.spelled, cells)]

"""Estimators around models that are trained already."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ol_jax.cache import free_programs
from ol_jax.data.dataset import Dataset
from ol_jax.estimators import storage
from ol_jax.estimators.classifier import OpportunisticClassifier
from ol_jax.estimators.fitted import Serving
from ol_jax.estimators.regressor import OpportunisticRegressor
from ol_jax.inference.model import Model
from ol_jax.inference.user_code import Named, with_rule
from ol_jax.methods.registry import MethodLike, find_method
from ol_jax.storage.folder import RunFolder
from ol_jax.training.logs import read_log


def load(
    path: Path | str, *, step: int | None = None, method: MethodLike | None = None, stop: Named = None
) -> Any:
    """Open a run folder.

    Args:
        path: a folder that `ol-jax train`, `ol-jax stream` or an estimator's `save` wrote.
        step: take the model from the checkpoint of this step. The run may be unfinished, or still training.
        method: the method of your own that trained it, or its `MODULE:NAME`.
        stop: a stopping rule of your own. No other code is imported.

    Returns:
        The fitted classifier or regressor.

    Example:
        >>> model.save("runs/visits")
        >>> load("runs/visits").predict(X_new, budget=10).tolist() == model.predict(X_new, budget=10).tolist()
        True
    """
    free_programs()
    run = RunFolder(path, None if method is None else find_method(method))
    serving, info = storage.read(run, step)
    estimator = serving_as_estimator(replace(serving, model=with_rule(serving.model, stop)), info)
    estimator.method, estimator._runs = method or estimator.method, frozenset(filter(None, [run.identity()]))
    with suppress(ValueError):  # A damaged log must not keep the model from use.
        estimator._history = read_log(run)
    return estimator


def around(model: Model, dataset: Dataset | None, info: storage.EstimatorInfo) -> Any:
    return serving_as_estimator(Serving(model, dataset, info.paced), info)


def serving_as_estimator(serving: Serving, info: storage.EstimatorInfo) -> Any:
    model = serving.model
    settings, schema, columns = model.settings, model.schema, info.columns or model.schema.names
    estimator = (OpportunisticRegressor if schema.scale else OpportunisticClassifier)(
        info.prices or model.prices.listed,
        balance=settings.balance,
        gaps=settings.gaps,
        categorical=[name for name in schema.options.categorical if name in columns] or None,
        as_feature=[name for name in schema.options.as_feature if name in columns] or None,
        split=schema.options.split,
        stop=model.rule,
        random_state=settings.seed,
        **info.parameters,
    )
    estimator._adopt(serving, info.classes(schema))
    estimator._prices, estimator._labels = info.prices, info.column_labels
    estimator._expect(columns, columns if info.named else None)
    return estimator

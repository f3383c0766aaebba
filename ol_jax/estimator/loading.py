"""Estimators around models that are trained already."""

from pathlib import Path
from typing import Any

from ol_jax.data.dataset import Dataset
from ol_jax.estimator import storage
from ol_jax.estimator.classifier import OpportunisticClassifier
from ol_jax.estimator.regressor import OpportunisticRegressor
from ol_jax.model.model import Model
from ol_jax.model.user_code import Named, with_rule


def load(path: Path | str, *, stop: Named = None) -> Any:
    """The fitted classifier or regressor in any run folder. No code is imported but the `stop` named here."""
    model, dataset, face = storage.read(Path(path))
    return around(with_rule(model, stop), dataset, face)


def around(model: Model, dataset: Dataset | None, face: storage.Face) -> Any:
    settings, schema, columns = model.settings, model.schema, face.columns or model.schema.names
    estimator = (OpportunisticRegressor if schema.scale else OpportunisticClassifier)(
        face.prices or model.prices.entries,
        balance=settings.balance,
        gaps=settings.gaps,
        categorical=[name for name in schema.options.categorical if name in columns] or None,
        stop=model.rule,
        random_state=settings.seed,
        **face.parameters,
    )
    estimator._adopt(model, dataset, face.classes(schema))
    estimator._prices = face.prices
    estimator._expect(columns, columns if face.named else None)
    return estimator

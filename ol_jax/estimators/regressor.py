"""The scikit-learn regressor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from ol_jax.errors import NoGuarantee, warn
from ol_jax.estimators.base import BaseOpportunistic
from ol_jax.estimators.fitted import for_batches, taking
from ol_jax.estimators.inputs import checked_weights
from ol_jax.estimators.tables import public
from ol_jax.io.labels import label_column, number_column
from ol_jax.limits import NAMES, Limits


@public
@dataclass(eq=False, repr=False, kw_only=True)
class OpportunisticRegressor(RegressorMixin, BaseOpportunistic):
    """Buys features for each sample, one after another, and predicts a number from those alone.

    Args:
        width: stop once the 90% interval is this narrow, in the target's own unit.
        balance: "weights", "undersample" or "smote" lower the error on rare values, and raise it on others.

    The others are those of `OpportunisticClassifier`.

    Example:
        >>> model = OpportunisticRegressor(budget=2).fit(X.drop(columns="glucose"), X.glucose)
        >>> low, high = model.predict_interval(X_new).T
        >>> bool((low < high).all())
        True
    """

    width: float | None = None

    @for_batches
    def predict(
        self, X: Any, *, return_std: bool = False, ids: Sequence[Any] | None = None, **limits: Any
    ) -> Any:
        """Buy features for each row, and predict its value from those alone.

        Args:
            X: a data frame, or an array with the columns that `fit` was given.
            return_std: also give the standard deviation of each row's predicted distribution.
            ids: a name for each row. Only a mean cost makes use of them.
            **limits: as for `trace`.

        Returns:
            A value for each row, in the target's unit. With `return_std`, a pair of such arrays.
        """
        *_, trace = self._answer(X, ids, limits)
        value, spread, _, _ = self.model_.forecast_of(trace)
        return (value, spread) if return_std else value

    @taking(*(name for name in NAMES if name != "coverage"), "error_costs", "costs")
    def predict_interval(
        self, X: Any, coverage: float | None = None, *, ids: Sequence[Any] | None = None, **limits: Any
    ) -> np.ndarray:
        """Buy features for each row, and give an interval that is expected to hold its true value.

        Args:
            coverage: the share of rows whose value should lie inside, between 0 and 1. It is guaranteed
                where the rows that `fit` kept apart allow that. With none, it is the model's own 90%.

        The other arguments are those of `predict`.

        Returns:
            An array of the shape (rows, 2): the low and the high end, in the target's unit.
        """
        if Limits(coverage=coverage).guarantees and self.model_.settings.keeps_rows_apart:
            try:
                self._point(X.index if isinstance(X, pd.DataFrame) else ids, coverage=coverage, **limits)
                limits, coverage = limits | {"coverage": coverage}, None
            except NoGuarantee as error:
                warn(f"{error} These are the model's own intervals, with no guarantee.")
        model, _, trace = self._answer(X, ids, limits)
        _, _, low, high = model.forecast_of(trace, coverage)
        return np.stack([low, high], axis=1)

    @for_batches
    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, ids: Sequence[Any] | None = None, **limits: Any
    ) -> float:
        """The R² of `predict`, on the rows that have a value."""
        predictions = self.predict(X, ids=ids, **limits)
        scale = self.model_.schema.scale
        truth = number_column(label_column(y, len(predictions))).doubles(scale.time if scale else None)
        weights, has_value = checked_weights(sample_weight, len(truth)), ~np.isnan(truth)
        return float(r2_score(truth[has_value], predictions[has_value], sample_weight=weights[has_value]))

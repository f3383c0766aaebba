"""Anomaly detection as a scikit-learn outlier detector."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from ol_jax.data import roles
from ol_jax.data.features import find_features
from ol_jax.data.roles import without_identifiers
from ol_jax.data.schema import NO_LABEL, Rows, Schema
from ol_jax.errors import InputError
from ol_jax.estimators import inputs
from ol_jax.estimators.inputs import checked_weights, drawn_rows
from ol_jax.estimators.tables import Attributes, Columns, TableEstimator, atomic, public
from ol_jax.io.labels import label_column
from ol_jax.preprocessing.anomaly.detector import Detector, fit_detector


@public
class AnomalyDetector(OutlierMixin, TableEstimator):
    """Flags rows that are unlike those it was fitted on, as `ol-jax anomalies` does. It takes text and gaps.

    Args:
        method: such as "iforest", "knn", "pca" or "supervised". `docs/hard-data.md` lists them.
        share: the share of the training rows to flag, which sets the threshold.

    The others are those of `OpportunisticClassifier`.

    Attributes:
        threshold_: a row whose `anomaly_score` is above it is an anomaly.

    Example:
        >>> AnomalyDetector("knn").fit(X).predict(X_new[:1].assign(bmi=400)).tolist()
        [-1]
    """

    def __init__(
        self,
        method: str = "iforest",
        *,
        share: float | None = None,
        categorical: Columns = None,
        as_feature: Columns = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.share = share
        self.categorical = categorical
        self.as_feature = as_feature
        self.random_state = random_state

    @atomic
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Only `supervised` reads `y`: 1 for an anomaly, 0 for a normal row, or a gap."""
        table = self._first_table(X)
        options = without_identifiers(table, self._options(table, None))
        self._schema = Schema(find_features(table, roles.feature_names(options, table), options), (), options)
        rows = inputs.rows_of(table, self._schema, is_training=True)
        if self.method == "supervised":
            column = label_column(y, len(rows))
            if not {*column[~pd.isna(column)].tolist()} <= {0, 1}:
                raise InputError("y must be 1 or True for an anomaly, and 0 or False for a normal row.")
            rows = replace(rows, labels=np.where(pd.isna(column), NO_LABEL, column).astype(np.int32))
        if sample_weight is not None:
            weights = checked_weights(sample_weight, len(rows))
            rows = rows.take(drawn_rows(table, rows.labels, weights, self._seed(), merge=False))
        self._method = self.method
        self._detector = fit_detector(self.method, self._schema, rows, self.share, self._seed())
        self.threshold_ = self._detector.threshold
        self.offset_ = -self.threshold_
        return self

    def anomaly_score(self, X: Any) -> np.ndarray:
        """A score for each row, higher for stranger ones. Its scale depends on the method."""
        check_is_fitted(self, "threshold_")
        return self._detector.scores(inputs.rows_of(self._table(X), self._schema).cells)

    def score_samples(self, X: Any) -> np.ndarray:
        """As in scikit-learn, lower for stranger rows."""
        return -self.anomaly_score(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """As in scikit-learn, `threshold_` less the `anomaly_score`: negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """As in scikit-learn, -1 for an anomaly and 1 for a normal row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, y, sample_weight).predict(X)

    def _pickled(self, state: Attributes) -> Attributes:
        if "_detector" not in state:
            return state
        schema = TypeAdapter(Schema).dump_json(self._schema)
        return state | {"_detector": self._detector.to_arrays(), "_schema": schema}

    def _unpickled(self, state: Attributes) -> Attributes:
        if "_detector" not in state:
            return state
        schema = TypeAdapter(Schema).validate_json(state["_schema"])
        if "_rows" in state:  # The pickles of earlier releases hold rows, and the terms to fit them again.
            terms, rows = state.pop("_terms"), Rows(**state.pop("_rows"))
            state["_method"], detector = terms["method"], fit_detector(schema=schema, rows=rows, **terms)
        else:
            detector = Detector.from_arrays(state["_method"], state["_detector"])
        return state | {"_schema": schema, "_detector": detector}

"""The scikit-learn classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from ol_jax.data.images import in_patches
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import NO_LABEL, TableOptions
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.estimators.base import BaseOpportunistic
from ol_jax.estimators.fitted import for_batches
from ol_jax.estimators.inputs import checked_weights
from ol_jax.estimators.tables import atomic, public
from ol_jax.io.frames import as_prices
from ol_jax.io.labels import (
    class_names,
    classes_in,
    declares_classes,
    label_column,
    label_indices,
    read_labels,
)
from ol_jax.limits import Limits
from ol_jax.methods.registry import TAKE_STREAMS, find_method
from ol_jax.online.stream.arrivals import StreamRows
from ol_jax.online.stream.process import StreamLoop
from ol_jax.online.stream.terms import StreamConfig

STREAM_LIMITS = ("budget", "mean_cost", "max_rounds")
"""`partial_fit` does not stop at a confidence, as its rows would then teach less."""


@public
@dataclass(eq=False, repr=False, kw_only=True)
class OpportunisticClassifier(ClassifierMixin, BaseOpportunistic):
    """Buys features for each sample, one after another, and predicts from those alone.

    Args:
        costs: prices by name or by position, `Price` objects, a data frame or a file. Default: 1 each.
        budget: the most to spend on a sample.
        mean_cost: what to spend on average.
        max_rounds: order in sets, and wait for results at most this often.
        confidence: stop once the prediction is this probable. One fit serves every value of these four,
            and each method takes them too.
        method: "auto", "mixture", "opportunistic", "gdfs", "dime", "sefa" or "aaco"; a `Method` or a
            `Custom` one; or a function of (key, data, settings) that gives a `ValueModel`.
        time_limit: the seconds that `fit` may take. More than a minute buys more than the usual effort.
        patch: images are bought in squares with this many pixels a side.
        recipe: of the method "opportunistic": "tuned" or "paper".
        balance: "weights", "undersample" or "smote" aim for balanced accuracy.
        gaps: whether an empty cell is "charged" like any other, or "unavailable".
        categorical: columns of numbers that are codes, by name, by position or as a mask.
        as_feature: columns that look like identifiers, and are features all the same.
        split: "random", "time" or "time=COL". By default, rows in the order of a date are split by time.
        select: a method that narrows what may be bought, to `keep` features, by merit over price to the
            power of `price_weight`.
        drop_outliers: the share of the training rows to drop, the strangest by `outlier_method`.
        reward: the name of a built-in reward, or a function of (probs before, probs after, label).
        stop: a function of (state, probs) that says when to stop.
        settings: any of `docs/training.md`.
        random_state: seeds the training and the choice of validation rows.
        verbose: show how `fit` gets on.
        warm_start: let `fit` go on from the model that the estimator has, on new rows with the same columns.

    Example:
        >>> model = OpportunisticClassifier({"age": 0, "sex": 0, "bmi": 1, "glucose": 9}, budget=5).fit(X, y)
        >>> model.trace(X_new).acquired.iloc[0], len(model.predict(X_new, budget=10))
        (['bmi'], 100)
    """

    confidence: float | None = None

    @atomic
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from more rows as a stream would: each buys under `budget` and `mean_cost`, then is learned.

        Args:
            X: rows with the columns of the first call.
            y: their labels. A gap is a row with no label.
            classes: on the first call to an unfitted estimator, every label that may come.

        Returns:
            This estimator.
        """
        table = self._table(X) if self.__sklearn_is_fitted__() else self._first_table(X)
        column = label_column(y, len(table))
        if not self.__sklearn_is_fitted__():
            given = column if classes is None else np.asarray(classes)
            self._begin_stream(table, y, classes_in(given, classes is not None or declares_classes(y)))
        elif self._process is None or self._has_new_terms(self._process.terms):
            self._go_on_as_stream()
        assert self._process is not None
        names = self._process.terms.classes
        labels = [None if label == NO_LABEL else names[label] for label in read_labels(column, names)]
        arrivals = StreamRows(self._process.terms, table, [""] * len(table), labels)
        arrivals.check(self._process.schema)
        self._serving = None
        for _ in self._process.take(arrivals):
            pass
        return self

    @for_batches
    def predict(self, X: Any, *, ids: Sequence[Any] | None = None, **limits: Any) -> np.ndarray:
        """Buy features for each row, and predict its class from those alone.

        Args:
            X: a data frame, or an array with the columns that `fit` was given.
            ids: a name for each row. Only a mean cost makes use of them.
            **limits: as for `trace`.

        Returns:
            One of `classes_` for each row.

        Example:
            >>> model.predict(X, budget=5).shape == (len(X),)
            True
        """
        *_, trace = self._answer(X, ids, limits)
        return self.classes_[trace.prediction]

    @for_batches
    def predict_proba(self, X: Any, *, ids: Sequence[Any] | None = None, **limits: Any) -> np.ndarray:
        """Buy features for each row, and give the calibrated probability of each class.

        The arguments are those of `predict`.

        Returns:
            An array of the shape (rows, classes), with the classes in the order of `classes_`.

        Example:
            >>> model.predict_proba(X_new, budget=1).shape
            (100, 2)
        """
        probs = self._answer(X, ids, limits)[-1].probs.astype(np.float64)
        return probs / probs.sum(axis=1, keepdims=True)

    @for_batches
    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, ids: Sequence[Any] | None = None, **limits: Any
    ) -> float:
        """The accuracy of `predict` under these limits, from 0 to 1. Rows with no label are left out.

        Example:
            >>> model.score(X_new, y_new, budget=10) > model.score(X_new, y_new, budget=0)
            True
        """
        predictions = self._answer(X, ids, limits)[-1].prediction
        labels = label_indices(label_column(y, len(predictions)), self.model_.schema.classes)
        weights = checked_weights(sample_weight, len(labels)) * (labels != NO_LABEL)
        if not weights.any():
            raise InputError("No row has a label to score against. Give some rows one.")
        return float(np.average(predictions == labels, weights=weights))

    @property
    def classes_(self) -> np.ndarray:
        return self._classes

    def _begin_stream(self, table: Table, y: Any, classes: np.ndarray) -> None:
        if (method := find_method(self.method)).name not in TAKE_STREAMS:
            raise InputError(f"The method {method.name} cannot begin on a stream. Call fit first.")
        if self.select or self.drop_outliers:
            raise InputError(
                "select and drop_outliers need the whole table. Call fit first, or leave them out."
            )
        prices = in_patches(
            as_prices(self._by_name(self.costs), self._columns), self.patch, self.costs is not None
        )
        terms = self._stream_terms(prices, self._options(table, y), class_names(classes))
        terms = replace(terms, recipe=self.recipe, settings=self._overrides())
        self._process, self._fitted_to = StreamLoop(terms, code=self._code()), (self.costs, self.stop)
        self._dataset, self._classes = None, classes

    def _go_on_as_stream(self) -> None:
        served, model = self._served, self._served.summarised
        terms = self._stream_terms(model.prices, model.schema.options, model.schema.classes)
        limits = Limits(**terms.given())
        self._process = StreamLoop.begin(terms, model, served.rows, self._code(), served.threshold(limits))
        self._prices, self._fitted_to = self._listed_prices(), (self.costs, self.stop)

    def _stream_terms(
        self, prices: PriceList, options: TableOptions, classes: tuple[str, ...]
    ) -> StreamConfig:
        limits: Any = {name: getattr(self, name) for name in STREAM_LIMITS}
        return StreamConfig(prices, options, classes=classes, recency=False, fills_rounds=False, **limits)

    def _has_new_terms(self, terms: StreamConfig) -> bool:
        """Whether `set_params` has changed what the stream buys under."""
        return self._is_changed or any(getattr(self, name) != getattr(terms, name) for name in STREAM_LIMITS)

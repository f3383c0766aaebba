"""The scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, Unpack

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from ol_jax.data.schema import NO_LABEL
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.estimators import inputs
from ol_jax.estimators.base import BaseOpportunistic
from ol_jax.estimators.serving import Limits
from ol_jax.inference.user_code import Named
from ol_jax.io.frames import Costs, as_prices
from ol_jax.methods.opportunistic.settings import Balance
from ol_jax.online.stream.arrivals import StreamRows
from ol_jax.online.stream.process import StreamLoop
from ol_jax.online.stream.terms import StreamConfig


class OpportunisticClassifier(ClassifierMixin, BaseOpportunistic):
    """Buys features for each sample, one after another, and predicts from those alone.

    Args:
        costs: prices by name or by position, `Price` objects, or a price file. Default: 1 each.
        budget: the most to spend on a sample.
        mean_cost: what to spend on average.
        confidence: stop once the prediction is this probable. One fit serves every value of these three,
            and each method takes them too.
        recipe: "tuned" or "paper".
        balance: "weights", "undersample" or "smote" aim for balanced accuracy.
        gaps: whether an empty cell is "charged" like any other, or "unavailable".
        categorical: columns of numbers that are codes, by name or position. Text needs no mention.
        select: a method that narrows what may be bought, to `keep` features, by merit over price to the
            power of `price_weight`.
        drop_outliers: the share of the training rows to drop, the strangest by `outlier_method`.
        reward: the name of a built-in reward, or a function of (belief before, belief after, label).
        stop: a function of (state, belief) that says when to stop.
        settings: any of `docs/settings.md`.
        random_state: seeds the training and the choice of validation rows.
    """

    LIMITS = ("budget", "mean_cost", "confidence")

    def __init__(
        self,
        costs: Costs = None,
        *,
        budget: float | None = None,
        mean_cost: float | None = None,
        confidence: float | None = None,
        recipe: Literal["tuned", "paper"] = "tuned",
        balance: Balance | None = None,
        gaps: Literal["charged", "unavailable"] | None = None,
        categorical: Sequence[str | int] | None = None,
        select: str | None = None,
        keep: int | None = None,
        price_weight: float = 0.0,
        drop_outliers: float = 0.0,
        outlier_method: str = "iforest",
        reward: Named = None,
        stop: Named = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.costs = costs
        self.budget = budget
        self.mean_cost = mean_cost
        self.confidence = confidence
        self.recipe = recipe
        self.balance = balance
        self.gaps = gaps
        self.categorical = categorical
        self.select = select
        self.keep = keep
        self.price_weight = price_weight
        self.drop_outliers = drop_outliers
        self.outlier_method = outlier_method
        self.reward = reward
        self.stop = stop
        self.settings = settings
        self.random_state = random_state

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from these rows as a stream would: each buys under `budget`, and teaches what it bought."""
        table = self._table(X) if self.__sklearn_is_fitted__() else self._first_table(X)
        column = inputs.label_column(y, len(table))
        if not self.__sklearn_is_fitted__():
            self._begin_stream(
                table, y, inputs.classes_in(column if classes is None else np.asarray(classes))
            )
        elif self._process is None:
            model = self.model_
            terms = StreamConfig(
                model.prices, model.schema.options, self.budget, classes=model.schema.classes
            )
            self._process = StreamLoop.begin(replace(terms, recency=False), model, self._code())
        assert self._process is not None
        names = self._process.terms.classes
        labels = [None if label == NO_LABEL else names[label] for label in inputs.read_labels(column, names)]
        arrivals = StreamRows(self._process.terms, table, [""] * len(table), labels)
        arrivals.check(self._process.schema)
        self._serving = None
        for _ in self._process.take(arrivals):
            pass
        return self

    def predict(self, X: Any, *, ids: Sequence[Any] | None = None, **limits: Unpack[Limits]) -> np.ndarray:
        """Each row is predicted from the cells that it buys. Only a mean cost makes use of `ids`."""
        prediction = self._run(X, ids, limits).prediction
        return self.classes_[prediction]

    def predict_proba(
        self, X: Any, *, ids: Sequence[Any] | None = None, **limits: Unpack[Limits]
    ) -> np.ndarray:
        probs = self._run(X, ids, limits).probs.astype(np.float64)
        return probs / probs.sum(axis=1, keepdims=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **limits: Unpack[Limits]) -> float:
        return float(accuracy_score(y, self.predict(X, **limits), sample_weight=sample_weight))

    @property
    def classes_(self) -> np.ndarray:
        return self._classes

    def _begin_stream(self, table: Table, y: Any, classes: np.ndarray) -> None:
        if self.select or self.drop_outliers:
            raise InputError(
                "select and drop_outliers need the whole table. Call fit first, or leave them out."
            )
        prices = as_prices(self.costs, list(table.columns))
        terms = StreamConfig(
            prices, inputs.table_options(table, y, self.categorical), self.budget, recency=False
        )
        terms = replace(
            terms, classes=inputs.class_names(classes), recipe=self.recipe, settings=self._overrides()
        )
        self._process = StreamLoop(terms, code=self._code())
        self._dataset, self._classes = None, classes

"""A fitted estimator's model, and the operating point that the limits of a call lead to."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ol_jax.data import roles
from ol_jax.data.dataset import Pruned
from ol_jax.data.images import in_patches
from ol_jax.data.prices import Price
from ol_jax.data.schema import Rows
from ol_jax.estimators import inputs
from ol_jax.estimators.serving import OWN, Budgets, Limit, Recalls, Rounds, Serving, with_ids
from ol_jax.estimators.tables import TableEstimator
from ol_jax.inference.model import Model
from ol_jax.inference.operating import Constraints, OperatingPoint
from ol_jax.inference.predictions import warn_if_far_out
from ol_jax.inference.trace import Purchases, Trace
from ol_jax.inference.user_code import Named, with_rule
from ol_jax.io.frames import Costs, as_prices, column_of, in_order
from ol_jax.online import batch
from ol_jax.online.stream.process import StreamLoop


class Fitted(TableEstimator):
    LIMITS: ClassVar[tuple[str, ...]]
    """The parameters that hold in every call that does not give its own."""

    costs: Costs
    patch: int | None
    stop: Named
    budget: float | None
    mean_cost: float | None
    max_rounds: int | None
    _serving: Serving | None
    _process: StreamLoop | None
    """The stream behind `partial_fit`. While it has news, `_serving` is None."""
    _prices: tuple[Price, ...] | None = None
    """Of all the columns that `fit` was given."""
    _fitted_to: tuple[Costs, Named] | None = None
    """`costs` and `stop`, as they were when the model was made."""
    _runs: frozenset[str] = frozenset()
    """The identities of the runs that this model came from or was saved as, which `save` may replace."""

    @property
    def model_(self) -> Model:
        """The trained model, which works on cells as numbers."""
        return self._served.model

    @property
    def pruned_(self) -> Pruned:
        """The features that `select` left out, and the rows that were dropped as outliers, counted from 1."""
        return self._trained.pruned

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_classes")

    @property
    def _served(self) -> Serving:
        """Under any prices and stopping rule that `set_params` has given since the model was made."""
        trained = self._trained
        return (
            trained.changed((self.costs, self.stop), self._under_own_terms) if self._is_changed else trained
        )

    @property
    def _is_changed(self) -> bool:
        terms = self.costs, self.stop
        return self._fitted_to is not None and not all(map(operator.is_, terms, self._fitted_to))

    @property
    def _trained(self) -> Serving:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if self._serving is None:
            assert self._process is not None
            self._serving = Serving(self._process.model, self._dataset, self._process.paced)
        return self._serving

    def _under_own_terms(self, model: Model) -> Model:
        assert self._fitted_to is not None
        if self.costs is not self._fitted_to[0]:
            schema = model.schema
            prices = as_prices(self._new_prices(self.costs), schema.names, roles.set_aside(schema.options))
            model = model.with_prices(in_patches(prices, self.patch, self.costs is not None))
        return model if self.stop is self._fitted_to[1] else with_rule(replace(model, rule=None), self.stop)

    def _listed_prices(self) -> tuple[Price, ...] | None:
        """`_prices`, after any `set_params`. Those of the features that were not selected stand."""
        if not (self._prices and self._is_changed):
            return self._prices
        model = self._served.model
        others = (old for old in self._prices if old.feature not in model.schema.names)
        return tuple(
            sorted((*model.prices.listed, *others), key=lambda own: self._columns.index(own.feature))
        )

    def _adopt(self, serving: Serving, classes: np.ndarray) -> None:
        self._serving, self._process, self._fitted_to = serving, None, (self.costs, self.stop)
        self._dataset, self._classes = serving.dataset, classes

    def _point(
        self,
        budget: Budgets = OWN,
        mean_cost: Limit = OWN,
        confidence: Limit = OWN,
        width: Limit = OWN,
        min_recall: Recalls = None,
        error_costs: Any = None,
        costs: Costs = None,
        max_rounds: Rounds = OWN,
        total_budget: float | None = None,
    ) -> OperatingPoint:
        """Thresholds are set as if there were no budgets for single rows, so that no row sways another."""
        given: dict[str, Any] = {
            "budget": budget,
            "mean_cost": mean_cost,
            "confidence": confidence,
            "width": width,
            "max_rounds": max_rounds,
            "total_budget": total_budget,
        }
        limits: Any = {
            name: getattr(self, name, None) if each is OWN else each for name, each in given.items()
        }
        if total_budget is not None and mean_cost is OWN:
            limits["mean_cost"] = None
        budgets = column_of(limits.pop("budget")) if np.ndim(limits["budget"]) else None
        point = self._served.point(Constraints(**limits), min_recall, error_costs, self._new_prices(costs))
        return replace(point, budgets=budgets)

    @staticmethod
    def _each(budget: Budgets, X: Any, ids: Sequence[Any] | None) -> Budgets:
        """Budgets by id, in the order of the rows."""
        index = X.index if isinstance(X, pd.DataFrame) else ids
        if index is None or not isinstance(budget, Mapping | pd.Series):
            return budget
        return in_order(budget, list(index), "budget")

    def _new_prices(self, costs: Costs) -> Costs:
        """Prices by position may be for all the columns that `fit` was given, though it selected some."""
        is_positional = isinstance(costs, list | tuple | np.ndarray) and len(costs) == len(self._columns)
        was_selected = len(self._columns) > len(self._trained.model.schema.names)
        return as_prices(costs, self._columns) if is_positional and was_selected else self._by_name(costs)

    def _run(self, point: OperatingPoint, X: Any, ids: Sequence[Any] | None) -> Trace:
        """For a caller that asks neither what was bought nor what it cost."""
        return self._play(point, with_ids(self._rows(X), ids), ordered=False)

    @staticmethod
    def _play(point: OperatingPoint, rows: Rows, ordered: bool = True) -> Trace:
        model = point.model
        if ordered or not point.buys_all or (known := model.known_without_limit(rows.cells)) is None:
            trace, known = batch.run(point, rows), None
        else:
            trace = model.trace_knowing(rows.cells, known, Purchases(*np.zeros((2, len(rows), 0), np.int32)))
        if np.any(trace.unusual):
            warn_if_far_out(model, rows.cells, model.known(trace.purchases) if known is None else known)
        return trace

    def _rows(self, X: Any) -> Rows:
        return inputs.new_rows(*self._with_names(X), self._trained.model.schema)

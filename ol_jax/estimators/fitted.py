"""A fitted estimator's model, and the operating point that the limits of a call lead to."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from inspect import Parameter, iscoroutinefunction, signature
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ol_jax.data import roles
from ol_jax.data.dataset import Pruned
from ol_jax.data.images import in_patches
from ol_jax.data.prices import Price
from ol_jax.data.schema import Rows
from ol_jax.estimators import inputs
from ol_jax.estimators.serving import Serving, with_ids
from ol_jax.estimators.tables import TableEstimator
from ol_jax.inference.model import Model
from ol_jax.inference.operating import OperatingPoint
from ol_jax.inference.predictions import warn_if_far_out
from ol_jax.inference.trace import Purchases, Trace
from ol_jax.inference.user_code import Named, with_rule
from ol_jax.io.frames import Costs, as_prices, column_of, in_order
from ol_jax.limits import NAMES, OF_A_STREAM, Limits
from ol_jax.online.batch import buy_together
from ol_jax.online.stream.process import StreamLoop
from ol_jax.training.logs import Record

Function = TypeVar("Function", bound=Callable[..., Any])


def taking(*names: str) -> Callable[[Function], Function]:
    """For a method with `**limits`: it takes those of these `names`, and its signature shows them.

    That is where `help` and scikit-learn's metadata routing look.
    """

    def decorated(method: Any) -> Any:
        *others, _ = signature(method).parameters.values()
        limits = [Parameter(name, Parameter.KEYWORD_ONLY, default=...) for name in names]
        allowed = {each.name for each in (*others, *limits)}

        def call(*arguments: Any, **given: Any) -> Any:
            if unknown := given.keys() - allowed:
                raise TypeError(f"{method.__name__}() got an unexpected keyword argument {min(unknown)!r}")
            return method(*arguments, **given)

        async def awaited(*arguments: Any, **given: Any) -> Any:
            return await call(*arguments, **given)

        checked: Any = wraps(method)(awaited if iscoroutinefunction(method) else call)
        checked.__signature__ = signature(method).replace(parameters=[*others, *limits])
        return checked

    return decorated


for_batches = taking(*NAMES, "error_costs", "costs")
for_samples = taking(*OF_A_STREAM, "min_recall", "error_costs", "costs")


class Fitted(TableEstimator):
    costs: Costs
    patch: int | None
    stop: Named
    budget: float | None
    _serving: Serving | None
    _process: StreamLoop | None
    """The stream behind `partial_fit`. While it has news, `_serving` is None."""
    _prices: tuple[Price, ...] | None = None
    """Of all the columns that `fit` was given."""
    _fitted_to: tuple[Costs, Named] | None = None
    """`costs` and `stop`, as they were when the model was made."""
    _history: Sequence[Record] = ()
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

    def _limits(self, given: Mapping[str, Any]) -> Limits:
        """Those of a call, and for the rest this estimator's own. A total budget replaces its mean cost."""
        own = {name: getattr(self, name, None) for name in NAMES}
        return Limits(**own | ({} if given.get("total_budget") is None else {"mean_cost": None}) | {**given})

    def _point(
        self, ids: Any = None, /, *, error_costs: Any = None, costs: Costs = None, **limits: Any
    ) -> OperatingPoint:
        """Thresholds are set as if there were no budgets for single rows, so that no row sways another."""
        budget: Any = limits.get("budget", self.budget)
        if ids is not None and isinstance(budget, Mapping | pd.Series):
            budget = in_order(budget, list(ids), "budget")
        budgets = column_of(budget) if np.ndim(budget) else None
        shared = self._limits(limits | {"budget": budget if budgets is None else None})
        return replace(self._served.point(shared, error_costs, self._new_prices(costs)), budgets=budgets)

    def _answer(
        self, X: Any, ids: Sequence[Any] | None, terms: Mapping[str, Any], ordered: bool = False
    ) -> tuple[Model, Rows, Trace]:
        """Buy for each row, and predict. Unless the purchases are wanted `ordered`, they may be left out."""
        point = self._point(X.index if isinstance(X, pd.DataFrame) else ids, **terms)
        model, rows = point.model, with_ids(self._rows(X), ids)
        if point.buys_all and not ordered and (known := model.known_without_limit(rows.cells)) is not None:
            bought = Purchases(*np.zeros((2, len(rows), 0), np.int32))
        else:
            bought = point.buy(rows) if point.limits.total_budget is None else buy_together(point, rows)
            known = model.known(bought.purchases)
        trace = model.trace_knowing(rows.cells, known, bought)
        if np.any(trace.unusual):
            warn_if_far_out(model, rows.cells, known)
        return model, rows, trace

    def _new_prices(self, costs: Costs) -> Costs:
        """Prices by position may be for all the columns that `fit` was given, though it selected some."""
        is_positional = isinstance(costs, list | tuple | np.ndarray) and len(costs) == len(self._columns)
        was_selected = len(self._columns) > len(self._trained.model.schema.names)
        return as_prices(costs, self._columns) if is_positional and was_selected else self._by_name(costs)

    def _rows(self, X: Any) -> Rows:
        return inputs.new_rows(*self._with_names(X), self._trained.model.schema)

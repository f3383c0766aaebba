"""The scikit-learn regressor."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from ol_jax.core.ranges import COVERAGE
from ol_jax.core.settings import Balance
from ol_jax.errors import InputError
from ol_jax.estimators.base import BaseOpportunistic
from ol_jax.estimators.pickling import public
from ol_jax.estimators.serving import OWN, Budgets, Limit, Recalls, Rounds
from ol_jax.estimators.tables import Columns
from ol_jax.estimators.weights import checked_weights
from ol_jax.inference.operating import OperatingPoint
from ol_jax.inference.user_code import Named
from ol_jax.io.frames import Costs
from ol_jax.io.labels import label_column, number_column
from ol_jax.methods.registry import DEFAULT, MethodLike


@public
class OpportunisticRegressor(RegressorMixin, BaseOpportunistic):
    """Buys features for each sample, one after another, and predicts a number from those alone.

    Args:
        width: stop once the 90% interval is this narrow, in the target's own unit.
        balance: "weights", "undersample" or "smote" lower the error on rare values, and raise it on others.

    The others are those of `OpportunisticClassifier`.

    Example:
        >>> model = OpportunisticRegressor(budget=3).fit(X, y)
        >>> low, high = model.predict_interval(X_new).T
    """

    LIMITS = ("budget", "mean_cost", "max_rounds", "width")

    def __init__(
        self,
        costs: Costs = None,
        *,
        budget: float | None = None,
        mean_cost: float | None = None,
        max_rounds: int | None = None,
        width: float | None = None,
        method: MethodLike = DEFAULT,
        time_limit: float | None = None,
        patch: int | None = None,
        recipe: Literal["tuned", "paper"] = "tuned",
        balance: Balance | None = None,
        gaps: Literal["charged", "unavailable"] | None = None,
        categorical: Columns = None,
        as_feature: Columns = None,
        split: str | None = None,
        select: str | None = None,
        keep: int | None = None,
        price_weight: float = 0.0,
        drop_outliers: float = 0.0,
        outlier_method: str = "iforest",
        reward: Named = None,
        stop: Named = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
        warm_start: bool = False,
    ) -> None:
        self.costs = costs
        self.budget = budget
        self.mean_cost = mean_cost
        self.max_rounds = max_rounds
        self.width = width
        self.method = method
        self.time_limit = time_limit
        self.patch = patch
        self.recipe = recipe
        self.balance = balance
        self.gaps = gaps
        self.categorical = categorical
        self.as_feature = as_feature
        self.split = split
        self.select = select
        self.keep = keep
        self.price_weight = price_weight
        self.drop_outliers = drop_outliers
        self.outlier_method = outlier_method
        self.reward = reward
        self.stop = stop
        self.settings = settings
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start

    def predict(
        self,
        X: Any,
        *,
        return_std: bool = False,
        ids: Sequence[Any] | None = None,
        budget: Budgets = OWN,
        total_budget: float | None = None,
        mean_cost: Limit = OWN,
        max_rounds: Rounds = OWN,
        width: Limit = OWN,
        costs: Costs = None,
        **for_classes: Any,
    ) -> Any:
        """Each row is predicted from the cells that it buys. With `return_std`, a pair: also the spreads."""
        budget = self._each(budget, X, ids)
        trace = self._run(
            self._own_point(budget, mean_cost, width, costs, max_rounds, total_budget, **for_classes), X, ids
        )
        value, spread, _, _ = self.model_.forecast_of(trace)
        return (value, spread) if return_std else value

    def predict_interval(
        self,
        X: Any,
        coverage: float = COVERAGE,
        *,
        ids: Sequence[Any] | None = None,
        budget: Budgets = OWN,
        total_budget: float | None = None,
        mean_cost: Limit = OWN,
        max_rounds: Rounds = OWN,
        width: Limit = OWN,
        costs: Costs = None,
        **for_classes: Any,
    ) -> np.ndarray:
        """A low and a high value for each row."""
        if not 0 < coverage < 1:
            raise InputError(f"No interval covers a share of {coverage}. Give a number between 0 and 1.")
        budget = self._each(budget, X, ids)
        trace = self._run(
            self._own_point(budget, mean_cost, width, costs, max_rounds, total_budget, **for_classes), X, ids
        )
        _, _, low, high = self.model_.forecast_of(trace, coverage)
        return np.stack([low, high], axis=1)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        ids: Sequence[Any] | None = None,
        budget: Budgets = OWN,
        total_budget: float | None = None,
        mean_cost: Limit = OWN,
        max_rounds: Rounds = OWN,
        width: Limit = OWN,
        costs: Costs = None,
        **for_classes: Any,
    ) -> float:
        """The R² of `predict`, on the rows that have a value."""
        budget = self._each(budget, X, ids)
        point = self._own_point(budget, mean_cost, width, costs, max_rounds, total_budget, **for_classes)
        predictions = self.model_.forecast_of(self._run(point, X, ids)).value
        scale = self.model_.schema.scale
        truth = number_column(label_column(y, len(predictions))).doubles(scale.time if scale else None)
        weights, has_value = checked_weights(sample_weight, len(truth)), ~np.isnan(truth)
        return float(r2_score(truth[has_value], predictions[has_value], sample_weight=weights[has_value]))

    def _own_point(
        self,
        budget: Budgets,
        mean_cost: Limit,
        width: Limit,
        costs: Costs,
        max_rounds: Rounds,
        total_budget: float | None,
        confidence: Limit = None,
        min_recall: Recalls = None,
        error_costs: Any = None,
    ) -> OperatingPoint:
        """The classifier's limits may be None, as in code that serves both. Anything else is refused."""
        return self._point(
            budget, mean_cost, confidence, width, min_recall, error_costs, costs, max_rounds, total_budget
        )

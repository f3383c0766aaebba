"""Feature selection as a scikit-learn transformer."""

from itertools import compress
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ol_jax.data.images import flattened
from ol_jax.errors import InputError
from ol_jax.estimators import inputs
from ol_jax.estimators.tables import Attributes, Columns, TableEstimator, atomic, public
from ol_jax.io.frames import Costs, labels_of, with_columns
from ol_jax.preprocessing.selection.candidates import Candidates
from ol_jax.preprocessing.selection.ranking import Selection
from ol_jax.report.preprocessing import ranking_table


@public
class FeatureSelector(SelectorMixin, TableEstimator):
    """Chooses one fixed set of features for all samples, with their prices in mind, as `ol-jax select` does.

    Args:
        method: how features are ranked, such as "trees", "mi" or "lasso". `docs/hard-data.md` lists them.
        keep: how many to keep. Default: as many as help on validation rows.
        budget: the most that the kept features may cost together.
        price_weight: a feature's merit is divided by its price to this power.
        task: whether `y` holds classes or numbers.

    The others are those of `OpportunisticClassifier`.

    Attributes:
        ranking_: a row for each feature, best first.
        cost_: what the features that are kept cost together.

    Example:
        >>> FeatureSelector("mi", keep=1).fit(X, y).transform(X_new).columns.tolist()
        ['glucose']
    """

    def __init__(
        self,
        method: str = "trees",
        *,
        keep: int | None = None,
        budget: float | None = None,
        costs: Costs = None,
        price_weight: float = 0.0,
        task: Literal["classification", "regression"] = "classification",
        categorical: Columns = None,
        as_feature: Columns = None,
        split: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.keep = keep
        self.budget = budget
        self.costs = costs
        self.price_weight = price_weight
        self.task = task
        self.categorical = categorical
        self.as_feature = as_feature
        self.split = split
        self.random_state = random_state

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Rank the features and choose among them. The arguments are those of the classifier's `fit`."""
        if self.task not in ("classification", "regression"):
            raise InputError(f"There is no task {self.task!r}. Choose 'classification' or 'regression'.")
        table = self._first_table(X)
        options = self._options(table, y, self.task == "regression")
        prices = self._price_list(self.costs, table, options)
        dataset, _ = inputs.dataset_of(table, y, options, prices, self._seed(), groups, None, sample_weight)
        choice = Selection(Candidates(dataset, self.price_weight), self.method, self.keep, self.budget)
        self.ranking_: pd.DataFrame = ranking_table(choice).drop(columns="method")
        kept = compress(dataset.schema.names, choice.kept[choice.candidates.action_of])
        self.support_ = np.isin(self._columns, [*kept])
        self.cost_ = choice.candidates.cost(choice.kept)
        return self

    def transform(self, X: Any) -> Any:
        """The columns that are kept, in the same kind of container, so that names and types are kept too."""
        support, given = self.get_support(), inputs.checked(X)
        table = self._table(given)
        if issparse(X):
            return X.tocsr()[:, np.flatnonzero(support)]
        if isinstance(given, np.ndarray):
            return (flattened(given)[0] if given.ndim > 2 else given)[:, support]
        place_of, labels = {name: place for place, name in enumerate(table.columns)}, labels_of(given)
        places = [place_of[table.find(name, "which is kept")] for name in compress(self._columns, support)]
        return with_columns(X, places, [labels[place] for place in places])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _pickled(self, state: Attributes) -> Attributes:
        if "ranking_" in state:
            state["ranking_"] = {name: column.to_numpy() for name, column in self.ranking_.items()}
        return state

    def _unpickled(self, state: Attributes) -> Attributes:
        if "ranking_" in state:
            state["ranking_"] = pd.DataFrame(state["ranking_"])
        return state

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "support_")
        return self.support_

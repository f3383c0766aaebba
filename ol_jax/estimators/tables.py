"""What all estimators share: how they take `X` and the arguments that speak of its columns, and pickling."""

import copyreg
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from ol_jax.core.settings import MAX_SEED
from ol_jax.data.names import listing, match
from ol_jax.data.prices import Price, PriceList
from ol_jax.data.roles import find_identifiers
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.errors import InputError, warn
from ol_jax.estimators import inputs
from ol_jax.io.frames import Costs, Frame, as_prices, as_table, has_names, labels_of, priced_names, unnamed
from ol_jax.methods.custom import Custom
from ol_jax.online.fetching import UNAVAILABLE
from ol_jax.storage.migrations.pickles import upgraded

# What keeps a pickle readable when the code changes: a format number, and no module paths.

FORMAT, FORMAT_KEY = 1, "_ol_jax_format"
"""Of the attributes in a pickle. A model or a stream among them has a format of its own."""

Attributes = dict[str, Any]
Named = TypeVar("Named")


def public(named: Named) -> Named:
    """Pickles will call it `ol_jax.NAME`, which holds wherever its file moves."""
    named.__module__ = "ol_jax"
    return named


def with_format(state: Attributes) -> Attributes:
    return state | {FORMAT_KEY: FORMAT}


def in_present_format(state: Attributes) -> Attributes:
    """The attributes of any pickle, without its format number."""
    if FORMAT_KEY not in state:
        return upgraded(state)
    if (version := state[FORMAT_KEY]) > FORMAT:
        raise InputError(f"The pickle has format {version}, from a later ol_jax than this. Upgrade ol_jax.")
    return {name: value for name, value in state.items() if name != FORMAT_KEY}


# An estimator's parameters hold the first two, and what `acquire` has bought holds the last.
public(Price)
public(Custom)
copyreg.pickle(type(public(UNAVAILABLE)), lambda _: "UNAVAILABLE")


# How every estimator takes its `X`, and the arguments that speak of its columns.

Fit = TypeVar("Fit", bound=Callable[..., Any])
Columns = Sequence[str | int | bool] | np.ndarray | str | None
"""Some columns: by name, by position, or as a mask."""


def atomic(fit: Fit) -> Fit:
    """A `fit` that fails, or is interrupted, leaves the estimator as it was."""

    @wraps(fit)
    def attempt(self: Any, *arguments: Any, **keywords: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *arguments, **keywords)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return cast(Fit, attempt)


class TableEstimator(BaseEstimator):
    categorical: Columns
    as_feature: Columns = None
    split: str | None = None
    random_state: int | np.random.RandomState | None
    _labels: tuple[str, ...] | None = None
    """Of a data frame whose labels are not text. The model calls those columns x0, x1..."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> Attributes:
        return with_format(self._pickled(dict(super().__getstate__())))

    def __setstate__(self, state: Attributes) -> None:
        """A parameter that is newer than the pickle takes its default."""
        ours = next((kind for kind in type(self).__mro__ if kind.__module__ == "ol_jax"), TableEstimator)
        defaults = {
            name: parameter.default
            for name, parameter in inspect.signature(ours).parameters.items()
            if parameter.default is not parameter.empty
        }
        super().__setstate__(self._unpickled(defaults | in_present_format(state)))

    def _pickled(self, state: Attributes) -> Attributes:
        """The attributes, with arrays, JSON and builtins in place of any class that is not public."""
        return state

    def _unpickled(self, state: Attributes) -> Attributes:
        return state

    def _first_table(self, X: Any) -> Table:
        X = inputs.checked(X)
        labels = None if isinstance(X, np.ndarray) else tuple(map(str, labels_of(X)))
        is_numbered = not (isinstance(X, np.ndarray) or has_names(X))
        table = as_table(X, unnamed(X.shape[1]) if is_numbered else None)
        self._expect(tuple(table.columns), None if is_numbered else labels)
        self._labels = labels if is_numbered else None
        return table

    def _expect(self, columns: tuple[str, ...], given_names: Sequence[str] | None) -> None:
        self._columns, self.n_features_in_ = columns, len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if given_names is not None:
            self.feature_names_in_ = np.array(given_names, object)

    def _table(self, X: Any) -> Table:
        return as_table(*self._with_names(X))

    def _with_names(self, X: Any) -> tuple[Frame | np.ndarray, Sequence[str]]:
        """Labelled columns are found by label, in any order and among others. The rest go by position."""
        X = inputs.checked(X)
        if names := names_for(X, self._columns, self._labels, hasattr(self, "feature_names_in_")):
            return X, names
        if len(X.shape) == 2:
            validate_data(self, X, reset=False, skip_check_array=True)
        return X, self._columns

    def _options(self, table: Table, y: Any, regression: bool = False) -> TableOptions:
        options = inputs.table_options(table, y, named(self.categorical, table, self._labels), regression)
        wanted = named(self.as_feature, table, self._labels, "as_feature")
        if doubtful := find_identifiers(table, options):
            wanted += match(doubtful, priced_names(self._by_name(getattr(self, "costs", None))))
        return replace(options, split=self.split, as_feature=tuple(dict.fromkeys(wanted)))

    def _price_list(self, costs: Costs, table: Table, options: TableOptions) -> PriceList:
        """Of the columns that are features. An identifier needs no price, but a list may have one for it."""
        left_out, costs = find_identifiers(table, options), self._by_name(costs)
        names = [name for name in self._columns if name not in left_out]
        if (
            left_out
            and isinstance(costs, Sized)
            and len(costs) != len(names)
            and not isinstance(costs, str)
            and not priced_names(costs)
        ):
            costs = as_prices(costs, self._columns)
        return as_prices(costs, names, left_out)

    def _by_name(self, costs: Costs) -> Costs:
        """Prices by the labels of a data frame, as prices by the model's names."""
        if self._labels is None or not isinstance(costs, Mapping | pd.Series):
            return costs
        return {self._renames.get(str(label), label): cost for label, cost in costs.items()}

    @property
    def _renames(self) -> dict[str, str]:
        """The model's name for each label of a data frame, if those were not text."""
        return dict(zip(self._labels or (), self._columns, strict=False))

    def _seed(self) -> int:
        if not isinstance(seed := self.random_state, int | np.integer):
            return int(check_random_state(seed).randint(2**31 - 1))
        if not 0 <= seed <= MAX_SEED:
            raise InputError(f"random_state is {seed}. Give a whole number from 0 to {MAX_SEED:,}.")
        return int(seed)


def names_for(
    X: Frame | np.ndarray, columns: Sequence[str], numbered: Sequence[str] | None, is_named: bool = True
) -> list[str] | None:
    """What a model calls each column of `X`, or None if they go by position.

    Args:
        columns: the model's names.
        numbered: the labels that those had in training, if they were not text.
        is_named: whether the model's names are the user's own.
    """
    if isinstance(X, np.ndarray):
        return None
    labels = [*map(str, labels_of(X))]
    ours = dict(zip(numbered or (), columns, strict=False))
    if ours and ours.keys() <= {*labels}:
        return [ours.get(label, f"other {label}") for label in labels]
    if {*columns} <= {*labels} or (has_names(X) and is_named):
        return labels
    if not ours or has_names(X) or labels_of(X) == [*range(len(labels))]:
        return None
    absent = listing(sorted(ours.keys() - {*labels}))
    raise InputError(f"X has no column {absent}, which fit was given. To go by position, pass an array.")


def named(
    columns: Columns, table: Table, labels: Sequence[str] | None = None, argument: str = "categorical"
) -> list[str]:
    """The columns that an `argument` names. A whole number is a position or, past the last one, a label."""
    names = list(table.columns)
    wanted: list[Any] = [] if columns is None else [columns] if np.isscalar(columns) else list(columns)
    if wanted and all(isinstance(each, bool | np.bool_) for each in wanted):
        if len(wanted) != len(names):
            raise InputError(f"{argument} is a mask of {len(wanted)} columns, but X has {len(names)}.")
        if isinstance(columns, pd.Series) and has_names(columns.to_frame().T):
            wanted = columns.index[columns].tolist()
        else:
            wanted = np.flatnonzero(wanted).tolist()

    def name(each: Hashable) -> str:
        if isinstance(each, int | np.integer) and -len(names) <= each < len(names):
            if labels and str(each) in labels and (found := labels[int(each)]) != str(each):
                warn(
                    f"{argument} takes {each} as a position, which is the column labelled {found}. "
                    f"For the one labelled {each}, give '{each}'."
                )
            return names[each]
        if labels and str(each) in labels:
            return names[labels.index(str(each))]
        if isinstance(each, str):
            return table.find(each, f"named by {argument}")
        raise InputError(f"{argument} names column {each}, but X has {len(names)}. Count from 0.")

    return [*map(name, wanted)]

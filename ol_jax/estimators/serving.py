"""A trained model at work on arrays, data frames and live samples, under whatever limits are asked for."""

import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ol_jax.data import roles
from ol_jax.data.dataset import Dataset, Pruned
from ol_jax.data.schema import Rows
from ol_jax.errors import InputError
from ol_jax.inference.mean_cost import Paced, Threshold
from ol_jax.inference.model import Cells, Model
from ol_jax.inference.operating import OperatingPoint, operating_point
from ol_jax.inference.raking import with_summary
from ol_jax.inference.summary import Summary, draw_summary
from ol_jax.io.costs import read_error_costs
from ol_jax.io.frames import Costs, as_prices
from ol_jax.io.labels import class_name
from ol_jax.limits import Limits
from ol_jax.preprocessing.anomaly.novelty import NoveltyDetector
from ol_jax.storage.table_link import NoRows, TableLink

MAX_POINTS = 32


@dataclass
class Serving:
    model: Model
    dataset: Dataset | None
    """The rows that the model was fitted on, while they are in memory."""
    paced: Paced | None = None
    is_fresh: bool = False
    """Whether it was just fitted. Its stand-ins are then drawn when first needed, which spares `fit`."""
    link: TableLink | None = None
    pruned: Pruned = field(default_factory=Pruned)
    _trained: "Serving | None" = None
    """The one that this was made from, by `changed`."""
    _changed: "tuple[tuple[Any, ...], Serving] | None" = None
    _points: dict[Any, OperatingPoint] = field(default_factory=dict)

    def changed(self, terms: tuple[Any, ...], change: Callable[[Model], Model]) -> "Serving":
        """With its model as `change` leaves it. That is called once for each new set of `terms`."""
        if self._changed is None or not all(map(operator.is_, terms, self._changed[0])):
            model = change(self.model)
            paced = self.paced if model.prices == self.model.prices else None
            self._changed = terms, replace(self, model=model, paced=paced, _trained=self, _points={})
        return self._changed[1]

    def point(self, limits: Limits, error_costs: Any = None, costs: Costs = None) -> OperatingPoint:
        """Setting a threshold takes many passes over the validation rows, so the latest few are kept."""
        model, schema, errors = self.model, self.model.schema, self._error_costs(error_costs)
        prices = None if costs is None else as_prices(costs, schema.names, roles.set_aside(schema.options))
        is_paced = prices is None and errors is None and not limits.min_recall
        if is_paced and self.paced and self.paced.mean_cost == limits.mean_cost:
            return OperatingPoint(model, limits, self.paced.threshold)
        key = repr(limits), prices, None if errors is None else errors.tobytes()
        if key not in self._points:
            model = model if prices is None else model.with_prices(prices)
            model = model if errors is None else model.with_error_costs(errors)
            if len(self._points) >= MAX_POINTS:
                self._points.clear()
            self._points[key] = operating_point(model, limits, self._validation)
        return self._points[key]

    def threshold(self, limits: Limits, costs: Costs = None) -> Threshold | None:
        """The one that meets the mean cost, if there is one to meet and a way to find it."""
        if limits.mean_cost is None:
            return None
        if not (self.dataset or self.model.summary or self.link):
            return self.paced.threshold if self.paced else None
        return self.point(limits, costs=costs).threshold

    def rows(self) -> Dataset:
        if self.dataset is None and self.link is not None:
            self.dataset = replace(self.link.dataset(self.model), pruned=self.pruned)
        if self.dataset is None:
            raise NoRows(
                "This needs the rows that the model was fitted on. It has none, as it was learned from a "
                "stream, pickled, or saved without rows=True."
            )
        return self.dataset

    @cached_property
    def summarised(self) -> Model:
        """The model with stand-ins for its rows, if it has either."""
        if self._trained is not None:
            return replace(self.model, summary=self._trained.summarised.summary)
        if self.model.summary or self.dataset is None:
            return self.model
        return with_summary(self.model, self.dataset, self._drawn)

    @property
    def stored(self) -> Model:
        """The model to keep beside its rows. One that has always set its thresholds on those goes on so."""
        return self.summarised if self.is_fresh else self.model

    def past(self) -> Cells:
        return self._drawn.past if self.is_fresh else self.model.past(lambda: self.rows().train)

    def _validation(self) -> Rows:
        return self.stored.validation(lambda: self.rows().validation)

    @cached_property
    def _drawn(self) -> Summary:
        return draw_summary(self.rows())

    @cached_property
    def metric(self) -> NoveltyDetector:
        return NoveltyDetector(self.model.schema, self.past())

    def _error_costs(self, given: Any) -> np.ndarray | None:
        classes = self.model.schema.classes
        if given is None:
            return None
        self.model.schema.require_classes("error_costs")
        if isinstance(given, str | os.PathLike):
            return read_error_costs(Path(given), classes)
        if isinstance(given, pd.DataFrame):
            named = given.rename(index=class_name, columns=class_name)
            is_named = sorted(named.index) == sorted(named.columns) == sorted(classes)
            given = named.loc[list(classes), list(classes)] if is_named else given
        costs = np.asarray(given, float)
        if costs.shape != (len(classes),) * 2 or not (
            np.isfinite(costs).all() and costs.min() >= 0 < costs.max()
        ):
            raise InputError(
                f"error_costs must be {len(classes)} by {len(classes)}, a row for each true class, with "
                "no cost below 0 and some above."
            )
        return costs


def with_ids(rows: Rows, ids: Sequence[Any] | None) -> Rows:
    if ids is not None and len(ids) != len(rows):
        raise InputError(f"There are {len(ids):,} ids for {len(rows):,} rows. Give one for each.")
    return rows if ids is None else replace(rows, ids=np.array([str(id) for id in ids]))

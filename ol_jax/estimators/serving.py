"""A trained model at work on arrays, data frames and live samples, under whatever limits are asked for."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from ol_jax.data import roles
from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import Rows
from ol_jax.errors import InputError
from ol_jax.inference.model import Cells, Model
from ol_jax.inference.operating import Constraints, OperatingPoint, operating_point
from ol_jax.inference.trace import Trace
from ol_jax.io.error_costs import find_class, read_error_costs
from ol_jax.io.frames import Costs, as_prices, label_text
from ol_jax.preprocessing.anomaly.novelty import NoveltyDetector

MAX_POINTS = 32


class Limits(TypedDict, total=False):
    """When to stop buying. Each does what the `predict` flag of the same name does."""

    budget: float | None
    mean_cost: float | None
    confidence: float | None
    width: float | None
    min_recall: Mapping[Any, float]
    error_costs: Any
    """A file, or a matrix with a row for each true class and a column for each prediction."""
    costs: Costs
    """New prices."""


@dataclass
class Serving:
    model: Model
    dataset: Dataset | None
    """The rows that the model was fitted on, if it came from a table."""
    _points: dict[Any, OperatingPoint] = field(default_factory=dict)

    def point(self, limits: Limits, columns: Sequence[str] = ()) -> OperatingPoint:
        """Setting a threshold takes many passes over the validation rows, so the latest few are kept.

        Prices by position may be for all the `columns` that `fit` was given.
        """
        if strangers := limits.keys() - Limits.__annotations__.keys():
            raise TypeError(
                f"There is no limit {min(strangers)!r}. Choose from {', '.join(Limits.__annotations__)}."
            )
        model, schema = self.model, self.model.schema
        for name in ("min_recall", "error_costs"):
            if limits.get(name) is not None:
                schema.require_classes(name)
        costs, errors = limits.get("costs"), self._error_costs(limits.get("error_costs"))
        if isinstance(costs, list | tuple | np.ndarray) and len(costs) == len(columns) > len(schema.names):
            costs = as_prices(costs, columns)
        prices = None if costs is None else as_prices(costs, schema.names, roles.set_aside(schema.options))
        floors = {
            find_class(str(label_text(label)), schema.classes, "min_recall"): floor
            for label, floor in (limits.get("min_recall") or {}).items()
        }
        constraints = Constraints(
            limits.get("budget"),
            limits.get("confidence"),
            limits.get("mean_cost"),
            floors,
            limits.get("width"),
        )
        key = repr(constraints), prices, None if errors is None else errors.tobytes()
        if key not in self._points:
            model = model if prices is None else model.with_prices(prices)
            model = model if errors is None else model.with_error_costs(errors)
            if len(self._points) >= MAX_POINTS:
                self._points.clear()
            self._points[key] = operating_point(model, constraints, lambda: self.rows().validation)
        return self._points[key]

    def rows(self) -> Dataset:
        if self.dataset is None:
            raise InputError(
                "This needs rows that the model was fitted on, and one learned by partial_fit or from a "
                "stream has none. Use a budget or a confidence, or call fit."
            )
        return self.dataset

    def past(self) -> Cells:
        return self.rows().train.past

    @cached_property
    def metric(self) -> NoveltyDetector:
        return NoveltyDetector(self.model.schema, self.past())

    def _error_costs(self, given: Any) -> np.ndarray | None:
        classes = self.model.schema.classes
        if given is None:
            return None
        if isinstance(given, str | os.PathLike):
            return read_error_costs(Path(given), classes)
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


def trace_frame(model: Model, trace: Trace, classes: np.ndarray, index: Any) -> pd.DataFrame:
    """The columns that `ol-jax predict` writes, with `acquired` as a list."""
    spending = {"cost": trace.cost, "acquired": [model.acquired(purchases) for purchases in trace.purchases]}
    if model.schema.scale:
        value, spread, low, high = model.forecast(trace.probs)
        return pd.DataFrame(
            {"prediction": value, "certainty": spread, **spending, "low": low, "high": high}, index
        )
    answers = {"prediction": classes[trace.prediction], "certainty": trace.certainty}
    chances = {f"p_{name}": probs for name, probs in zip(model.schema.classes, trace.probs.T, strict=True)}
    return pd.DataFrame(answers | spending | chances, index=index)

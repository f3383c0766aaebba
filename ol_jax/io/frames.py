"""Tables and prices as Python hands them over: arrays, data frames of any library, and dictionaries."""

import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from ol_jax.data.images import flattened, pixel_names
from ol_jax.data.prices import Price, PriceList
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.io.costs import listed_prices, prices_in_frame, read_prices

Frame: TypeAlias = pd.DataFrame | pa.Table
Costs = Mapping[Any, Any] | Sequence[Any] | PriceList | pd.DataFrame | Path | str | None
"""Prices by name or by position, `Price` objects, or a price list as a data frame or a file."""


def frame_of(X: Any) -> Frame | None:
    """Anything whose columns have labels. pandas keeps its own, whose columns may mix types."""
    if isinstance(X, pd.DataFrame | pa.Table):
        return X
    if isinstance(X, np.ndarray):
        return pd.DataFrame({name: unmasked(X[name]) for name in X.dtype.names}) if X.dtype.names else None
    if isinstance(X, list | tuple):
        is_named = X and (isinstance(X[0], Mapping | pd.Series) or hasattr(X[0], "_asdict"))
        return pd.DataFrame(list(map(_as_dict, X)), dtype=object) if is_named else None
    if isinstance(X, Mapping) and not hasattr(X, "toarray"):
        if not all(map(pd.api.types.is_list_like, X.values())) or len({*map(len, X.values())}) > 1:
            raise InputError("A dictionary must map names to columns of one length. Put one row in a list.")
        return pd.DataFrame(dict(X))
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame | nw.LazyFrame):
        return (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).to_arrow()
    if isinstance(X, pa.RecordBatch | pa.RecordBatchReader):
        return pa.table(X)
    return pd.DataFrame({name: list(X[name]) for name in X.columns}) if hasattr(X, "columns") else None


def _as_dict(row: Any) -> dict[Any, Any]:
    return row._asdict() if hasattr(row, "_asdict") else dict(row)


def labels_of(frame: Frame) -> list[Any]:
    return frame.column_names if isinstance(frame, pa.Table) else frame.columns.tolist()


def has_names(frame: Frame) -> bool:
    return any(isinstance(label, str) for label in labels_of(frame))


def with_columns(X: Any, places: Sequence[int], labels: Sequence[Any]) -> Any:
    """Some columns of what `frame_of` takes, given by place and by label, in the same kind of container."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, list(places)]
    if isinstance(X, list | tuple):
        return [{label: row.get(label) for label in labels} for row in map(_as_dict, X)]
    if isinstance(X, Mapping):
        return {label: X[label] for label in labels}
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame | nw.LazyFrame):
        return frame.select(*labels).to_native()
    return X.select(list(labels)) if isinstance(X, pa.RecordBatch) else X[list(labels)]


def column_of(values: Any) -> np.ndarray:
    """Labels, groups or weights. Gaps among whole numbers or text do not turn them into something else."""
    if isinstance(series := nw.from_native(values, allow_series=True, pass_through=True), nw.Series):
        is_recast = series.null_count() and not (series.dtype.is_float() or series.dtype.is_temporal())
        return np.array(series.to_list(), object) if is_recast else np.asarray(values)
    if isinstance(values, list | tuple) and any(value != value for value in values if np.isscalar(value)):
        return np.array(values, object)
    return unmasked(values)


def in_order(given: Any, ids: Sequence[Hashable], what: str) -> Any:
    """A dictionary's or a Series' values for the `ids`. A Series that counts its rows may go by position."""
    if isinstance(given, pd.Series):
        index = given.index.tolist()
        if index == [*ids] or (index == [*range(len(ids))] and {*index} != {*ids}):
            return given
        if not given.index.is_unique:
            raise InputError(f"The Series has more than one {what} for an id. Give one for each.")
        given = given.to_dict()
    if not isinstance(given, Mapping):
        return given
    if absent := [id for id in ids if id not in given]:
        raise InputError(
            f"There is no {what} for the id {absent[0]!r}. Give one for each, or a list in order."
        )
    return [given[id] for id in ids]


def as_table(X: Frame | np.ndarray, names: Sequence[str] | None = None, source: str = "X") -> Table:
    """The columns take `names` in order. By default they keep their labels, or else are x0, x1..."""
    if isinstance(X, np.ndarray) and X.ndim > 2:
        shape, (X, own) = X.shape[1:], flattened(X)
        if names is not None and [*names] != own:
            raise InputError(f"X holds images of the shape {shape}, which is not that of the training rows.")
        names = own
    if names is not None and len(names) != X.shape[1]:
        raise InputError(f"X has {X.shape[1]} features, where {len(names)} are expected.")
    if isinstance(X, pa.Table):
        return Table.from_arrow(source, X if names is None else X.rename_columns(list(names)))
    if isinstance(X, np.ndarray):
        X, names = pd.DataFrame(X), names or unnamed(X.shape[1])
    return Table.from_frame(source, X if names is None else X.set_axis(list(names), axis=1))


def unnamed(count: int) -> tuple[str, ...]:
    return tuple(f"x{place}" for place in range(count))


def as_prices(costs: Costs, names: Sequence[str], ignored: Sequence[str] = ()) -> PriceList:
    if costs is None:
        return PriceList.flat(names)
    if isinstance(costs, str | os.PathLike):
        return read_prices(Path(costs), names, ignored)
    if isinstance(costs, pd.Series):  # Its own iterator would turn 0.1 in float32 into 0.10000000149.
        values, is_counted = [*costs.to_numpy()], isinstance(costs.index, pd.RangeIndex) and "0" not in names
        costs = values if is_counted else dict(zip(costs.index, values, strict=True))
    if isinstance(costs, Mapping):
        return PriceList.from_mapping(names, {str(name): cost for name, cost in costs.items()}, ignored)
    if (frame := _price_frame(costs)) is not None:
        return PriceList.for_features(names, prices_in_frame(_price_table(frame)), ignored)
    if isinstance(costs, np.ndarray) and costs.ndim > 1 and pixel_names(costs.shape) == [*names]:
        costs = costs.ravel().tolist()
    if not isinstance(costs, PriceList) and not pd.api.types.is_list_like(costs):
        raise InputError(f"costs is {costs!r}. Give a price for each feature, by name or by position.")
    entries: list[Any] = list(costs.listed if isinstance(costs, PriceList) else costs)
    if all(isinstance(entry, Price) for entry in entries):
        return PriceList.for_features(names, entries, ignored)
    if len(entries) != len(names):
        raise InputError(f"There are {len(entries)} costs for {len(names)} features. Give one for each.")
    return PriceList.from_mapping(names, dict(zip(names, entries, strict=True)))


def _price_frame(costs: Any) -> Frame | None:
    return None if isinstance(costs, PriceList) else frame_of(costs)


def priced_names(costs: Costs) -> list[str]:
    """The features that `costs` names, if it does."""
    if isinstance(costs, str | os.PathLike):
        costs = listed_prices(Path(costs))
    if isinstance(costs, Mapping | pd.Series):
        return [str(name) for name, _ in costs.items()]
    frame = _price_frame(costs)
    entries = (
        costs.listed if isinstance(costs, PriceList) else costs if isinstance(costs, list | tuple) else ()
    )
    prices = entries if frame is None else prices_in_frame(_price_table(frame))
    return [*dict.fromkeys(price.feature for price in prices if isinstance(price, Price))]


def _price_table(frame: Frame) -> Table:
    """The features may be the index."""
    if isinstance(frame, pd.DataFrame) and frame.index.inferred_type == "string" and "feature" not in frame:
        frame = frame.rename_axis("feature").reset_index()
    return as_table(frame, source="costs")


def unmasked(values: Any) -> np.ndarray:
    if not np.ma.is_masked(values):
        return np.asarray(values)
    return values.astype(values.dtype if values.dtype.kind == "f" else object).filled(np.nan)

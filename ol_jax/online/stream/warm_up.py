"""A stream with no model buys at random for a while. What it bought then fixes its schema and encoder."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float32

from ol_jax.core.calibration import Calibration
from ol_jax.data import roles
from ol_jax.data.cells import Column, in_order
from ol_jax.data.features import MIN_CATEGORY_ROWS, find_feature, read_cells
from ol_jax.data.labels import find_scale, warn_if_gaps_predict_label, warn_of_lookalikes
from ol_jax.data.schema import NO_LABEL, Feature, Rows, Schema
from ol_jax.data.spelling import decimal_mark
from ol_jax.data.table import Table
from ol_jax.errors import InputError, InputWarning
from ol_jax.inference.model import Model
from ol_jax.methods.registry import FROM_NOTHING, METHODS
from ol_jax.online.stream.memory import HeldSample
from ol_jax.online.stream.terms import StreamConfig, new_settings
from ol_jax.preprocessing.imbalance import class_weights
from ol_jax.training.finishing import KNOTS


def classes_of(terms: StreamConfig, samples: Sequence[HeldSample]) -> tuple[str, ...]:
    return terms.classes or in_order({sample.label for sample in samples if sample.label is not None})


def first_model(terms: StreamConfig, samples: Sequence[HeldSample]) -> tuple[Model, list[HeldSample]]:
    """An untrained model, and the `samples` with their text read as its cells."""
    classes = classes_of(terms, samples)
    if len(classes) < 2 or not samples:
        raise InputError("The stream has no model yet. It needs samples, and two labels that differ.")
    scale = None
    if terms.options.is_regression:
        values = np.array([float(sample.label) for sample in samples if sample.label is not None])
        scale = find_scale(Column(Table.from_arrays("The warm-up", {"target": values}), "target"))
        classes = scale.names
    known: Any = np.zeros((len(samples), len(terms.names)), bool)
    for row, sample in zip(known, samples, strict=True):
        row[list(sample.values)] = True
    table = _bought_text(terms, samples)
    features, columns = zip(
        *map(partial(_read, terms, table), terms.names, known.any(0).tolist()), strict=True
    )
    schema, settings = Schema(features, classes, terms.options, scale), new_settings(terms, len(classes))
    labels = [schema.index_of(str(own.label)) if teaches(own, schema) else NO_LABEL for own in samples]
    rows = Rows(np.stack(columns, axis=1), np.array(labels, np.int32), table.lines.astype(str))

    warn_of_lookalikes(classes, table.source)
    warn_if_gaps_predict_label(rows.take(known.all(1)), schema, table.source)
    encoder, value_model = METHODS[FROM_NOTHING].untrained(schema, terms.prices, settings, rows, known)
    weights = class_weights(rows.class_sizes(len(classes)) + 1, settings.balance, scale=scale)
    calibration = Calibration(weights.astype(np.float32), np.ones(KNOTS, np.float32))
    read = [
        replace(sample, values=as_values(cells, list(sample.values)))
        for sample, cells in zip(samples, rows.cells, strict=True)
    ]
    return Model(schema, terms.prices, settings, encoder, value_model, calibration), read


def teaches(sample: HeldSample, schema: Schema) -> bool:
    return sample.label is not None and (schema.scale is not None or sample.label in schema.classes)


def as_values(cells: Float32[np.ndarray, " features"], known: list[int]) -> dict[int, float | str | None]:
    return {at: None if cell != cell else cell for at, cell in zip(known, cells[known].tolist(), strict=True)}


def _bought_text(terms: StreamConfig, samples: Sequence[HeldSample]) -> Table:
    columns = {
        name: pa.array([sample.values.get(at) or "" for sample in samples], pa.string())
        for at, name in enumerate(terms.names)
    }
    decimal = terms.options.decimal or decimal_mark(columns.values())
    return Table("The warm-up", columns, np.array([sample.number for sample in samples]), decimal, "sample")


def _read(
    terms: StreamConfig, table: Table, name: str, was_bought: bool
) -> tuple[Feature, Float32[np.ndarray, " rows"]]:
    if not was_bought and name not in terms.options.categorical:
        return Feature(name, unread=True), np.full(len(table), np.nan, np.float32)

    def read(table: Table) -> tuple[Feature, Float32[np.ndarray, " rows"]]:
        column = roles.column(table, name, terms.options)
        feature = find_feature(column, name in terms.options.categorical, MIN_CATEGORY_ROWS)
        return feature, read_cells(column, feature)

    try:
        return read(table)
    except InputError as error:
        # These samples were answered long ago, so there is nothing left to refuse.
        warnings.warn(f"{error} Such cells are taken as empty.", InputWarning, stacklevel=2)
    cells = np.full(len(table), np.nan, np.float32)
    for row in range(len(table)):
        with suppress(InputError):
            column: Column = roles.column(table.take(np.array([row])), name, terms.options)
            cells[row] = column.numbers()[0]
    return Feature(name), cells

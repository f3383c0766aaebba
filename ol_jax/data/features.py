"""Deciding from the training rows what each column holds, and reading any rows accordingly."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from jaxtyping import Float32, Shaped

from ol_jax.data import roles
from ol_jax.data.cells import GAP, MAX_NUMBER, UNKNOWN, Column, in_order
from ol_jax.data.labels import read_labels, read_numbers
from ol_jax.data.names import listing, lookalikes
from ol_jax.data.schema import NO_LABEL, UNSEEN, Feature, Rows, Schema, TableOptions
from ol_jax.data.spelling import without_gaps
from ol_jax.data.table import Table
from ol_jax.errors import warn

MAX_CATEGORIES = 100
MIN_ID_ROWS = 20
"""With fewer rows than this, all values may well differ by chance."""
DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(\b|T)|\d{4}-[01]\d$|\d\d?[-/.]\d\d?[-/.]\d{2,4}\b|\d\d?:\d\d(:\d\d)?\b"
    r"|\d\d?\.?[- ]?[A-Za-z]{3,9}[- ]?\d\d(\d\d)?\b|[A-Za-z]{3,9}\.? \d\d?,? \d{4}\b"
)
DATE_NUMBER = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$"
DATE_NAME = re.compile(r"(^|[\W_])(?i:date|dob|timestamp)([\W_]|$)|[a-z]Date$")
SERIAL_DATES = 10_000
"""From here up, the days that a spreadsheet counts from 1900 are told from a day of the month or a year."""
ID_NAME = re.compile(r"(^|[\W_])(?i:id|qid|index|key|seqn)$|[a-z]I[dD]$")
LONG_NUMBER = 2**24
"""Above this, float32 no longer tells whole numbers apart."""
AS_DATE = "holds dates, which are read as plain numbers. Turn them into ages or durations, or use --drop."
AS_ID = "looks like an identifier, which says nothing of new rows. Use --id, --split-by or --drop."
MIN_CLASS_ROWS, LEAK_DIFFERENCE = 20, 0.5
"""Between two such classes' shares of gaps: the gap alone then tells them apart three times in four."""


def find_features(
    training: Table,
    names: Sequence[str],
    options: TableOptions,
    fixed: Mapping[str, tuple[str, ...]] | None = None,
) -> tuple[Feature, ...]:
    """`fixed` has the categories of any columns that a code book describes."""
    return tuple(
        Feature(name, fixed[name])
        if fixed and name in fixed
        else find_feature(roles.column(training, name, options), name in options.categorical)
        for name in names
    )


def find_feature(column: Column, categorical: bool) -> Feature:
    """`column` holds the training rows only."""
    if not categorical and column.is_numeric():
        values = column.numbers()
        if np.isnan(values).all():
            _warn(column, "is empty in every training row. Leave it out with --drop.")
        elif message := _numbers_warning(column, values[~np.isnan(values)]):
            _warn(column, message)
        return Feature(column.name)
    counts = column.counts()
    if message := _categories_warning(counts):
        _warn(column, message)
    commonest = sorted(counts, key=lambda value: (-counts[value], value))[:MAX_CATEGORIES]
    return Feature(column.name, in_order(commonest))


def read_rows(table: Table, schema: Schema, *, labelled: bool) -> Rows:
    return RowReader(schema, labelled)(table)


@dataclass
class RowReader:
    """Reads the chunks of one table in turn, so that ids count on and no warning is repeated."""

    schema: Schema
    labelled: bool
    first: int = 1
    warned: set[str] = field(default_factory=set)

    def __call__(self, table: Table) -> Rows:
        schema, options, first = self.schema, self.schema.options, self.first
        self.first += len(table)
        table = table.respelled([*schema.names, *roles.set_aside(options)])
        cells = np.empty((len(table), len(schema.features)), np.float32)
        for position, feature in enumerate(schema.features):
            if feature.name not in table.columns:
                raise table.lacks(feature.name, "a feature of the model")
            cells[:, position] = read_cells(roles.column(table, feature.name, options), feature, self.warned)
        ids = _read_ids(table, options.id, first)
        if not self.labelled:
            return Rows(cells, np.full(len(table), NO_LABEL, np.int32), ids)
        target = roles.column(table, table.find(options.target or "", "the target"), options)
        groups = _read_ids(table, options.split_by, first) if options.split_by in table.columns else None
        if schema.scale:
            return Rows(cells, schema.scale.labels(values := read_numbers(target)), ids, groups, values)
        return Rows(cells, read_labels(target, schema.classes, options.positive), ids, groups)


def read_cells(
    column: Column, feature: Feature, warned: set[str] | None = None
) -> Float32[np.ndarray, " rows"]:
    if feature.categories is None:
        return column.numbers()
    indices = column.indices(feature.categories)
    warned = set() if warned is None else warned
    if (unseen := indices == UNKNOWN).any() and feature.name not in warned:
        warned.add(feature.name)
        values = column.text().filter(unseen).unique().to_pylist()
        _warn(
            column,
            f"has values outside the categories kept from the training rows: {listing(values, 4)}, first on "
            f"{column.table.place(int(unseen.argmax()))}. They are read as one unseen category.",
        )
    return np.select([indices == GAP, unseen], [np.nan, UNSEEN], indices).astype(np.float32)


def read_values(
    schema: Schema, feature: int, values: Sequence[Any], source: str
) -> Float32[np.ndarray, " n"]:
    """Numbers, text, or None and NaN for a gap, as the cells of one feature."""
    described, options = schema.features[feature], schema.options
    if not any(rule.startswith(f"{described.name}=") for rule in options.missing):
        cells = [_plain(value, described.categories) for value in values]
        if None not in cells:
            return np.array(cells, np.float32)
    import pandas as pd

    table = Table.from_frame(source, pd.DataFrame({described.name: pd.Series(values, dtype=object)}))
    table = replace(table, unit="value", decimal=options.decimal or table.decimal)
    return read_cells(roles.column(table, described.name, options), described)


def warn_if_gaps_predict_label(train: Rows, schema: Schema, source: str) -> None:
    gaps = np.isnan(train.cells)
    members = {name: train.labels == label for label, name in enumerate(schema.classes)}
    kind = "the range" if schema.scale else "class"
    classes = [name for name, rows in members.items() if rows.sum() >= MIN_CLASS_ROWS]
    if len(classes) < 2 or not gaps.any():
        return
    shares = np.stack([gaps[members[name]].mean(axis=0) for name in classes])
    feature = int(np.ptp(shares, axis=0).argmax())
    share = shares[:, feature]
    if np.ptp(share) >= LEAK_DIFFERENCE:
        warn(
            f"{source}: gaps alone predict the label. {schema.names[feature]!r} is empty in "
            f"{share.max():.0%} of the training rows of {kind} {classes[share.argmax()]!r}, and in "
            f"{share.min():.0%} of {kind} {classes[share.argmin()]!r}. Unless new samples will have such "
            "gaps too, accuracy is overstated: find out why they differ, or --drop the column."
        )


def _plain(value: Any, categories: tuple[str, ...] | None) -> float | None:
    """The cell of a value that needs no interpreting, which spares a live step the table's machinery."""
    if value is None:
        return math.nan
    if categories is not None:
        is_exact = type(value) in (str, int) and str(value) in categories
        return categories.index(str(value)) if is_exact else None
    is_number = isinstance(value, int | float | np.integer | np.floating)
    return float(value) if is_number and not abs(value) > MAX_NUMBER else None


def _read_ids(table: Table, name: str | None, first: int) -> Shaped[np.ndarray, " rows"]:
    if not name or name not in table.columns:
        return np.arange(first, first + len(table)).astype(f"U{len(str(first + len(table) - 1))}")
    given = Column(table, name).text().to_pylist()
    return np.array([text or str(number) for number, text in enumerate(given, first)], dtype=np.str_)


def _numbers_warning(column: Column, values: Float32[np.ndarray, " filled"]) -> str | None:
    """Dates as numbers, and ids: named like 'patient_id', counting up, or long and all different."""
    if DATE_NAME.search(column.name) and values.max() >= SERIAL_DATES:
        return AS_DATE
    if not (values == np.round(values)).all():
        return None
    is_long = values.min() > LONG_NUMBER and values.max() < 10 * values.min()
    counts_up = len(values) == len(column.table) and (np.diff(values) > 0).all()
    is_named = ID_NAME.search(column.name)
    if not (is_long or counts_up or is_named):
        return None
    written = without_gaps(column.text().unique()).drop_null()
    if is_long and pc.all(pc.match_substring_regex(written, DATE_NUMBER)).as_py():
        return AS_DATE
    is_id = is_named or counts_up or len(written) >= len(values)
    return AS_ID if is_id and len(written) >= MIN_ID_ROWS else None


def _categories_warning(counts: Counter[str]) -> str | None:
    if 2 * sum(bool(DATE.match(value)) for value in counts) > len(counts):
        return "holds dates, which are read as categories. Turn them into numbers, or use --drop."
    if counts.total() >= MIN_ID_ROWS and len(counts) > 0.9 * counts.total():
        return AS_ID
    if len(counts) > MAX_CATEGORIES:
        return f"has {len(counts):,} categories, of which the {MAX_CATEGORIES} commonest are kept."
    if alike := lookalikes(counts):
        return f"has {listing(alike)} as different categories. Spell them alike if they are not."
    return None


def _warn(column: Column, message: str) -> None:
    warn(f"{column.table.source}: column {column.name!r} {message}")

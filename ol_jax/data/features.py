"""Deciding from the training rows what each column holds, and reading any rows accordingly."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from jaxtyping import Float, Float32, Int, Shaped

from ol_jax.data import roles
from ol_jax.data.cells import GAP, LONG_NUMBER, MAX_NUMBER, MIN_KEPT, UNKNOWN, Column, in_order, leave_out
from ol_jax.data.labels import read_labels, read_numbers
from ol_jax.data.names import listing, lookalikes, match
from ol_jax.data.roles import MIN_VALUES
from ol_jax.data.schema import NO_LABEL, UNSEEN, Feature, Rows, Schema, TableOptions
from ol_jax.data.spelling import DATE_LIKE, DATE_NUMBER, TRUTHS, plain_numbers, without_gaps
from ol_jax.data.table import Table, cells_of
from ol_jax.errors import warn

MAX_CATEGORIES = 100
NUMBERS = (int, float, np.integer, np.floating)
MIN_CATEGORY_ROWS = 3
"""A rarer value, such as a name or a note, all but is its rows, and a model must not hold those."""
CLOCK = re.compile(r"\d\d?:\d\d\b")
DATE_NAME = re.compile(r"(^|[\W_])(?i:date|dob|timestamp)([\W_]|$)|[a-z]Date$")
SERIAL_DATES = 10_000
"""From here up, the days that a spreadsheet counts from 1900 are told from a day of the month or a year."""
AS_DATE = "holds dates, which are read as plain numbers. Write them in the form 2024-02-01, or {}."


def find_features(
    training: Table,
    names: Sequence[str],
    options: TableOptions,
    fixed: Mapping[str, tuple[str, ...]] | None = None,
) -> tuple[Feature, ...]:
    """`fixed` has the categories of any columns that a code book describes."""
    people = None
    if options.id and options.id in training.columns:
        people, ids = Column(training, options.id).distinct()
        people = people if MIN_VALUES <= len(ids) < len(people) and "" not in ids else None
    return tuple(
        Feature(name, fixed[name])
        if fixed and name in fixed
        else find_feature(
            roles.column(training, name, options), name in options.categorical, MIN_CATEGORY_ROWS, people
        )
        for name in names
    )


def find_feature(
    column: Column, categorical: bool, least: int = 1, people: Int[np.ndarray, " rows"] | None = None
) -> Feature:
    """`column` holds the training rows only. A category needs `least` of them, or of the `people`."""
    if not categorical:
        is_numeric = column.is_numeric()
        if not is_numeric and (time := column.time()):
            return Feature(column.name, time=time, origin=column.origin(time))
        if is_numeric or column.has_units():
            column = replace(column, writing=(writing := column.settled()))
            origin, values = column.origin(), column.doubles()
            if np.isnan(values).all():
                _warn(column, f"is empty in every training row. {leave_out().capitalize()}.")
            elif message := _numbers_warning(column, values[~np.isnan(values)], origin):
                _warn(column, message)
            return Feature(column.name, origin=origin, writing=writing)
    column = replace(column, is_declared=categorical)
    counts = sharers = _with_one_spelling_of_truth(column.counts())
    if people is not None:
        firsts = np.unique(np.stack([people, column.distinct()[0]]), axis=1, return_index=True)[1]
        alone = replace(column.table, columns={column.name: column.table.columns[column.name]})
        sharers = replace(column, table=alone.take(firsts)).counts()
    kept = [value for value in counts if sharers[value] >= least or value.lower() in TRUTHS]
    if message := _categories_warning(counts, kept):
        _warn(column, message)
    return Feature(
        column.name, in_order(sorted(kept, key=lambda value: (-counts[value], value))[:MAX_CATEGORIES])
    )


def read_rows(table: Table, schema: Schema, *, labelled: bool, is_training: bool = False) -> Rows:
    """In the table that a schema was found from, a value outside its categories is no surprise."""
    return RowReader(schema, labelled, warned={*schema.names} if is_training else set())(table)


@dataclass
class RowReader:
    """Reads the chunks of one table in turn, so that ids count on and no warning is repeated."""

    schema: Schema
    labelled: bool
    grouped: bool = False
    """Whether to read the columns of `--by` even without labels."""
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
        subgroups = _read_subgroups(table, schema) if self.labelled or self.grouped else None
        if not self.labelled:
            return Rows(cells, np.full(len(table), NO_LABEL, np.int32), ids, subgroups=subgroups)
        target = roles.column(table, table.find(options.target or "", "the target"), options)
        groups = _read_ids(table, options.split_by, first) if options.split_by in table.columns else None
        if schema.scale:
            values = read_numbers(target, schema.scale, schema.target)
            return Rows(cells, schema.scale.labels(values), ids, groups, values, subgroups)
        return Rows(
            cells, read_labels(target, schema.classes, options.positive), ids, groups, None, subgroups
        )


def read_cells(
    column: Column, feature: Feature, warned: set[str] | None = None
) -> Float32[np.ndarray, " rows"]:
    if feature.unread:
        numbers = plain_numbers(column.text(), column.table.decimal).fill_null("")
        column = replace(column, table=replace(column.table, columns={column.name: numbers}, decimal="."))
    if feature.categories is None:
        return replace(column, writing=feature.writing).numbers(feature.time, feature.origin)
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
    if (cells := plain_cells(schema, feature, values)) is not None:
        return np.array(cells, np.float32)
    import pandas as pd

    given = [cells_of(pd.Series(values, dtype=object))]
    table = replace(Table.from_typed(source, [described.name], given, options.decimal), unit="value")
    return read_cells(roles.column(table, described.name, options), described)


def plain_cells(schema: Schema, feature: int, values: Sequence[Any]) -> list[float] | None:
    """The cells of values that need no interpreting, or None if any does."""
    described, codes = schema.features[feature], schema.options.missing
    has_codes = codes and any(rule.startswith(f"{described.name}=") for rule in codes)
    if has_codes or described.time or described.origin or described.writing.unit == "%":
        return None
    cells: list[Any] = [_plain(value, described.categories) for value in values]
    return None if None in cells else cells


def _plain(value: Any, categories: tuple[str, ...] | None) -> float | None:
    if value is None or (type(value) is float and math.isnan(value)):
        return math.nan
    if categories is not None:
        is_whole = type(value) is float and value.is_integer() and abs(value) < LONG_NUMBER
        text = str(int(value) if is_whole else value)
        is_exact = (is_whole or type(value) in (str, int, bool)) and text in categories
        return categories.index(text) if is_exact else None
    is_number = isinstance(value, NUMBERS) and not isinstance(value, np.timedelta64)
    return float(value) if is_number and not abs(value) > MAX_NUMBER else None


def _read_subgroups(table: Table, schema: Schema) -> Shaped[np.ndarray, "rows columns"] | None:
    """None unless the table has them all. Whoever asks for a subgroup then says what is lacking."""
    found = match(schema.by_others, table.columns)
    if not found or len(found) < len(schema.by_others):
        return None
    return np.array([Column(table, name).text().to_pylist() for name in found.values()], np.str_).T


def _read_ids(table: Table, name: str | None, first: int) -> Shaped[np.ndarray, " rows"]:
    if not name or name not in table.columns:
        return np.arange(first, first + len(table)).astype(f"U{len(str(first + len(table) - 1))}")
    given = Column(table, name).text().to_pylist()
    return np.array([text or str(number) for number, text in enumerate(given, first)], dtype=np.str_)


def _with_one_spelling_of_truth(counts: Counter[str]) -> Counter[str]:
    """In a column of True, False, 1 and 0, the digits count for the words."""
    words = {TRUTHS[value.lower()]: value for value in counts if value.lower() in TRUTHS}
    if all(value in TRUTHS.values() or value.lower() in TRUTHS for value in counts):
        for digit in words.keys() & counts.keys():
            counts[words[digit]] += counts.pop(digit)
    return counts


def _numbers_warning(column: Column, values: Float[np.ndarray, " filled"], origin: int) -> str | None:
    """Dates as numbers, and values that merge."""
    if DATE_NAME.search(column.name) and values.max() >= SERIAL_DATES:
        return AS_DATE.format(leave_out())
    if not (values == np.round(values)).all() or np.abs(values).max() <= LONG_NUMBER:
        return None
    written = without_gaps(column.text().unique()).drop_null()
    if pc.all(pc.match_substring_regex(written, DATE_NUMBER)).as_py():
        return AS_DATE.format(leave_out())
    if (kept := len(np.unique(column.numbers(origin=origin)))) < MIN_KEPT * len(written):
        return (
            f"has {len(written):,} different values, of which 32-bit floats tell only {kept:,} apart. "
            "Split it into two columns, or name it in --categorical if they are codes."
        )
    return None


def _categories_warning(counts: Counter[str], kept: Sequence[str]) -> str | None:
    if 2 * sum(bool(DATE_LIKE.match(value) or CLOCK.match(value)) for value in counts) > len(counts):
        return (
            "holds dates or times, which are read as categories. For them to keep their order, write all in "
            "the form 2024-02-01 or 09:30:00."
        )
    if counts and not kept:
        return f"has no value that {MIN_CATEGORY_ROWS} training rows share, so nothing is learned from it."
    if len(kept) > MAX_CATEGORIES:
        return f"has {len(counts):,} categories, of which the {MAX_CATEGORIES} commonest are kept."
    if alike := lookalikes(counts):
        return f"has {listing(alike)} as different categories. Spell them alike if they are not."
    return None


def _warn(column: Column, message: str) -> None:
    warn(f"{column.table.source}: column {column.name!r} {message}")

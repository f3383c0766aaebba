"""Deciding from the training rows what each column holds, and reading any rows accordingly."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from jaxtyping import Float, Float32, Shaped

from ol_jax.data import roles
from ol_jax.data.cells import GAP, LONG_NUMBER, MAX_NUMBER, MIN_KEPT, UNKNOWN, Column, in_order, leave_out
from ol_jax.data.labels import read_labels, read_numbers
from ol_jax.data.names import listing, lookalikes, match
from ol_jax.data.schema import NO_LABEL, UNSEEN, Feature, Rows, Schema, TableOptions
from ol_jax.data.spelling import TRUTHS, plain_numbers, without_gaps
from ol_jax.data.table import Table
from ol_jax.errors import either, warn

MAX_CATEGORIES = 100
NUMBERS = (int, float, np.integer, np.floating)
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
AS_DATE = "holds dates, which are read as plain numbers. Write them in the form 2024-02-01, or {}."
AS_ID = "looks like an identifier, which says nothing of new rows. {}."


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
        origin, values = column.origin(), column.doubles()
        if np.isnan(values).all():
            _warn(column, f"is empty in every training row. {leave_out().capitalize()}.")
        elif message := _numbers_warning(column, values[~np.isnan(values)], origin):
            _warn(column, message)
        return Feature(column.name, origin=origin)
    if not categorical and (time := column.time()):
        return Feature(column.name, time=time, origin=column.origin(time))
    counts = _with_one_spelling_of_truth(column.counts())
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
            values = read_numbers(target, schema.scale)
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
        return column.numbers(feature.time, feature.origin)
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
    has_codes = any(rule.startswith(f"{described.name}=") for rule in options.missing)
    if not (has_codes or described.time or described.origin):
        cells = [_plain(value, described.categories) for value in values]
        if None not in cells:
            return np.array(cells, np.float32)
    import pandas as pd

    table = Table.from_frame(source, pd.DataFrame({described.name: pd.Series(values, dtype=object)}))
    table = replace(table, unit="value", decimal=options.decimal or table.decimal)
    return read_cells(roles.column(table, described.name, options), described)


def _plain(value: Any, categories: tuple[str, ...] | None) -> float | None:
    """The cell of a value that needs no interpreting, which spares a live step the table's machinery."""
    if value is None:
        return math.nan
    if categories is not None:
        is_exact = type(value) in (str, int) and str(value) in categories
        return categories.index(str(value)) if is_exact else None
    is_number = isinstance(value, NUMBERS)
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
    """Dates as numbers, values that merge, and ids: named so, counting up, or long and all different."""
    if DATE_NAME.search(column.name) and values.max() >= SERIAL_DATES:
        return AS_DATE.format(leave_out())
    if not (values == np.round(values)).all():
        return None
    is_long = values.min() > LONG_NUMBER and values.max() < 10 * values.min()
    counts_up = len(values) == len(column.table) and (np.diff(values) > 0).all()
    is_named = ID_NAME.search(column.name)
    if not (counts_up or is_named or np.abs(values).max() > LONG_NUMBER):
        return None
    written = without_gaps(column.text().unique()).drop_null()
    if is_long and pc.all(pc.match_substring_regex(written, DATE_NUMBER)).as_py():
        return AS_DATE.format(leave_out())
    if (is_named or counts_up or (is_long and len(written) >= len(values))) and len(written) >= MIN_ID_ROWS:
        return _as_id()
    if (kept := len(np.unique(column.numbers(origin=origin)))) < MIN_KEPT * len(written):
        return (
            f"has {len(written):,} different values, of which 32-bit floats tell only {kept:,} apart. "
            "Split it into two columns, or name it in --categorical if they are codes."
        )
    return None


def _as_id() -> str:
    return AS_ID.format(either("Use --id, --split-by or --drop", "Leave it out, or give it as groups="))


def _categories_warning(counts: Counter[str]) -> str | None:
    if 2 * sum(bool(DATE.match(value)) for value in counts) > len(counts):
        return (
            "holds dates or times, which are read as categories. For them to keep their order, write all in "
            "the form 2024-02-01 or 09:30:00."
        )
    if counts.total() >= MIN_ID_ROWS and len(counts) > 0.9 * counts.total():
        return _as_id()
    if len(counts) > MAX_CATEGORIES:
        return f"has {len(counts):,} categories, of which the {MAX_CATEGORIES} commonest are kept."
    if alike := lookalikes(counts):
        return f"has {listing(alike)} as different categories. Spell them alike if they are not."
    return None


def _warn(column: Column, message: str) -> None:
    warn(f"{column.table.source}: column {column.name!r} {message}")

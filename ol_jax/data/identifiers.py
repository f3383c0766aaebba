"""Columns that only tell rows apart. They can give the label away, and say nothing of new rows."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ol_jax.data import roles
from ol_jax.data.cells import Column
from ol_jax.data.chunks import Chunks, Reservoir, chunks_of
from ol_jax.data.names import listing, match, words
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table, is_readable
from ol_jax.data.times import DATE_LIKE, TIME_NAME
from ol_jax.errors import InputError, either, warn

MIN_VALUES = 20
"""Fewer values than this may be codes, or may all differ by chance."""
MOSTLY, DENSE, LOOKED_AT = 0.9, 0.6, 200

_PERSON = "patient|participant|respondent|subject|customer|client|user|employee|student|member|person"
_NUMBER = "no|nr|nbr|num|number|code|key|ref"
SAVED_INDEX = re.compile(r"unnamed( \d+)+|level \d|index level \d+")
ID_NAME = re.compile(
    rf"(.* )?(id|uid|uuid|guid|qid|seqn|mrn|ssn|identifier)|id .*|({_PERSON})( ?(id|{_NUMBER}))?"
)
"""Such a column is an identifier even if its values repeat."""
SERIAL_NAME = re.compile(
    rf"(.* )?({_NUMBER}|idx|serial|phone)|(row |df |old |orig |original )?index"
    r"|(row|record|account|case|visit|order|sample|ticket|invoice)(id|num|name|names)?"
)
"""Such a column is an identifier only if nearly all its values differ."""


def find_identifiers(
    whole: Table | Chunks, options: TableOptions, priced: Collection[str] = ()
) -> tuple[str, ...]:
    """The row numbers, saved indices and identifiers among the columns that would be features.

    The user says that one is a feature by pricing it by name, or with --categorical or --as-feature.
    """
    names = roles.feature_names(options, table := next(chunks_of(whole)))
    declared = {*options.categorical} - {*table.categorical}
    wanted = {*options.as_feature, *declared, *match(priced, names).values()}
    doubtful = [name for name in names if name not in wanted and _is_doubtful(name, table.columns[name])]
    total = len(table)
    if doubtful and isinstance(whole, Chunks):  # Its first rows may all be of a few patients.
        kept = Reservoir[Table](len(doubtful))
        for chunk in whole:
            kept.add(
                replace(chunk, columns={name: chunk.columns[name] for name in doubtful}),
                np.arange(len(chunk)),
            )
        table, total = kept.sample(), kept.offered
    found = tuple(name for name in doubtful if _is_identifier(roles.column(table, name, options), total))
    # A table of nothing but counts, such as doses from 1 to 100, was meant to be learned from.
    return found if len(found) < len(names) else tuple(filter(is_named_as_id, found))


def without_identifiers(
    table: Table | Chunks, options: TableOptions, priced: Collection[str] = ()
) -> TableOptions:
    """The options with those columns dropped, which the user is told."""
    if not (found := find_identifiers(table, options, priced)):
        return options
    remedy = either("name it in --as-feature", "name it in as_feature=")
    options = replace(options, drop=options.drop + found)
    if not roles.feature_names(options, next(chunks_of(table))):
        raise InputError(f"{table.source} has only identifiers: {listing(found)}. To use one, {remedy}.")
    warn(
        f"{table.source}: left out as a row number or an identifier: {listing(found)}. To use one, {remedy}."
    )
    return options


def is_named_as_id(name: str) -> bool:
    return bool(ID_NAME.fullmatch(words(name)) or SAVED_INDEX.fullmatch(words(name)))


def _is_doubtful(name: str, cells: pa.Array) -> bool:
    """Most columns are cleared by their fractions, or by the repeats among their first cells."""
    if not is_readable(cells):
        return False
    first = cells[:LOOKED_AT]
    if pc.any(
        pc.match_substring_regex(first.cast(pa.string()), r"^-?\d*[.,]\d*[1-9]0*$")
    ).as_py() and not SAVED_INDEX.fullmatch(words(name)):
        return False
    return is_named_as_id(name) or 2 * len(first.unique()) >= len(first)


def _is_identifier(column: Column, total: int) -> bool:
    """`column` holds all of a table's `total` rows, or a sample of them."""
    if SAVED_INDEX.fullmatch(name := words(column.name)):
        return True
    is_named, rows = bool(ID_NAME.fullmatch(name)), len(column.table)
    filled = column.filled().drop_null()
    distinct = filled.unique()
    are_distinct = len(distinct) > MOSTLY * len(filled)
    if len(distinct) < MIN_VALUES:
        return len(distinct) == rows > 2 and (is_named or name == "index")
    is_whole = pc.all(pc.match_substring_regex(distinct, r"^\d+(\.0+)?$")).as_py()
    if not is_whole:
        is_measured = column.is_numeric() or DATE_LIKE.match(distinct[0].as_py()) or column.time()
        return not (is_measured or column.has_units()) and (is_named or are_distinct)
    if is_named or (are_distinct and SERIAL_NAME.fullmatch(name)):
        return True
    # No measurement takes most of the whole numbers in its range, and each only once.
    span = np.ptp(distinct.cast(pa.float64()).to_numpy())
    return len(distinct) == rows and total > DENSE * span and not TIME_NAME.fullmatch(name)

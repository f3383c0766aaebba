"""Which column does what: as the flags say, and which ones only tell rows apart."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ol_jax.data.cells import Column, in_order, level
from ol_jax.data.chunks import Chunks, Reservoir, chunks_of
from ol_jax.data.names import listing, match, words
from ol_jax.data.schema import TableOptions
from ol_jax.data.spelling import DATE_LIKE, TIME_NAME
from ol_jax.data.table import Table, is_readable
from ol_jax.errors import InputError, either, warn

# Which column does what, as the flags say.


def resolve(options: TableOptions, table: Table, needs_target: bool = True) -> TableOptions:
    """The options with every column checked, and spelled as the table spells it."""
    if options.is_regression and options.positive:
        raise InputError("--positive makes two classes, and --task regression predicts a number. Give one.")
    if not options.target and needs_target:
        raise InputError(
            f"Name the column of {table.source} to predict with --target. "
            f"Its columns are {listing(table.columns, limit=30)}."
        )

    def find(names: Sequence[str], flag: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(table.find(name, f"named by {flag}") for name in names))

    resolved = replace(
        options,
        target=options.target and table.find(options.target, "named by --target"),
        id=options.id and table.find(options.id, "named by --id"),
        split_by=options.split_by and table.find(options.split_by, "named by --split-by"),
        drop=find(options.drop, "--drop"),
        by=find(options.by, "--by"),
        categorical=find((*options.categorical, *table.categorical), "--categorical"),
        as_feature=find(options.as_feature, "--as-feature"),
        missing=missing_rules(options.missing, table),
    )
    if resolved.target and resolved.target in (resolved.id, resolved.split_by, *resolved.drop):
        raise InputError(f"{resolved.target!r} is the target. Take it out of --drop, --id and --split-by.")
    if not feature_names(resolved, table):
        raise InputError(
            f"{table.source} has no column left to use as a feature. Check --drop and --separator."
        )
    return resolved


def set_aside(options: TableOptions) -> tuple[str, ...]:
    """The columns that are not features."""
    return tuple(dict.fromkeys(filter(None, (options.target, options.id, options.split_by, *options.drop))))


def feature_names(options: TableOptions, table: Table) -> list[str]:
    others = set(set_aside(options))
    return [name for name in table.columns if name not in others]


def column(table: Table, name: str, options: TableOptions) -> Column:
    """A column together with its own codes for a gap."""
    codes = [rule.removeprefix(f"{name}=") for rule in options.missing if rule.startswith(f"{name}=")]
    return Column(table, name, codes, is_declared=name in options.categorical)


def target(table: Table, options: TableOptions) -> Column:
    return column(table, options.target or "", options)


def missing_rules(rules: Iterable[str], table: Table) -> tuple[str, ...]:
    """A rule for each code. A comma parts the codes of a list, unless the column has that very text."""
    resolved: list[str] = []
    for rule in rules:
        name, equals, text = (part.strip() for part in rule.partition("="))
        if not equals:
            raise InputError(f"--missing {rule!r} names no column. Write COL=VALUE, such as chol=0.")
        name = table.find(name, "named by --missing")
        codes = [text] if "," not in text or _holds(table, name, text) else text.split(",")
        resolved += (f"{name}={code.strip()}" for code in codes)
    return tuple(dict.fromkeys(resolved))


def warn_of_unused_codes(rules: Sequence[str], head: Table, chunks: Iterable[Table]) -> None:
    """Such a code is probably mistyped. It is no error, since later files may have it."""
    unused = [rule.partition("=")[::2] for rule in missing_rules(rules, head)]
    for table in chunks if unused else ():
        if not (unused := [(name, code) for name, code in unused if not _holds(table, name, code)]):
            return
    for name, code in unused:
        values = in_order(Column(head, name).counts(with_gaps=True))
        held = listing(values) if len(values) <= 8 else f"{listing(values[:4])} ... {listing(values[-4:])}"
        warn(f"{head.source}: the --missing code {code!r} matches no cell of {name!r}, which holds {held}.")


def _holds(table: Table, name: str, code: str) -> bool:
    texts = Column(table, name).text().unique().to_pylist()
    if level(code, table.decimal) in {level(text, table.decimal) for text in texts}:
        return True
    with suppress(InputError):
        return bool(
            np.isnan(Column(table, name, [code]).doubles()).sum()
            > np.isnan(Column(table, name).doubles()).sum()
        )
    return False


# Columns that only tell rows apart. They can give the label away, and say nothing of new rows.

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
    names = feature_names(options, table := next(chunks_of(whole)))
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
    found = tuple(name for name in doubtful if _is_identifier(column(table, name, options), total))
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
    if not feature_names(options, next(chunks_of(table))):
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

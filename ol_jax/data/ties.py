"""What ties the rows of a table together, in time or by id, so that a random split would inflate scores."""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float, Int, UInt64

from ol_jax.data import roles
from ol_jax.data.cells import Column
from ol_jax.data.names import listing, match, words
from ol_jax.data.roles import LOOKED_AT, MIN_VALUES, is_named_as_id
from ol_jax.data.schema import TableOptions
from ol_jax.data.spelling import DATE_LIKE, DATE_NUMBER, GAPS, TIME_NAME, without_gaps
from ol_jax.data.table import Table, is_readable
from ol_jax.errors import InputError

# When each row of a table was made, and whether the table stands in that order.

Moments = Float[np.ndarray, " rows"]
"""Larger for a later row, and NaN where the date is missing."""

IN_ORDER = 0.95
"""The least `orderliness` of a table that stands in time order. Logs are seldom sorted perfectly."""
NUMBERS = rf"{DATE_NUMBER}|^(3[6-9]|4\d)\d{{3}}(\.0+)?$"
"""Dates as digits, or as the days from 1998 to 2036 that a spreadsheet counts."""


class Dates(NamedTuple):
    """One way to read one column as the time of each row."""

    name: str | None
    """None for the table's index."""
    is_number: bool = False
    day_first: bool = False

    def __str__(self) -> str:
        return "the dates of the index" if self.name is None else repr(self.name)

    def moments(self, table: Table) -> Moments:
        import pandas as pd

        encoded = _text(table, self.name).dictionary_encode()
        texts = pd.Series(encoded.dictionary.to_pylist(), dtype=object)
        if self.is_number:
            values = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(float)
        else:
            with warnings.catch_warnings(action="ignore"):
                dates = pd.to_datetime(
                    texts, format="mixed", dayfirst=self.day_first, utc=True, errors="coerce"
                )
            values = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        return np.append(values, np.nan)[encoded.indices.fill_null(-1).to_numpy()]


def dates_in(table: Table, target: str | None) -> Iterator[Dates]:
    """Every reading of every column that may hold dates. Where 01/02 could be either day, there are two."""
    for name in [*table.columns, *([] if table.index is None else [None])]:
        if name is None or (name != target and is_readable(table.columns[name])):
            yield from readings(table, name)


def readings(table: Table, name: str | None, is_asked: bool = False) -> Iterator[Dates]:
    cells = table.index if name is None else table.columns[name]
    assert cells is not None
    first = without_gaps(cells.drop_null()[:LOOKED_AT].cast(pa.string())).drop_null()
    if not len(first):
        return
    if DATE_LIKE.match(text := first[0].as_py()):
        yield Dates(name)
        if re.match(r"\d\d?[-/.]\d\d?[-/.]", text):
            yield Dates(name, day_first=True)
    elif is_asked or TIME_NAME.fullmatch(words(name or "")):
        yield Dates(name, is_number=True)
    elif re.match(NUMBERS, text) and not is_named_as_id(name or ""):
        are_dates = pc.all(pc.match_substring_regex(_text(table, name), NUMBERS)).as_py()
        yield from [Dates(name, is_number=True)] * are_dates


def orderliness(moments: Moments, stacked: bool = False) -> float:
    """From 0 to 1: the rank correlation with the same moments sorted, upwards or downwards.

    If series may be `stacked`, as one shop's days follow another's, it is enough that the steps go one way.
    """
    import pandas as pd

    ranks = pd.Series(moments).dropna().rank().to_numpy()
    if 2 * len(ranks) <= len(moments) or not np.ptp(ranks):
        return 0.0
    ordered = np.sort(ranks)
    correlation = max(np.corrcoef(ranks, each)[0, 1] for each in (ordered, ordered[::-1]))
    steps = np.sign(np.diff(ranks))
    rising = np.mean(steps[steps != 0] > 0)
    return float(max(correlation, min(max(rising, 1 - rising), IN_ORDER) if stacked else 0))


def _text(table: Table, name: str | None) -> pa.Array:
    cells = table.index if name is None else table.columns[name]
    assert cells is not None
    return without_gaps(cells.cast(pa.string()))


# What ties the rows of a table together, so that a split at random would inflate every score.

Keys = UInt64[np.ndarray, " rows"]
Groups = Int[np.ndarray, " rows"]
"""Numbered from 0."""

GAP_KEY = 0
NO_GROUP = "names no group. --split-by needs a value in every row."
LARGEST_GROUP = 0.1
"""A column that merely is named like an id holds codes if one value has more than this share of the rows."""


@dataclass(frozen=True)
class Ties:
    groups: Groups | None = None
    """Rows of one group stay on one side."""
    grouped_by: tuple[str, ...] = ()
    moments: Moments | None = None
    """Later rows are held out."""
    ordered_by: str = ""


def find_ties(tables: Iterable[Table], options: TableOptions, identifiers: Collection[str] = ()) -> Ties:
    """From a table or its chunks, which are read to the end only if there is an id or a date to look at.

    Args:
        identifiers: the columns that were left out as such.
    """
    by_id, by_time, time_column = _asked(options.split)
    head = next(tables := iter(tables))
    given = [*match([options.id] if options.id and by_id else [], head.columns).values()]
    guessed = [name for name in identifiers if by_id and name in head.columns and is_named_as_id(name)]
    ids = [name for name in (*given, *guessed) if is_readable(head.columns[name])]
    dates = [] if by_time is False else [*dates_in(head, options.target)]
    if time_column:
        dates = [*readings(head, head.find(time_column, "named by --split"), is_asked=True)]
    if not (ids or dates or by_time):
        return Ties()

    keys: dict[str, list[Keys]] = {name: [] for name in (*ids, *filter(None, [options.split_by]))}
    moments: dict[Dates, list[Moments]] = {each: [] for each in dates}
    rows = 0
    for table in chain([head], tables):
        rows += len(table)
        for name, own in keys.items():
            is_group = name == options.split_by
            own.append(
                group_keys(table, options) if is_group else keys_of(roles.column(table, name, options))
            )
        for each, found in moments.items():
            found.append(each.moments(table))

    numbered = {name: _numbered(np.concatenate(own)) for name, own in keys.items()}
    repeated = [name for name in ids if numbered[name].max() + 1 < rows]
    # Of patients and their hospitals, the patients are what a model would learn by heart.
    likely = [name for name in repeated if name not in given and _are_small(numbered[name])]
    names = [name for name in repeated if name in given] or sorted(likely, key=lambda n: numbered[n].max())[
        -1:
    ]
    names = [*dict.fromkeys([*names, *filter(None, [options.split_by])])]
    when = _time({each: np.concatenate(own) for each, own in moments.items()}, by_time, bool(names))
    if when is None and by_time:
        when = np.arange(rows, dtype=float), "the order of the rows"
    if when is None and names in ([], [options.split_by]):
        return Ties()
    return Ties(joined([numbered[name] for name in names]) if names else None, tuple(names), *when or ())


def joined(groupings: Sequence[Groups]) -> Groups:
    """Rows are in one group if any of the `groupings` links them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    groups = groupings[0]
    for others in groupings[1:]:
        nodes = others + groups.max() + 1
        links = coo_array((np.ones(len(groups), bool), (groups, nodes)), shape=(nodes.max() + 1,) * 2)
        groups = connected_components(links, directed=False)[1][groups]
    return groups


def group_keys(table: Table, options: TableOptions) -> Keys:
    keys = keys_of(column := roles.column(table, options.split_by or "", options))
    column.refuse(keys == GAP_KEY, NO_GROUP)
    return keys


def keys_of(column: Column) -> Keys:
    """A hash of each cell's level."""
    from pandas.util import hash_array

    codes, levels = column.distinct()
    keys = hash_array(np.array(levels, object), categorize=False)
    keys[[level.lower() in GAPS for level in levels]] = GAP_KEY
    return keys[codes]


def _asked(split: str | None) -> tuple[bool, bool | None, str | None]:
    """Whether ids count; whether time does, or None if the table is to tell; and the column of the time."""
    if split is None:
        return True, None, None
    if not (found := re.fullmatch(r"random|(id)|(id,)?(time)(?:=(.+))?", split)):
        raise InputError(f"--split {split!r} is not known. Give random, id, time, time=COL or id,time.")
    return bool(found[1] or found[2]), bool(found[3]), found[4]


def _time(
    moments: dict[Dates, Moments], is_asked: bool | None, is_grouped: bool
) -> tuple[Moments, str] | None:
    """The dates in whose order the table stands or, if a split by time is asked for, its only dates."""
    import pandas as pd

    # A number that starts again, such as a month, is no stack of series.
    order = {each: orderliness(own, not (is_grouped or each.is_number)) for each, own in moments.items()}
    # Dates win a tie with numbers, such as their years.
    best = max(order, key=lambda each: (round(order[each], 9), not each.is_number), default=None)
    if best and order[best] >= IN_ORDER:
        return pd.Series(moments[best]).ffill().bfill().to_numpy(), str(best)
    if not (is_asked and best):
        return None
    first, *others = [each for each in moments if not each.is_number] or moments
    if others or np.isnan(moments[first]).any():
        names = listing(dict.fromkeys(each.name or "the index" for each in moments))
        raise InputError(
            f"--split time cannot tell from {names} when each row was made. "
            "Name one column, as time=COL, and write each of its dates in the form 2024-02-01."
        )
    return moments[first], str(first)


def _numbered(keys: Keys) -> Groups:
    """A row with no id is a group of its own."""
    numbers = np.unique(keys, return_inverse=True)[1]
    numbers[keys == GAP_KEY] = len(keys) + np.flatnonzero(keys == GAP_KEY)
    return np.unique(numbers, return_inverse=True)[1]


def _are_small(groups: Groups) -> bool:
    sizes = np.bincount(groups)
    return len(sizes) >= MIN_VALUES and sizes.max() <= LARGEST_GROUP * len(groups)

"""When each row of a table was made, and whether the table stands in that order."""

import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from ol_jax.data.identifiers import LOOKED_AT, is_named_as_id
from ol_jax.data.names import words
from ol_jax.data.spelling import without_gaps
from ol_jax.data.table import Table, is_readable
from ol_jax.data.times import DATE_LIKE, DATE_NUMBER, TIME_NAME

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

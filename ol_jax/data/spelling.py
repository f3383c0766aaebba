"""How people write numbers, gaps, dates and durations in the cells of a text file."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

# How people write numbers and gaps in the cells of a text file.

GAPS = frozenset({"", "?", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "\\n"})
"""A gap in any column, in any letter case."""
BLANKS = GAPS - {"na", "n/a", "n.a.", "null"}
"""A gap even in a column that is declared to hold categories, where NA may be North America."""
NUMBER_GAPS = GAPS | {"none", "nil", "missing", "unknown", ".", "..", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
"""A gap among numbers. Among words, 'none' is an answer."""
TRUTHS = {"false": "0", "true": "1"}
ERRORS = frozenset({"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"})
"""What a spreadsheet writes for a formula that fails."""

DECIMAL_SAMPLE = 200_000
"""How many cells are looked at for the decimal mark."""

CURRENCY = r"(?:US|CA|AU|[ACR])?\p{Sc}|USD|EUR|GBP|CHF|CAD|AUD|JPY|CNY|INR"
_SPACING = "' \N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_THOUSANDS = {".": ",", ",": "."}
UNIT = r"(?P<unit>[%‰°\pL][\pL°%/·²³^*.\d]*|10\^\d+/\pL+|/\pL+\d?)"
_WITH_UNIT = rf"^(?P<number>[-+\x{{2212}}]?[.,]?\d(?:[\d.,{_SPACING}]*\d)??)\pZ*{UNIT}$"
IN_DOUBT = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
"""Its mark could be either the decimal one or that of thousands."""
STORED = "e0"
"""Ends such a number if it was stored as a number, and so is in no doubt."""


@dataclass(frozen=True)
class Writing:
    """How the numbers of one column are written."""

    decimal: str | None = None
    """None if no cell has a mark."""
    thousands: bool = False
    """Whether the other mark parts the thousands."""
    unit: str = ""
    """What follows the numbers. Under '%', a value is the fraction, as in a spreadsheet."""


def _number_pattern(decimal: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_THOUSANDS[decimal]}{_SPACING}]\d{{3}})+(?:[{decimal}]\d*)?"
    digits = rf"(?:{grouped}|(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?)"
    currency = rf"\pZ*(?:{CURRENCY})?\pZ*"
    sign = "[-+\N{MINUS SIGN}]?"
    return rf"^(?:{sign}{currency}|{currency}{sign}){digits}{currency}$"


def _matches(cells: pa.Array, pattern: str) -> Bool[np.ndarray, " rows"]:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def looks_numeric(cells: pa.Array) -> Bool[np.ndarray, " rows"]:
    """Which cells are meant as numbers, even if written in a way that `plain_numbers` will not read."""
    bare = pc.utf8_trim(cells, "%() ")
    return _matches(bare, f"{_number_pattern('.')}|{_number_pattern(',')}|(?i:^[-+]?inf(inity)?$)")


def without_gaps(cells: pa.Array) -> pa.Array:
    """A column of numbers as text, with null for each way of writing a gap."""
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(sorted(NUMBER_GAPS))), None, cells)


def plain_numbers(cells: pa.Array, decimal: str | None) -> pa.Array:
    """Each number as a program writes it ('1.234,50 €' becomes '1234.50'), and null for anything else.

    The `decimal` mark is only for the numbers that are in doubt, such as 1,234. With none, those are null.
    """
    point, comma = _read_with(cells, "."), _read_with(cells, ",")
    if decimal is None:
        return pc.if_else(pc.not_equal(point, comma).fill_null(False), None, pc.coalesce(point, comma))
    return pc.coalesce(point, comma) if decimal == "." else pc.coalesce(comma, point)


def marks_in(cells: pa.Array) -> set[str]:
    """The decimal marks that some of these cells leave no doubt of."""
    point, comma = _matches(cells, _number_pattern(".")), _matches(cells, _number_pattern(","))
    return {mark for mark, own in ((".", point), (",", comma)) if (own & (point != comma)).any()}


def settled_mark(cells: pa.Array, known: Writing, hint: str | None) -> str | None:
    """The mark by which to read those of a column's numbers that are in doubt, or None to refuse them.

    It is the `known` one if training had such numbers, unless this column contradicts it. Or else it is
    the column's own, and last of all the `hint` of its file.
    """
    own = marks_in(cells)
    if known.decimal:
        doubtful = cells.filter(_is_in_doubt(cells))
        if known.thousands or _matches(doubtful, f"[{known.decimal}]").all():
            return known.decimal if own <= {known.decimal} else None
    if own:
        return own.pop() if len(own) == 1 else None
    # A point is also the hint of a file that shows nothing, which is too little to overrule training.
    return None if (known.decimal, hint) == (",", ".") else hint


def writing_of(cells: pa.Array, decimal: str | None, unit: str) -> Writing:
    """From the numbers of a training column, without their unit, and the mark that they are read by."""
    if decimal is None or not _matches(cells, "[.,]").any():
        return Writing(unit=unit)
    grouped = _matches(cells, _number_pattern(decimal)) & _matches(cells, f"[{_THOUSANDS[decimal]}]")
    return Writing(decimal, bool(grouped.any()), unit)


def decimal_mark(columns: Collection[pa.Array], default: str | None = ".") -> str | None:
    """A file's hint: the mark that all its columns agree on, or with no evidence the `default`."""
    heads = [column[: DECIMAL_SAMPLE // len(columns) + 1] for column in columns]
    cells = pa.chunked_array(heads, pa.string())
    if "," in (marks := marks_in(cells)):
        marks = marks_in(pa.chunked_array([own for own in heads if not are_choices(own)], pa.string()))
    if marks:
        return marks.pop() if len(marks) == 1 else None
    return None if (_is_in_doubt(cells) & _matches(cells, ",")).any() else default


def are_choices(cells: pa.Array) -> bool:
    """Whether these answer 'tick all that apply', as 1,2 and 3 do: short rising lists of the same options."""
    cells = without_gaps(cells).drop_null().unique()
    if not (_matches(cells, r"^[1-9]\d?(, ?[1-9]\d?)*$").all() and _matches(cells, ",").any()):
        return False
    lists = [[*map(int, text.split(","))] for text in cells.to_pylist()]
    later = {option for own in lists for option in own[1:]}
    is_rising = all(low < high for own in lists for low, high in pairwise(own))
    are_options = later != {5} and max(later) <= max(own[0] for own in lists) + 1
    return max(map(len, lists)) > 2 or (is_rising and are_options)


def split_units(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell without the unit after its number, and that unit or else null."""
    is_plain = _matches(cells, f"{_number_pattern('.')}|{_number_pattern(',')}")
    number, unit = pc.extract_regex(pc.if_else(is_plain, None, cells), _WITH_UNIT).flatten()
    return pc.coalesce(number, cells), unit


def unit_key(unit: str) -> str:
    """What stays the same between '1 year' and '2 Years', and between 'mmol/l' and 'mmol/L'."""
    return re.sub(r"(?<=\w\w)s$", "", unit.lower().rstrip(".")) if len(unit) > 2 else unit


def _is_in_doubt(cells: pa.Array) -> Bool[np.ndarray, " rows"]:
    return (
        _matches(cells, _number_pattern("."))
        & _matches(cells, _number_pattern(","))
        & _matches(cells, "[.,]")
    )


def _read_with(cells: pa.Array, decimal: str) -> pa.Array:
    numbers = pc.if_else(_matches(cells, _number_pattern(decimal)), cells, None)
    numbers = pc.replace_substring_regex(numbers, rf"{CURRENCY}|[\pZ{_THOUSANDS[decimal]}{_SPACING}]", "")
    return pc.replace_substring(pc.replace_substring(numbers, "\N{MINUS SIGN}", "-"), ",", ".")


# Dates and durations, as they are written, in seconds.

Time = Literal["duration", "date", "day-first", "month-first"]
"""What a column holds. The last two are dates, and say how to read 01/02/2024."""

_CLOCK = r"(?:[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NAMED = rf"\d\d?\.?[- ]?{_MONTH}[- ]?\d{{4}}|{_MONTH} \d\d?,? \d{{4}}"
PLAIN_DATE = re.compile(rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|{_NAMED}){_CLOCK}|\d{{4}}-[01]\d", re.IGNORECASE)
YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}})({_CLOCK})", re.IGNORECASE)
_HOURS = r"\d+:[0-5]\d:[0-5]\d(?:\.\d+)?"
DURATION = re.compile(rf"-?\d+ days?(?:,? \+?{_HOURS})?|{_HOURS}")
DATE_LIKE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(\b|T)|\d{4}[-/][01]\d$|\d{4}-?Q[1-4]$|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}\b"
    rf"|([a-z]+, )?(\d\d?\.?[- ]?)?{_MONTH}[- ]?(\d\d?,? )?(\d\d){{1,2}}\b",
    re.IGNORECASE,
)
"""How any date starts, also one that does not settle its day, month and year."""
DATE_NUMBER = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$"
TIME_NAME = re.compile(
    r"(.* )?(date|datetime|timestamp)( .*)?|(\w+ )?year|(created|event|unix) (at|time)"
    r"|time|ts|epoch|day|week|month|quarter|period"
)
"""Of a column whose numbers may tell the time, as `words` spells it."""


def time_in(texts: Sequence[str]) -> Time | None:
    """What all of `texts` are, if they settle that."""
    kind: Time | None = None
    if all(map(DURATION.fullmatch, texts)):
        kind = "duration"
    elif all(map(PLAIN_DATE.fullmatch, texts)):
        kind = "date"
    elif all(PLAIN_DATE.fullmatch(text) or YEAR_LAST.fullmatch(text) for text in texts):
        kind = _order(texts)
    return kind if kind and texts and not np.isnan(seconds(texts, kind)).any() else None


def seconds(texts: Sequence[str], kind: Time) -> Float[np.ndarray, " texts"]:
    """NaN for what is not of that kind. Dates count from 1970, in UTC unless they name a zone."""
    import pandas as pd

    if kind == "duration":
        spans = [text if DURATION.fullmatch(text) else "" for text in texts]
        return pd.to_timedelta(spans, errors="coerce").total_seconds().to_numpy()
    order = _order(texts) if kind == "date" else kind
    written = [_year_first(text, order) for text in texts]
    moments = pd.to_datetime(written, format="mixed", yearfirst=True, utc=True, errors="coerce")
    return (moments - pd.Timestamp("1970-01-01", tz="UTC")).total_seconds().to_numpy()


def written(amount: float, kind: Time) -> str:
    """Text that `seconds` reads as this amount."""
    import pandas as pd

    micros = round(amount * 1e6)
    if kind == "duration":
        return str(pd.Timedelta(np.timedelta64(micros, "us")))
    return str(pd.Timestamp(micros, unit="us")).removesuffix(" 00:00:00")


def _order(texts: Sequence[str]) -> Time | None:
    """A number above 12 is a day, and so is the first of those between full stops."""
    parts = [found.groups() for found in map(YEAR_LAST.fullmatch, texts) if found]
    day_first = any(int(first) > 12 or mark == "." for first, mark, *_ in parts)
    month_first = any(int(second) > 12 for _, _, second, *_ in parts)
    return None if day_first == month_first else "day-first" if day_first else "month-first"


def _year_first(text: str, order: Time | None) -> str:
    if not (found := YEAR_LAST.fullmatch(text)):
        return text if PLAIN_DATE.fullmatch(text) else ""
    first, _, second, year, clock = found.groups()
    day, month = (first, second) if order == "day-first" else (second, first)
    return f"{year}-{month:0>2}-{day:0>2}{clock}" if (order or day == month) and int(month) <= 12 else ""

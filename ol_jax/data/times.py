"""Dates and durations, as they are written, in seconds."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float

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

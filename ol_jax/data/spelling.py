"""How people write numbers and gaps in the cells of a text file."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool

GAPS = frozenset({"", "?", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "\\n"})
"""A gap in any column, in any letter case."""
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


def _number_pattern(decimal: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_THOUSANDS[decimal]}{_SPACING}]\d{{3}})+"
    digits = rf"(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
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

    With no decimal mark given, only the numbers that read alike under both marks are kept.
    """
    if decimal is None:
        point, comma = plain_numbers(cells, "."), plain_numbers(cells, ",")
        return pc.if_else(pc.equal(point, comma), point, None)
    numbers = pc.if_else(_matches(cells, _number_pattern(decimal)), cells, None)
    numbers = pc.replace_substring_regex(numbers, rf"{CURRENCY}|[\pZ{_THOUSANDS[decimal]}{_SPACING}]", "")
    return pc.replace_substring(pc.replace_substring(numbers, "\N{MINUS SIGN}", "-"), ",", ".")


def decimal_mark(columns: Collection[pa.Array], default: str | None = ".") -> str | None:
    """The mark that most numbers call for. With no evidence it is `default`, or None after a '1,234'."""
    cells = pa.chunked_array(
        [column[: DECIMAL_SAMPLE // len(columns) + 1] for column in columns], pa.string()
    )
    point, comma = _matches(cells, _number_pattern(".")), _matches(cells, _number_pattern(","))
    if (point != comma).any():
        return "," if comma.sum() > point.sum() else "."
    return None if (point & _matches(cells, ",")).any() else default

"""Further rows of a header, such as units or the questions of a survey. None may become a sample."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import pyarrow as pa

from ol_jax.data.names import loose
from ol_jax.data.spelling import ERRORS, NUMBER_GAPS, TRUTHS, looks_numeric
from ol_jax.data.times import DATE_LIKE
from ol_jax.io.files import Request

MOST_ROWS, ENOUGH_ROWS = 3, 20
BRACKETED = r"\(.*\)|\[.*\]"
MEASURED = r"[^\w\[]*([A-Z]{1,3}\W*)?\d[\d.,:' ]*([eE][-+]?\d+)?(\W*|\s*[^\W\d][\w/]*)|(?i:[-+]?inf(inity)?)"
"""A number, perhaps with signs or a unit, as in '<5' or '12 kg', and unlike '10^9/L'."""
UNIT = (
    rf"{BRACKETED}|(?![nN]/)[\w^*]{{1,6}}/[\w^²³/]{{1,6}}|[%‰$€£¥]|°\w?|USD|EUR|GBP|CHF|units?"
    r"|[kcmµun]?[gmlLs][23²³]?|mmHg|k?Pa|k?W|k?Hz|kcal|bpm|ppm|lbs?|ft|in|h|min|sec|yrs?"
    r"|(year|month|week|day|hour|minute|second|point)s|count|percent"
)
DASHES = r"[-\N{EN DASH}\N{EM DASH}]"


class Record(NamedTuple):
    """A line of text or a row of a sheet, split into cells."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_numbers(self) -> bool:
        return any(re.fullmatch(r"[-+]?[.,]?\d[\d.,]*", cell) for cell in self.cells)


def further_rows(
    names: Sequence[str], below: Sequence[Record], request: Request
) -> tuple[Sequence[Record], Record | None]:
    """Of the records `below` a header, those that surely belong to it, and then any that may."""
    if count := request.options.header_rows:
        return below[: count - 1], None
    for place, row in enumerate(below[:MOST_ROWS]):
        if all(cell.startswith('{"ImportId"') for cell in row.cells if cell):  # Qualtrics ends a header so.
            return below[: place + 1], None
    for place, row in enumerate(below[:MOST_ROWS]):
        rest = below[MOST_ROWS:] if len(below) > 2 * MOST_ROWS else below[place + 1 :]
        if (kind := _kind(row, names, below[place + 1 :], rest, request)) != "units":
            return below[:place], row if kind == "unclear" else None
    return below[:MOST_ROWS], None


def _kind(
    row: Record, names: Sequence[str], later: Sequence[Record], samples: Sequence[Record], request: Request
) -> Literal["sample", "units", "unclear"]:
    """One cell that a sample could have makes the row a sample."""
    if later and re.fullmatch(f"{DASHES}+", "".join(row.cells)):  # Gaps, or columns that have no unit.
        if len(row.cells[0]) > 2 or not request.counts_empty_rows(names):
            return "units"
        return (
            "sample" if any(re.fullmatch(DASHES, cell) for own in later for cell in own.cells) else "unclear"
        )
    declared = {*map(loose, request.options.categorical)}
    codes = {code for rule in request.options.missing for code in rule.partition("=")[2].split(",")}
    over_numbers, over_categories, others = [], [], []
    for place, (name, cell) in enumerate(zip(names, row.cells, strict=False)):
        if cell.lower() in NUMBER_GAPS or cell in codes:
            continue
        is_value = cell in ERRORS or cell.lower() in TRUTHS or re.fullmatch(MEASURED, cell)
        if is_value or DATE_LIKE.match(cell) or cell in request.categories or cell in _values(later, place):
            return "sample"
        values = _values(samples, place)
        if values and looks_numeric(pa.array(values)).all() and loose(name) not in declared:
            over_numbers.append(cell)
        elif not re.fullmatch(BRACKETED, cell) or any(re.fullmatch(BRACKETED, value) for value in values):
            others.append(cell)
            if len(values) >= ENOUGH_ROWS and 4 * len({*values}) <= len(values):
                over_categories.append(cell)
    units = sum(bool(re.fullmatch(UNIT, cell)) for cell in over_numbers)
    if len(over_numbers) > 1 or (over_numbers and not others):
        return "units" if 2 * units >= len(over_numbers) else "unclear"
    if samples and not others and any(re.fullmatch(BRACKETED, cell) for cell in row.cells):
        return "units"
    return "unclear" if len(over_numbers) + len(over_categories) > 1 else "sample"


def _values(rows: Sequence[Record], place: int) -> list[str]:
    cells = (row.cells[place] for row in rows if place < len(row.cells))
    return [cell for cell in cells if cell.lower() not in NUMBER_GAPS]

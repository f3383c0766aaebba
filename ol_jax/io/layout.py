"""Where the table lies in a text file or a sheet: its separator, its header, and any titles above it."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ol_jax.data.limits import check_shape
from ol_jax.data.names import loose
from ol_jax.errors import InputError

SEPARATORS = ("\t", ";", ",", "|", " ")
"""A tie goes to the earlier, since commas and spaces also occur inside cells. A space stands for any run."""
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
RECORDS_SAMPLED = 100


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def has_numbers(self) -> bool:
        return any(re.fullmatch(r"[-+]?[.,]?\d[\d.,]*", cell.strip()) for cell in self.cells)


class Layout(NamedTuple):
    separator: str
    first: Record
    """The header, or the first row of a file that has none."""
    has_header: bool
    letters: Sequence[str] = ()
    """What a sheet calls its columns. A text file has none."""

    @property
    def unit(self) -> str:
        return "row" if self.letters else "line"

    def place(self, line: int) -> str:
        return f"{self.unit} {line}"


def records(text: str, separator: str, source: str, first_line: int = 1) -> Iterator[Record]:
    """The records that hold anything. A quoted cell may run over several lines."""
    lines = (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Record(start, cells)
            start = reader.line_num + first_line
    except csv.Error as error:
        raise InputError(
            f"{source}, line {start}: a quoted cell does not end properly ({error}). "
            'Close the quote just before the separator, and write a quote inside a cell as "".'
        ) from None


def find_layout(
    text: str, source: str, separator: str | None, expected: Collection[str], names: Sequence[str]
) -> Layout:
    """The reading that finds most of the `expected` columns and, after that, gives the most even rows.

    With `names`, the file is taken to have no header unless it repeats most of them.
    """
    known = {loose(name) for name in (*expected, *names)}
    readings = []
    for candidate in [_parse_separator(separator)] if separator else SEPARATORS:
        sample: list[Record] = []
        with suppress(InputError):  # Broken quoting may only mean that this is not the separator.
            sample.extend(islice(records(text, candidate, source), RECORDS_SAMPLED))
        if sample:
            check_shape(source, 1, min(len(record.cells) for record in sample))
            readings.append(_reading(sample, candidate, known, names))
    if not readings:
        next(records(text, ",", source), None)  # Raises if the cause is a broken quote on the first line.
        raise InputError(f"{source} is empty. It needs a header and a row for each sample.")
    return max(readings, key=lambda reading: reading[0])[1]


def sheet_layout(sample: list[Record], expected: Collection[str], names: Sequence[str]) -> Layout:
    """As `find_layout`, for records whose cells are already apart."""
    return _reading(sample, "", {loose(name) for name in (*expected, *names)}, names)[1]


def _reading(
    sample: list[Record], separator: str, known: set[str], names: Sequence[str]
) -> tuple[tuple[float, ...], Layout]:
    """The layout under one separator, and how believable it is."""
    widths = Counter(len(record.cells) for record in sample)
    width = max(widths, key=lambda width: (widths[width], width))
    fullest = max((record for record in sample if len(record.cells) == width), key=lambda r: r.filled)

    def named(record: Record) -> int:
        count = len(known & {loose(cell) for cell in record.cells})
        # Below a full row, a lone match is a value that happens to be spelled like a column.
        return count if count > 1 or record.line <= fullest.line else 0

    def is_full(record: Record) -> bool:
        # A header may leave one column, the row index, unnamed.
        return len(record.cells) == width and record.filled >= fullest.filled - 1

    header = max(sample, key=lambda record: (named(record), record.filled > 1, is_full(record)))
    evenness = widths[width] / len(sample)
    if not names or named(header) > min(header.filled, len(names)) / 2:
        return (named(header), width > 1, evenness), Layout(separator, header, has_header=True)
    first = next(r for r in sample if len(r.cells) == width or r.filled > width / 2 or r.has_numbers)
    fits = abs(width - len(names)) <= 1
    return (0, fits, width > 1, evenness), Layout(separator, first, has_header=False)


def _parse_separator(flag: str) -> str:
    separator = SEPARATOR_NAMES.get(flag.lower(), flag)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"--separator {flag!r} cannot be used. Give one character, 'tab' or 'space'.")
    return separator

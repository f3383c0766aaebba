"""From the records of a CSV file or a sheet to a table: finding the header, and checking the rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from ol_jax.data.names import listing, loose, tidy
from ol_jax.data.spelling import ERRORS, NUMBER_GAPS, TRUTHS, looks_numeric
from ol_jax.data.table import Table, check_names, check_shape
from ol_jax.errors import InputError, warn
from ol_jax.io.files import Request

HEAD_RECORDS = 100
"""The header is sought among this many records."""
BATCH_ROWS = 512
"""Cells are Python strings only for a batch at a time, which bounds memory and the collector's work."""

BRACKETED = r"\s*(\(.*\)|\[.*\])\s*"
MEASURED = r"[^\w\[]*([A-Z]{1,3}\W*)?\d[\d.,' ]*([eE][-+]?\d+)?(\W*|\s*[A-Za-z]+)|(?i:[-+]?inf(inity)?)"
"""A number, perhaps with signs or a unit, as in '<5' or '12 kg', and unlike '10^9/L'."""


class Record(NamedTuple):
    """A line of text or a row of a sheet, split into cells."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def has_numbers(self) -> bool:
        return any(re.fullmatch(r"[-+]?[.,]?\d[\d.,]*", cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Layout:
    """Where a table starts and what its columns are called. Every row of it ends up in `table`."""

    request: Request
    first: Record
    """The header, or the first row of a file that has none."""
    has_header: bool
    score: tuple[float, ...]
    """Higher for a likelier layout: one with more of the expected columns and, after that, more even rows."""
    separator: str = ""
    letters: Sequence[str] = ()
    """What a sheet calls its columns. A text file has none."""
    units: Record | None = None
    """A row of units under the header, which is no sample."""

    @property
    def unit(self) -> str:
        return "row" if self.letters else "line"

    @property
    def start(self) -> int:
        """The first line that may hold a row."""
        return self.units.line + 1 if self.units else self.first.line + self.has_header

    @cached_property
    def names(self) -> list[str]:
        request, line = self.request, self.first.line
        if not self.has_header:
            check_names("--names", request.options.names)
            has_target = request.needs_target or len(self.first.cells) != len(request.options.names) - 1
            return list(request.options.names) if has_target else request.names_but_target
        names = [tidy(cell) for cell in self.first.cells]
        counts_up = names == [str(position) for position in range(len(names))]  # As pandas numbers columns.
        if looks_numeric(pa.array(names)).all() and not counts_up:
            remedy = "Add a header, or list the columns with --names."
            raise self.fault(line, f"there are only numbers where the header should be. {remedy}")
        hint = f", or use --names if this {self.unit} is not a header" if self.first.has_numbers else ""
        check_names(f"{request.source}, {self.unit} {line}", filter(None, names), hint)
        return names

    def fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.request.source}, {self.unit} {line}: {problem}")

    def no_rows(self) -> InputError:
        source, line = self.request.source, self.first.line
        return InputError(f"{source} has no rows below its header on {self.unit} {line}.")

    def tabulate(self, records: Iterable[Record]) -> Table | None:
        """The table of those `records` that lie below the header, or None if none does."""
        rows, batches = self._rows(records), []
        lines: list[int] = []
        while batch := list(islice(rows, BATCH_ROWS)):
            lines += (record.line for record in batch)
            check_shape(self.request.source, len(lines), len(self.names))
            columns = zip(*(record.cells for record in batch), strict=True)
            batches.append([pa.array(cells, pa.string()) for cells in columns])
        cells = [pc.utf8_trim_whitespace(pa.concat_arrays(parts)) for parts in zip(*batches, strict=True)]
        return self.table(np.array(lines), cells) if lines else None

    def table(self, lines: Int[np.ndarray, " rows"], cells: Sequence[pa.Array]) -> Table:
        """The table of these columns of text, unless their last rows are not samples."""
        source = self.request.source
        check_shape(source, len(lines), len(cells))
        self._refuse_totals(lines, cells)
        self._refuse_notes(lines, cells)
        if not self.has_header and not self.request.needs_target:
            self._refuse_unclear_target(cells[-1])
        for index, (name, column) in enumerate(zip(self.names, cells, strict=True)):
            if not name and not _is_blank(column):
                position = self.letters[index] if self.letters else index + 1
                warn(f"{source}: column {position} has no name, so it is left out. Name it to use it.")
        if self.units:
            units = listing(filter(None, map(str.strip, self.units.cells)), 4)
            warn(
                f"{source}, {self.unit} {self.units.line}: {units} look like units, so this is not a sample."
            )
        named = {name: column for name, column in zip(self.names, cells, strict=True) if name}
        return Table(source, named, lines, unit=self.unit)

    def _rows(self, records: Iterable[Record]) -> Iterator[Record]:
        """The records below the header, each with a cell for each column."""
        header, width, start = self.first.cells if self.has_header else None, len(self.names), self.start
        # A separator at the end of a line makes a cell that other lines need not have.
        needed = max(i + 1 for i, name in enumerate(header) if name.strip()) if header else width
        for line, cells in (record for record in records if record.line >= start):
            if len(cells) != width and (len(cells) < needed or any(map(str.strip, cells[width:]))):
                authority = f"the header on line {self.first.line}" if header else "--names"
                raise self.fault(
                    line,
                    f"{len(cells)} cells separated by {self.separator!r}, where {authority} has {needed}. "
                    "Give each row a cell for each column, quote any cell that holds the separator, and "
                    "remove notes.",
                )
            if cells == header:
                raise self.fault(line, f"the header appears again. Remove this {self.unit}.")
            yield Record(line, cells if len(cells) == width else (cells + [""] * width)[:width])

    def _refuse_totals(self, lines: Int[np.ndarray, " rows"], cells: Sequence[pa.Array]) -> None:
        caption = cells[0][-1]
        is_total = re.fullmatch(r"(grand )?totals?:?|sum:?", caption.as_py(), re.IGNORECASE)
        has_blanks = any(not column[-1].as_py() for column in cells)
        if is_total and has_blanks and pc.index(cells[0], caption).as_py() == len(lines) - 1:
            raise self.fault(lines[-1], "this looks like a row of totals. Remove it.")

    def _refuse_notes(self, lines: Int[np.ndarray, " rows"], cells: Sequence[pa.Array]) -> None:
        """A spreadsheet pads a note to the table's width. It shows as lone cells below an empty row."""
        breaks = np.flatnonzero(np.diff(lines) > 1) + 1
        if 0 < len(breaks) < len(lines) - 1:
            filled = count_filled(cells)
            if (filled[breaks[-1] :] == 1).all() and np.median(filled) > 1:
                remedy = "Remove it or, if it is a sample, the empty row above it."
                raise self.fault(lines[breaks[-1]], f"this looks like a note below the table. {remedy}")

    def _refuse_unclear_target(self, last: pa.Array) -> None:
        """A separator after each row makes a file without its target as wide as one with it."""
        source, target = self.request.source, self.request.options.target
        if loose(target or "") in map(loose, self.names[:-1]) and _is_blank(last):
            raise InputError(
                f"{source}: every row ends in a separator, so either {target!r} is left out or "
                f"{self.names[-1]!r} is empty. Add a header, remove the last separators, or write the gaps "
                "as NA."
            )


def find_layout(head: Sequence[Record], request: Request, separator: str = "") -> Layout:
    """From the first records. With --names, there is no header unless a record repeats most of them."""
    names = request.options.names
    known = {loose(name) for name in (*request.expected, *names)}
    widths = Counter(len(record.cells) for record in head)
    check_shape(request.source, 1, min(widths))
    width = max(widths, key=lambda width: (widths[width], width))
    fullest = max((record for record in head if len(record.cells) == width), key=lambda r: r.filled)

    def named(record: Record) -> int:
        count = len(known & set(map(loose, set(record.cells))))
        # Below a full row, a lone match is a value that happens to be spelled like a column.
        return count if count > 1 or record.line <= fullest.line else 0

    def is_full(record: Record) -> bool:
        # A header may leave one column, the row index, unnamed.
        return len(record.cells) == width and record.filled >= fullest.filled - 1

    header = max(head, key=lambda record: (named(record), record.filled > 1, is_full(record)))
    evenness = widths[width] / len(head)
    if not names or named(header) > min(header.filled, len(names)) / 2:
        units = _units([record for record in head if record.line > header.line], request)
        return Layout(request, header, True, (named(header), width > 1, evenness), separator, units=units)
    first = next(r for r in head if len(r.cells) == width or r.filled > width / 2 or r.has_numbers)
    return Layout(request, first, False, (0, abs(width - len(names)) <= 1, width > 1, evenness), separator)


def _units(below: Sequence[Record], request: Request) -> Record | None:
    """The first of the records `below` a header, if it holds units and nothing that a sample would."""
    if len(below) < 2:
        return None
    first, *rows = below
    if re.fullmatch(r"[-\s\N{EN DASH}\N{EM DASH}]+", "".join(first.cells)):  # For columns that have none.
        return first
    codes = {rule.partition("=")[2].strip() for rule in request.options.missing}
    over_numbers, others = [], []
    for place, cell in enumerate(map(str.strip, first.cells)):
        if cell.lower() in NUMBER_GAPS or cell in codes:
            continue
        column = {row.cells[place].strip() for row in rows if place < len(row.cells)}
        if cell in column or cell in ERRORS or cell.lower() in TRUTHS or re.fullmatch(MEASURED, cell):
            return None
        values = [value for value in column if value.lower() not in NUMBER_GAPS]
        if values and looks_numeric(pa.array(values)).all():
            over_numbers.append(cell)
        elif not re.fullmatch(BRACKETED, cell) or any(re.fullmatch(BRACKETED, value) for value in values):
            others.append(cell)
    is_described = first.filled > len(others) and any(re.fullmatch(BRACKETED, cell) for cell in first.cells)
    return first if len(over_numbers) > 1 or (not others and (over_numbers or is_described)) else None


def count_filled(columns: Iterable[pa.Array]) -> Int[np.ndarray, " rows"]:
    """How many cells of each row hold any text."""
    return np.sum([np.asarray(pc.not_equal(column, "")) for column in columns], axis=0)


def _is_blank(column: pa.Array) -> bool:
    return pc.all(pc.equal(column, "")).as_py()

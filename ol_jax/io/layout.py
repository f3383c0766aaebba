"""From the records of a CSV file or a sheet to a table: finding the header, and checking the rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

from ol_jax.data.names import listing, loose, tidy
from ol_jax.data.spelling import DATE_LIKE, ERRORS, NUMBER_GAPS, TRUTHS, looks_numeric
from ol_jax.data.table import Table, check_names, check_shape
from ol_jax.errors import InputError, warn
from ol_jax.io.files import Request

# Further rows of a header, such as units or the questions of a survey. None may become a sample.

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


# The table among the records.

HEAD_RECORDS = 100
"""The header is sought among this many records."""


class Block(NamedTuple):
    """Rows that have the same number of cells, as columns of text."""

    lines: Int[np.ndarray, " rows"]
    columns: list[pa.Array]

    def where(self, kept: Bool[np.ndarray, " rows"]) -> "Block":
        return self if kept.all() else Block(self.lines[kept], [cells.filter(kept) for cells in self.columns])

    def equals(self, row: Sequence[str]) -> Bool[np.ndarray, " rows"]:
        """Which rows start with these cells."""
        alike = np.ones(len(self.lines), bool)
        for cells, value in zip(self.columns, row, strict=False):
            if alike.any():
                alike &= np.asarray(pc.equal(cells, value))
        return alike

    @property
    def is_empty(self) -> Bool[np.ndarray, " rows"]:
        return self.equals([""] * len(self.columns))


def head_of(blocks: Iterable[Block]) -> list[Record]:
    """The first records that hold anything."""
    records = []
    for lines, columns in (block.where(~block.is_empty) for block in blocks):
        rows = zip(*(cells[:HEAD_RECORDS].to_pylist() for cells in columns), strict=True)
        records += [Record(int(line), [*cells]) for line, cells in zip(lines, rows, strict=False)]
    return sorted(records)[:HEAD_RECORDS]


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
    below: Sequence[Record] = ()
    """The first records under the header."""

    @cached_property
    def further(self) -> Sequence[Record]:
        """The header's other rows."""
        sure, unclear = further_rows(self.first.cells, self.below, self.request)
        if unclear:
            rows = len(sure) + 1
            raise self.fault(
                unclear.line,
                f"{_shown(unclear)} could be another row of the header. If it is, remove it or give "
                f"--header-rows {rows + 1}. If it is a sample, give --header-rows {rows}.",
            )
        return sure

    @property
    def unit(self) -> str:
        return "row" if self.letters else "line"

    @property
    def start(self) -> int:
        """The first line that may hold a row."""
        return self.further[-1].line + 1 if self.further else self.first.line + self.has_header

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

    def tabulate(self, blocks: Iterable[Block]) -> Table | None:
        """The table of the rows that lie below the header, or None if none does."""
        rows = [own for own in map(self._rows, blocks) if len(own.lines)]
        if faults := [fault for own in rows for fault in self._faults(own)]:
            raise self.fault(*min(faults))
        if not rows:
            return None
        width, lines = len(self.names), np.concatenate([own.lines for own in rows])
        padded = [[*own.columns, *[pa.repeat("", len(own.lines))] * width][:width] for own in rows]
        if len(rows) == 1:
            return self._table(lines, padded[0])
        order = np.argsort(lines)
        return self._table(
            lines[order], [pa.concat_arrays(parts).take(order) for parts in zip(*padded, strict=True)]
        )

    def _table(self, lines: Int[np.ndarray, " rows"], cells: list[pa.Array]) -> Table:
        source = self.request.source
        check_shape(source, len(lines), len(cells))
        if (is_empty := Block(lines, cells).is_empty).any():
            warn(
                f"{source}: {self.unit} {lines[is_empty][0]} is empty. Such a row is a sample with only gaps."
            )
        if len((filled := Block(lines, cells).where(~is_empty)).lines):
            self._refuse_totals(*filled)
            self._refuse_notes(*filled)
        if not self.has_header and not self.request.needs_target:
            self._refuse_unclear_target(cells[-1])
        for index, (name, column) in enumerate(zip(self.names, cells, strict=True)):
            if not name and not _is_blank(column):
                position = self.letters[index] if self.letters else index + 1
                warn(f"{source}: column {position} has no name, so it is left out. Name it to use it.")
        for row in () if self.request.options.header_rows else self.further:
            warn(f"{source}, {self.unit} {row.line}: {_shown(row)} belong to the header, and are no sample.")
        named = {name: column for name, column in zip(self.names, cells, strict=True) if name}
        given, labels = self.request.options.decimal, None if self.names[0] else cells[0]
        return Table(source, named, lines, given, self.unit, is_decimal_given=bool(given), index=labels)

    @cached_property
    def _needed(self) -> int:
        """A separator at the end of a line makes a cell that other lines need not have."""
        return max(place + 1 for place, name in enumerate(self.names) if name)

    def _rows(self, block: Block) -> Block:
        counts_empty = self.request.counts_empty_rows(self.names) and len(block.columns) >= self._needed
        return block.where((block.lines >= self.start) & (counts_empty | ~block.is_empty))

    def _faults(self, block: Block) -> list[tuple[int, str]]:
        """The first row that has too few or too many cells, and the first that repeats the header."""
        count = len(block.columns)
        misfits = ~Block(block.lines, block.columns[len(self.names) :]).is_empty | (count < self._needed)
        authority = f"the header on line {self.first.line}" if self.has_header else "--names"
        misfit = (
            f"{count} cells separated by {self.separator!r}, where {authority} has {self._needed}. Give each "
            "row a cell for each column, quote any cell that holds the separator, and remove notes."
        )
        repeats = block.equals(self.first.cells) & self.has_header & ~misfits
        found = (misfits, misfit), (repeats, f"the header appears again. Remove this {self.unit}.")
        return [(int(block.lines[rows.argmax()]), problem) for rows, problem in found if rows.any()]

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
            text = "".join(column[breaks[-1]].as_py() for column in cells)
            is_value = text in self.request.categories or looks_numeric(pa.array([text]))[0]
            if (filled[breaks[-1] :] == 1).all() and np.median(filled) > 1 and not is_value:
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
        below = [record for record in head if record.line > header.line]
        return Layout(request, header, True, (named(header), width > 1, evenness), separator, below=below)
    first = next(r for r in head if len(r.cells) == width or r.filled > width / 2 or r.has_numbers)
    return Layout(request, first, False, (0, abs(width - len(names)) <= 1, width > 1, evenness), separator)


def _shown(row: Record) -> str:
    return listing(filter(None, row.cells), 4)


def count_filled(columns: Iterable[pa.Array]) -> Int[np.ndarray, " rows"]:
    """How many cells of each row hold any text."""
    return np.sum([np.asarray(pc.not_equal(column, "")) for column in columns], axis=0)


def _is_blank(column: pa.Array) -> bool:
    return pc.all(pc.equal(column, "")).as_py()

"""From the records of a text file or a sheet to named columns of text."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from ol_jax.data.limits import check_shape
from ol_jax.data.names import listing, loose, tidy
from ol_jax.data.spelling import looks_numeric
from ol_jax.data.table import Table
from ol_jax.errors import InputError, InputWarning
from ol_jax.io.layout import Layout, Record
from ol_jax.io.request import Request

BATCH_ROWS = 512
"""Cells are Python strings only for a batch at a time, which bounds memory and the collector's work."""


def tabulate(records: Iterator[Record], layout: Layout, request: Request) -> Table:
    source, names = request.source, column_names(layout, request)
    lines, cells = _columns(_rows(records, source, layout, len(names)), len(names), source)
    if not lines:
        raise InputError(f"{source} has no rows below its header on {layout.place(layout.first.line)}.")
    return assembled(names, np.array(lines), cells, layout, request)


def column_names(layout: Layout, request: Request) -> list[str]:
    source, top = request.source, layout.place(layout.first.line)
    check_shape(source, 1, len(layout.first.cells))
    names = _header(layout, source) if layout.has_header else _given_names(layout, request)
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        place = f"{source}, {top}" if layout.has_header else "--names"
        raise InputError(
            f"{place}: more than one column is called {listing(twice)}. Give each its own name"
            + (
                f", or use --names if this {layout.unit} is not a header."
                if layout.first.has_numbers
                else "."
            )
        )
    return names


def assembled(
    names: list[str], lines: Int[np.ndarray, " rows"], cells: list[pa.Array], layout: Layout, request: Request
) -> Table:
    source = request.source
    _refuse_totals(f"{source}, {layout.place(lines[-1])}", cells)
    _refuse_notes(source, layout, lines, cells)
    if not layout.has_header and not request.needs_target:
        _refuse_unclear_target(source, request.options.target, names, cells[-1])
    return Table(source, _named_columns(source, layout, names, cells), lines, unit=layout.unit)


def _header(layout: Layout, source: str) -> list[str]:
    names = [tidy(cell) for cell in layout.first.cells]
    counts_up = names == [str(position) for position in range(len(names))]  # As pandas numbers columns.
    if looks_numeric(pa.array(names)).all() and not counts_up:
        raise InputError(
            f"{source}, {layout.place(layout.first.line)}: there are only numbers where the header should "
            "be. Add a header, or list the columns with --names."
        )
    return names


def _given_names(layout: Layout, request: Request) -> list[str]:
    if not request.needs_target and len(layout.first.cells) == len(request.options.names) - 1:
        return request.names_but_target
    return list(request.options.names)


def _rows(records: Iterator[Record], source: str, layout: Layout, width: int) -> Iterator[Record]:
    """The records below the header, each with `width` cells."""
    start = layout.first.line + layout.has_header
    header = layout.first.cells if layout.has_header else None
    # A separator at the end of a line makes a cell that other lines need not have.
    needed = max(i + 1 for i, name in enumerate(header) if name.strip()) if header else width
    for record in dropwhile(lambda record: record.line < start, records):
        line, cells = record
        if len(cells) != width:
            if len(cells) < needed or any(map(str.strip, cells[width:])):
                authority = f"the header on line {layout.first.line}" if header else "--names"
                raise InputError(
                    f"{source}, line {line}: {len(cells)} cells separated by {layout.separator!r}, where "
                    f"{authority} has {needed}. Give each row a cell for each column, quote any cell that "
                    "holds the separator, and remove notes."
                )
            record = Record(line, (cells + [""] * width)[:width])
        if cells == header:
            raise InputError(
                f"{source}, {layout.place(line)}: the header appears again. Remove this {layout.unit}."
            )
        yield record


def _columns(rows: Iterator[Record], width: int, source: str) -> tuple[list[int], list[pa.Array]]:
    lines: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    while batch := list(islice(rows, BATCH_ROWS)):
        lines += (record.line for record in batch)
        check_shape(source, len(lines), width)
        for column, cells in zip(chunks, zip(*(record.cells for record in batch), strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    return lines, [pc.utf8_trim_whitespace(pa.chunked_array(c, pa.string()).combine_chunks()) for c in chunks]


def _refuse_totals(place: str, cells: Sequence[pa.Array]) -> None:
    caption = cells[0][-1]
    is_total = re.fullmatch(r"(grand )?totals?:?|sum:?", caption.as_py(), re.IGNORECASE)
    has_blanks = any(not column[-1].as_py() for column in cells)
    if is_total and has_blanks and pc.index(cells[0], caption).as_py() == len(cells[0]) - 1:
        raise InputError(f"{place}: this looks like a row of totals. Remove it.")


def _refuse_notes(
    source: str, layout: Layout, lines: Int[np.ndarray, " rows"], cells: Sequence[pa.Array]
) -> None:
    """A spreadsheet pads a note to the table's width. It shows as lone cells below an empty row."""
    breaks = np.flatnonzero(np.diff(lines) > 1) + 1
    if 0 < len(breaks) < len(lines) - 1:
        filled = np.sum([pc.not_equal(column, "").to_numpy(zero_copy_only=False) for column in cells], axis=0)
        if (filled[breaks[-1] :] == 1).all() and np.median(filled) > 1:
            raise InputError(
                f"{source}, {layout.place(lines[breaks[-1]])}: this looks like a note below the table. "
                "Remove it or, if it is a sample, the empty row above it."
            )


def _refuse_unclear_target(source: str, target: str | None, names: Sequence[str], last: pa.Array) -> None:
    """A separator after each row makes a file without its target as wide as one with it."""
    if loose(target or "") in map(loose, names[:-1]) and _is_blank(last):
        raise InputError(
            f"{source}: every row ends in a separator, so either {target!r} is left out or {names[-1]!r} is "
            "empty. Add a header, remove the last separators, or write the gaps as NA."
        )


def _is_blank(column: pa.Array) -> bool:
    return pc.all(pc.equal(column, "")).as_py()


def _named_columns(
    source: str, layout: Layout, names: Sequence[str], cells: Sequence[pa.Array]
) -> dict[str, pa.Array]:
    for position, name, column in zip(layout.letters or range(1, len(names) + 1), names, cells, strict=True):
        if not name and not _is_blank(column):
            warnings.warn(
                f"{source}: column {position} has no name, so it is left out. Name it to use it.",
                InputWarning,
                stacklevel=3,
            )
    return {name: column for name, column in zip(names, cells, strict=True) if name}

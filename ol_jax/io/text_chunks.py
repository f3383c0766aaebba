"""Reading a large file of delimited text in chunks."""

import io
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ol_jax.data import limits
from ol_jax.data.chunks import Chunks
from ol_jax.data.table import Table
from ol_jax.errors import InputError, InputWarning
from ol_jax.io import feed, grid
from ol_jax.io.delimited import decimal_of, refuse_json
from ol_jax.io.files import refuse_nul
from ol_jax.io.layout import Layout, find_layout
from ol_jax.io.request import Request


def text_chunks(path: Path, request: Request) -> Chunks | None:
    """None for a file that is small, or is not delimited text."""
    lines = size = 0
    for block in _blocks(path, request.source):
        if not size and not feed.is_delimited(block):
            return None
        lines, size = lines + max(block.count(b"\n"), block.count(b"\r")), size + len(block)
        if lines > limits.HELD_ROWS or size > limits.HELD_TEXT:
            return Chunks(request.source, partial(_tables, path, request))
    return None


def _blocks(path: Path, source: str) -> Iterator[bytes]:
    with path.open("rb") as file:
        unpacked = 0
        for block in feed.blocks_of(file, source, limits.CHUNK_TEXT, wait=True):
            limits.check_growth(source, unpacked := unpacked + len(block), file.tell())
            yield block


def _texts(path: Path, request: Request) -> Iterator[str]:
    blocks = _blocks(path, request.source)
    head = next(blocks)
    encoding = request.options.encoding or feed.encoding_of(head)
    if encoding == "cp1252" and not request.options.encoding:
        message = f"{request.source} is not UTF-8, so it is read as Windows-1252. If not, set --encoding."
        warnings.warn(message, InputWarning, stacklevel=2)
    return feed.whole_rows(chain([head], blocks), encoding, request.source)


def _tables(path: Path, request: Request) -> Iterator[Table]:
    source, options, texts = request.source, request.options, _texts(path, request)
    refuse_json(opening := next(texts, ""), source)
    layout = find_layout(opening, source, options.separator, request.expected, options.names)
    names = grid.column_names(layout, request)
    lines, decimal, is_first = 0, None, True
    for text in chain([opening], texts):
        refuse_nul(text, source)
        if table := _table(text, lines, names, layout, request):
            decimal = options.decimal or decimal_of(table, layout) if is_first else decimal
            is_first = False
            yield replace(table, decimal=decimal)
        lines += text.count("\n")
    if is_first:
        raise InputError(f"{source} has no rows below its header on {layout.place(layout.first.line)}.")


def _table(text: str, lines_before: int, names: list[str], layout: Layout, request: Request) -> Table | None:
    if lines_before >= layout.first.line and (cells := _plain_cells(text, len(names), layout)):
        return grid.assembled(names, lines_before + 1 + np.arange(len(cells[0])), cells, layout, request)
    rows = feed.records_below(text, lines_before, layout, request.source)
    first = next(rows, None)
    return grid.tabulate(chain([first], rows), layout, request) if first else None


def _plain_cells(text: str, width: int, layout: Layout) -> list[pa.Array] | None:
    """Arrow is many times faster than Python, and reads alike where each line is one full row of data."""
    from pyarrow import csv

    if '"' in text or layout.separator == " " or not layout.separator.isascii():
        return None
    names = [str(position) for position in range(width)]
    try:
        parsed = csv.read_csv(
            io.BytesIO(text.encode()),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(delimiter=layout.separator, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    cells = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in parsed.columns]
    header = [cell.strip() for cell in layout.first.cells] if layout.has_header else []
    return None if _has_row(cells, [""] * width) or (header and _has_row(cells, header)) else cells


def _has_row(cells: list[pa.Array], row: list[str]) -> bool:
    alike = np.ones(len(cells[0]), bool)
    for column, value in zip(cells, row, strict=True):
        alike &= pc.equal(column, value).to_numpy(zero_copy_only=False)
        if not alike.any():
            return False
    return True

"""Finding the table in an xlsx workbook, and reading it as the CSV file saved from it would be read."""

import io
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from openpyxl import load_workbook
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape

from ol_jax.data.names import listing, loose
from ol_jax.data.spelling import DECIMAL_SAMPLE, decimal_mark
from ol_jax.data.table import Table, check_shape, text_of
from ol_jax.errors import InputError, warn
from ol_jax.io.files import Request, unless_damaged
from ol_jax.io.layout import HEAD_RECORDS, Block, Layout, find_layout, head_of

Cells = dict[int, dict[int, Any]]
"""The value of each filled cell, by the numbers of its row and its column. Both count from 1."""


def read_xlsx(content: bytes, request: Request) -> Table:
    with unless_damaged(request.source, "an xlsx workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and such, which are not needed.
        sheet = _choose_sheet(
            load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False), request
        )
        request = replace(request, source=f"{request.source}, sheet {sheet.title!r}")
        rows = dict(_rows(sheet))
        columns = _used_columns(rows)
        check_shape(request.source, len(rows), len(columns))
        written = rows
        if request.every_row:  # A sheet need not record a row with nothing in it.
            check_shape(request.source, max(rows), len(columns))
            written = {number: rows.get(number, {}) for number in range(min(rows), max(rows) + 1)}
        block, letters = _block(written, columns, request.options.decimal), [*map(get_column_letter, columns)]
        layout = replace(find_layout(head_of([block]), request), letters=letters)
        _refuse_unclear_cells(content, sheet, layout)
    if not layout.has_header:
        _refuse_unclear_columns(columns, request)
    if not (table := layout.tabulate([block])):
        raise layout.no_rows()
    texts = (cell for cells in rows.values() for cell in cells.values() if isinstance(cell, str))
    hint = decimal_mark([pa.array(islice(texts, DECIMAL_SAMPLE), pa.string())])
    return replace(table, decimal=request.options.decimal or hint)


def _rows(sheet: Any) -> Iterator[tuple[int, dict[int, Any]]]:
    """Those that hold anything, or empty text, which is how pandas writes a row of gaps."""
    sheet.reset_dimensions()  # The range that a sheet declares may be far too large, or too small.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        filled = {
            column: value for column, cell in enumerate(cells, 1) if (value := _shown(cell.value)) is not None
        }
        if filled or any(cell.data_type in ("s", "inlineStr") for cell in cells):
            yield number, filled


def _choose_sheet(book: Any, request: Request) -> Any:
    """The only visible sheet that holds anything, or else the one with most of the wanted columns."""
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    heads = {sheet: dict(islice((row for row in _rows(sheet) if row[1]), HEAD_RECORDS)) for sheet in visible}
    if not (sheets := [sheet for sheet, head in heads.items() if head]):
        raise InputError(f"{request.source} is empty. It needs a header and a row for each sample.")
    wanted = {loose(name) for name in (*request.expected, *request.options.names)}
    if not request.needs_target:  # Or the training rows would win over new ones that have no label.
        wanted.discard(loose(request.options.target or ""))
    found = {}
    for sheet in sheets:
        header = find_layout(head_of([_block(heads[sheet], _used_columns(heads[sheet]))]), request).first
        found[sheet] = len(wanted & set(map(loose, header.cells)))
    best = [sheet for sheet in sheets if found[sheet] == max(found.values())]
    if len(best) > 1:
        raise InputError(
            f"{request.source}: the table could be on any of the sheets {listing(s.title for s in best)}. "
            "Hide the other sheets, or save the one to read as a file of its own."
        )
    if len(sheets) > 1:
        warn(f"{request.source} has several sheets. Only {best[0].title!r} is read, for its column names.")
    return best[0]


def _shown(value: Any) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", unescape(value)).strip() or None
    if isinstance(value, float):
        return float(f"{value:.15g}")  # As a spreadsheet shows it: 0.1 * 3 is 0.3.
    return value


def _used_columns(rows: Cells) -> list[int]:
    return sorted({column for cells in rows.values() for column in cells})


def _block(rows: Cells, columns: Sequence[int], decimal: str | None = None) -> Block:
    texts = ([text_of(cells.get(column), decimal) for cells in rows.values()] for column in columns)
    return Block(np.array([*rows]), [pa.array(own, pa.string()) for own in texts])


def _refuse_unclear_cells(content: bytes, values: Any, layout: Layout) -> None:
    """Formulas with no result and merged cells read as empty, so they are allowed only above the table."""
    archive = ZipFile(io.BytesIO(content))
    parts = (archive.read(name) for name in archive.namelist() if "worksheets/" in name)
    if not any(re.search(rb"<(\w+:)?(f|mergeCell)[ />]", part) for part in parts):
        return  # Only a workbook that is loaded whole tells of them, which is slow.
    sheet = load_workbook(io.BytesIO(content), keep_links=False)[values.title]
    # Programs that cannot compute write 0 for each formula, and ask the spreadsheet to compute on opening.
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    for cell in (cell for row in values.iter_rows(min_row=layout.first.line) for cell in row):
        has_no_result = (cell.value is None and cell.data_type != "str") or (is_stale and cell.value == 0)
        if has_no_result and cell is not EMPTY_CELL and sheet[cell.coordinate].data_type == "f":
            raise InputError(
                f"{layout.request.source}, row {cell.row}, column {cell.column_letter}: this formula has no "
                "result. Open the file in a spreadsheet, recalculate and save it, or write plain values."
            )
    for area in sorted(sheet.merged_cells.ranges, key=lambda area: area.bounds):
        if area.max_row >= layout.first.line and sheet.cell(area.min_row, area.min_col).value is not None:
            raise layout.fault(
                area.min_row,
                f"the cells {area.coord} are merged, so their value could be for one of them or for all. "
                "Unmerge them, and give each its own value.",
            )


def _refuse_unclear_columns(columns: Sequence[int], request: Request) -> None:
    """A sheet does not record an empty column, so without a header the names could slip."""
    source, names, rest = request.source, request.options.names, request.names_but_target
    lacks_target = list(names[:-1]) == rest and columns[-1] == len(rest) == len(columns)
    if len(columns) != len(names) and (request.needs_target or not lacks_target):
        raise InputError(
            f"{source} has {len(columns)} filled columns, where --names has {len(names)}. Add a header."
        )

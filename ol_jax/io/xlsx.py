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

import pyarrow as pa
from openpyxl import load_workbook
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from ol_jax.data.names import listing, loose
from ol_jax.data.spelling import DECIMAL_SAMPLE, decimal_mark
from ol_jax.data.table import Table, check_shape, text_of
from ol_jax.errors import InputError, warn
from ol_jax.io.files import Request, unless_damaged
from ol_jax.io.layout import HEAD_RECORDS, Layout, Record, find_layout

Cells = dict[int, dict[int, Any]]
"""The value of each filled cell, by the numbers of its row and its column. Both count from 1."""


class Sheet(WorkSheetParser):
    """openpyxl's own parser. Its worksheets, and so `pandas.read_excel`, fill out the declared range however
    large, and show merged cells and formulas that were never computed as empty cells."""

    def __init__(self, sheet: Any, is_stale: bool) -> None:
        book = sheet.parent
        formats = book.epoch, book._date_formats, book._timedelta_formats
        super().__init__(sheet._get_source(), sheet._shared_strings, True, *formats)
        self.title: str = sheet.title
        self.is_stale = is_stale
        self.uncomputed: list[tuple[int, int]] = []
        """The row and column of each formula with no result, among the rows read so far."""
        self.rest = self._rows()
        self.head: Cells = dict(islice(self.rest, HEAD_RECORDS))

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        if element.find(FORMULA_TAG) is not None:
            has_no_result = cell["value"] is None and cell["data_type"] != "str"
            if has_no_result or (self.is_stale and cell["value"] == 0):
                self.uncomputed.append((cell["row"], cell["column"]))
        return cell

    def _rows(self) -> Iterator[tuple[int, dict[int, Any]]]:
        for number, cells in self.parse():
            values = ((cell["column"], _shown(cell["value"])) for cell in cells)
            if filled := {column: value for column, value in values if value is not None}:
                yield number, filled


def read_xlsx(content: bytes, request: Request) -> Table:
    with unless_damaged(request.source, "an xlsx workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and such, which are not needed.
        sheet = _choose_sheet(content, request)
        rows = sheet.head | dict(sheet.rest)
        columns = _used_columns(rows)
        letters = [get_column_letter(column) for column in columns]
    request = replace(request, source=f"{request.source}, sheet {sheet.title!r}")
    check_shape(request.source, len(rows), len(columns))
    layout = replace(find_layout(list(_records(sheet.head, columns)), request), letters=letters)
    _refuse_unclear_cells(sheet, rows, layout)
    if not layout.has_header:
        _refuse_unclear_columns(columns, request)
    texts = (cell for cells in rows.values() for cell in cells.values() if isinstance(cell, str))
    decimal = request.options.decimal or decimal_mark([pa.array(islice(texts, DECIMAL_SAMPLE), pa.string())])
    if not (table := layout.tabulate(_records(rows, columns, decimal))):
        raise layout.no_rows()
    return replace(table, decimal=decimal)


def _choose_sheet(content: bytes, request: Request) -> Sheet:
    """The only visible sheet that holds anything, or else the one with most of the wanted columns."""
    # Programs that cannot compute write 0 for each formula, and ask the spreadsheet to compute on opening.
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', ZipFile(io.BytesIO(content)).read("xl/workbook.xml"))
    book = load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
    visible = (Sheet(sheet, bool(is_stale)) for sheet in book.worksheets if sheet.sheet_state == "visible")
    if not (sheets := [sheet for sheet in visible if sheet.head]):
        raise InputError(f"{request.source} is empty. It needs a header and a row for each sample.")
    wanted = {loose(name) for name in (*request.expected, *request.options.names)}
    if not request.needs_target:  # Or the training rows would win over new ones that have no label.
        wanted.discard(loose(request.options.target or ""))
    found = {}
    for sheet in sheets:
        header = find_layout(list(_records(sheet.head, _used_columns(sheet.head))), request).first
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


def _records(rows: Cells, columns: Sequence[int], decimal: str | None = ".") -> Iterator[Record]:
    for number, cells in rows.items():
        yield Record(number, [text_of(cells.get(column), decimal) for column in columns])


def _refuse_unclear_cells(sheet: Sheet, rows: Cells, layout: Layout) -> None:
    """Formulas with no result and merged cells are allowed only above the table."""
    for row, column in sheet.uncomputed:
        if row >= layout.first.line:
            raise InputError(
                f"{layout.request.source}, row {row}, column {get_column_letter(column)}: this formula has "
                "no result. Open the file in a spreadsheet, recalculate and save it, or write plain values."
            )
    for area in sheet.merged_cells.mergeCell if sheet.merged_cells else []:
        if area.max_row >= layout.first.line and area.min_col in rows.get(area.min_row, {}):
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

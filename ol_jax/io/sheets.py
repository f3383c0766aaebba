"""The cells of an xlsx workbook, as openpyxl finds them."""

import io
import re
import unicodedata
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange

Row = tuple[int, dict[int, Any]]
"""A row's number, and the value of each filled cell by its column's number. Both count from 1."""


class Sheet(WorkSheetParser):
    """openpyxl's own parser, since its worksheets fill out the declared range, however large, and do not
    tell a formula that was never computed from an empty cell."""

    def __init__(self, sheet: Any, is_stale: bool) -> None:
        book = sheet.parent
        super().__init__(
            sheet._get_source(),
            sheet._shared_strings,
            True,
            book.epoch,
            book._date_formats,
            book._timedelta_formats,
        )
        self.title: str = sheet.title
        self.is_stale = is_stale
        self.uncomputed: list[tuple[int, int]] = []
        """The row and column of each formula with no result, among the rows read so far."""

    def rows(self) -> Iterator[Row]:
        """The rows that hold anything."""
        for number, cells in self.parse():
            values = ((cell["column"], _shown(cell["value"])) for cell in cells)
            if filled := {column: value for column, value in values if value is not None}:
                yield number, filled

    def merged(self) -> list[CellRange]:
        """Known once all rows are read."""
        return self.merged_cells.mergeCell if self.merged_cells else []

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        if element.find(FORMULA_TAG) is not None:
            has_no_result = cell["value"] is None and cell["data_type"] != "str"
            if has_no_result or (self.is_stale and cell["value"] == 0):
                self.uncomputed.append((cell["row"], cell["column"]))
        return cell


def visible_sheets(content: bytes) -> list[Sheet]:
    # Programs that cannot compute write 0 for each formula, and ask the spreadsheet to compute on opening.
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', ZipFile(io.BytesIO(content)).read("xl/workbook.xml"))
    book = load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
    return [Sheet(sheet, bool(is_stale)) for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _shown(value: Any) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", unescape(value)).strip() or None
    if isinstance(value, float):
        return float(f"{value:.15g}")  # As a spreadsheet shows it: 0.1 * 3 is 0.3.
    return value

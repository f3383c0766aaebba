"""Finding the table in an xlsx workbook, and reading it as the CSV file saved from it would be read."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import pyarrow as pa
from openpyxl.utils import get_column_letter

from ol_jax.data.limits import check_shape
from ol_jax.data.names import listing, loose
from ol_jax.data.spelling import DECIMAL_SAMPLE, decimal_mark
from ol_jax.data.table import Table
from ol_jax.data.typed import text_of
from ol_jax.errors import InputError, InputWarning
from ol_jax.io.files import unless_damaged
from ol_jax.io.grid import tabulate
from ol_jax.io.layout import RECORDS_SAMPLED, Layout, Record, sheet_layout
from ol_jax.io.request import Request
from ol_jax.io.sheets import Row, Sheet, visible_sheets


def read_workbook(content: bytes, request: Request) -> Table:
    with unless_damaged(request.source, "an xlsx workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and such, which are not needed.
        sheet, rows = _choose_sheet(visible_sheets(content), request)
        source = f"{request.source}, sheet {sheet.title!r}"
        columns = _used_columns(rows)
        letters = [get_column_letter(column) for column in columns]
    check_shape(source, len(rows), len(columns))
    layout = _layout(rows[:RECORDS_SAMPLED], columns, request)._replace(letters=letters)
    _refuse_unclear_cells(sheet, dict(rows), layout.first.line, source)
    if not layout.has_header:
        _refuse_unclear_columns(columns, source, request)
    texts = (cell for _, cells in rows for cell in cells.values() if isinstance(cell, str))
    decimal = request.options.decimal or decimal_mark(
        [pa.array(islice(texts, DECIMAL_SAMPLE), pa.string())], ","
    )
    table = tabulate(_records(rows, columns, decimal), layout, replace(request, source=source))
    return replace(table, decimal=decimal)


def _choose_sheet(sheets: Sequence[Sheet], request: Request) -> tuple[Sheet, list[Row]]:
    """The only sheet that holds anything, or else the one with most of the columns that are wanted."""
    readers = {sheet: sheet.rows() for sheet in sheets}
    heads = {sheet: head for sheet in sheets if (head := list(islice(readers[sheet], RECORDS_SAMPLED)))}
    if not heads:
        raise InputError(f"{request.source} is empty. It needs a header and a row for each sample.")
    wanted = {loose(name) for name in (*request.expected, *request.options.names)}
    if not request.needs_target:  # Or the training rows would win over new ones that have no label.
        wanted.discard(loose(request.options.target or ""))
    headers = {sheet: _layout(head, _used_columns(head), request).first for sheet, head in heads.items()}
    found = {sheet: len(wanted & set(map(loose, header.cells))) for sheet, header in headers.items()}
    best, *rivals = (sheet for sheet in heads if found[sheet] == max(found.values()))
    if rivals:
        titles = listing(sheet.title for sheet in (best, *rivals))
        raise InputError(
            f"{request.source}: the table could be on any of the sheets {titles}. "
            "Hide the other sheets, or save the one to read as a file of its own."
        )
    if len(heads) > 1:
        warnings.warn(
            f"{request.source} has several sheets. Only {best.title!r} is read, for its column names.",
            InputWarning,
            stacklevel=2,
        )
    return best, [*heads[best], *readers[best]]


def _used_columns(rows: Sequence[Row]) -> list[int]:
    return sorted({column for _, cells in rows for column in cells})


def _records(rows: Sequence[Row], columns: Sequence[int], decimal: str | None = ".") -> Iterator[Record]:
    return (Record(number, [text_of(cells.get(at), decimal) for at in columns]) for number, cells in rows)


def _layout(head: Sequence[Row], columns: Sequence[int], request: Request) -> Layout:
    return sheet_layout(list(_records(head, columns)), request.expected, request.options.names)


def _refuse_unclear_cells(sheet: Sheet, rows: dict[int, dict[int, object]], top: int, source: str) -> None:
    """Above the table's `top` row, anything goes."""
    for row, column in sheet.uncomputed:
        if row >= top:
            raise InputError(
                f"{source}, row {row}, column {get_column_letter(column)}: this formula has no result. "
                "Open the file in a spreadsheet, recalculate and save it, or write plain values."
            )
    for area in sheet.merged():
        if area.max_row >= top and area.min_col in rows.get(area.min_row, {}):
            raise InputError(
                f"{source}, row {area.min_row}: the cells {area.coord} are merged, so their value could "
                "be for one of them or for all. Unmerge them, and give each its own value."
            )


def _refuse_unclear_columns(columns: Sequence[int], source: str, request: Request) -> None:
    """A sheet does not record an empty column, so without a header the names could slip."""
    names, rest = request.options.names, request.names_but_target
    lacks_target = (
        not request.needs_target and list(names[:-1]) == rest and columns[-1] == len(rest) == len(columns)
    )
    if len(columns) != len(names) and not lacks_target:
        raise InputError(
            f"{source} has {len(columns)} filled columns, where --names has {len(names)}. Add a header."
        )

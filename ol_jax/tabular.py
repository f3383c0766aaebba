"""Writing a table in the format that its file's name says."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, BinaryIO, TextIO

from ol_jax.errors import InputError
from ol_jax.files import replacing

if TYPE_CHECKING:
    import pandas as pd

FORMULA = r"\s*[=+\-@]|[\t\r]"
"""A spreadsheet runs a cell of CSV that begins so, unless an apostrophe comes first."""
NUMBER = r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:e[+-]\d+)?"
"""As Python writes one. A code such as 007, or an id too long for a float, stays text."""
SHEET_ROWS, SHEET_COLUMNS, CELL_LENGTH = 1_048_576, 16_384, 32_767
UNWRITTEN = {".xls", ".xlsm", ".ods", ".json", ".jsonl", ".feather", ".arrow", ".npz", ".npy", ".dta", ".sav"}
UNWRITTEN |= {".zip", ".bz2", ".xz", ".zst"}


@contextmanager
def table_output(path: Path | None) -> Iterator[TextIO]:
    """Takes CSV, for standard output or for a file, which becomes what its suffix says."""
    if path is None:
        yield sys.stdout
        return
    if (suffix := path.suffix.lower()) in UNWRITTEN:
        raise InputError(f"A table cannot be written as {suffix}. Use .csv, {', '.join(_CONVERTERS)}.")
    with replacing(path) as file:
        if suffix not in _CONVERTERS:
            with io.TextIOWrapper(file, "utf-8", newline="") as text:
                yield text
            return
        with TemporaryFile("w+", encoding="utf-8", newline="") as text:
            yield text
            text.seek(0)
            _CONVERTERS[suffix](text, file)


def _typed(text: TextIO) -> "pd.DataFrame":
    """These formats have types, so their text needs no apostrophe to stay text."""
    import pandas as pd

    cells = pd.read_csv(text, header=None, dtype=str, na_filter=False, skip_blank_lines=False)
    cells = cells.replace(f"^'(?={FORMULA})", "", regex=True)
    columns = {}
    for _, column in cells.items():
        values = column[1:].mask(column[1:] == "")
        is_number = values.notna().any() and values.dropna().str.fullmatch(NUMBER).all()
        columns[column[0]] = pd.to_numeric(values) if is_number else values
    return pd.DataFrame(columns)


def _workbook(text: TextIO, file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    table, book = _typed(text), Workbook(write_only=True)
    if len(table) >= SHEET_ROWS or table.shape[1] > SHEET_COLUMNS:
        raise InputError(f"A sheet cannot hold {len(table):,} rows of {table.shape[1]:,}. Write .parquet.")
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value if value == value else None
        if len(value) > CELL_LENGTH or re.search(ILLEGAL_CHARACTERS_RE, value):
            raise InputError(f"A sheet cannot hold the text that begins {value[:40]!r}. Write .parquet.")
        own = WriteOnlyCell(sheet, value)
        own.data_type = "s"  # Or text that begins with = would be a formula.
        return own

    for row in chain([tuple(table.columns)], table.itertuples(index=False, name=None)):
        sheet.append([*map(cell, row)])
    book.save(file)


def _tabs(text: TextIO, file: BinaryIO) -> None:
    with io.TextIOWrapper(file, "utf-8", newline="") as out:
        csv.writer(out, delimiter="\t", lineterminator="\n").writerows(csv.reader(text))


def _compressed(text: TextIO, file: BinaryIO) -> None:
    import gzip

    with gzip.GzipFile("", "wb", fileobj=file, mtime=0) as out:
        out.writelines(line.encode() for line in text)


_CONVERTERS: dict[str, Callable[[TextIO, BinaryIO], None]] = {
    ".tsv": _tabs,
    ".gz": _compressed,
    ".parquet": lambda text, file: _typed(text).to_parquet(file, index=False),
    ".xlsx": _workbook,
}

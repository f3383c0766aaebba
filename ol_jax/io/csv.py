"""The one reader of delimited text: whole tables, chunks of large files, live feeds and price lists."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ol_jax.data.spelling import decimal_mark
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.io.files import Request, clean_text
from ol_jax.io.layout import HEAD_RECORDS, Layout, Record, find_layout

SEPARATORS = ("\t", ";", ",", "|", " ")
"""A tie goes to the earlier, since commas and spaces also occur inside cells. A space stands for any run."""
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
MAX_ROW_LENGTH = 2**24


def read_csv(pieces: Iterable[str], request: Request, *, live: bool = False) -> Iterator[Table]:
    """A table for each of the `pieces` of a text. Each piece ends with a row, as `cut_at_rows` makes them.

    The first rows settle the layout and the decimal mark. A `live` feed may be empty, may show its decimal
    mark late, and gives the rows before a faulty one.
    """
    pieces, opening, layout = iter(pieces), "", None
    for piece in pieces:
        if (opening := opening + piece).strip():
            layout = _find_layout(opening, request)
            if opening.rstrip().count("\n") + 1 >= layout.start:  # A row has followed the header.
                break
    if layout is None:
        if live:
            return
        raise InputError(f"{request.source} is empty. It needs a header and a row for each sample.")
    # Spreadsheets write semicolons where the comma is the decimal mark, so there 1.234 is in doubt.
    known, default = request.options.decimal, None if layout.separator == ";" else "."
    line, has_rows = 1, False
    for piece in chain([opening], pieces):
        for table in _parse(piece, line, layout, live):
            if live:
                known = known or decimal_mark(table.columns.values(), default=None)
            if live or not has_rows:
                decimal, has_rows = known or decimal_mark(table.columns.values(), default), True
            yield replace(table, decimal=decimal)
        line += piece.count("\n")
    if not (has_rows or live):
        raise layout.no_rows()


def cut_at_rows(texts: Iterable[str], source: str) -> Iterator[str]:
    """The same text, in pieces that end with a row, and so not inside a quoted cell."""
    opening = r'(?<![^\n,;|\t]) *"'  # A quote opens a cell only at its start: that of 5'11" is a character.
    rows = re.compile(rf'(?:(?:{opening}(?:[^"]|"")*+"|(?!{opening})[^\n])*+\n)*')
    rest = ""
    for text in texts:
        rest += text
        if end := rows.match(rest).end() if '"' in rest else rest.rfind("\n") + 1:  # type: ignore[union-attr]
            yield clean_text(rest[:end])
        if len(rest := rest[end:]) > MAX_ROW_LENGTH:
            raise InputError(
                f"{source} has a row of over {MAX_ROW_LENGTH:,} characters. Close any open quote."
            )
    if rest:
        yield clean_text(rest)


def _find_layout(text: str, request: Request) -> Layout:
    """The likeliest layout under any separator, or under that of --separator."""
    source, flag = request.source, request.options.separator
    if re.match(r'\s*(\[\s*[\[{]|\{\s*")', text):
        raise InputError(f"{source} is a JSON file, which cannot be read as a table. Save it as CSV.")
    layouts = []
    for separator in [SEPARATOR_NAMES.get(flag.lower(), flag)] if flag else SEPARATORS:
        if len(separator) != 1 or separator in '"\r\n':
            raise InputError(f"--separator {flag!r} cannot be used. Give one character, 'tab' or 'space'.")
        head: list[Record] = []
        with suppress(InputError):  # Broken quoting may only mean that this is not the separator.
            head.extend(islice(_records(text, 1, separator, source), HEAD_RECORDS))
        if head:
            layouts.append(find_layout(head, request, separator))
    if not layouts:
        next(_records(text, 1, ",", source), None)  # Raises if the cause is a broken quote on the first line.
        raise InputError(f"{source} is empty. It needs a header and a row for each sample.")
    return max(layouts, key=lambda layout: layout.score)


def _parse(text: str, line: int, layout: Layout, live: bool) -> Iterator[Table]:
    """The rows of a piece of text that starts on `line`."""
    records = _records(text, line, layout.separator, layout.request.source)
    above = max(layout.start - line, 0)
    if live:
        yield from _until_faulty(list(records), layout)
    elif text.count("\n") >= above and (cells := _plain_cells(text.split("\n", above)[-1], layout)):
        yield layout.table(line + above + np.arange(len(cells[0])), cells)
    elif table := layout.tabulate(records):
        yield table


def _until_faulty(records: list[Record], layout: Layout) -> Iterator[Table]:
    """The rows before a faulty one, found by halving, and then its error."""
    try:
        yield from filter(None, [layout.tabulate(records)])
    except InputError:
        if len(records) <= 1:
            raise
        yield from _until_faulty(records[: len(records) // 2], layout)
        yield from _until_faulty(records[len(records) // 2 :], layout)


def _records(text: str, first_line: int, separator: str, source: str) -> Iterator[Record]:
    """The records that hold anything. Unlike Arrow, Python's parser counts lines and refuses open quotes."""
    lines = (line[0] for line in re.finditer(r".*\n|.+", _double_quoted(text, separator)))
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


def _has_single_quotes(text: str, separator: str) -> bool:
    """An apostrophe within a word is none."""
    return "'" in text and bool(re.search(rf"'(?<![^{re.escape(separator)}\s]')", text))


def _double_quoted(text: str, separator: str) -> str:
    """Weka and SQL put cells in single quotes. These count only around a whole cell, within one line."""
    if not _has_single_quotes(text, separator):
        return text
    ends = re.escape(separator) + r"\n" + r"\t" * (separator == " ")
    single = r"'((?:[^'\\\n]|\\.|'')*+)'" + " *" * (separator != " ")
    cell = rf"""(?<![^{ends}]) *(?:"(?:[^"]|"")*+"|{single}(?![^{ends}]))"""

    def requoted(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        return '"' + re.sub(r"""\\(['"\\%])|'(')""", r"\1\2", found[1]).replace('"', '""') + '"'

    return re.sub(cell, requoted, text)


def _plain_cells(text: str, layout: Layout) -> list[pa.Array] | None:
    """The columns, if each line is one full row with no quotes. Arrow then reads alike, and much faster."""
    if (
        '"' in text
        or _has_single_quotes(text, layout.separator)
        or layout.separator == " "
        or not layout.separator.isascii()
    ):
        return None
    names = [str(position) for position in range(len(layout.names))]
    try:
        parsed = pa.csv.read_csv(
            io.BytesIO(text.encode()),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=MAX_ROW_LENGTH),
            pa.csv.ParseOptions(delimiter=layout.separator, ignore_empty_lines=False),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    cells = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in parsed.columns]
    repeats_header = layout.has_header and _has_row(cells, [cell.strip() for cell in layout.first.cells])
    return None if repeats_header or _has_row(cells, [""] * len(names)) else cells


def _has_row(columns: list[pa.Array], row: list[str]) -> bool:
    alike = np.ones(len(columns[0]), bool)
    for column, value in zip(columns, row, strict=True):
        alike &= np.asarray(pc.equal(column, value))
        if not alike.any():
            return False
    return True

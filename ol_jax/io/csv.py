"""The one reader of delimited text: whole tables, chunks of large files, live feeds and price lists."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ol_jax.data.table import MAX_COLUMNS, Table, check_shape
from ol_jax.errors import InputError
from ol_jax.io.files import Request, clean_text
from ol_jax.io.layout import HEAD_RECORDS, Block, Layout, find_layout, head_of

SEPARATORS = ("\t", ";", ",", "|", " ")
"""A tie goes to the earlier, since commas and spaces also occur inside cells. A space stands for any run."""
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
MAX_ROW_LENGTH = 2**24
ASCII_SEPARATOR = "\x1f"
"""Stands in for a separator that Arrow does not take."""


def read_csv(pieces: Iterable[str], request: Request, *, live: bool = False) -> Iterator[Table]:
    """A table for each of the `pieces` of a text. Each piece ends with a row, as `cut_at_rows` makes them.

    The first rows settle the layout. A `live` feed may be empty, may hint at its decimal mark late, and gives
    the rows before a faulty one.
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
    hint, line, has_rows = request.options.decimal, 1, False
    for piece in chain([opening], pieces):
        for table in _parse(piece, line, layout, live):
            if not request.options.decimal and (not has_rows or live):
                hint = _hint(table, layout, hint if has_rows else None if layout.separator == ";" else ".")
            has_rows = True
            yield replace(table, decimal=hint)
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
    layouts, faults = [], []
    opening = re.match(rf"(?:\s*+.+){{,{2 * HEAD_RECORDS}}}", text)[0]  # type: ignore[index]
    for separator in [SEPARATOR_NAMES.get(flag.lower(), flag)] if flag else SEPARATORS:
        if len(separator) != 1 or separator in '"\r\n':
            raise InputError(f"--separator {flag!r} cannot be used. Give one character, 'tab' or 'space'.")
        # Broken quoting may only mean that this is not the separator.
        blocks, fault = _blocks(opening, 1, separator, 1, source)
        faults += [fault] if fault else []
        if head := head_of(blocks):
            layouts.append(find_layout(head, request, separator))
    if not layouts:
        raise (
            faults[0]
            if faults
            else InputError(f"{source} is empty. It needs a header and a row for each sample.")
        )
    return max(layouts, key=lambda layout: layout.score)


def _hint(table: Table, layout: Layout, default: str | None) -> str | None:
    """Spreadsheets write semicolons where the comma is the decimal mark. Elsewhere a comma proves little."""
    mark = layout.request.decimal_hint(table, default)
    return None if mark == "," and layout.separator != ";" else mark


def _parse(text: str, line: int, layout: Layout, live: bool) -> Iterator[Table]:
    """The rows of a piece of text that starts on `line`."""
    blocks, fault = _blocks(text, line, layout.separator, len(layout.names), layout.request.source)
    if live:
        yield from _until_faulty(blocks, range(line, line + text.count("\n") + 1), layout)
    elif (table := layout.tabulate(blocks)) and not fault:
        yield table
    if fault:
        raise fault


def _until_faulty(blocks: list[Block], lines: range, layout: Layout) -> Iterator[Table]:
    """The rows before a faulty one, found by halving, and then its error."""
    try:
        own = (each.where((each.lines >= lines.start) & (each.lines < lines.stop)) for each in blocks)
        yield from filter(None, [layout.tabulate(own)])
    except InputError:
        if len(lines) <= 1:
            raise
        yield from _until_faulty(blocks, lines[: len(lines) // 2], layout)
        yield from _until_faulty(blocks, lines[len(lines) // 2 :], layout)


def _blocks(
    text: str, line: int, separator: str, width: int, source: str
) -> tuple[list[Block], InputError | None]:
    """The rows before any broken quote, and its error. Most rows are expected to have `width` cells."""
    text, fault = _in_standard_form(text, separator), None
    if (broken := _broken_quote(text, separator)) is not None:
        text = text[: text.rfind("\n", 0, broken) + 1]
        fault = InputError(
            f"{source}, line {line + text.count(chr(10))}: a quoted cell does not end properly. "
            'Close the quote just before the separator, and write a quote inside a cell as "".'
        )
    # Arrow reads rows of one width, and hands over the others, which are then read width by width.
    others: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: pa.csv.InvalidRow) -> str:
        others[row.actual_columns][row.number - 1] = row.text
        return "skip"

    def read(text: str, width: int) -> list[pa.Array]:
        names, own = [*map(str, range(width))], separator if separator.isascii() else ASCII_SEPARATOR
        content = text.replace(separator, own).encode()
        try:
            parsed = pa.csv.read_csv(
                io.BytesIO(content),
                pa.csv.ReadOptions(
                    column_names=names,
                    use_threads=False,
                    block_size=min(len(content) + 1, 4 * MAX_ROW_LENGTH),
                ),
                pa.csv.ParseOptions(
                    delimiter=own,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid as error:
            raise InputError(f"{source} has a row that is too long to read ({error}). Shorten it.") from None
        columns = [cells.combine_chunks() for cells in parsed.columns]
        return (
            columns
            if own == separator
            else [pc.replace_substring(cells, own, separator) for cells in columns]
        )

    if not text:
        return [], fault
    usual = read(text, width)
    if max(others, default=0) > MAX_COLUMNS and not len(usual[0]):
        check_shape(source, 1, min(others))
    odd = [
        Block(np.array([*rows]), read("\n".join(rows.values()) + "\n", count))
        for count, rows in others.items()
    ]
    heights = np.ones(len(usual[0]) + sum(map(len, others.values())), int)
    places = np.delete(np.arange(len(heights)), [place for rows in others.values() for place in rows])
    blocks = [Block(places, usual), *odd]
    for places, columns in blocks if '"' in text else ():
        heights[places] += sum(np.asarray(pc.count_substring(cells, "\n")) for cells in columns)
    starts = np.cumsum(heights) - heights
    blocks = [
        Block(line + starts[places], [*map(pc.utf8_trim_whitespace, columns)]) for places, columns in blocks
    ]
    if width > 1 and (is_empty := blocks[0].is_empty).any():  # Arrow makes ",," of a line that is no row.
        is_line = np.array([*map(bool, text.split("\n"))])
        blocks[0] = blocks[0].where(~is_empty | is_line[blocks[0].lines - line])
    return blocks, fault


def _broken_quote(text: str, separator: str) -> int | None:
    """Where the first one opens. Arrow would silently take the rows after it for part of its cell."""
    if '"' not in text:
        return None
    ends = re.escape(separator) + r"\n"
    whole = rf'(?:[^"]++|(?<=[^{ends}])"|"(?:[^"]++|"")*+"{" *" * (separator != " ")}(?![^{ends}]))*+'
    end = re.match(whole, text).end()  # type: ignore[union-attr]
    return end if end < len(text) else None


def _in_standard_form(text: str, separator: str) -> str:
    """With no space before a quoted cell, one space for a run, and double quotes for Weka's single ones.

    Single quotes count only around a whole cell, within one line.
    """
    ends, quoted = re.escape(separator) + r"\n" + r"\t" * (separator == " "), r'"(?:[^"]++|"")*+"'
    single = r"'((?:[^'\\\n]|\\.|'')*+)'" + " *" * (separator != " ")

    def requoted(found: re.Match[str]) -> str:
        if found[2] is None:
            return found[1]
        return '"' + re.sub(r"""\\(['"\\%])|'(')""", r"\1\2", found[2]).replace('"', '""') + '"'

    if ' "' in text or ("'" in text and re.search(rf"'(?<![^{ends} ]')", text)):
        space = " *" * (separator != " ")
        text = re.sub(rf"(?<![^{ends}]){space}(?:({quoted})|{single}(?![^{ends}]))", requoted, text)
    if separator == " ":
        text = re.sub(rf"(?m)((?<!\S){quoted})|^[ \t]+|[ \t]+$|[ \t]+(?=[ \t])", r"\1", text).replace(
            "\t", " "
        )
    return text

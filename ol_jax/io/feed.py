"""Reading a file or a pipe a few rows at a time, each as soon as it has come."""

import codecs
import io
import json
import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from ol_jax.data.limits import check_bytes
from ol_jax.data.spelling import decimal_mark
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.io.files import DECOMPRESSORS, OTHER_FORMATS
from ol_jax.io.formats import binary_reader, parse
from ol_jax.io.grid import tabulate
from ol_jax.io.layout import Layout, Record, find_layout, records
from ol_jax.io.request import Request
from ol_jax.io.svmlight import is_svmlight

BLOCK_BYTES, LONGEST_ROW = 2**16, 2**24
ROWS_A_SLICE = 1024


def read_feed(file: io.BufferedReader, request: Request) -> Iterator[Table]:
    """Delimited text is never held whole. Any other format is read first, as `train` would read it."""
    blocks = blocks_of(file, request.source, BLOCK_BYTES)
    if (head := next(blocks, None)) is None:
        return
    if not is_delimited(head):
        content = io.BytesIO()
        for block in chain([head], blocks):
            check_bytes(request.source, size := content.tell() + content.write(block), size)
        table = parse(content.getvalue(), request)
        yield from map(table.take, np.array_split(np.arange(len(table)), -(-len(table) // ROWS_A_SLICE)))
    else:
        encoding = request.options.encoding or encoding_of(head)
        yield from _tables(whole_rows(chain([head], blocks), encoding, request.source), request)


def is_delimited(head: bytes) -> bool:
    is_other = any(re.match(signature, head[:BLOCK_BYTES]) for signature in OTHER_FORMATS)
    return not (is_other or binary_reader(head) or is_svmlight(head.decode(errors="replace")))


def blocks_of(file: io.BufferedReader, source: str, size: int, wait: bool = False) -> Iterator[bytes]:
    """The unpacked bytes, in blocks of at most `size`. Only with `wait` is each filled before it is given."""
    head = file.peek(8)
    opener = next((opener for signature, opener in DECOMPRESSORS.items() if re.match(signature, head)), None)
    reader = opener(file) if opener else file  # type: ignore[arg-type]
    try:
        while block := (reader.read if wait else reader.read1)(size):
            yield block
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{source} cannot be read: {error}. Check that it is whole and readable.") from None


def encoding_of(head: bytes) -> str:
    try:
        codecs.getincrementaldecoder(encoding := json.detect_encoding(head))().decode(head)
    except UnicodeError:
        return "cp1252"
    return encoding


def whole_rows(blocks: Iterator[bytes], encoding: str, source: str) -> Iterator[str]:
    """Text that ends with a row, and not inside a quoted cell."""
    try:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    except LookupError:
        raise InputError(f"--encoding {encoding} is not known. Try utf-8, cp1252 or utf-16.") from None
    rest = ""
    for block in chain(blocks, [b""]):
        try:
            rest += decoder.decode(block, final=not block)
        except UnicodeError as error:
            raise InputError(f"{source} is not all {encoding} ({error}). Set --encoding.") from None
        end = _end_of_rows(rest) if block else len(rest)
        if end:
            yield unicodedata.normalize("NFC", rest[:end].lstrip("\ufeff").rstrip("\x1a"))
        if len(rest := rest[end:]) > LONGEST_ROW:
            raise InputError(
                f"{source} has a row of over {LONGEST_ROW:,} characters. Look for an open quote."
            )


def _end_of_rows(text: str) -> int:
    if '"' not in text:
        return text.rfind("\n") + 1
    # A quote opens a cell only at its start: that of 5'11" is just a character.
    opening = r'(?<![^\n,;|\t]) *"'
    rows = re.match(rf'(?:(?:{opening}(?:[^"]|"")*+"|(?!{opening})[^\n])*+\n)*', text)
    return rows.end() if rows else 0


def _tables(texts: Iterator[str], request: Request) -> Iterator[Table]:
    source, options = request.source, request.options
    opening = ""
    for text in texts:  # The layout can be told once a row has followed the header.
        if (opening := opening + text).strip():
            layout = find_layout(opening, source, options.separator, request.expected, options.names)
            if not layout.has_header or opening.rstrip().count("\n") >= layout.first.line:
                break
    else:
        return
    lines, decimal = 0, options.decimal
    for text in chain([opening], texts):
        for table in _parsed(list(records_below(text, lines, layout, source)), layout, request):
            # Under semicolons no mark is assumed, so only rows that show one settle it for the rest.
            decimal = decimal or decimal_mark(table.columns.values(), ";")
            yield replace(table, decimal=decimal or decimal_mark(table.columns.values(), layout.separator))
        lines += text.count("\n")


def records_below(text: str, lines_before: int, layout: Layout, source: str) -> Iterator[Record]:
    below = layout.first.line + layout.has_header
    found = records(text, layout.separator, source, lines_before + 1)
    return (record for record in found if record.line >= below)


def _parsed(rows: list[Record], layout: Layout, request: Request) -> Iterator[Table]:
    """The rows before a bad one are given, and then its fault is raised."""
    try:
        tables = [tabulate(iter(rows), layout, request)] if rows else []
    except InputError:
        if len(rows) == 1:
            raise
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
            yield from _parsed(half, layout, request)
    else:
        yield from tables

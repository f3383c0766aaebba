"""Reading a table whole, in chunks or as a live feed. A file's content tells its format, not its name."""

import io
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from ol_jax.data import chunks
from ol_jax.data.chunks import Chunks
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.io import arrays, files, parquet, statistical, svmlight
from ol_jax.io.csv import cut_at_rows, read_csv
from ol_jax.io.files import Request

Reader = Callable[[bytes, Request], Table]

FEED_BYTES, FEED_ROWS = 2**16, 1024
"""The most of a feed that is given at once: of delimited text, and of any other format."""
WIDE_ROW, MAX_JOINED = 2048, 31
"""Blocks of rows that have this many bytes are joined, up to this many more."""
UNREADABLE = {
    rb"\x28\xb5\x2f\xfd": "a Zstandard file",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x00{12}\xc2\xea\x81\x60": "a sas7bdat file",
    rb"\*\*COMPRESSED\*\*": "a SAS CPORT file",
    rb"\$FL[23]@": "an SPSS file",
    rb"(?s).{40}ASCII SPSS PORT FILE": "an SPSS portable file",
    rb"RD[ABX][23]\n|[BX]\n[\x00\x02\x03]\x00\x00|A\n[23]\n\d{6}\n": "an R data file (rds or RData)",
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file",
    rb"\xff\xff\x00\x00[\x03\x07]\x00\x00\x00": "a JMP file",
    rb"ARROW1\x00|FEA1\x00": "an Arrow or Feather file",
    rb"\xd0\xcf\x11\xe0": "an xls or password-protected workbook",
    rb"\x89HDF": "an HDF5 file",
    rb"SQLite format": "an SQLite database",
    rb"%PDF-": "a PDF file",
    rb"(?i)\s*<(\?xml|!doctype|html|table)": "an HTML or XML file",
    rb"(?i)(%.*\n|\s)*@relation": "an ARFF file",
}


def read_table(path: Path, options: TableOptions) -> Table:
    """The whole table in a file of any format."""
    return parse(files.read_bytes(path), Request(str(path), options))


def open_table(
    path: Path,
    options: TableOptions,
    features: Sequence[str] = (),
    needs_target: bool = True,
    every_row: bool = False,
    categories: Collection[str] = (),
) -> Table | Chunks:
    """As `read_table`, but a large file of Parquet or delimited text is left on disk. See `Request`."""
    request = Request(str(path), options, features, needs_target, every_row, categories)
    if path.is_file() and os.access(path, os.R_OK):  # A pipe can be read only once.
        with path.open("rb") as file:
            is_parquet = binary_reader(file.read(8), request.source) is parquet.read_parquet
        if is_parquet and parquet.is_large(path, request.source):
            return Chunks(request.source, lambda: parquet.read_chunks(path, request))
        if _is_large_csv(_blocks(path), request.source):
            return Chunks(request.source, lambda: _csv_tables(_blocks(path), request))
    return parse(files.read_bytes(path), request)


def read_feed(file: io.BufferedReader, request: Request) -> Iterator[Table]:
    """The rows of a file or a pipe, a few at a time: delimited text as it arrives, all else once read."""
    blocks = files.read_blocks(file, request.source, FEED_BYTES, live=True)
    head = next(blocks, b"")
    if _is_csv(head, request.source):
        yield from _csv_tables(chain([head], blocks), request, live=True)
    else:
        table = parse(files.join_blocks(chain([head], blocks), request.source), request)
        yield from map(table.take, np.array_split(np.arange(len(table)), -(-len(table) // FEED_ROWS)))


def parse(content: bytes, request: Request) -> Table:
    if reader := binary_reader(content, request.source):
        return reader(content, request)
    text = files.decode(content, request.source, request.options.encoding)
    return (
        svmlight.read_svmlight(text, request)
        if svmlight.is_svmlight(text)
        else next(read_csv([text], request))
    )


def binary_reader(content: bytes, source: str) -> Reader | None:
    """The reader of a file that starts like this, or None for text."""
    for start, kind in UNREADABLE.items():
        if re.match(start, content[:4096]):
            raise InputError(f"{source} is {kind}, which cannot be read. Save it as CSV.")
    readers = {
        rb"PAR1\x15": parquet.read_parquet,
        rb"PK\x03\x04": _read_zip,
        rb"\x93NUMPY": arrays.read_arrays,
        rb"HEADER RECORD\*": statistical.read_xport,
        rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01\x00": statistical.read_stata,
    }
    return next((reader for start, reader in readers.items() if re.match(start, content)), None)


def _read_zip(content: bytes, request: Request) -> Table:
    with files.unless_damaged(request.source, "an xlsx, NPZ or other ZIP file"):
        sizes = {member.filename: member.file_size for member in ZipFile(io.BytesIO(content)).infolist()}
    files.check_size(request.source, sum(sizes.values()))
    files.check_growth(request.source, sum(sizes.values()), len(content))
    if "xl/workbook.xml" in sizes:
        from ol_jax.io.xlsx import read_xlsx  # openpyxl is slow to import.

        return read_xlsx(content, request)
    if sizes and all(name.endswith(".npy") for name in sizes):
        return arrays.read_arrays(content, request)
    raise InputError(
        f"{request.source} is a ZIP file, but neither xlsx nor NPZ. "
        "Unpack it or, if it is a spreadsheet (ods, xlsb, Numbers), save it as xlsx or CSV."
    )


def _is_csv(head: bytes, source: str) -> bool:
    return not (binary_reader(head, source) or svmlight.is_svmlight(head.decode(errors="replace")))


def _is_large_csv(blocks: Iterator[bytes], source: str) -> bool:
    lines = size = 0
    for block in blocks:
        if not size and not _is_csv(block, source):
            return False
        lines, size = lines + max(block.count(b"\n"), block.count(b"\r")), size + len(block)
        if lines > chunks.HELD_ROWS or size > chunks.HELD_TEXT:
            return True
    return False


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        blocks = files.read_blocks(file, str(path), chunks.CHUNK_TEXT)
        for block in blocks:
            rows = max(block.count(b"\n"), block.count(b"\r"), 1)
            more = min(chunks.MIN_CHUNK_ROWS // rows, MAX_JOINED) if len(block) > WIDE_ROW * rows else 0
            yield b"".join([block, *islice(blocks, more)])


def _csv_tables(blocks: Iterator[bytes], request: Request, *, live: bool = False) -> Iterator[Table]:
    texts = files.decode_blocks(blocks, request.source, request.options.encoding)
    return read_csv(cut_at_rows(texts, request.source), request, live=live)

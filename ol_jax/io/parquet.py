"""Reading Parquet."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ol_jax.data.chunks import Chunks
from ol_jax.data.limits import MAX_BYTES, check_bytes, check_growth, check_shape, chunk_rows, is_held
from ol_jax.data.table import Table
from ol_jax.data.typed import decoded
from ol_jax.io.files import unless_damaged
from ol_jax.io.request import Request

KIND = "a Parquet file"
BUFFER_BYTES = 2**16


def read_parquet(content: bytes, request: Request) -> Table:
    from pyarrow.parquet import ParquetFile

    with unless_damaged(request.source, KIND):
        file = ParquetFile(pa.BufferReader(content))
        check_shape(request.source, file.metadata.num_rows, file.metadata.num_columns)
        check_bytes(request.source, _unpacked_bytes(file), len(content))
        stored = ParquetFile(pa.BufferReader(content), read_dictionary=_coded_texts(file)).read()
        return _table(stored, 0, len(stored), request, request.options.decimal)


def parquet_chunks(path: Path, request: Request) -> Chunks | None:
    """None for a file that is small."""
    from pyarrow.parquet import ParquetFile

    with unless_damaged(request.source, KIND), ParquetFile(path) as file:
        if is_held(file.metadata.num_rows, file.metadata.num_columns):
            return None
        check_shape(request.source, 1, file.metadata.num_columns)
        check_growth(request.source, _unpacked_bytes(file), path.stat().st_size)
        return Chunks(request.source, partial(_tables, path, _coded_texts(file), request))


def _tables(path: Path, coded: list[str], request: Request) -> Iterator[Table]:
    from pyarrow.parquet import ParquetFile

    start, decimal = 0, request.options.decimal
    with (
        unless_damaged(request.source, KIND),
        # Without a buffer, Arrow reads a whole row group at once.
        ParquetFile(path, read_dictionary=coded, buffer_size=BUFFER_BYTES, pre_buffer=False) as file,
    ):
        for batch in file.iter_batches(chunk_rows(file.metadata.num_columns), use_threads=False):
            table = _table(pa.Table.from_batches([batch]), start, file.metadata.num_rows, request, decimal)
            start, decimal = start + len(table), table.decimal
            yield table


def _table(stored: pa.Table, start: int, rows: int, request: Request, decimal: str | None) -> Table:
    """`stored` holds some of the file's `rows`, from `start` on."""
    check_bytes(request.source, sum(map(_text_bytes, stored.columns)), packed=MAX_BYTES)
    indices = _counting_indices(stored.schema.pandas_metadata or {}, rows)
    columns = [(name, pa.array(span[start : start + len(stored)])) for name, span in indices] + [
        (name, decoded(cells))
        for name, cells in zip(stored.column_names, stored.columns, strict=True)
        if not re.fullmatch(r"__index_level_\d+__", name)  # An index of pandas that had no name.
    ]
    names = [name for name, _ in columns]
    if names == [str(position) for position in range(len(request.options.names))]:
        names = list(request.options.names)
    table = Table.from_typed(request.source, names, [cells for _, cells in columns], decimal)
    return replace(table, lines=table.lines + start)


def _unpacked_bytes(file: Any) -> int:
    return sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))


def _coded_texts(file: Any) -> list[str]:
    """The columns to read as codes at first, since one long value may stand in a great many rows."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    parts = [group.column(position) for group in groups for position in range(group.num_columns)]
    texts = {part.path_in_schema for part in parts if part.physical_type == "BYTE_ARRAY"}
    deltas = {part.path_in_schema for part in parts if "DELTA" in str(part.encodings)}  # These have no codes.
    return list(texts.intersection(file.schema_arrow.names) - deltas)


def _text_bytes(cells: pa.ChunkedArray) -> int:
    coded = cells.chunks if pa.types.is_dictionary(cells.type) else ()
    return sum(pc.sum(pc.binary_length(part.dictionary).take(part.indices)).as_py() or 0 for part in coded)


def _counting_indices(pandas: dict[str, Any], rows: int) -> list[tuple[str, range]]:
    """pandas stores an index that counts up as a range, not as a column."""
    ranges = (index for index in pandas.get("index_columns", ()) if isinstance(index, dict) and index["name"])
    spans = ((str(index["name"]), range(index["start"], index["stop"], index["step"])) for index in ranges)
    return [(name, span) for name, span in spans if len(span) == rows]

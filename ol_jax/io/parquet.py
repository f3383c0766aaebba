"""Reading Parquet, whole or in chunks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ol_jax.data.chunks import chunk_rows, is_held
from ol_jax.data.table import Table, categorical_in, check_shape, decoded
from ol_jax.io.files import Request, check_growth, check_size, unless_damaged

KIND = "a Parquet file"
BUFFER_BYTES = 2**16
"""Without a buffer, Arrow reads a whole row group at once."""


def read_parquet(content: bytes, request: Request) -> Table:
    with unless_damaged(request.source, KIND):
        file = pq.ParquetFile(pa.BufferReader(content))
        check_shape(request.source, file.metadata.num_rows, file.metadata.num_columns)
        check_size(request.source, _unpacked_bytes(file))
        check_growth(request.source, _unpacked_bytes(file), len(content))
        stored = pq.ParquetFile(pa.BufferReader(content), read_dictionary=_coded_texts(file)).read()
        return _table(stored, 0, file, request)


def is_large(path: Path, source: str) -> bool:
    with unless_damaged(source, KIND), pq.ParquetFile(path) as file:
        check_shape(source, 1, file.metadata.num_columns)
        check_growth(source, _unpacked_bytes(file), path.stat().st_size)
        return not is_held(file.metadata.num_rows, file.metadata.num_columns)


def read_chunks(path: Path, request: Request) -> Iterator[Table]:
    start = 0
    with (
        unless_damaged(request.source, KIND),
        pq.ParquetFile(path) as head,
        pq.ParquetFile(
            path, read_dictionary=_coded_texts(head), buffer_size=BUFFER_BYTES, pre_buffer=False
        ) as file,
    ):
        for batch in file.iter_batches(chunk_rows(file.metadata.num_columns), use_threads=False):
            table = _table(pa.Table.from_batches([batch]), start, head, request)
            start += len(table)
            yield table


def _table(stored: pa.Table, start: int, file: pq.ParquetFile, request: Request) -> Table:
    """`stored` holds some of the file's rows, from `start` on."""
    rows = file.metadata.num_rows
    check_size(request.source, sum(map(_text_bytes, stored.columns)))
    columns = [(name, pa.array(span[start : start + len(stored)])) for name, span in _ranges(stored, rows)]
    index = None
    for name, cells in zip(stored.column_names, stored.columns, strict=True):
        if not re.fullmatch(r"__index_level_\d+__", name):  # An index of pandas that had no name.
            columns.append((name, decoded(cells)))
        elif pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            index = decoded(cells)
    names = [name for name, _ in columns]
    if names == [str(position) for position in range(len(request.options.names))]:
        names = list(request.options.names)
    table = Table.from_typed(request.source, names, [cells for _, cells in columns], request.options.decimal)
    categorical = tuple(name for name in categorical_in(file.schema_arrow) if name in table.columns)
    return replace(table, lines=table.lines + start, categorical=categorical, index=index)


def _unpacked_bytes(file: pq.ParquetFile) -> int:
    return sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))


def _coded_texts(file: pq.ParquetFile) -> list[str]:
    """The columns to read as codes at first, since one long value may stand in a great many rows."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    parts = [group.column(position) for group in groups for position in range(group.num_columns)]
    texts = {part.path_in_schema for part in parts if part.physical_type == "BYTE_ARRAY"}
    deltas = {part.path_in_schema for part in parts if "DELTA" in str(part.encodings)}  # These have no codes.
    return list(texts.intersection(file.schema_arrow.names) - deltas)


def _text_bytes(cells: pa.ChunkedArray) -> int:
    coded = cells.chunks if pa.types.is_dictionary(cells.type) else ()
    return sum(pc.sum(pc.binary_length(part.dictionary).take(part.indices)).as_py() or 0 for part in coded)


def _ranges(stored: pa.Table, rows: int) -> Iterator[tuple[str, range]]:
    """The named indices of pandas that count up, which it stores as ranges and not as columns."""
    for index in (stored.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"]:
            span = range(index["start"], index["stop"], index["step"])
            if len(span) == rows:
                yield str(index["name"]), span

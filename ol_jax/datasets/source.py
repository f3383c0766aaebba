"""A table before it is split, with whatever else a named data set brings along."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ol_jax.data.chunks import Chunks
from ol_jax.data.prices import Price
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.datasets.addresses import ADDRESSES
from ol_jax.datasets.download import MAY_BE_GZIPPED, DownloadError, cache_folder, download
from ol_jax.errors import InputError
from ol_jax.io.files import read_bytes
from ol_jax.io.formats import binary_reader, check_decimal, parse
from ol_jax.io.parquet import parquet_chunks, read_parquet
from ol_jax.io.request import Request
from ol_jax.io.text_chunks import text_chunks


@dataclass(frozen=True)
class Source:
    table: Table | Chunks
    options: TableOptions
    test: Table | Chunks | None = None
    prices: Sequence[Price] = ()
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Categories that a code book fixes, whichever rows are drawn for training."""
    validation: Table | Chunks | None = None

    @property
    def tables(self) -> list[Table | Chunks]:
        return [table for table in (self.table, self.validation, self.test) if table is not None]


def read_table(
    path: Path, options: TableOptions, features: Sequence[str] = (), *, needs_target: bool = True
) -> Table:
    """The table in a file of any format. `features` are those of a model that is already trained."""
    return parse(read_bytes(path), Request(str(path), options, features, needs_target))


def open_table(
    path: Path, options: TableOptions, features: Sequence[str] = (), *, needs_target: bool = True
) -> Table | Chunks:
    """As `read_table`, but a large file of Parquet or delimited text is left on disk."""
    check_decimal(request := Request(str(path), options, features, needs_target))
    if path.is_file() and os.access(path, os.R_OK):  # A pipe can be read only once.
        with path.open("rb") as file:
            is_parquet = binary_reader(file.read(8)) is read_parquet
        if chunks := (parquet_chunks if is_parquet else text_chunks)(path, request):
            return chunks
    return parse(read_bytes(path), request)


def data_folder(data_dir: Path | None) -> Path | None:
    folder = data_dir or os.environ.get("OL_JAX_DATA")
    return Path(folder).expanduser() if folder else None


def find(file: str, data_dir: Path | None) -> Path | None:
    """A file of a named data set, in the data folder or else in the cache."""
    for place in filter(None, (data_folder(data_dir), cache_folder())):
        for name in (file, f"{file}.gz") if file.endswith(MAY_BE_GZIPPED) else (file,):
            if os.path.isfile(path := place / name):  # noqa: PTH113 (it never raises)
                return path
    return None


def locate(file: str, data_dir: Path | None) -> Path:
    """As `find`, but a file that is absent is downloaded, if its address is known."""
    if path := find(file, data_dir):
        return path
    needs = f"This data set needs the file {file}"
    place = (data_folder(data_dir) or cache_folder()) / file
    where = f"at {place}, or under another folder that --data-dir or OL_JAX_DATA names."
    if (address := ADDRESSES.get(file)) is None:
        raise InputError(f"{needs}. Put it {where} docs/datasets.md says where each data set comes from.")
    try:
        return download(file, address)
    except DownloadError as error:
        raise InputError(
            f"{needs}, which was not downloaded ({error}). Get it from {address.url} and put it {where}"
        ) from None

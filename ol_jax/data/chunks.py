"""A table that is too large to hold: reading it in chunks, and keeping its training rows on disk."""

import hashlib
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Generic, Self, TypeVar

import numpy as np
from jaxtyping import Float, Float32, Int

from ol_jax.data.schema import Rows
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.files import replacing

# A table that is too large to hold: when that is so, its chunks, and a sample of their rows.

Item = TypeVar("Item")
Chunk = TypeVar("Chunk", Rows, Table)

HELD_ROWS, HELD_CELLS, HELD_TEXT = 500_000, 10**8, 3 * 10**8
"""Past any of these, a table whose format allows it is streamed. Then only columns and growth are limited."""
CHUNK_CELLS, CHUNK_TEXT = 2**19, 2**22
MIN_CHUNK_ROWS, MAX_CHUNK_CELLS = 2048, 2**24
"""Each column of a chunk takes a fixed time to set up, so a wide table needs larger chunks."""
SAMPLE_ROWS, SAMPLE_CELLS = 100_000, 2 * 10**7
"""The most that is held of each part of a streamed table."""


@dataclass(frozen=True)
class Chunks:
    """Each pass over it reads the source anew. The `lines` of a chunk are those of the whole."""

    source: str
    read: Callable[[], Iterator[Table]]

    def __iter__(self) -> Iterator[Table]:
        return self.read()


def chunks_of(table: Table | Chunks) -> Iterator[Table]:
    return iter([table] if isinstance(table, Table) else table)


def is_held(rows: int, columns: int) -> bool:
    return rows <= HELD_ROWS and rows * columns <= HELD_CELLS


def chunk_rows(columns: int) -> int:
    return max(CHUNK_CELLS // columns, min(MIN_CHUNK_ROWS, MAX_CHUNK_CELLS // columns))


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made in a thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


class Reservoir(Generic[Chunk]):
    """A random sample of bounded size: the rows that draw the lowest keys, however they are chunked."""

    def __init__(self, columns: int, size: int | None = None) -> None:
        self.offered = 0
        self._size = size or min(SAMPLE_ROWS, SAMPLE_CELLS // columns)
        self._chunks: list[Chunk] = []
        self._keys: list[Float[np.ndarray, " rows"]] = []
        self._highest, self._rng = 1.0, np.random.default_rng(0)
        self._labels: set[int] = set()

    def add(
        self, chunk: Chunk, rows: Int[np.ndarray, " offered"], labels: Int[np.ndarray, " rows"] | None = None
    ) -> None:
        """Offer some `rows` of a chunk. The first of each of the `labels` always stays, however rare."""
        self.offered += len(rows)
        keys = self._rng.random(len(rows))
        if labels is not None:
            present, firsts = np.unique(labels[rows], return_index=True)
            keys[firsts[~np.isin(present, list(self._labels))]] = 0
            self._labels.update(present.tolist())
        low = keys <= self._highest
        self._chunks.append(chunk.take(rows[low]))
        self._keys.append(keys[low])
        if sum(map(len, self._keys)) > 1.25 * self._size or len(self._keys) > 64:
            self.sample()

    def sample(self) -> Chunk:
        """The sample so far, in the order of its rows."""
        keys = np.concatenate(self._keys)
        if len(keys) > self._size:
            self._highest = np.partition(keys, self._size - 1)[self._size - 1]
        kept = np.flatnonzero(keys <= self._highest)
        sample = self._chunks[0].concatenate(self._chunks).take(kept)
        self._chunks, self._keys = [sample], [keys[kept]]
        return sample


# The training rows of a large table, on disk.

CELL = np.dtype("<f4")


class Store:
    """Bare rows of cells, chunk after chunk, each chunk sorted by class.

    They are read with plain reads, since the pages of a mapped file count as the process's memory.
    """

    def __init__(
        self, file: IO[bytes] | Path, counts: Int[np.ndarray, "chunks kinds"], features: int, checksum: str
    ) -> None:
        """`counts` has a column for each class, and a last one for rows with no label."""
        self.counts, self.features, self.checksum = counts, features, checksum
        self.sizes: Int[np.ndarray, " kinds"] = counts.sum(0)
        self._file, self._lock = file, threading.Lock()
        # A stretch is the rows of one class in one chunk. These list the stretches class after class.
        self._ends = np.cumsum(counts.T)
        self._ends_on_disk = np.cumsum(counts).reshape(counts.shape).T.ravel()
        if not isinstance(file, Path):
            weakref.finalize(self, file.close)

    @classmethod
    def of(cls, chunks: Iterable[Rows], classes: int, features: int) -> Self:
        """In a temporary file, which goes with the process however that ends."""
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        digest, counts = hashlib.sha256(), []
        try:
            for rows in chunks:
                kinds = rows.labels % (classes + 1)
                content = rows.cells[np.argsort(kinds, kind="stable")].astype(CELL, copy=False).tobytes()
                _append(file, content)
                digest.update(content)
                counts.append(np.bincount(kinds, minlength=classes + 1))
        except BaseException:
            file.close()
            raise
        return cls(file, np.array(counts), features, digest.hexdigest())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Store):
            return NotImplemented
        return self.checksum == other.checksum and np.array_equal(self.counts, other.counts)

    def __len__(self) -> int:
        return int(self.sizes.sum())

    def read(
        self, kinds: Int[np.ndarray, " rows"], places: Int[np.ndarray, " rows"]
    ) -> Float32[np.ndarray, "rows features"]:
        """For each of `kinds`, the row at that place among its kind, counted from 0 in the table's order."""
        places = (np.cumsum(self.sizes) - self.sizes)[kinds] + places
        stretches = np.searchsorted(self._ends, places, side="right")
        rows = self._ends_on_disk[stretches] - self._ends[stretches] + places
        width, content = self.features * CELL.itemsize, []
        with self._lock:
            file = self._opened()
            for row in rows.tolist():
                file.seek(row * width)
                content.append(file.read(width))
        return np.frombuffer(b"".join(content), CELL).reshape(len(rows), self.features)

    def narrowed(self, features: Int[np.ndarray, " kept"]) -> Self:
        """A new store of just these columns."""

        def chunks() -> Iterator[Rows]:
            (file := self._opened()).seek(0)
            for counts in self.counts:
                cells = np.fromfile(file, CELL, counts.sum() * self.features).reshape(-1, self.features)
                kinds = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
                yield Rows(cells[:, features], kinds, kinds)

        with self._lock:
            return self.of(chunks(), len(self.sizes) - 1, len(features))

    def save(self, path: Path) -> None:
        """From then on the rows are read from `path`, and a temporary file's space is free."""
        with self._lock:
            file = self._opened()
            file.seek(0)
            with replacing(path) as copy:
                shutil.copyfileobj(file, copy)
            self._file = self._open(path)
            file.close()

    def _opened(self) -> IO[bytes]:
        """A saved store is opened and checked only once it is used, which a finished run never does."""
        if isinstance(path := self._file, Path):
            if not path.is_file() or _checksum(path) != self.checksum:
                raise InputError(
                    f"{path}, which holds the training rows, is {'damaged' if path.exists() else 'missing'}. "
                    "Restore it from a copy, or train again."
                )
            self._file = self._open(path)
        assert not isinstance(self._file, Path)
        return self._file

    def _open(self, path: Path) -> IO[bytes]:
        file = path.open("rb", buffering=0)
        weakref.finalize(self, file.close)
        return file


def _append(file: IO[bytes], content: bytes) -> None:
    try:
        rest = memoryview(content)
        while rest:
            rest = rest[file.write(rest) :]
    except OSError as error:
        raise InputError(
            f"The training rows cannot be kept in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder on a disk with room for 4 bytes a cell."
        ) from None


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

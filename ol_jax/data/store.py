"""The training rows of a large table, on disk."""

import hashlib
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Self

import numpy as np
from jaxtyping import Float32, Int

from ol_jax.data.schema import Rows
from ol_jax.errors import InputError
from ol_jax.files import replacing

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

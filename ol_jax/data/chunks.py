"""A table that is too large to hold: when that is so, its chunks, and a sample of their rows."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Float, Int

from ol_jax.data.schema import Rows
from ol_jax.data.table import Table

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

"""Telling rows that a stream has taken already from new ones, without keeping them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ol_jax.data.cells import Column
from ol_jax.data.table import Table
from ol_jax.errors import InputError


@dataclass(frozen=True)
class Taken:
    """A run of rows: how many, a digest of the first, and one of them all."""

    rows: int = 0
    first: str = ""
    digest: str = ""

    def and_also(self, table: Table, names: Sequence[str]) -> Self:
        """Only the columns in `names` count, so that labels may be filled in, and columns moved."""
        first, digest, table = self.first, self.digest, table.respelled(names)
        columns = (Column(table, name).text().to_pylist() for name in names if name in table.columns)
        for row in zip(*columns, strict=True):
            digest = hashlib.blake2b(repr((digest, row)).encode(), digest_size=16).hexdigest()
            first = first or digest
        return type(self)(self.rows + len(table), first, digest)


def beyond(taken: Taken, tables: Iterator[Table], names: Sequence[str]) -> Iterator[Table]:
    """The rows after those `taken`, which `tables` must begin with."""
    seen, rest = Taken(), None
    while seen.rows < taken.rows and (table := next(tables, None)) is not None:
        old = min(taken.rows - seen.rows, len(table))
        seen, rest = seen.and_also(table.part(0, old), names), table.part(old, len(table))
    if seen != taken:
        raise InputError(
            f"The input begins as an earlier one did, but its first {taken.rows:,} rows are not those that "
            "the stream took. Send the same rows, or if these are all new, add --new-rows."
        )
    yield from [rest] if rest else []
    yield from tables

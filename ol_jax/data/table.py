"""Named columns as a file holds them: what every reader makes, whatever the format."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from ol_jax.data.names import did_you_mean, listing, match
from ol_jax.errors import InputError


@dataclass(frozen=True)
class Table:
    source: str
    """The file or data set, for messages."""
    columns: dict[str, pa.Array]
    """Text, or numbers where the format has them."""
    lines: Int[np.ndarray, " rows"]
    """The line of the file on which each row starts."""
    decimal: str | None = "."
    """The decimal mark of numbers written as text; None where the file does not settle it."""

    @classmethod
    def from_arrays(cls, source: str, arrays: Mapping[str, np.ndarray]) -> Self:
        columns = {name: pa.array(values, from_pandas=True) for name, values in arrays.items()}
        return cls(source, columns, lines=np.arange(len(next(iter(arrays.values())))) + 1)

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Int[np.ndarray, " taken"]) -> Self:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def respelled(self, names: Collection[str]) -> Self:
        """The same table, with any column that loosely matches one of `names` spelled as there."""
        spelling = {ours: theirs for theirs, ours in match(names, self.columns).items()}
        return replace(
            self, columns={spelling.get(name, name): cells for name, cells in self.columns.items()}
        )

    def find(self, name: str, purpose: str) -> str:
        """The table's own spelling of a column that it must have."""
        if found := match([name], self.columns):
            return found[name]
        raise self.lacks(name, purpose)

    def lacks(self, name: str, purpose: str) -> InputError:
        hint = (
            did_you_mean(name, self.columns) or " If the file has no header, list its columns with --names."
        )
        return InputError(
            f"{self.source} has no column {name!r} ({purpose}). "
            f"Its columns are {listing(self.columns)}.{hint}"
        )

    def fault(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.source}, line {self.lines[row]}, column {column!r}: {problem}")

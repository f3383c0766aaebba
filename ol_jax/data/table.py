"""Named columns as a file holds them: what every reader makes, whatever the format."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from ol_jax.data import typed
from ol_jax.data.names import did_you_mean, listing, match, tidy
from ol_jax.data.spelling import decimal_mark
from ol_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Table:
    source: str
    """The file or data set, for messages."""
    columns: dict[str, pa.Array]
    """Text, or numbers where the format has them."""
    lines: Int[np.ndarray, " rows"]
    """The line of the file on which each row starts or, where there are no lines, its number."""
    decimal: str | None = "."
    """The decimal mark of numbers written as text; None where the file does not settle it."""
    unit: str = "line"
    """What messages call one of `lines`."""
    categorical: tuple[str, ...] = ()
    """The columns whose type says that they hold categories, even if those are numbers."""
    label: str | None = None
    """The column that its format keeps apart from the features, if the format does."""

    @classmethod
    def from_arrays(cls, source: str, arrays: Mapping[str, np.ndarray]) -> Self:
        columns = {name: pa.array(values, from_pandas=True) for name, values in arrays.items()}
        return cls(source, columns, lines=np.arange(len(next(iter(arrays.values())))) + 1, unit="row")

    @classmethod
    def from_frame(cls, source: str, frame: "pd.DataFrame") -> Self:
        """The columns of a data frame, in order. Its index is ignored."""
        names = [str(name) for name in frame.columns]
        table = cls.from_typed(source, names, [typed.cells_of(series) for _, series in frame.items()])
        kinds = zip(table.columns, frame.dtypes, strict=True)
        return replace(table, categorical=tuple(name for name, kind in kinds if kind.name == "category"))

    @classmethod
    def from_typed(
        cls, source: str, names: Sequence[str], columns: Sequence[typed.Cells], decimal: str | None = None
    ) -> Self:
        if not columns or not len(columns[0]):
            raise InputError(f"{source} is empty. It needs named columns and a row for each sample.")
        names = [tidy(name) for name in names]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"{source}: more than one column is called {listing(twice)}. Give each its own name."
            )
        decimal = decimal or decimal_mark(typed.written(columns), ",")
        cells = {name: typed.normalised(column, decimal) for name, column in zip(names, columns, strict=True)}
        return cls(source, cells, np.arange(len(columns[0])) + 1, decimal, unit="row")

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Int[np.ndarray, " taken"]) -> Self:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def part(self, start: int, stop: int) -> Self:
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[start:stop])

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

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def fault(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.source}, {self.place(row)}, column {column!r}: {problem}")

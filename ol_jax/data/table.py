"""Named columns of numbers or text: what every reader makes, whatever the format.

A typed cell that is not a number becomes the text that a CSV file would hold, so that all formats read alike.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from ol_jax.data.names import did_you_mean, listing, match, tidy
from ol_jax.data.spelling import DECIMAL_SAMPLE, IN_DOUBT, STORED, decimal_mark
from ol_jax.errors import InputError, either

if TYPE_CHECKING:
    import pandas as pd

Cells: TypeAlias = pa.Array | list[Any]
"""A column of one type, or of Python objects of any types with None for a gap."""

MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 10**8, 50_000, 10**9
MAX_EXACT = 2**53
"""Below this, a float holds every whole number."""


@dataclass(frozen=True)
class Table:
    source: str
    """The file or data set, for messages."""
    columns: dict[str, pa.Array]
    """Text, or numbers where the format has them."""
    lines: Int[np.ndarray, " rows"]
    """The line of the file on which each row starts or, where there are no lines, its number."""
    decimal: str | None = "."
    """The decimal mark for a number such as 1,234, if neither training nor its own column settles that."""
    unit: str = "line"
    """What messages call one of `lines`."""
    categorical: tuple[str, ...] = ()
    """The columns whose type says that they hold categories, even if those are numbers."""
    label: str | None = None
    """The column that its format keeps apart from the features, if the format does."""
    is_decimal_given: bool = False
    """Whether the user named the `decimal` mark, which then outranks that of training."""
    index: pa.Array | None = None
    """The row labels that pandas keeps beside the columns. They may be the rows' dates."""

    @classmethod
    def from_arrays(cls, source: str, arrays: Mapping[str, np.ndarray]) -> Self:
        columns = {name: pa.array(values, from_pandas=True) for name, values in arrays.items()}
        return cls(source, columns, lines=np.arange(len(next(iter(arrays.values())))) + 1, unit="row")

    @classmethod
    def from_frame(cls, source: str, frame: "pd.DataFrame") -> Self:
        """The columns of a data frame, in order. Its index is no column."""
        names = [str(name) for name in frame.columns]
        table = cls.from_typed(source, names, [cells_of(series) for _, series in frame.items()])
        kinds = zip(table.columns, frame.dtypes, strict=True)
        categorical = tuple(name for name, kind in kinds if kind.name == "category")
        is_dated = frame.index.inferred_type in ("datetime64", "datetime", "date", "period")
        return replace(
            table,
            categorical=categorical,
            index=pa.array([*frame.index.astype(str)], from_pandas=True) if is_dated else None,
        )

    @classmethod
    def from_arrow(cls, source: str, stored: pa.Table, decimal: str | None = None) -> Self:
        """A column that is stored as a dictionary holds categories."""
        table = cls.from_typed(source, stored.column_names, [*map(decoded, stored.columns)], decimal)
        return replace(table, categorical=categorical_in(stored.schema))

    @classmethod
    def from_typed(
        cls, source: str, names: Sequence[str], columns: Sequence[Cells], decimal: str | None = None
    ) -> Self:
        if not columns or not len(columns[0]):
            raise InputError(f"{source} is empty. It needs named columns and a row for each sample.")
        check_names(source, names := [tidy(name) for name in names])
        hint = decimal or decimal_mark(list(_written(columns)))
        cells = {name: _normalised(column, decimal) for name, column in zip(names, columns, strict=True)}
        return cls(source, cells, np.arange(len(columns[0])) + 1, hint, "row", is_decimal_given=bool(decimal))

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Chunks of one table. A chunk in which every float is whole holds integers, which are cast back."""
        columns = {}
        for name in tables[0].columns:
            parts = [table.columns[name] for table in tables]
            kind = next((part.type for part in parts if pa.types.is_floating(part.type)), parts[0].type)
            columns[name] = pa.concat_arrays([part.cast(kind, safe=False) for part in parts])
        lines = np.concatenate([table.lines for table in tables])
        return replace(tables[0], columns=columns, lines=lines, index=None)

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Int[np.ndarray, " taken"]) -> Self:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows], index=None)

    def part(self, start: int, stop: int) -> Self:
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[start:stop], index=None)

    def respelled(self, names: Collection[str]) -> Self:
        """The same table, with any column that loosely matches one of `names` spelled as there."""
        spelling = {ours: theirs for theirs, ours in match(names, self.columns).items()}
        columns = {spelling.get(name, name): cells for name, cells in self.columns.items()}
        return replace(self, columns=columns)

    def find(self, name: str, purpose: str) -> str:
        """The table's own spelling of a column that it must have."""
        if found := match([name], self.columns):
            return found[name]
        raise self.lacks(name, purpose)

    def lacks(self, name: str, purpose: str) -> InputError:
        hint = did_you_mean(name, self.columns)
        hint = hint or either(" If it has no header, list its columns with --names.", "")
        columns = listing(self.columns)
        return InputError(
            f"{self.source} has no column {name!r} ({purpose}). Its columns are {columns}.{hint}"
        )

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def fault(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.source}, {self.place(row)}, column {column!r}: {problem}")


def check_shape(source: str, rows: int, columns: int) -> None:
    """Readers check before they unpack or allocate, so that a refusal is quick."""
    sizes = ("columns", columns, MAX_COLUMNS), ("rows", rows, MAX_ROWS), ("cells", rows * columns, MAX_CELLS)
    for what, count, limit in sizes:
        if count > limit:
            raise InputError(f"{source} has {count:,} {what}, and the limit is {limit:,}. Keep fewer.")


def check_names(place: str, names: Iterable[str], hint: str = "") -> None:
    if twice := listing(name for name, count in Counter(names).items() if count > 1):
        raise InputError(f"{place}: more than one column is called {twice}. Give each its own name{hint}.")


def cells_of(series: "pd.Series[Any]") -> Cells:
    if series.dtype != object:
        with suppress(pa.ArrowException, TypeError, OverflowError):
            cells = decoded(pa.array(series, from_pandas=True))
            if not isinstance(cells, pa.ExtensionArray):  # Periods and intervals, which pandas spells best.
                return cells
    return [None if is_gap else cell for cell, is_gap in zip(series.tolist(), series.isna(), strict=True)]


def decoded(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The values themselves, however Arrow stores them."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if pa.types.is_dictionary(cells.type):
        return decoded(cells.dictionary).take(cells.indices)
    if cells.type in (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()):
        with suppress(pa.ArrowInvalid):  # Older writers store text as bytes, but not all bytes are text.
            return cells.cast(pa.string())
    return cells


def categorical_in(schema: pa.Schema) -> tuple[str, ...]:
    """Parquet keeps a dictionary only of text. Of numbers, pandas' own notes tell."""
    notes = (schema.pandas_metadata or {}).get("columns", ())
    noted = {column["field_name"] for column in notes if column["pandas_type"] == "categorical"}
    return tuple(
        tidy(each.name) for each in schema if pa.types.is_dictionary(each.type) or each.name in noted
    )


def is_readable(cells: pa.Array) -> bool:
    kind = cells.type
    return pa.types.is_string(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind)


def text_of(cell: Any, decimal: str | None = ".") -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, np.datetime64 | np.timedelta64):
        import pandas as pd

        cell = pd.Series([cell])[0]
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, Decimal | float | np.floating):
        text = f"{cell:f}" if isinstance(cell, Decimal) else str(cell).removesuffix(".0")
        return text.replace(".", decimal or ".") + STORED * bool(re.fullmatch(IN_DOUBT, text))
    return str(cell)


def _written(columns: Sequence[Cells]) -> Iterator[pa.Array]:
    """A sample of the cells that were text to begin with: only they tell of the decimal mark."""
    most = DECIMAL_SAMPLE // len(columns) + 1
    for cells in columns:
        if isinstance(cells, list):
            yield _tidy(pa.array([cell for cell in cells[:most] if isinstance(cell, str)], pa.string()))
        elif pa.types.is_string(cells.type):
            yield _tidy(cells[:most])


def _normalised(cells: Cells, decimal: str | None) -> pa.Array:
    """Numbers, or text. What is neither (lists, records, bytes) is kept, to be refused only if it is used."""
    if isinstance(cells, list):
        return _from_objects(cells, decimal)
    kind = cells.type
    if pa.types.is_floating(kind):
        return _from_floats(cells.to_numpy(zero_copy_only=False))
    if pa.types.is_string(kind) or pa.types.is_null(kind):
        return _tidy(cells.cast(pa.string()))
    if pa.types.is_boolean(kind):
        return _tidy(pc.if_else(cells, "True", "False"))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return _tidy(pc.replace_substring_regex(cells.cast(pa.string()), r"( 00:00:00(\.0+)?|\.0+)$", ""))
    if pa.types.is_decimal(kind) or pa.types.is_duration(kind) or isinstance(kind, pa.UuidType):
        return _as_text(cells.to_pylist(), decimal)
    return cells


def _from_objects(cells: list[Any], decimal: str | None) -> pa.Array:
    kinds = set(map(type, cells)) - {type(None)}
    if any(issubclass(kind, list | tuple | set | dict | np.ndarray | complex) for kind in kinds):
        return pa.nulls(len(cells), pa.list_(pa.null()))
    if all(issubclass(kind, Real) and kind not in (bool, np.timedelta64) for kind in kinds):
        with suppress(pa.ArrowException, OverflowError):  # Whole numbers that do not fit stay exact as text.
            return _normalised(pa.array(cells), decimal)
    return _as_text(cells, decimal)


def _from_floats(values: np.ndarray) -> pa.Array:
    """Whole numbers become integers, so that an id or a code is not spelled with an exponent."""
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    gaps = np.isnan(values)
    if (gaps | ((values == np.round(values)) & (np.abs(values) < MAX_EXACT))).all():
        return pa.array(np.where(gaps, 0, values).astype(np.int64), mask=gaps)
    return pa.array(values, mask=gaps)


def _as_text(cells: list[Any], decimal: str | None) -> pa.Array:
    return _tidy(pa.array([text_of(cell, decimal) for cell in cells], pa.string()))


def _tidy(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text).fill_null("")
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    return pa.array([unicodedata.normalize("NFC", cell) for cell in text.to_pylist()], pa.string())

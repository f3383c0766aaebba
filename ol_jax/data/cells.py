"""Reading one column of a table as numbers, or as levels: the values of a category, a label or a group."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Float32, Int

from ol_jax.data.names import loose
from ol_jax.data.spelling import ERRORS, GAPS, NUMBER_GAPS, looks_numeric, plain_numbers, without_gaps
from ol_jax.data.table import Table, is_readable
from ol_jax.errors import InputError

MAX_NUMBER = float(np.finfo(np.float32).max)
GAP = -2
UNKNOWN = -1
"""What `Column.indices` gives for an empty cell, and for a value outside the levels."""


@dataclass(frozen=True)
class Column:
    table: Table
    name: str
    missing: Collection[str] = ()
    """Further values that stand for a gap."""

    def __post_init__(self) -> None:
        if not is_readable(self.table.columns[self.name]):
            raise InputError(
                f"{self.table.source}: column {self.name!r} holds things that are neither numbers nor text, "
                "such as lists. Give each value a column of its own, or leave it out with --drop."
            )

    @property
    def place(self) -> str:
        return f"{self.table.source}, column {self.name!r}"

    def is_numeric(self) -> bool:
        """Whether at least half of the distinct values are numbers, which makes the others mistakes."""
        if self._bare_numbers() is not None:
            return True
        distinct = self._number_text().drop_null().unique()
        return 2 * looks_numeric(distinct).sum() >= len(distinct)

    def numbers(self) -> Float32[np.ndarray, " rows"]:
        values = self._bare_numbers()
        if values is None:
            values = self._written_numbers()
        if self.missing:
            codes = plain_numbers(pa.array([code.replace(",", ".") for code in self.missing]), ".")
            if pa.types.is_float32(self.table.columns[self.name].type):
                codes = codes.cast(pa.float32())  # -99.9 is another number in 32 bits.
            values = np.where(np.isin(values, _floats(codes)), np.nan, values)
        self.refuse(
            np.abs(values) > MAX_NUMBER,
            "is infinite or too large for a 32-bit float. Rescale the column, or empty the cell.",
        )
        return values.astype(np.float32)

    def counts(self, with_gaps: bool = False) -> Counter[str]:
        """How often each level occurs."""
        codes, values = self.distinct()
        gaps = () if with_gaps else NUMBER_GAPS if self.is_numeric() else GAPS
        counts: Counter[str] = Counter()
        for value, count in zip(values, np.bincount(codes).tolist(), strict=True):
            if value.lower() not in gaps:
                counts[value] += count
        return counts

    def indices(self, levels: Sequence[str]) -> Int[np.ndarray, " rows"]:
        """Each cell's place among `levels`, or `GAP`, or `UNKNOWN`."""
        exact = {level: index for index, level in enumerate(levels)}
        near = {loose(level): index for level, index in exact.items()}

        def index(value: str) -> int:
            if value in exact:
                return exact[value]
            return near.get(loose(value), GAP if value.lower() in NUMBER_GAPS else UNKNOWN)

        codes, values = self.distinct()
        return np.array([index(value) for value in values], np.int32)[codes]

    def distinct(self) -> tuple[Int[np.ndarray, " rows"], list[str]]:
        """Each cell's place among the levels of the distinct cells, gaps included, and those levels."""
        encoded = self.text().dictionary_encode()
        missing = {level(code) for code in self.missing}
        values = [level(text, self.table.decimal) for text in encoded.dictionary.to_pylist()]
        codes = encoded.indices.to_numpy()
        if error := next((value for value in values if value in ERRORS and value not in missing), None):
            self.refuse(
                codes == values.index(error),
                f"is a formula's error. Correct it, or use --missing '{self.name}={error}' for a gap.",
            )
        return codes, ["" if value in missing else value for value in values]

    def text(self) -> pa.Array:
        return self.table.columns[self.name].cast(pa.string()).fill_null("")

    def refuse(self, faulty: Bool[np.ndarray, " rows"], problem: str) -> None:
        """Raise for the first faulty cell, if there is one."""
        if faulty.any():
            row = int(faulty.argmax())
            raise self.table.fault(row, self.name, f"{self.text()[row].as_py()[:60]!r} {problem}")

    def _bare_numbers(self) -> Float[np.ndarray, " rows"] | None:
        """The usual, fast case: numbers that are stored as such, or written as a program writes them."""
        cells = self.table.columns[self.name]
        if not pa.types.is_string(cells.type):
            return _floats(cells)
        if self.table.decimal == ".":
            with suppress(pa.ArrowInvalid):
                return _floats(self._number_text())
        return None

    def _written_numbers(self) -> Float[np.ndarray, " rows"]:
        text = self._number_text()
        values = _floats(plain_numbers(text, self.table.decimal))
        unread = np.isnan(values) & text.is_valid().to_numpy(zero_copy_only=False)
        if unread.any():
            self.refuse(unread, self._why_unread(text.slice(unread.argmax(), 1)))
        return values

    def _why_unread(self, cell: pa.Array) -> str:
        if any(plain_numbers(cell, mark)[0].is_valid for mark in ".,"):
            if self.table.decimal is None:
                return "can be read with a decimal point or a decimal comma. Say which with --decimal."
            return f"lacks the file's decimal mark, {self.table.decimal!r}. Correct it, or set --decimal."
        return (
            f"is not a plain number. Correct it, or use --missing '{self.name}={cell[0].as_py()[:60]}' if it "
            f"marks a gap, or --categorical '{self.name}' if the column holds categories."
        )

    def _number_text(self) -> pa.Array:
        cells = without_gaps(self.text())
        return pc.if_else(pc.is_in(cells, pa.array(self.missing, pa.string())), None, cells)


def level(text: str, decimal: str | None = ".") -> str:
    """A value as written, except that 1.0 is 1: a gap in a column is enough for tools to write it so."""
    if not re.fullmatch(rf"-?[0-9]+[{decimal or '.'}][0-9]+([eE][-+]?[0-9]{{1,2}})?", text):
        return text
    number = Decimal(text := text.replace(",", "."))
    return str(int(number)) if number == int(number) else text


def in_order(levels: Iterable[str]) -> tuple[str, ...]:
    """Levels sorted by value if all are numbers, or else as text."""
    ordered = sorted(levels)
    with suppress(ValueError):
        ordered = sorted(ordered, key=float)
    return tuple(ordered)


def _floats(cells: pa.Array) -> Float[np.ndarray, " rows"]:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

"""Reading one column of a table as numbers, or as levels: the values of a category, a label or a group."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Float32, Int

from ol_jax.data import times
from ol_jax.data.names import loose
from ol_jax.data.spelling import ERRORS, GAPS, NUMBER_GAPS, TRUTHS, looks_numeric, plain_numbers, without_gaps
from ol_jax.data.table import MAX_EXACT, Table, is_readable
from ol_jax.errors import InputError, either

MAX_NUMBER = float(np.finfo(np.float32).max)
LONG_NUMBER = 2**24
"""Above this, float32 no longer tells whole numbers apart."""
MIN_KEPT = 0.9
"""Of a column's distinct values, the share that should stay apart in float32."""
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
                f"such as lists. Give each value a column of its own, or {leave_out()}."
            )

    @property
    def place(self) -> str:
        return f"{self.table.source}, column {self.name!r}"

    def is_numeric(self) -> bool:
        """Whether at least half of the distinct values are numbers, which makes the others mistakes."""
        if self._bare_numbers is not None:
            return True
        distinct = self._number_text().drop_null().unique()
        if numbers := looks_numeric(distinct).sum():  # Among numbers, True is 1.
            numbers = looks_numeric(_truths_as_digits(distinct)).sum()
        return 2 * numbers >= len(distinct)

    def time(self) -> times.Time | None:
        """What the cells are, if all are dates or all are durations."""
        return times.time_in(self._time_text().drop_null().unique().to_pylist())

    def numbers(self, time: times.Time | None = None, origin: int = 0) -> Float32[np.ndarray, " rows"]:
        """Each value less the `origin`. A `time` is in seconds."""
        return self.doubles(time, origin).astype(np.float32)

    def doubles(self, time: times.Time | None = None, origin: int = 0) -> Float[np.ndarray, " rows"]:
        """`numbers`, before they are rounded to float32."""
        values = self._seconds(time) if time else self._bare_numbers
        if values is None:
            values = self._written_numbers()
        if self.missing and not time:
            codes = plain_numbers(pa.array([code.replace(",", ".") for code in self.missing]), ".")
            if pa.types.is_float32(self.table.columns[self.name].type):
                codes = codes.cast(pa.float32())  # -99.9 is another number in 32 bits.
            values = np.where(np.isin(values, _floats(codes)), np.nan, values)
        self.refuse(
            np.abs(values) > MAX_NUMBER,
            "is infinite or too large for a 32-bit float. Rescale the column, or empty the cell.",
        )
        if abs(origin) >= MAX_EXACT:  # Such as nanoseconds since 1970, which float64 would merge too.
            with suppress(pa.ArrowInvalid, OverflowError):
                whole = self._number_text().cast(pa.int64() if origin < 2**63 else pa.uint64())
                exact = pc.subtract(whole.cast(wide := pa.decimal128(20)), pa.scalar(origin, wide))
                return np.where(np.isnan(values), np.nan, _floats(exact))
        return values - float(origin) if origin else values

    def origin(self, time: times.Time | None = None) -> int:
        """The middle value, if float32 needs that taken off to tell the values apart. Otherwise 0."""
        values = self.doubles(time)
        if not np.any((np.abs(values - values.astype(np.float32)) > 0) | (np.abs(values) > LONG_NUMBER)):
            return 0
        distinct = _distinct(values)
        middle, kept = int(distinct[len(distinct) // 2]), distinct.astype(np.float32)
        if abs(middle) <= LONG_NUMBER and len(_distinct(kept)) >= MIN_KEPT * len(distinct):
            return 0
        if time or len(distinct) == 1:  # A detector must see the least change in what never varied.
            return middle
        return middle if len(_distinct(self.numbers(time, middle))) > len(_distinct(kept)) else 0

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
        near = {essence(level): index for level, index in exact.items()}

        def index(value: str) -> int:
            if value in exact:
                return exact[value]
            return near.get(essence(value), GAP if value.lower() in NUMBER_GAPS else UNKNOWN)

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
                f"is a formula's error. Correct it, or {self._mark_as_gap(error)}.",
            )
        return codes, ["" if value in missing else value for value in values]

    def text(self) -> pa.Array:
        return self.table.columns[self.name].cast(pa.string()).fill_null("")

    def refuse(self, faulty: Bool[np.ndarray, " rows"], problem: str) -> None:
        """Raise for the first faulty cell, if there is one."""
        if faulty.any():
            row = int(faulty.argmax())
            raise self.table.fault(row, self.name, f"{self.text()[row].as_py()[:60]!r} {problem}")

    @cached_property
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
        text = _truths_as_digits(self._number_text())
        values = _floats(plain_numbers(text, self.table.decimal))
        unread = np.isnan(values) & text.is_valid().to_numpy(zero_copy_only=False)
        if unread.any():
            self.refuse(unread, self._why_unread(text.slice(unread.argmax(), 1)))
        return values

    def _seconds(self, time: times.Time) -> Float[np.ndarray, " rows"]:
        encoded = self._time_text().dictionary_encode()
        amounts = np.append(times.seconds(encoded.dictionary.to_pylist(), time), np.nan)
        values = amounts[encoded.indices.fill_null(-1).to_numpy()]
        kind, example = ("duration", "2 days 09:30:00") if time == "duration" else ("date", "2024-02-01")
        self.refuse(
            np.isnan(values) & encoded.is_valid().to_numpy(zero_copy_only=False),
            f"is not clearly a {kind}, as the training rows had. Write it in the form {example}.",
        )
        return values

    def _why_unread(self, cell: pa.Array) -> str:
        if any(plain_numbers(cell, mark)[0].is_valid for mark in ".,"):
            remedy = either("Correct it, or set --decimal.", "Give it as a number.")
            if self.table.decimal is None:
                return f"can be read with a decimal point or a decimal comma. {remedy}"
            return f"lacks the file's decimal mark, {self.table.decimal!r}. {remedy}"
        categorical = either(f"--categorical '{self.name}'", f"categorical=[{self.name!r}]")
        return (
            f"is not a plain number. Correct it, or {self._mark_as_gap(cell[0].as_py()[:60])} if it marks a "
            f"gap, or use {categorical} if the column holds categories."
        )

    def _mark_as_gap(self, text: str) -> str:
        return either(f"use --missing '{self.name}={text}'", "replace it with None")

    def _time_text(self) -> pa.Array:
        return pc.if_else(pc.equal(cells := self._number_text(), "NaT"), None, cells)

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


def leave_out() -> str:
    return either("leave it out with --drop", "leave it out")


def essence(text: str) -> str:
    """What is left of a level however it is spelled. True is 1."""
    return TRUTHS.get(spelling := loose(text), spelling)


def _truths_as_digits(cells: pa.Array) -> pa.Array:
    places = pc.index_in(pc.ascii_lower(cells), pa.array(list(TRUTHS)))
    return pc.coalesce(pa.array(list(TRUTHS.values())).take(places), cells)


def _distinct(values: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " distinct"]:
    return np.unique(values[~np.isnan(values)])


def _floats(cells: pa.Array) -> Float[np.ndarray, " rows"]:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

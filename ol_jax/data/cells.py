"""Reading one column of a table as numbers, or as levels: the values of a category, a label or a group."""

import math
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

from ol_jax.data.names import listing, loose
from ol_jax.data.spelling import (
    BLANKS,
    ERRORS,
    GAPS,
    NUMBER_GAPS,
    STORED,
    TRUTHS,
    Time,
    Writing,
    are_choices,
    looks_numeric,
    plain_numbers,
    seconds,
    settled_mark,
    split_units,
    time_in,
    unit_key,
    without_gaps,
    writing_of,
)
from ol_jax.data.table import MAX_EXACT, Table, is_readable
from ol_jax.errors import InputError, either

MAX_NUMBER = float(np.finfo(np.float32).max)
LONG_NUMBER = 2**24
"""Above this, float32 no longer tells whole numbers apart."""
MIN_KEPT = 0.9
"""Of a column's distinct values, the share that should stay apart in float32."""
MANY_NUMBERS, FEW_UNITS = 20, 4
"""So many numbers with so few units are measurements, and not codes such as 2A."""
GAP = -2
UNKNOWN = -1
"""What `Column.indices` gives for an empty cell, and for a value outside the levels."""


@dataclass(frozen=True)
class Column:
    table: Table
    name: str
    missing: Collection[str] = ()
    """Further values that stand for a gap."""
    writing: Writing | None = None
    """As training settled it. With None, these cells settle it."""
    is_declared: bool = False
    """Whether the user says that it holds categories, so that a word for a gap is one of them."""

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
        distinct = self.filled().drop_null().unique()
        if len(self.table) >= MANY_NUMBERS and not self.table.is_decimal_given and are_choices(distinct):
            return False
        if numbers := looks_numeric(distinct).sum():  # Among numbers, True is 1.
            numbers = looks_numeric(_truths_as_digits(distinct)).sum()
        return 2 * numbers >= len(distinct)

    def has_units(self) -> bool:
        """Whether most cells are measurements with a unit, as in '5.4 mmol/L' and '12%'."""
        if self._bare_numbers is not None:
            return False
        numbers, units = split_units(distinct := self.filled().drop_null().unique())
        if 2 * units.null_count >= len(distinct):
            return False
        kinds = {unit_key(unit) for unit in units.drop_null().unique().to_pylist()}
        is_many = len(numbers.unique()) > MANY_NUMBERS
        if len(kinds) == 1 and (is_many or looks_numeric(numbers).all()):
            return True
        return (
            is_many
            and len(kinds) <= FEW_UNITS
            and not all(len(unit) == 1 and unit.isupper() for unit in kinds)
        )

    def settled(self) -> Writing:
        """How these training cells are written."""
        if not pa.types.is_string(self.table.columns[self.name].type):
            return Writing()
        cells, unit = self.filled().drop_null(), ""
        if self.has_units():
            cells, units = split_units(cells)
            unit = Counter(units.drop_null().to_pylist()).most_common(1)[0][0]
        cells = cells.unique()
        return writing_of(cells, self._mark(cells), unit)

    def time(self) -> Time | None:
        """What the cells are, if all are dates or all are durations."""
        return time_in(self._time_text().drop_null().unique().to_pylist())

    def numbers(self, time: Time | None = None, origin: int = 0) -> Float32[np.ndarray, " rows"]:
        """Each value less the `origin`. A `time` is in seconds."""
        return self.doubles(time, origin).astype(np.float32)

    def doubles(self, time: Time | None = None, origin: int = 0) -> Float[np.ndarray, " rows"]:
        """`numbers`, before they are rounded to float32."""
        values = self._seconds(time) if time else self._bare_numbers
        if values is None:
            values = self._written_numbers()
        if self.missing and not time:
            codes = plain_numbers(pa.array([code.replace(",", ".") for code in self.missing]), ".")
            if pa.types.is_float32(self.table.columns[self.name].type):
                codes = codes.cast(pa.float32())  # -99.9 is another number in 32 bits.
            values = np.where(np.isin(values, _floats(codes)), np.nan, values)
        if self.writing and self.writing.unit == "%":
            self.refuse(
                (np.abs(values) > 1) & ~np.asarray(pc.ends_with(self.text(), "%")),
                "has no percent sign, as the training rows had, and may not be a fraction. Add the sign.",
            )
        self.refuse(
            np.abs(values) > MAX_NUMBER,
            "is infinite or too large for a 32-bit float. Rescale the column, or empty the cell.",
        )
        if abs(origin) >= MAX_EXACT:  # Such as nanoseconds since 1970, which float64 would merge too.
            with suppress(pa.ArrowInvalid, OverflowError):
                whole = self.filled().cast(pa.int64() if origin < 0 else pa.uint64())
                exact = pc.subtract(whole.cast(wide := pa.decimal128(20)), pa.scalar(origin, wide))
                return np.where(np.isnan(values), np.nan, _floats(exact))
        return values - float(origin) if origin else values

    def origin(self, time: Time | None = None) -> int:
        """A round number, if float32 needs that taken off to tell the values apart. Otherwise 0."""
        values = self.doubles(time)
        if not np.any((np.abs(values - values.astype(np.float32)) > 0) | (np.abs(values) > LONG_NUMBER)):
            return 0
        distinct = _distinct(values)
        middle, kept = _round_middle(distinct), distinct.astype(np.float32)
        if abs(distinct[len(distinct) // 2]) <= LONG_NUMBER and len(_distinct(kept)) >= MIN_KEPT * len(
            distinct
        ):
            return 0
        if time or len(distinct) == 1:  # A detector must see the least change in what never varied.
            return middle
        return middle if len(_distinct(self.numbers(time, middle))) > len(_distinct(kept)) else 0

    def counts(self, with_gaps: bool = False) -> Counter[str]:
        """How often each level occurs."""
        codes, values = self.distinct()
        gaps = () if with_gaps else BLANKS if self.is_declared else NUMBER_GAPS if self.is_numeric() else GAPS
        counts: Counter[str] = Counter()
        for value, count in zip(values, np.bincount(codes).tolist(), strict=True):
            if value.lower() not in gaps:
                counts[value] += count
        return counts

    def indices(self, levels: Sequence[str]) -> Int[np.ndarray, " rows"]:
        """Each cell's place among `levels`, or `GAP`, or `UNKNOWN`."""
        exact = {text: index for index, text in enumerate(levels)}
        near = {essence(level(text, ",")): index for text, index in exact.items()}

        def index(value: str) -> int:
            if value in exact:
                return exact[value]
            return near.get(essence(level(value, ",")), GAP if value.lower() in NUMBER_GAPS else UNKNOWN)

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

    def filled(self) -> pa.Array:
        """The text, with null for whatever is a gap among numbers."""
        cells = without_gaps(self.text())
        return pc.if_else(pc.is_in(cells, pa.array(self.missing, pa.string())), None, cells)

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
        with suppress(pa.ArrowInvalid):
            values = _floats(text := self.filled())
            is_point = (self._known.decimal or self.table.decimal) == "." or not pc.any(
                pc.match_substring(text, ".")
            ).as_py()
            return values if is_point else None
        return None

    @property
    def _known(self) -> Writing:
        known = self.writing or Writing()
        return Writing(self.table.decimal, True, known.unit) if self.table.is_decimal_given else known

    def _mark(self, cells: pa.Array) -> str | None:
        return settled_mark(cells, self._known, self.table.decimal)

    def _written_numbers(self) -> Float[np.ndarray, " rows"]:
        text, unit = _truths_as_digits(self.filled()), (self.writing or self.settled()).unit
        if unit:
            text, units = split_units(text)
            others = [
                own for own in units.drop_null().unique().to_pylist() if unit_key(own) != unit_key(unit)
            ]
            self.refuse(
                np.asarray(pc.is_in(units, pa.array(others, pa.string()))),
                f"is not in this column's unit, {listing([unit])}. Convert it, or {self._as_categories()}.",
            )
        values = _floats(plain_numbers(text, self._mark(text)))
        unread = np.isnan(values) & np.asarray(text.is_valid())
        if unread.any():
            self.refuse(unread, self._why_unread(text.slice(unread.argmax(), 1)))
        return np.where(np.asarray(units.is_valid()), values / 100, values) if unit == "%" else values

    def _seconds(self, time: Time) -> Float[np.ndarray, " rows"]:
        encoded = self._time_text().dictionary_encode()
        amounts = np.append(seconds(encoded.dictionary.to_pylist(), time), np.nan)
        values = amounts[encoded.indices.fill_null(-1).to_numpy()]
        kind, example = ("duration", "2 days 09:30:00") if time == "duration" else ("date", "2024-02-01")
        self.refuse(
            np.isnan(values) & encoded.is_valid().to_numpy(zero_copy_only=False),
            f"is not clearly a {kind}, as the training rows had. Write it in the form {example}.",
        )
        return values

    def _why_unread(self, cell: pa.Array) -> str:
        if plain_numbers(cell, ".")[0].is_valid:
            remedy = either("Write all numbers alike, or set --decimal.", "Give it as a number.")
            return f"can be read with a decimal point or a decimal comma. {remedy}"
        return (
            f"is not a plain number. Correct it, or {self._mark_as_gap(cell[0].as_py()[:60])} if it marks a "
            f"gap, or {self._as_categories()}."
        )

    def _as_categories(self) -> str:
        flag = either(f"--categorical '{self.name}'", f"categorical=[{self.name!r}]")
        return f"use {flag} if the column holds categories"

    def _mark_as_gap(self, text: str) -> str:
        return either(f"use --missing '{self.name}={text}'", "replace it with None")

    def _time_text(self) -> pa.Array:
        return pc.if_else(pc.equal(cells := self.filled(), "NaT"), None, cells)


def level(text: str, decimal: str | None = ".") -> str:
    """A value as written, except that 1.0 is 1: a gap in a column is enough for tools to write it so."""
    if not re.fullmatch(rf"-?[0-9]+[.{decimal or ''}][0-9]+([eE][-+]?[0-9]{{1,2}})?", text):
        return text
    number = Decimal(text := text.replace(",", ".").removesuffix(STORED))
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


def _round_middle(distinct: Float[np.ndarray, " distinct"]) -> int:
    """Near the middle of these sorted values. A model stores it, so it must not be any row's own value."""
    low, middle, high = (distinct[len(distinct) * quarter // 4] for quarter in (1, 2, 3))
    step = 10 ** int(math.log10(max(min(middle - low, high - middle), 10, 20 * np.spacing(abs(middle)))))
    origin = int(middle) // step * step
    while float(origin) in distinct:
        origin -= step
    return origin


def _distinct(values: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " distinct"]:
    return np.unique(values[~np.isnan(values)])


def _floats(cells: pa.Array) -> Float[np.ndarray, " rows"]:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

"""Calls to the user's sources: what each asks for, what is kept of it, and what follows if it fails."""

import enum
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float32

from ol_jax.data.features import read_values
from ol_jax.data.schema import Schema
from ol_jax.errors import InputError, warn
from ol_jax.online.matching import Record, Unusable, matched

Fetch = Callable[[str, list[Any]], Any] | Mapping[str, Callable[[list[Any]], Any]]
"""A function of (name, ids), or for each name a function of the ids."""
Bought = MutableMapping[Any, dict[str, Any]]
"""Each id's fetched values, by feature."""
Outcome = dict[Hashable, list[Record]] | BaseException
"""Each id's rows in an answer, or what the call raised. Futures and tasks cannot carry every exception."""

SUSPECT, DOWN = 8, 64
"""After the first number of failures in a row, single ids are tried too. After the second of those, the
source is taken to be down, and its calls are no longer split."""
MIN_EMPTY = 3
ABSENT = "left out of the answer"


class Unavailable(enum.Enum):
    UNAVAILABLE = "unavailable"


UNAVAILABLE = Unavailable.UNAVAILABLE
"""The answer for a feature that cannot be had. It costs nothing, and is not asked for again."""


class FetchError(RuntimeError):
    """`fetch` failed, or gave what cannot be read. `bought` holds every value fetched until then."""

    def __init__(self, message: str, bought: Bought | None = None) -> None:
        super().__init__(message)
        self.bought = bought


class Call(NamedTuple):
    name: str
    ids: list[Hashable]
    bundled: tuple[str, ...] = ()
    """The features, if the name is a bundle's."""


class Fetcher:
    """Asks only for values that `bought` lacks, and stores each before anything can go wrong."""

    def __init__(
        self, fetch: Fetch, bought: Bought | None = None, batch_size: int | None = None, raises: bool = True
    ) -> None:
        """Unless it `raises`, a failure is noted among the `reasons`."""
        if batch_size is not None and batch_size < 1:
            raise InputError(f"A batch_size of {batch_size} fetches nothing. Give 1 or more.")
        self.bought: Bought = {} if bought is None else bought
        self.reasons: dict[Hashable, dict[str, str]] = defaultdict(dict)
        """For each id, why it got nothing from a source."""
        self.unserved: dict[str, set[Hashable]] = defaultdict(set)
        """For each source, those ids, and the ones for which a whole bundle was unavailable."""
        self.features: Collection[str] = ()
        """The model's, whose columns in an answer are not to be mistaken for its key."""
        self.fetch, self.raises, self._batch_size = fetch, raises, batch_size
        self._answers, self._filled = Counter[str](), set[str]()
        self._failures: dict[str, Counter[int]] = defaultdict(Counter)
        """For each source, the sizes of the calls that have failed since it last answered."""

    def __call__(self, name: str, ids: Sequence[Hashable]) -> list[Any]:
        """One feature's values, fetched here and now. Any failure raises."""
        for call in self.calls(name, ids):
            self.receive(call, self.outcome(call, self.function(call)))
        if absent := [id for id in ids if name not in self.bought.get(id, ())]:
            raise self.failure(f"fetch({name!r}, ...) left out id {absent[0]!r}. Give None for a gap.")
        return [self.bought[id][name] for id in ids]

    def calls(self, name: str, ids: Sequence[Hashable], bundled: tuple[str, ...] = ()) -> list[Call]:
        wanted = {*(bundled or [name])}
        lacking = [id for id in ids if not wanted <= self.bought.get(id, {}).keys()]
        size = self._batch_size or len(lacking) or 1
        return [Call(name, lacking[start : start + size], bundled) for start in range(0, len(lacking), size)]

    def function(self, call: Call) -> Callable[[], Any]:
        if isinstance(self.fetch, Mapping):
            if call.name not in self.fetch:
                raise InputError(f"fetch has no source for the feature {call.name!r}. Add one.")
            return partial(self.fetch[call.name], list(call.ids))
        return partial(self.fetch, call.name, list(call.ids))

    def outcome(self, call: Call, function: Callable[[], Any]) -> Outcome:
        """Safe in any thread. The answer is read here, since one that is lazy does its work only then."""
        try:
            if (answer := function()) is None or answer is UNAVAILABLE:
                answer = [answer] * len(call.ids)
            return matched(answer, call.ids, call.bundled or (call.name,), self.features)
        except BaseException as error:
            return error

    def receive(self, call: Call, outcome: Outcome) -> list[Call]:
        """Store what a call gave. If it failed, give its parts to try, lest one bad id spoil the rest."""
        if isinstance(outcome, KeyboardInterrupt | SystemExit):
            with self.keeping():
                raise outcome
        if isinstance(outcome, BaseException):
            if self.raises:
                raise self.failure(f"fetch({call.name!r}, ...) failed: {_cause(outcome)}.") from outcome
            if not (retries := [] if isinstance(outcome, Unusable) else self._retries(call)):
                self.note(call.name, call.ids, _cause(outcome))
            return retries
        merged = {id: _merged(rows) for id, rows in outcome.items()}
        records = {id: record for id, record in merged.items() if not isinstance(record, str)}
        self._failures[call.name].clear()
        self._answers[call.name] += len(records)
        for id, record in records.items():
            if call.bundled and all(value is UNAVAILABLE for value in record.values()):
                self.unserved[call.name].add(id)  # Another bundle may yet have some of these.
            else:  # Assigning anew lets a `shelve` store it.
                self.bought[id] = {**record, **self.bought.get(id, {})}
        if not all(pd.isna(value) is True for record in records.values() for value in record.values()):
            self._filled.add(call.name)
        self.note(call.name, [id for id in call.ids if not records.get(id)], ABSENT)
        for name in call.bundled:
            self.note(name, [id for id, record in records.items() if record and name not in record], ABSENT)
        for id, fault in merged.items():
            if isinstance(fault, str):
                if self.raises:
                    raise self.failure(f"fetch({call.name!r}, ...) failed for id {id!r}: {fault}.")
                self.note(call.name, [id], fault)
        return []

    def _retries(self, failed: Call) -> list[Call]:
        """Only single ids can tell a source that is down from one that lacks an id of every large call."""
        ids, half, sizes = failed.ids, len(failed.ids) // 2, self._failures[failed.name]
        sizes[len(ids)] += 1
        if not half or sizes[1] >= DOWN:
            return []
        after = half + (sizes.total() > SUSPECT)
        return [failed._replace(ids=own) for own in (ids[half:after], ids[:half], ids[after:]) if own]

    def cells(
        self, schema: Schema, feature: int, ids: Sequence[Hashable]
    ) -> tuple[Float32[np.ndarray, " ids"], Bool[np.ndarray, " ids"]]:
        """One feature's stored values as cells, and which are unavailable, absent or unreadable."""
        name, categories = schema.features[feature].name, schema.features[feature].categories
        values = [self.bought.get(id, {}).get(name, UNAVAILABLE) for id in ids]
        lacks = np.array([is_unavailable(value, categories) for value in values], bool)
        values = [None if lacking else value for value, lacking in zip(values, lacks.tolist(), strict=True)]
        try:
            with self.reading(Exception):  # A source may give any object at all.
                return read_values(schema, feature, values, f"fetch({name!r}, ...)"), lacks
        except FetchError:
            if self.raises:
                raise
        if len(ids) == 1:
            self.note(name, ids, f"{values[0]!r} cannot be read")
            return np.full(1, np.nan, np.float32), np.ones(1, bool)
        halves = (self.cells(schema, feature, own) for own in (ids[: len(ids) // 2], ids[len(ids) // 2 :]))
        cells, lacks = map(np.concatenate, zip(*halves, strict=True))
        return cells, lacks

    def note(self, name: str, ids: Sequence[Hashable], reason: str) -> None:
        for id in ids:
            self.reasons[id][name] = reason
        self.unserved[name].update(ids)

    def warn_of_empty_sources(self) -> None:
        for name, count in self._answers.items():
            if count >= MIN_EMPTY and name not in self._filled:
                warn(
                    f"The source of {name!r} gave None for all {count:,} ids, which is taken for an empty "
                    "result. If it has none to give, return ol_jax.UNAVAILABLE, which costs nothing."
                )

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Whatever ends the work carries `bought`, as a `FetchError` does."""
        try:
            yield
        except BaseException as error:
            vars(error)["bought"] = self.bought
            raise

    @contextmanager
    def reading(self, kind: type[Exception] = InputError) -> Iterator[None]:
        """A value that cannot be read must not cost the user those that can."""
        try:
            yield
        except kind as error:
            raise self.failure(f"{error} Correct the value in `bought`.") from error

    def failure(self, cause: str) -> FetchError:
        return FetchError(
            f"{cause} What was fetched is in this error's `bought`. To go on without paying for it again, "
            "call once more with bought=error.bought.",
            self.bought,
        )


def is_unavailable(value: Any, categories: tuple[str, ...] | None) -> bool:
    """The word counts too, unless it is one of the feature's own categories."""
    if isinstance(value, str):
        return value.strip().lower() == "unavailable" and value.strip() not in (categories or ())
    return value is UNAVAILABLE


def _is_same(first: Any, second: Any) -> bool:
    return (pd.isna(first) and pd.isna(second)) if pd.isna([first, second]).any() else first == second


def _merged(rows: Sequence[Record]) -> Record | str:
    """The values in one id's rows, or what is wrong with them."""
    record: Record = {}
    for name, value in (item for row in rows for item in row.items()):
        if isinstance(value, BaseException):  # As from `asyncio.gather(..., return_exceptions=True)`.
            return _cause(value)
        if pd.api.types.is_list_like(value):
            return f"its {name!r} is a {type(value).__name__}, not one value"
        if name in record and not _is_same(record[name], value):
            return f"it is in more than one row, with different values of {name!r}"
        record[name] = value
    return record


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")

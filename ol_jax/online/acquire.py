"""Buying for many live samples through the user's own function, a batch of ids at a time."""

from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from ol_jax.data.features import read_values
from ol_jax.data.schema import Schema
from ol_jax.errors import InputError
from ol_jax.inference.operating import OperatingPoint
from ol_jax.inference.trace import Trace
from ol_jax.online.case import is_unavailable
from ol_jax.online.session import Ledger, Session, advisor_of

Fetch = Callable[[str, list[Any]], Any]
"""Maps (feature, ids) to their values: a sequence in the same order, or a mapping from id."""
Bought = MutableMapping[Any, dict[str, Any]]
"""Each id's fetched values, by feature."""


class FetchError(RuntimeError):
    """`fetch` failed, or gave what cannot be read. `bought` holds every value fetched until then."""

    def __init__(self, message: str, bought: Bought | None = None) -> None:
        super().__init__(message)
        self.bought = bought


class Fetcher:
    """Calls `fetch` only for values that `bought` lacks, and stores each before anything can go wrong."""

    def __init__(self, fetch: Fetch, bought: Bought | None = None, batch_size: int | None = None) -> None:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"A batch_size of {batch_size} fetches nothing. Give 1 or more.")
        self.bought: Bought = {} if bought is None else bought
        self._fetch, self._batch_size = fetch, batch_size

    def __call__(self, name: str, ids: Sequence[Hashable]) -> list[Any]:
        lacking = [id for id in ids if name not in self.bought.get(id, ())]
        size = self._batch_size or len(lacking) or 1
        for start in range(0, len(lacking), size):
            self._buy(name, lacking[start : start + size])
        return [self.bought[id][name] for id in ids]

    def cells(self, schema: Schema, feature: int, ids: Sequence[Hashable]) -> list[float | None]:
        """One feature's values as cells, with None for those that are unavailable."""
        name, categories = schema.features[feature].name, schema.features[feature].categories
        values = self(name, ids)
        refused = [is_unavailable(value, categories) for value in values]
        readable = [None if no else value for value, no in zip(values, refused, strict=True)]
        with self.reading():
            cells = read_values(schema, feature, readable, f"fetch({name!r}, ...)")
        return [None if no else cell for cell, no in zip(cells, refused, strict=True)]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A value that cannot be read must not cost the user those that can."""
        try:
            yield
        except InputError as error:
            raise self.failure(f"{error} Correct the value in `bought`.") from error

    def failure(self, cause: str) -> FetchError:
        return FetchError(
            f"{cause} What was fetched is in this error's `bought`. To go on without paying for it again, "
            "call once more with bought=error.bought.",
            self.bought,
        )

    def _buy(self, name: str, ids: list[Hashable]) -> None:
        try:
            answer = self._fetch(name, list(ids))
            values = _by_id(answer, ids)
        except KeyboardInterrupt as interrupt:
            interrupt.bought = self.bought  # type: ignore[attr-defined]
            raise
        except Exception as error:
            raise self.failure(f"fetch({name!r}, ...) failed: {type(error).__name__}: {error}.") from error
        for id in ids:
            if id in values:  # Assigning anew lets a `shelve` store it.
                self.bought[id] = {**self.bought.get(id, {}), name: values[id]}
        if absent := [id for id in ids if id not in values]:
            raise self.failure(f"fetch({name!r}, ...) left out id {absent[0]!r}. Give None for a gap.")


def _by_id(answer: Any, ids: list[Hashable]) -> Mapping[Hashable, Any]:
    if isinstance(answer, pd.Series):
        positions = list(range(len(ids)))
        if not answer.index.is_unique or (
            answer.index.tolist() == positions != ids and {*ids} == {*positions}
        ):
            raise ValueError(
                "its Series could be read in two ways. Give a list in the order of ids, or a dict"
            )
        if answer.index.tolist() != positions:
            return dict(answer.items())
    if isinstance(answer, Mapping):
        return answer
    if isinstance(answer, str) or len(values := list(answer)) != len(ids):
        raise ValueError(f"it must give one value for each of the {len(ids)} ids")
    return dict(zip(ids, values, strict=True))


def acquire(point: OperatingPoint, ids: Sequence[Hashable], fetcher: Fetcher) -> Trace:
    """The trace of each of `ids`, which must differ."""
    model, constraints = point.model, point.constraints
    thresholds = point.threshold.for_rows(np.array([str(id) for id in ids]))
    ledgers = [Ledger(model.prices, model.settings, constraints.budget) for _ in ids]
    session = Session(ledgers, advisor_of(model, thresholds, constraints.confidence))
    session.run(
        lambda feature, positions: fetcher.cells(model.schema, feature, [ids[at] for at in positions])
    )
    return model.trace_of(session.purchases(), np.asarray(session.advice().probs))

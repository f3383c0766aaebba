"""Buying for many live samples through the user's own function, a batch of ids at a time."""

from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.values import read_values
from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace
from ol_jax.online.advisor import buy_in_waves, consult
from ol_jax.online.case import is_unavailable
from ol_jax.online.ledger import Ledger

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


def acquire(
    model: Model,
    ids: Sequence[Hashable],
    fetcher: Fetcher,
    budget: float | None,
    confidence: float | None,
    min_gain_per_cost: Float[np.ndarray, " ids"],
) -> Trace:
    """The trace of each of `ids`, which must differ."""
    schema, units = model.schema, model.prices.budget(budget)
    ledgers = [Ledger(model, units) for _ in ids]

    def supply(feature: int, positions: list[int]) -> None:
        name, categories = schema.features[feature].name, schema.features[feature].categories
        values = fetcher(name, [ids[position] for position in positions])
        refused = [is_unavailable(value, categories) for value in values]
        readable = [None if no else value for value, no in zip(values, refused, strict=True)]
        with fetcher.reading():
            cells = read_values(schema, feature, readable, f"fetch({name!r}, ...)")
        for position, cell, no in zip(positions, cells, refused, strict=True):
            ledgers[position].enter(feature, None if no else cell)

    buy_in_waves(model, ledgers, min_gain_per_cost, confidence, supply)
    probs = np.asarray(consult(model, ledgers, min_gain_per_cost, confidence).probs)
    purchases = np.full((len(ids), max(len(ledger.paid) for ledger in ledgers)), NO_ACTION)
    for row, ledger in zip(purchases, ledgers, strict=True):
        row[: len(ledger.paid)] = list(ledger.paid)
    cost = model.prices.money([ledger.spent for ledger in ledgers])
    return Trace(purchases, cost, probs, model.decide(probs))

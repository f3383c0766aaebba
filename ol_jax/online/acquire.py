"""Buying for many live samples from the user's sources. All samples take each step together."""

import asyncio
import inspect
import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, Self

import numpy as np
import pandas as pd

from ol_jax.data.features import read_values
from ol_jax.data.names import did_you_mean, listing
from ol_jax.errors import InputError, warn
from ol_jax.inference.operating import OperatingPoint
from ol_jax.inference.predictions import warn_if_far_out
from ol_jax.inference.trace import Trace
from ol_jax.io.frames import frame_of
from ol_jax.online.fetching import Call, Fetcher, FetchError, Outcome
from ol_jax.online.matching import Ids
from ol_jax.online.session import Index, session_for

# Threads for calls that may never return.


class Workers:
    """A pool of daemon threads. Python would wait at exit for those of a `ThreadPoolExecutor`.

    With a `count` of 0, a function runs in the thread that submits it.
    """

    def __init__(self, count: int) -> None:
        self._count, self._started = count, 0
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        """The `function` must not raise."""
        job = partial(_run, future := Future[Any](), partial(function, *arguments))
        if not self._count:
            job()
            return future
        self._jobs.put(job)
        if self._started < self._count:
            self._started += 1
            Thread(target=self._work, name="ol_jax source", daemon=True).start()
        return future

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _thread in range(self._started):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()


def _run(future: "Future[Any]", function: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        future.set_result(function())


# The loop that asks the sources.

WORKERS = 32
LATE = "the deadline passed"


class Acquisition:
    """One batch: the calls that each step needs, and their answers in the samples' accounts."""

    def __init__(
        self,
        point: OperatingPoint,
        ids: Sequence[Hashable],
        fetcher: Fetcher,
        by_bundle: bool = False,
        until: float = math.inf,
    ) -> None:
        """The `ids` must differ. `until` is the deadline, on the clock of `time.monotonic`."""
        self.model, self.ids, self.fetcher, self._until = point.model, ids, fetcher, until
        self._session = session_for(point, np.array([str(id) for id in ids]))
        self._ledger, self._prices, self._names = (
            self._session.ledger,
            point.model.prices,
            point.model.schema.names,
        )
        sources = fetcher.fetch if isinstance(fetcher.fetch, Mapping) else ()
        self._is_bundled = [
            terms.bundle is not None and (terms.bundle in sources or (by_bundle and not sources))
            for terms in self._prices.terms
        ]
        self._raised: BaseException | None = None
        fetcher.features = self._names
        for name in sources:
            self._check_name(name, "fetch")

    def tell(self, known: Any, unavailable: Any, renames: Mapping[str, str]) -> None:
        """Values that are at hand, and features or bundles that cannot be had: for all ids, or by id."""
        row_of = {id: row for row, id in enumerate(self.ids)}
        lacking: dict[str, Any] = {}
        if isinstance(unavailable, pd.Series):
            unavailable = unavailable.dropna().to_dict()
        if isinstance(unavailable, Mapping):
            if misplaced := (unavailable.keys() - row_of) & {*self._names, *self._prices.names}:
                raise InputError(f"unavailable has the key {min(misplaced)!r}. Give the names for each id.")
            for id, names in zip(Ids(self.ids).owners(unavailable), unavailable.values(), strict=True):
                for name in () if id is None else _listed(names):
                    lacking.setdefault(name, []).append(row_of[id])
        else:
            lacking = dict.fromkeys(_listed(unavailable), self._ledger.rows)
        for name, rows in lacking.items():
            if self._check_name(name, "unavailable") in self._names:
                self._ledger.enter(np.array(rows), self._names.index(name), np.nan, True)
            else:
                self._ledger.withdraw(np.array(rows), self._prices.names.index(name))
        for label, column in () if known is None else _by_feature(known, self.ids, self._names).items():
            if (name := renames.get(str(label), str(label))) not in self._names:
                raise InputError(f"known has {name!r}, which is no feature.{did_you_mean(name, self._names)}")
            feature = self._names.index(name)
            # A gap in a feature that has a price is yet to be bought. In a free one, it is just a gap.
            is_given = (
                column.notna().to_numpy()
                | (self._prices.on_host.full[self._prices.sellers[feature]] == 0).any()
            )
            rows = np.flatnonzero(is_given & np.array([value is not ... for value in column]))
            if len(rows):
                cells = read_values(self.model.schema, feature, column.iloc[rows].tolist(), "known")
                self._ledger.enter(rows, feature, cells)

    def run(self, workers: int | None) -> None:
        """With no `workers`, every call is made in this thread, where a deadline cannot cut one short."""
        fetcher = self.fetcher
        with Workers(workers or 0) as pool, self._running() as running:
            for calls in self._steps():
                while calls or running:
                    while calls and len(running) < (workers or 1):
                        call = calls.pop(0)
                        running[pool.submit(fetcher.outcome, call, fetcher.function(call))] = call
                    futures.wait(running, self._remaining, futures.FIRST_COMPLETED)
                    calls = self._receive(running, calls)

    async def run_async(self, workers: int) -> None:
        """The model's steps, and sources that are not coroutines, run in threads beside the event loop."""
        steps = self._steps()
        with Workers(workers) as pool, self._running() as running:
            while (calls := await asyncio.to_thread(next, steps, None)) is not None:
                while calls or running:
                    while calls and len(running) < workers:
                        call = calls.pop(0)
                        running[asyncio.create_task(self._awaited(call, pool))] = call
                    await asyncio.wait(running, timeout=self._remaining, return_when="FIRST_COMPLETED")
                    calls = self._receive(running, calls)

    async def _awaited(self, call: Call, pool: Workers) -> Outcome:
        """A plain function is called in a thread, and what it gives may yet have to be awaited."""
        function = self.fetcher.function(call)

        def begin() -> Any:
            try:
                answer = function()
            except BaseException as error:
                return error
            return answer if inspect.isawaitable(answer) else self.fetcher.outcome(call, lambda: answer)

        try:
            is_coroutine = inspect.iscoroutinefunction(function)
            begun = function() if is_coroutine else await asyncio.wrap_future(pool.submit(begin))
            if not inspect.isawaitable(begun):
                return begun
            answer = await begun
        except BaseException as error:  # Also a cancellation: if that was ours, nobody reads the outcome.
            return error
        return self.fetcher.outcome(call, lambda: answer)

    def trace(self) -> Trace:
        holdings = self._ledger.holdings(self._ledger.rows)
        warn_if_far_out(self.model, holdings.cells, holdings.known)
        return self.model.trace_knowing(holdings.cells, holdings.known, self._ledger.purchases())

    def errors(self) -> list[str | None]:
        """For each id, what did not come, and why."""
        reasons = (self.fetcher.reasons.get(id, {}) for id in self.ids)
        return ["; ".join(f"{name}: {reason}" for name, reason in own.items()) or None for own in reasons]

    def _steps(self) -> Iterator[list[Call]]:
        """The calls of each step. The caller has the fetcher receive them all before it asks for more."""
        self._check_sources()
        for _ in self._session.steps():
            wanted = [*self._wanted()]
            calls = [call for name, rows, action in wanted for call in self._calls(name, rows, action)]
            if is_late := self._remaining == 0:
                self._give_up(calls)
            else:
                yield calls
            if self._raised:
                return
            for name, rows, action in wanted:
                self._enter(name, rows, action)
            if is_late:
                self._ledger.settle()
                break
        self.fetcher.warn_of_empty_sources()
        if failed := [(id, own) for id, own in zip(self.ids, self.errors(), strict=True) if own]:
            warn(
                f"{len(failed):,} of {len(self.ids):,} rows did not get all that they asked for, and are "
                f"predicted without it. The column 'error' says why. For {failed[0][0]!r}: {failed[0][1]}."
            )

    def _wanted(self) -> Iterator[tuple[str, Index, int | None]]:
        """Each source that is due, with its samples and, if it is a bundle, its action."""
        ledger, due = self._ledger, self._ledger.due()
        is_open, alone = ledger.owned | (ledger.queue > 0), np.zeros_like(due)
        for action in np.flatnonzero(is_open.any(0)).tolist():
            columns = self._prices.columns[action]
            own = due[:, columns] & is_open[:, [action]]
            if not self._is_bundled[action]:
                alone[:, columns] |= own
            elif own.any():
                yield self._prices.names[action], np.flatnonzero(own.any(1)), action
        for feature in np.flatnonzero(alone.any(0)).tolist():
            yield self._names[feature], np.flatnonzero(alone[:, feature]), None

    def _calls(self, name: str, rows: Index, action: int | None) -> list[Call]:
        bundled = () if action is None else self._prices.actions[action]
        return self.fetcher.calls(name, [self.ids[row] for row in rows.tolist()], bundled)

    def _enter(self, name: str, rows: Index, action: int | None) -> None:
        ledger, schema = self._ledger, self.model.schema
        ids = [self.ids[row] for row in rows.tolist()]
        if action is None:
            feature = self._names.index(name)
            ledger.enter(rows, feature, *self.fetcher.cells(schema, feature, ids))
            return
        is_lost = np.array([id in self.fetcher.unserved[name] for id in ids])
        columns = self._prices.columns[action].tolist()
        read = [self.fetcher.cells(schema, feature, ids) for feature in columns]
        is_lost |= np.all([lacks for _, lacks in read], axis=0)
        ledger.withdraw(rows[is_lost], action)
        for feature, (cells, lacks) in zip(columns, read, strict=True):
            is_held = ledger.answered[rows, feature] & ~ledger.unavailable[rows, feature]
            cells, lacks = np.where(is_held, ledger.cells[rows, feature], cells), lacks & ~is_held
            ledger.enter(rows[~is_lost], feature, cells[~is_lost], lacks[~is_lost], action)

    @contextmanager
    def _running(self) -> Iterator[dict[Any, Call]]:
        """The calls that are out, by their futures. Those that are done are stored however the work ends."""
        running: dict[Any, Call] = {}
        try:
            yield running
        finally:
            self._receive(running, [])
            for future in running:
                future.cancel()
        if self._raised:
            raise self._raised

    def _receive(self, running: dict[Any, Call], waiting: list[Call]) -> list[Call]:
        """Take the calls that are done out of those `running`, and give those that are yet to be made.

        A failure that is to be raised waits for the calls that are out, whose answers are paid for.
        """
        for future in [future for future in running if future.done()]:
            outcome = asyncio.CancelledError() if future.cancelled() else future.result()
            try:
                waiting += self.fetcher.receive(running[future], outcome)
            except (FetchError, KeyboardInterrupt, SystemExit) as error:
                self._raised = (self._raised or error) if isinstance(error, FetchError) else error
            del running[future]
        if self._remaining != 0:
            return [] if self._raised else waiting
        for future in running:
            future.cancel()
        self._give_up([*waiting, *running.values()])
        running.clear()
        return []

    def _give_up(self, calls: Sequence[Call]) -> None:
        for call in calls:
            self.fetcher.note(call.name, call.ids, LATE)

    @property
    def _remaining(self) -> float | None:
        return None if self._until == math.inf else max(self._until - time.monotonic(), 0)

    def _check_name(self, name: str, argument: str) -> str:
        if name not in (names := (*self._names, *self._prices.names)):
            raise InputError(
                f"{argument} has {name!r}, which is no feature or bundle.{did_you_mean(name, names)}"
            )
        return name

    def _check_sources(self) -> None:
        if not isinstance(sources := self.fetcher.fetch, Mapping):
            return
        ledger, lacking = self._ledger, []
        for action, columns in enumerate(self._prices.columns):
            needed = columns[np.any(~ledger.answered[:, columns] & ~ledger.withdrawn[:, [action]], axis=0)]
            if not self._is_bundled[action] and any(self._names[at] not in sources for at in needed):
                lacking.append(self._prices.names[action])
        if lacking:
            raise InputError(
                f"fetch has no source for {listing(lacking)}. Add one, or use known= or unavailable=."
            )


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _by_feature(known: Any, ids: Sequence[Hashable], features: Sequence[str]) -> pd.DataFrame:
    """A row for each id, from a frame that they index, from each id's values, or from each feature's.

    A value that is not given is `...`.
    """
    if isinstance(known, Mapping) and known.keys() & {*ids}:
        names = dict.fromkeys((name for id in ids for name in dict(known.get(id, {}))), ...)
        return pd.DataFrame([names | dict(known.get(id, {})) for id in ids], dtype=object)
    if isinstance(known, Mapping):
        by_id = {name: own for name, own in known.items() if isinstance(own, Mapping | pd.Series)}
        ordered = {name: [own.get(id, ...) for id in ids] for name, own in by_id.items()}
        return pd.DataFrame({**known, **ordered}, range(len(ids)), dtype=object)
    if (frame := frame_of(known)) is not None:
        table = frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()
        is_counted = table.index.tolist() == [*range(len(ids))] and table.index.name is None
        if "id" in table and "id" not in features:
            table = table.set_index("id")
        elif is_counted and (table is not known or {*ids} != {*table.index}):
            return table
        table = table[~(table.index.duplicated() & table.duplicated())]
        if table.index.is_unique and table.index.isin(ids).any():
            places = table.index.get_indexer(pd.Index([*ids]))
            values = np.where(places[:, None] < 0, np.array(..., object), table.iloc[places].to_numpy(object))
            return pd.DataFrame(values, columns=table.columns, dtype=object)
    raise InputError(
        "known must be a dictionary of values by id, or a data frame with each id once, as its index or in "
        "a column 'id'."
    )

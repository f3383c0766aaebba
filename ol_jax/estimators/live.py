"""An estimator's methods for samples whose values are not in a table yet. `docs/live.md` describes them."""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from ol_jax.errors import InputError
from ol_jax.estimators.fitted import Fitted, for_batches, for_samples
from ol_jax.inference.predictions import as_frame, prediction_columns
from ol_jax.io.frames import Costs
from ol_jax.limits import NO_LIMITS
from ol_jax.online.acquire import WORKERS, Acquisition
from ol_jax.online.case import Case
from ol_jax.online.fetching import Bought, Fetch, Fetcher

Names = Iterable[str] | Mapping[Hashable, Iterable[str]]


class Live(Fitted):
    """The methods for samples whose values have to be fetched or measured."""

    @for_samples
    def start(
        self,
        known: Mapping[str, Any] | None = None,
        *,
        unavailable: Iterable[str] = (),
        id: Hashable | None = None,
        **limits: Any,
    ) -> Case:
        """Begin one sample whose values are yet to be measured.

        Args:
            known: values that are at hand, by feature. They cost nothing.
            unavailable: features or bundles that cannot be had.
            id: names the sample. With none, a mean cost errs on the low side.
            **limits: as for `trace`, but no total budget.

        Returns:
            The case, which asks for one feature after another.

        Example:
            >>> model.start(budget=5).next() in X.columns
            True
        """
        name = None if id is None else str(id)
        case = Case.at(self._point(**limits), name, self._classes.tolist(), self._served.past)
        case.tell({} if known is None else known, unavailable)
        return case

    def resume(self, saved: Path | str, *, costs: Costs = None) -> Case:
        """Go on with a case that was saved.

        Args:
            saved: the file that `Case.save` wrote, or the text of `Case.to_json`.
            costs: the prices that the case began with, if they were not the model's own.

        Returns:
            The case, with what it had bought, under the limits that it began with.

        Example:
            >>> case = model.start({"age": 54, "sex": "f"}, budget=5)
            >>> case.next() == model.resume(case.to_json()).next()
            True
        """
        model = self._served.point(NO_LIMITS, costs=self._new_prices(costs)).model
        is_json = isinstance(saved, str) and saved.lstrip().startswith("{")
        text, source = (str(saved), "The saved case") if is_json else (Path(saved).read_bytes(), str(saved))
        return Case.from_json(text, model, self._classes.tolist(), self._served.past, source)

    @for_batches
    def acquire(
        self,
        ids: Iterable[Hashable],
        fetch: Fetch,
        *,
        by_bundle: bool = False,
        known: Any = None,
        unavailable: Names = (),
        bought: Bought | None = None,
        batch_size: int | None = None,
        workers: int | None = None,
        deadline: float | None = None,
        errors: Literal["raise", "report"] | None = None,
        **limits: Any,
    ) -> pd.DataFrame:
        """As `trace`, with just the cells that are bought being fetched, each once.

        Args:
            ids: the samples.
            fetch: for each bundle or feature, a function that gives its values for some ids. Or one function
                of (name, ids), which is asked for each feature or, with `by_bundle`, for each bundle.
            known: values that cost nothing: a data frame that the ids index, or a dictionary by id.
            unavailable: features or bundles that cannot be had: for all ids, or by id.
            bought: stores every value fetched. None that is there is fetched again.
            batch_size: the most ids for one call.
            workers: how many calls may run at once, in threads; 1 makes them in this one. Default: 32,
                but 1 for a function that is asked for each feature.
            deadline: seconds from now. Then every row is predicted from what it has. A call in this thread
                is left to finish.
            errors: whether a call that fails should "raise" a `FetchError`, or "report" its rows in the
                column `error` and go on. Default: to report, unless one function is asked for each feature.
            **limits: as for `trace`.

        Returns:
            The columns of `trace`, by id. Where failures are reported, also `error`.

        Example:
            >>> answers = model.acquire(X_new.index, lambda name, ids: X_new.loc[ids, name], budget=5)
            >>> float(answers.cost.max())
            1.0
        """
        is_plain = callable(fetch) and not by_bundle
        fetcher = Fetcher(fetch, bought, batch_size, _raises(errors, is_plain))
        job, answers = self._acquisition(ids, fetcher, by_bundle, known, unavailable, deadline, limits)
        in_turn = workers == 1 or (workers is None and is_plain)
        with fetcher.keeping():
            job.run(None if in_turn else _checked(workers))
            return answers()

    @for_batches
    async def acquire_async(
        self,
        ids: Iterable[Hashable],
        fetch: Fetch,
        *,
        by_bundle: bool = False,
        known: Any = None,
        unavailable: Names = (),
        bought: Bought | None = None,
        batch_size: int | None = None,
        workers: int | None = None,
        deadline: float | None = None,
        errors: Literal["raise", "report"] | None = None,
        **limits: Any,
    ) -> pd.DataFrame:
        """`acquire`, for sources that may be coroutines. By default, calls run at once and report."""
        fetcher = Fetcher(fetch, bought, batch_size, _raises(errors, False))
        job, answers = self._acquisition(ids, fetcher, by_bundle, known, unavailable, deadline, limits)
        with fetcher.keeping():
            await job.run_async(_checked(workers))
            return answers()

    def _acquisition(
        self,
        given: Iterable[Hashable],
        fetcher: Fetcher,
        by_bundle: bool,
        known: Any,
        unavailable: Names,
        deadline: float | None,
        limits: Mapping[str, Any],
    ) -> tuple[Acquisition, Callable[[], pd.DataFrame]]:
        """The job, and what gives its table. A repeated id is one sample, on the least of its budgets."""
        if isinstance(given, str):
            raise InputError(f"The ids are one string, {given!r}. Give a list of them.")
        if deadline is not None and not (isinstance(deadline, Real) and deadline >= 0):
            raise InputError(f"A deadline of {deadline} cannot be kept. Give the seconds from now.")
        until, given = time.monotonic() + (math.inf if deadline is None else deadline), list(given)
        if not (row_of := {id: row for row, id in enumerate(dict.fromkeys(given))}):
            raise InputError("There are no ids to predict.")
        ids, rows = list(row_of), [row_of[id] for id in given]
        point = self._point(given, **limits)
        if point.budgets is not None:
            point.model.prices.budgets(point.budgets, len(given))
            point = replace(point, budgets=pd.Series(point.budgets).groupby(np.array(rows)).min().to_numpy())
        job = Acquisition(point, ids, fetcher, by_bundle, until)
        job.tell(known, unavailable, self._renames)

        def answers() -> pd.DataFrame:
            frame = as_frame(prediction_columns(point.model, job.trace(), self._classes), ids)
            if fetcher.reasons or not fetcher.raises:
                frame["error"] = pd.Series(job.errors(), frame.index, object)
            return frame.iloc[rows]

        return job, answers


def _raises(errors: str | None, default: bool) -> bool:
    if errors not in (None, "raise", "report"):
        raise InputError(f"errors is {errors!r}. Choose 'raise' or 'report'.")
    return default if errors is None else errors == "raise"


def _checked(workers: int | None) -> int:
    if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
        raise InputError(f"{workers!r} workers can fetch nothing. Give 1 or more.")
    return workers or WORKERS

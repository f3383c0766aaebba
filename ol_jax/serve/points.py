"""From the limits of a request to an operating point, without keeping other requests waiting."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple

from fastapi import HTTPException

from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.inference.operating import OperatingPoint
from ol_jax.limits import Limits
from ol_jax.serve.logs import collected_warnings

MAX_KEPT, MAX_SOUGHT = 32, 8
"""How many points are remembered, and how many may wait to be found."""

Find = Callable[[Model, Limits], OperatingPoint]


class Found(NamedTuple):
    point: OperatingPoint | None
    messages: list[str]
    """Warnings about the point, or why there is none. A stored exception would keep its requests alive."""


class Points:
    """A mean cost, a guarantee or error costs take a search, which runs in a thread and is remembered."""

    def __init__(self, model: Model, defaults: Limits, find: Find) -> None:
        self._model, self._defaults, self._find = model, defaults, find
        # Requests that differ only in their budget then have the same model, and can share a batch.
        self._under = lru_cache(MAX_KEPT)(model.under)
        self._searches: dict[str, asyncio.Future[Found]] = {}
        self._searcher = ThreadPoolExecutor(1, "ol_jax points")
        self._default = self._search(defaults)
        _, self.warnings = _accepted(self._default)

    async def under(self, given: dict[str, Any]) -> tuple[OperatingPoint, list[str]]:
        """The point for these limits and the defaults of the others, with any warnings about it."""
        if (
            limits := Limits(**self._defaults.given() | given) if given else self._defaults
        ) == self._defaults:
            return _accepted(self._default)
        self._model.prices.budget(limits.budget)
        model = self._under(limits.stopping)
        if limits.mean_cost is None and not limits.guarantees and model.own_error_costs is None:
            return OperatingPoint(model, limits), []
        key = repr(limits)
        self._searches[key] = search = self._searches.pop(key, None) or self._begin(limits)
        if len(self._searches) > MAX_KEPT:
            del self._searches[next(old for old, own in self._searches.items() if own.done())]
        try:
            found = await asyncio.shield(search)
        except Exception:  # A fault, such as a lack of memory, may not recur.
            self._searches.pop(key, None)
            raise
        return _accepted(found)

    def _begin(self, limits: Limits) -> asyncio.Future[Found]:
        if sum(not own.done() for own in self._searches.values()) >= MAX_SOUGHT:
            cause = "Too many new mean costs or guarantees are being worked out. Try again shortly."
            raise HTTPException(429, cause, {"Retry-After": "5"})
        return asyncio.get_running_loop().run_in_executor(self._searcher, self._search, limits)

    def _search(self, limits: Limits) -> Found:
        try:
            with collected_warnings() as warnings:
                self._model.prices.budget(limits.budget)
                return Found(self._find(self._under(limits.stopping), limits), warnings)
        except InputError as error:
            return Found(None, [str(error)])


def _accepted(found: Found) -> tuple[OperatingPoint, list[str]]:
    if found.point is None:
        raise InputError(*found.messages)
    return found.point, found.messages

"""Threads for calls that may never return."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, Self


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

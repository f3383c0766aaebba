"""Running tasks side by side: on a CPU in a process for each core, and on an accelerator in threads.

A small network cannot keep two cores busy, and threads would wait for each other whenever they trace.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any, Self

import jax

from ol_jax.cache import use_compilation_cache
from ol_jax.training.devices import usable_cores

MAX_WORKERS = 8

stop: Any = threading.Event()
"""Once it is set, a run saves a checkpoint and ends."""


class Workers(ExitStack):
    def __enter__(self) -> Self:
        self._count, self._stop = min(usable_cores(), MAX_WORKERS), stop
        self._idle: SimpleQueue[ProcessPoolExecutor | None] = SimpleQueue()
        stop.clear()
        if not (self._count > 1 and sys.platform == "linux" and jax.default_backend() == "cpu"):
            for _ in range(self._count):
                self._idle.put(None)
            return self
        context, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))
        self._stop = context.Event()
        for number in range(self._count):
            own = cores[number :: self._count], self._stop
            self._idle.put(self.enter_context(ProcessPoolExecutor(1, context, _set_up, own)))
        return self

    def run_all(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Each task does its heavy part through `call`."""
        with ThreadPoolExecutor(self._count) as pool:
            try:
                for future in [pool.submit(task) for task in tasks]:
                    future.result()
            except BaseException:
                self._stop.set()
                pool.shutdown(cancel_futures=True)
                raise

    def call(self, function: Callable[..., None], *arguments: Any) -> None:
        process = self._idle.get()
        try:
            return process.submit(function, *arguments).result() if process else function(*arguments)
        finally:
            self._idle.put(process)


def _set_up(cores: list[int], shared_stop: Any) -> None:
    global stop
    stop = shared_stop
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, through `stop`.
    if sys.platform == "linux":
        os.sched_setaffinity(0, cores)
    use_compilation_cache()
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """It holds the locks, so a worker must not outlive it."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)

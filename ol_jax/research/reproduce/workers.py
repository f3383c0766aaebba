"""Running tasks in parallel: on a CPU in a process for each core, and on an accelerator in threads.

A small network cannot keep two cores busy, and threads would wait for each other whenever they trace.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import jax

from ol_jax.cache import use_compilation_cache
from ol_jax.core.backend import usable_cores

MAX_WORKERS = 8

stop: Any = threading.Event()
"""Once it is set, a run saves a checkpoint and ends."""


def run_stages(*stages: Sequence[Callable[[Executor], None]]) -> None:
    """Run each stage's tasks in threads. A task submits its heavy part to the executor that it is given."""
    count = min(usable_cores(), MAX_WORKERS)
    if count > 1 and sys.platform == "linux" and jax.default_backend() == "cpu":
        context, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))
        event, core_sets = context.Event(), context.SimpleQueue()
        for number in range(count):
            core_sets.put(cores[number::count])
        workers: Executor = ProcessPoolExecutor(count, context, _start_worker, (core_sets, event))
    else:
        event, workers = stop, ThreadPoolExecutor(count)
    event.clear()
    with workers, ThreadPoolExecutor(count) as threads:
        try:
            for tasks in stages:
                list(threads.map(lambda task: task(workers), tasks))
        except BaseException:
            event.set()
            threads.shutdown(cancel_futures=True)
            raise


def _start_worker(core_sets: Any, event: Any) -> None:
    def exit_with_parent() -> None:
        """The parent holds the locks, so a worker must not outlive it."""
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    global stop
    stop = event
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, through `stop`.
    if sys.platform == "linux":
        os.sched_setaffinity(0, core_sets.get())
    use_compilation_cache()
    threading.Thread(target=exit_with_parent, daemon=True).start()

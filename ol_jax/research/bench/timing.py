"""Timing calls, with compiling apart."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

SHORTEST_REPEAT_S = 0.05
"""A quicker call is made several times in each repeat, so that the last wait counts for little."""


@dataclass(frozen=True)
class Rate:
    """Units of work a second, over the repeats."""

    median: float
    low: float
    high: float
    repeats: int
    size: int
    """The units of work in one call."""
    compile_s: float
    memory_mb: float | None = None
    """The most that this program alone holds, where that is known."""


def measure(
    call: Callable[[], Any], size: int, repeats: int, wait: Callable[[Any], Any] = jax.block_until_ready
) -> Rate:
    """One call compiles and one warms up. Compiling is taken as the first call's excess over the median."""

    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / calls

    first, warm = seconds(1), seconds(1)
    rates = [size / seconds(math.ceil(SHORTEST_REPEAT_S / warm)) for _ in range(repeats)]
    median = statistics.median(rates)
    return Rate(median, min(rates), max(rates), repeats, size, max(first - size / median, 0.0))


def measure_program(jitted: Any, arguments: tuple[Any, ...], size: int, repeats: int) -> Rate:
    """Compile a new function ahead of time, which gives the exact time that takes, and its memory."""
    start = time.perf_counter()
    program = jitted.lower(*arguments).compile()
    compile_s = time.perf_counter() - start
    used: Any = program.memory_analysis()
    memory = used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes
    rate = measure(partial(program, *arguments), size, repeats)
    return replace(rate, compile_s=compile_s, memory_mb=memory / 1e6)


def best(rates: list[Rate]) -> Rate:
    return max(rates, key=lambda rate: rate.median)


@contextmanager
def without_compilation_cache() -> Iterator[None]:
    """A program loaded from disk would pass for one compiled in no time."""

    def enable(enabled: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", enabled)
        compilation_cache.reset_cache()  # JAX reads the setting only once.

    before = jax.config.values["jax_enable_compilation_cache"]
    enable(False)
    try:
        yield
    finally:
        enable(before)

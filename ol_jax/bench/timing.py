"""Timing calls, and naming what they ran on."""

import os
import platform
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax


def median_seconds(call: Callable[[], Any], repeats: int) -> float:
    """The first call compiles, and is not counted."""

    def seconds() -> float:
        start = time.perf_counter()
        jax.block_until_ready(call())
        return time.perf_counter() - start

    seconds()
    return statistics.median(seconds() for _ in range(repeats))


def device() -> str:
    first = jax.devices()[0]
    hardware = (
        f"{os.cpu_count()} {platform.machine()} cores" if first.platform == "cpu" else first.device_kind
    )
    return f"{hardware}, JAX {jax.__version__}"

"""What every benchmark measures with: timed calls, counted operations, and the machine's limits."""

import math
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.compilation_cache import compilation_cache
from jax.extend.core import jaxprs_in_params

from ol_jax.core import backend
from ol_jax.core.backend import usable_cores
from ol_jax.methods.opportunistic.certainty import kept_units
from ol_jax.methods.opportunistic.recipes import PaperNet

# What a benchmark ran on, and that machine's limits.

PACKAGES = ("ol-jax", "jax", "jaxlib", "flax", "optax", "numpy", "torch")


@dataclass(frozen=True)
class Machine:
    processor: str
    cores: int
    """Those that this process may use."""
    device: str
    devices: int
    runtime: str
    system: str
    xla_flags: str
    versions: dict[str, str]

    def __str__(self) -> str:
        devices = "" if (self.device, self.devices) == ("cpu", 1) else f"{self.devices} x {self.device}; "
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        return f"{devices}{self.cores} x {self.processor}; {versions}"


def machine() -> Machine:
    first, versions = jax.devices()[0], {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return Machine(
        processor=_processor(),
        cores=usable_cores(),
        device=first.device_kind,
        devices=jax.device_count(),
        runtime=" ".join(first.client.platform_version.split()),
        system=f"{platform.system()} {platform.machine()}",
        xla_flags=os.environ.get("XLA_FLAGS", ""),
        versions=versions,
    )


def device() -> str:
    here = machine()
    return f"{f'{here.cores} x {here.processor}' if on_cpu() else here.device}, JAX {jax.__version__}"


def on_cpu() -> bool:
    return backend.platform() == "cpu"


def matmul_sides() -> tuple[int, ...]:
    return (1024, 2048) if on_cpu() else (4096, 8192)


@cache
def peak_flops_per_s(precision: str) -> float:
    """One device's best repeat on large square products. They are random, since zeros draw less power."""

    def rate(side: int) -> float:
        square = jax.random.normal(jax.random.key(0), (side, side), jnp.dtype(precision))
        product = partial(jnp.dot, precision="highest" if precision == "float32" else "default")
        return measure_program(jax.jit(product), (square, square.T), 2 * side**3, 3).high

    return max(map(rate, matmul_sides()))


def peak_memory_mb() -> float | None:
    """The most that this process has held so far: on its fullest accelerator, or else in all."""
    if not on_cpu():
        peaks = [(each.memory_stats() or {}).get("peak_bytes_in_use", 0) for each in jax.local_devices()]
        return max(peaks) / 1e6 or None
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _processor() -> str:
    """A virtual machine may give only the brand, which the family and model then pin down."""
    with suppress(OSError, KeyError):
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        facts = {key.strip(): value.strip() for key, _, value in lines}
        return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
    return platform.processor() or platform.machine()


# Timing calls, with compiling apart.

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


# The products that the method needs, at two operations a weight. Dropped units and padding are left out.

DROPOUT = 0.5


def certainty_flops(net: PaperNet, samples: int) -> float:
    """For one state: the first layer once, and the kept units of the others for each sample."""
    return _dense([net.features, net.p_widths[0]]) + samples * _narrowed(net)


def training_flops(net: PaperNet, samples: int, replayed_rows: float) -> float:
    """For one transition: a pass to act, a certainty, and three passes for each replayed row."""
    joined = [net.features, *(p + q for p, q in zip(net.p_widths, net.q_widths, strict=True))]
    q = sum(_dense(layer) for layer in zip(joined[:-1], net.q_widths, strict=True))
    both = _dense([net.features, *net.p_widths, net.classes]) + q
    return both + _dense([joined[-1], net.features]) + samples * _narrowed(net) + 3 * replayed_rows * both


def traced_flops(jaxpr: Any) -> float:
    """The products of a traced program. A loop that ends on a condition is counted once."""
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * depth * equation.outvars[0].aval.size
        inner = sum(map(traced_flops, jaxprs_in_params(equation.params)))
        total += inner * equation.params.get("length", 1)
    return total


def _narrowed(net: PaperNet) -> float:
    return _dense([*(kept_units(width, DROPOUT) for width in net.p_widths), net.classes])


def _dense(widths: Sequence[int]) -> float:
    return sum(2 * fan_in * fan_out for fan_in, fan_out in pairwise(widths))

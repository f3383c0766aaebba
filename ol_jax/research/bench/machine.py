"""What a benchmark ran on, and that machine's limits."""

import os
import platform
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from pathlib import Path

import jax
import jax.numpy as jnp

from ol_jax.core import backend
from ol_jax.core.backend import usable_cores
from ol_jax.research.bench.timing import measure_program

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

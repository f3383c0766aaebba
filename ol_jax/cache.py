"""Keeping compiled programs between processes, and not too many within one."""

import gc
import hashlib
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 2 * 10**8
"""JAX looks through the whole cache for each program that it adds, so a larger one would slow compiling."""
MAPS_SHARE = 0.6
"""This leaves room for the largest fit."""
FOLDER, LEAST_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
ENABLED, MAX_SIZE = "jax_enable_compilation_cache", "jax_compilation_cache_max_size"
JAX_DEFAULTS = {FOLDER: None, LEAST_SECONDS: 1.0, MAX_SIZE: -1}


def use_compilation_cache() -> None:
    """Turn on JAX's persistent cache, in the user's cache folder, unless JAX has been told of another.

    The `ol-jax` command does this. From Python, call it before anything is compiled. What you have set
    for the cache, in the environment or with `jax.config`, stands. JAX keeps it under 200 MB.
    """
    if _is_set(FOLDER) or _is_turned_off():
        return
    try:
        folder = (
            Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            / "ol_jax"
            / f"programs-{_processor()}"
        )
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # With no home to write to, everything works, only more slowly.
        return
    if not os.access(folder, os.W_OK):
        return
    for name, value in {FOLDER: str(folder), LEAST_SECONDS: 0.0, MAX_SIZE: MAX_BYTES}.items():
        if not _is_set(name):
            os.environ[name.upper()] = str(value)  # Importing JAX would slow `--help`.
            if "jax" in sys.modules:
                sys.modules["jax"].config.update(name, value)


def _is_set(name: str) -> bool:
    values = sys.modules["jax"].config.values if "jax" in sys.modules else JAX_DEFAULTS
    return name.upper() in os.environ or values[name] != JAX_DEFAULTS[name]


def _is_turned_off() -> bool:
    if "jax" in sys.modules:
        return not sys.modules["jax"].config.values[ENABLED]
    return os.environ.get(ENABLED.upper(), "").lower() in ("0", "f", "false", "n", "no", "off")


def free_programs() -> None:
    """Forget compiled programs if they have taken most of the memory maps that Linux allows a process.

    On a CPU each kernel holds a few maps for as long as JAX keeps its program. At `vm.max_map_count`, which
    some hundred fits reach, the next compilation would crash the process.
    """
    with suppress(OSError):
        allowed = int(Path("/proc/sys/vm/max_map_count").read_text())
        if Path("/proc/self/maps").read_bytes().count(b"\n") > MAPS_SHARE * allowed:
            sys.modules["jax"].clear_caches()
            gc.collect()


def _processor() -> str:
    """Machines that share a home folder must not share code for instructions that only some have."""
    features = platform.machine()
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        features += next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return hashlib.sha256(features.encode()).hexdigest()[:12]

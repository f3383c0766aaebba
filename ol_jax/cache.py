"""Keeping compiled programs between processes."""

import hashlib
import os
import platform
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 2 * 10**9
CHECKED = "checked"
FOLDER, LEAST_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
ENABLED, MAX_SIZE = "jax_enable_compilation_cache", "jax_compilation_cache_max_size"
JAX_DEFAULTS = {FOLDER: None, LEAST_SECONDS: 1.0, MAX_SIZE: -1}


def use_compilation_cache() -> None:
    """Turn on JAX's persistent cache, in the user's cache folder, unless JAX has been told of another.

    The `ol-jax` command does this. From Python, call it before anything is compiled. What you have set
    for the cache, in the environment or with `jax.config`, stands.
    """
    if _is_set(FOLDER) or _is_turned_off():
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ol_jax" / _processor()
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # With no home to write to, everything works, only more slowly.
        return
    if not os.access(folder, os.W_OK):
        return
    if not _is_set(MAX_SIZE):
        _prune(folder)
    _drop_cut_entries(folder)
    for name, value in {FOLDER: str(folder), LEAST_SECONDS: 0.0}.items():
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


def _prune(folder: Path) -> None:
    """JAX's own limit leaves out XLA's autotuning results, and fails for good after an ill-timed kill."""
    with suppress(OSError):  # Another process may be pruning too.
        entries = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
        total = 0
        for path in sorted(entries, key=lambda path: -entries[path].st_atime):
            total += entries[path].st_size
            if total > MAX_BYTES or not entries[path].st_size:
                path.unlink()


def _drop_cut_entries(folder: Path) -> None:
    """JAX writes an entry in place, and never replaces one that a kill or a full disk cut short."""
    stamp = folder / CHECKED
    with suppress(OSError):
        since, now = stamp.stat().st_mtime if stamp.exists() else 0, time.time()
        for path in folder.glob("*-cache"):
            if path.stat().st_mtime >= since and not _is_whole(path.read_bytes()):
                path.unlink()
        stamp.write_text("Older entries are whole.")
        os.utime(stamp, (now, now - 2))  # Some file systems keep times coarsely.


def _is_whole(entry: bytes) -> bool:
    """JAX compresses with Zstandard where that is installed, and otherwise with zlib."""
    with suppress(OSError, zlib.error):
        if not entry.startswith(b"\x28\xb5\x2f\xfd"):
            return bool(zlib.decompress(entry))
        import pyarrow as pa

        return bool(pa.CompressedInputStream(pa.BufferReader(entry), "zstd").read())
    return False


def _processor() -> str:
    """Machines that share a home folder must not share code for instructions that only some have."""
    features = platform.machine()
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        features += next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return hashlib.sha256(features.encode()).hexdigest()[:12]

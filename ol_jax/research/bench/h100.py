"""Compiling for an NVIDIA H100 on a machine that may have none, and reading what came out."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from ol_jax.errors import InputError

NAME = "NVIDIA H100 80GB HBM3"
CARD = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 85_049_802_752,
    "memory_bandwidth": 3_352_320_000_000,
}
"""The SXM card, in the fields of XLA's `GpuDeviceInfoProto`."""
LAUNCHES = ("fusion", "custom-call", "sort", "copy", "copy-start")
NO_COMPILER = "Compiling for a GPU needs JAX's CUDA plugin and ptxas. In a clone: pip install '.[compile]'."

_HEADER = re.compile(r"(ENTRY )?%?([\w.\-]+) .*\{$")
_OPCODE = re.compile(r" = .*? ([a-z\-]+)\(")


class Loop(NamedTuple):
    scope: str
    """The path of `jax.named_scope`s and transformations that it was traced under."""
    trips: int | None
    kernels: int
    """In one trip, with those of any inner loops."""


@dataclass(frozen=True)
class Launches:
    kernels: int
    """A loop that ends on a condition is counted once."""
    loops: list[Loop]


@dataclass(frozen=True)
class Registers:
    registers: int
    """Of each thread, which has 255."""
    spilled_bytes: int


@cache
def device() -> Any:
    """It compiles, and runs nothing."""
    card = " ".join(f"{field}: {value}" for field, value in CARD.items())
    libraries = "runtime_version { major: 12 minor: 9 } dnn_version_info { major: 9 minor: 22 }"
    config = (
        f'platform_name: "CUDA" device_description_str: "{NAME}" {libraries} gpu_device_info {{ {card} }}'
    )
    try:
        return topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1").devices[0]
    except (NotImplementedError, RuntimeError) as error:
        raise InputError(NO_COMPILER) from error


def shapes(*arguments: Any) -> Any:
    """Stand-ins for `arguments` that lie on the H100."""
    sharding = jax.sharding.SingleDeviceSharding(device())
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(
            leaf.shape, leaf.dtype, sharding=sharding, weak_type=leaf.weak_type
        ),
        jax.eval_shape(lambda *given: given, *arguments),
    )


def compiled(traced: jax.stages.Traced, **options: Any) -> jax.stages.Compiled:
    """Autotuning needs the card. With one, XLA may choose other kernels for the products."""
    return traced.lower().compile({"xla_gpu_autotune_level": "0", **options})


def launches(program: jax.stages.Compiled) -> Launches:
    """Counts the kernels in the text of a compiled program."""
    computations: dict[str, list[str]] = defaultdict(list)
    name = ""
    for line in (program.as_text() or "").splitlines():
        if header := _HEADER.match(line):
            name = "ENTRY" if header[1] else header[2]
        else:
            computations[name].append(line)
    loops: list[Loop] = []

    def count(line: str) -> int:
        opcode = _found(_OPCODE, line)
        if opcode not in ("while", "call"):
            return opcode in LAUNCHES
        kernels = sum(map(count, computations[_found(r"(?:body|to_apply)=%?([\w.\-]+)", line)]))
        trips = int(_found(r'"known_trip_count":\{"n":"(\d+)"', line) or 0) or None
        if opcode == "while":
            loops.append(Loop(_found(r'op_name="([^"]*)"', line), trips, kernels))
        return kernels * (trips or 1)

    return Launches(sum(map(count, computations["ENTRY"])), loops)


def registers(traced: jax.stages.Traced, kernel: str) -> Registers:
    """What NVIDIA's assembler makes of the Pallas kernel with this name."""
    with tempfile.TemporaryDirectory() as folder:
        compiled(traced, xla_dump_to=folder)
        ptx = next(path for path in Path(folder).rglob("*.ptx") if f".entry {kernel}" in path.read_text())
        command = [_ptxas(), "--verbose", "--gpu-name=sm_90a", "--output-file", f"{folder}/cubin", str(ptx)]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    own = said[said.index(f"Function properties for {kernel}") :]
    return Registers(int(_found(r"Used (\d+) registers", own)), int(_found(r"(\d+) bytes spill stores", own)))


def _ptxas() -> str:
    in_wheels = (str(path) for folder in sys.path for path in Path(folder).glob("nvidia/*/bin/ptxas"))
    if path := next(in_wheels, None) or shutil.which("ptxas"):
        return path
    raise InputError(NO_COMPILER)


def _found(pattern: str | re.Pattern[str], text: str) -> str:
    return match[1] if (match := re.search(pattern, text)) else ""

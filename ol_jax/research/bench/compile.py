"""What training, certainty and prediction would launch on an H100. This shows no time."""

import math
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import topologies
from jax.stages import Traced

from ol_jax.core.backend import Packed, Program, compiling_for
from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputError
from ol_jax.inference import batches
from ol_jax.inference.batches import ROWS_A_TILE
from ol_jax.inference.model import Model
from ol_jax.methods.opportunistic.recipes import TABLE_1
from ol_jax.methods.opportunistic.settings import Kernel, OpportunisticSettings
from ol_jax.methods.registry import method_of
from ol_jax.research.bench.certainty import default_states, fast, random_problem
from ol_jax.research.bench.problems import random_dataset, rounds_of, untrained_model
from ol_jax.research.bench.timing import traced_flops
from ol_jax.training.fits import Fit
from ol_jax.training.fitting import fit
from ol_jax.training.outline import outline
from ol_jax.training.programs import Group
from ol_jax.training.resolve import resolve, shape_of

# Compiling for an NVIDIA H100 on a machine that may have none, and reading what came out.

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


# The programs that are counted.


@dataclass(frozen=True)
class Cost:
    kernels: int
    flops: float
    """Of its matrix products, at two operations a term."""
    peak_memory_mb: float


@dataclass(frozen=True)
class Compiled:
    net: str
    recipe: str
    device: str
    jax: str
    members: int
    updates: int
    steps: int
    kernels_per_round: int
    """For all the members together."""
    kernels_per_update: int
    kernels_per_step: int
    fused_registers: int
    fused_spilled_bytes: int
    programs: dict[str, Cost]


@dataclass(frozen=True)
class CompiledDefault:
    net: str
    device: str
    jax: str
    programs: dict[str, Cost]


def bench_compile(net: str, recipe: str, overrides: dict[str, Any]) -> Compiled:
    card, dataset = device(), random_dataset(net)
    with compiling_for("gpu"):
        settings = resolve(recipe, shape_of(dataset), {"kernel": "fused"} | overrides)
        rounds, plain = (
            rounds_of(dataset, [own], [card]) for own in (settings, replace(settings, kernel="xla"))
        )
        xla, fused = _certainty(net, settings, "xla"), _certainty(net, settings, "fused")
        # The fused kernel's own products are padded, so those of XLA's version are counted.
        programs = {
            "round": (_round(rounds), _round(plain)),
            "certainty, XLA": (xla, xla),
            "certainty, fused": (fused, xla),
        }
    model = untrained_model(dataset, settings)
    with compiling_for("gpu"):
        programs |= {name: (own, own) for name, own in _serving(model, dataset).items()}
        built = {name: compiled(traced) for name, (traced, _) in programs.items()}
        launched, fused_kernel = launches(built["round"]), registers(fused, "certainty")
    return Compiled(
        net=net,
        recipe=recipe,
        device=NAME,
        jax=jax.__version__,
        members=len(rounds.members),
        updates=settings.updates,
        steps=settings.horizon,
        kernels_per_round=launched.kernels,
        kernels_per_update=_each(launched, "update", settings.updates),
        kernels_per_step=_each(launched, "play", settings.horizon),
        fused_registers=fused_kernel.registers,
        fused_spilled_bytes=fused_kernel.spilled_bytes,
        programs={name: _cost(built[name], counted) for name, (_, counted) in programs.items()},
    )


def bench_compile_default(net: str, overrides: dict[str, Any]) -> CompiledDefault:
    """A stage's program is its steps or, if it has none, all of it."""
    card, dataset = device(), random_dataset(net)
    model = fit(dataset, overrides=overrides)
    with compiling_for("gpu"):
        programs = {
            group.stage.name: traced[group.stage.step is not None]
            for _, group, traced in outline(Fit(dataset, method_of(model), model.settings).members, [card])
        }
        programs |= _serving(model, dataset)
        costs = {name: _cost(compiled(traced), traced) for name, traced in programs.items()}
    return CompiledDefault(net, NAME, jax.__version__, costs)


def _serving(model: Model, dataset: Dataset) -> dict[str, Traced]:
    params, tile = model.params, dataset.test.cells[:ROWS_A_TILE]
    terms = batches.RowLimits(np.zeros(len(tile), np.int32), tile[:, 0], None)
    given = Packed.of((params, None)), tile, terms, tile[:, 0] > 0
    return {
        "buying": batches.buy.jitted.trace(*shapes(*given)),
        "predicting": batches.predict.jitted.trace(*shapes(Packed.of(params), tile, tile > 0)),
    }


def _round(rounds: Group) -> Traced:
    """The loop that takes a chunk of rounds. Its trips are not known, so it counts as one."""
    return rounds.traced(lambda *_: None)[1]


def _certainty(net: str, settings: OpportunisticSettings, kernel: Kernel) -> Traced:
    """As `bench certainty` runs it."""
    program = Program(partial(fast, samples=1000, precision=settings.precision, kernel=kernel))
    return program.jitted.trace(*shapes(*random_problem(TABLE_1[net], default_states())))


def _each(launched: Launches, scope: str, count: int) -> int:
    """The kernels for each of `count` updates or steps, of which a loop's body may hold several."""
    outer = max((loop for loop in launched.loops if scope in loop.scope), key=attrgetter("kernels"))
    return math.ceil(outer.kernels / (count // (outer.trips or 1)))


def _cost(program: Any, counted: Traced) -> Cost:
    used = program.memory_analysis()
    held = used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
    kernels = launches(program).kernels
    return Cost(kernels, traced_flops(counted.jaxpr), (held + used.temp_size_in_bytes) / 1e6)

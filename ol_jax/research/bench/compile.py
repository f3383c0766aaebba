"""What training, certainty and prediction would launch on an H100. This shows no time."""

import math
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import jax
import numpy as np
from jax.stages import Traced

from ol_jax.core.backend import Packed, Program, compiling_for
from ol_jax.data.dataset import Dataset
from ol_jax.inference import batches
from ol_jax.inference.batches import ROWS_A_TILE
from ol_jax.inference.model import Model
from ol_jax.methods.opportunistic.recipes import TABLE_1
from ol_jax.methods.opportunistic.settings import Kernel, OpportunisticSettings
from ol_jax.methods.registry import method_of
from ol_jax.research.bench import h100
from ol_jax.research.bench.certainty import default_states, fast, random_problem
from ol_jax.research.bench.flops import traced_flops
from ol_jax.research.bench.problems import random_dataset, rounds_of, untrained_model
from ol_jax.training.fits import Fit
from ol_jax.training.fitting import fit
from ol_jax.training.outline import outline
from ol_jax.training.programs import Group
from ol_jax.training.resolve import resolve, shape_of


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
    card, dataset = h100.device(), random_dataset(net)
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
        compiled = {name: h100.compiled(traced) for name, (traced, _) in programs.items()}
        launched, fused_kernel = h100.launches(compiled["round"]), h100.registers(fused, "certainty")
    return Compiled(
        net=net,
        recipe=recipe,
        device=h100.NAME,
        jax=jax.__version__,
        members=len(rounds.members),
        updates=settings.updates,
        steps=settings.horizon,
        kernels_per_round=launched.kernels,
        kernels_per_update=_each(launched, "update", settings.updates),
        kernels_per_step=_each(launched, "play", settings.horizon),
        fused_registers=fused_kernel.registers,
        fused_spilled_bytes=fused_kernel.spilled_bytes,
        programs={name: _cost(compiled[name], counted) for name, (_, counted) in programs.items()},
    )


def bench_compile_default(net: str, overrides: dict[str, Any]) -> CompiledDefault:
    """A stage's program is its steps or, if it has none, all of it."""
    card, dataset = h100.device(), random_dataset(net)
    model = fit(dataset, overrides=overrides)
    with compiling_for("gpu"):
        programs = {
            group.stage.name: traced[group.stage.step is not None]
            for _, group, traced in outline(Fit(dataset, method_of(model), model.settings).members, [card])
        }
        programs |= _serving(model, dataset)
        costs = {name: _cost(h100.compiled(traced), traced) for name, traced in programs.items()}
    return CompiledDefault(net, h100.NAME, jax.__version__, costs)


def _serving(model: Model, dataset: Dataset) -> dict[str, Traced]:
    params, tile = model.params, dataset.test.cells[:ROWS_A_TILE]
    terms = batches.RowLimits(np.zeros(len(tile), np.int32), tile[:, 0], None)
    given = Packed.of((params, None)), tile, terms, tile[:, 0] > 0
    return {
        "buying": batches.buy.jitted.trace(*h100.shapes(*given)),
        "predicting": batches.predict.jitted.trace(*h100.shapes(Packed.of(params), tile, tile > 0)),
    }


def _round(rounds: Group) -> Traced:
    """The loop that takes a chunk of rounds. Its trips are not known, so it counts as one."""
    return rounds.traced(lambda *_: None)[1]


def _certainty(net: str, settings: OpportunisticSettings, kernel: Kernel) -> Traced:
    """As `bench certainty` runs it."""
    program = Program(partial(fast, samples=1000, precision=settings.precision, kernel=kernel))
    return program.jitted.trace(*h100.shapes(*random_problem(TABLE_1[net], default_states())))


def _each(launched: h100.Launches, scope: str, count: int) -> int:
    """The kernels for each of `count` updates or steps, of which a loop's body may hold several."""
    outer = max((loop for loop in launched.loops if scope in loop.scope), key=attrgetter("kernels"))
    return math.ceil(outer.kernels / (count // (outer.trips or 1)))


def _cost(program: Any, counted: Traced) -> Cost:
    used = program.memory_analysis()
    held = used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
    kernels = h100.launches(program).kernels
    return Cost(kernels, traced_flops(counted.jaxpr), (held + used.temp_size_in_bytes) / 1e6)

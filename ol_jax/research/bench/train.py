"""The speed of whole training rounds under the paper recipe."""

from dataclasses import dataclass
from typing import Any

from ol_jax.methods.opportunistic.recipes import TABLE_1
from ol_jax.methods.opportunistic.settings import Kernel
from ol_jax.research.bench.problems import paper_rounds, parted, try_torch
from ol_jax.research.bench.timing import (
    Machine,
    Rate,
    machine,
    measure,
    on_cpu,
    peak_flops_per_s,
    peak_memory_mb,
    training_flops,
)
from ol_jax.training.programs import Group


@dataclass(frozen=True)
class TrainSpeed:
    net: str
    precision: str
    kernel: Kernel
    samples: int
    envs: int
    batch: int
    devices: int
    replayed_rows_per_transition: float
    transitions_per_s: float
    peak_memory_mb: float | None
    flops_per_s: float
    peak_flops_per_s: float
    share_of_peak: float
    rates: dict[str, Rate]
    skipped: dict[str, str]
    machine: Machine


def training_rate(rounds: Group, repeats: int) -> Rate:
    """Transitions a second, over all the members."""
    settings = rounds.members[0].problem.settings

    def one() -> Any:
        rounds.advance(1)
        return rounds.wait()

    return measure(one, len(rounds.members) * settings.envs * settings.horizon, repeats)


def bench_train(
    net: str, repeats: int, devices: int = 1, torch: bool = False, **overrides: Any
) -> TrainSpeed:
    rounds = paper_rounds(net, devices=devices, **overrides)
    settings = rounds.members[0].problem.settings
    ours, memory = training_rate(rounds, repeats), peak_memory_mb()

    def sequential(device: str) -> Rate:
        from ol_jax.research.bench.pytorch import sequential_rate

        return sequential_rate(TABLE_1[net], settings.samples, repeats, device)

    rates, skipped = parted({"ol_jax": ours, "sequential PyTorch": try_torch(sequential, torch)})
    replayed = settings.updates * settings.batch / ours.size
    flops = ours.median * training_flops(TABLE_1[net], settings.samples, replayed)
    # CPU devices share their cores.
    peak = peak_flops_per_s(settings.precision) * (1 if on_cpu() else devices)
    return TrainSpeed(
        net=net,
        precision=settings.precision,
        kernel=settings.kernel,
        samples=settings.samples,
        envs=settings.envs,
        batch=settings.batch,
        devices=devices,
        replayed_rows_per_transition=replayed,
        transitions_per_s=ours.median,
        peak_memory_mb=memory,
        flops_per_s=flops,
        peak_flops_per_s=peak,
        share_of_peak=flops / peak,
        rates=rates,
        skipped=skipped,
        machine=machine(),
    )

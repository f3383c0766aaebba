"""How speed changes with environments, dropout samples, devices and seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import jax

from ol_jax.methods.opportunistic.recipes import TABLE_1, default_precision
from ol_jax.research.bench.certainty import default_states, our_rate
from ol_jax.research.bench.machine import Machine, machine, on_cpu
from ol_jax.research.bench.problems import paper_rounds
from ol_jax.research.bench.timing import Rate
from ol_jax.research.bench.train import training_rate
from ol_jax.training.devices import first_devices

UNITS = {"envs": "transitions", "samples": "states", "devices": "transitions", "seeds": "transitions"}


@dataclass(frozen=True)
class Scaling:
    net: str
    precision: str
    curves: dict[str, dict[int, Rate]]
    """For each quantity that was varied, the rate at each of its values, in its `UNITS` a second."""
    machine: Machine


def default_values(net: str) -> dict[str, Sequence[int]]:
    small = (2, 8) if net == "mnist" else (10, 100)
    values: dict[str, Sequence[int]] = {
        "envs": small if on_cpu() else (25, 100, 400),
        "samples": (10, 100, 1000),
    }
    if (count := jax.local_device_count()) > 1:
        values["devices"] = [2**power for power in range(count.bit_length())]
    return values


def bench_scaling(
    net: str, values: Mapping[str, Sequence[int]], repeats: int, progress: Callable[[str], None]
) -> Scaling:
    """One quantity varies at a time. The others are as in `bench certainty` and `bench train`."""
    for count in values.get("devices", ()):
        first_devices(count)  # Refuses too many before any time is spent.
    rates: dict[str, Callable[[int], Rate]] = {
        "envs": lambda envs: training_rate(paper_rounds(net, envs=envs), repeats),
        "samples": lambda samples: our_rate(TABLE_1[net], default_states(), samples, repeats),
        "devices": lambda devices: training_rate(paper_rounds(net, devices=devices), repeats),
        "seeds": lambda seeds: training_rate(paper_rounds(net, seeds=seeds), repeats),
    }

    def point(quantity: str, value: int) -> Rate:
        progress(f"Measuring {quantity} = {value}")
        jax.clear_caches()  # Two curves may share a point, and each is to time its compiling.
        return rates[quantity](value)

    curves = {
        name: {value: point(name, value) for value in sorted(set(each))} for name, each in values.items()
    }
    return Scaling(net, default_precision(), curves, machine())

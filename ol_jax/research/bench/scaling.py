"""How speed changes with environments, dropout samples, devices and seeds."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from ol_jax.methods.opportunistic.recipes import TABLE_1, default_precision
from ol_jax.report.plots import save_plot
from ol_jax.research.bench.certainty import default_states, our_rate
from ol_jax.research.bench.problems import paper_rounds
from ol_jax.research.bench.timing import Machine, Rate, machine, on_cpu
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


# Scaling as one picture.

LABELS = {
    "envs": "Episodes a round",
    "samples": "Dropout samples",
    "devices": "Devices",
    "seeds": "Seeds at once",
}


def plot_scaling(scaling: Scaling, path: Path) -> None:
    panels = len(scaling.curves)
    figure = Figure(figsize=(1 + 3.8 * panels, 4.2), layout="constrained")
    figure.suptitle(f"{scaling.net} network, {scaling.precision}: median and range")
    figure.supxlabel(
        textwrap.fill(str(scaling.machine), 70 * panels), size=7, color="dimgrey", parse_math=False
    )
    for axes, (quantity, curve) in zip(
        figure.subplots(1, panels, squeeze=False)[0], scaling.curves.items(), strict=True
    ):
        _draw(axes, quantity, curve)
    save_plot(figure, path)


def _draw(axes: Axes, quantity: str, curve: dict[int, Rate]) -> None:
    values, rates = list(curve), list(curve.values())
    ranges = [[rate.median - rate.low for rate in rates], [rate.high - rate.median for rate in rates]]
    axes.errorbar(values, [rate.median for rate in rates], ranges, marker="o", ms=4, capsize=3)
    power, label = (-1, "same time a sample") if quantity == "samples" else (1, "same time a round")
    if quantity == "devices":
        label = "in proportion"
    ideal = [rates[0].median * (value / values[0]) ** power for value in values]
    axes.plot(values, ideal, color="grey", linewidth=1, linestyle=":", label=label)
    axes.set(
        xscale="log", yscale="log", xlabel=LABELS[quantity], ylabel=f"{UNITS[quantity].title()} a second"
    )
    axes.set_ylim(axes.get_ylim()[0] / 1.6, axes.get_ylim()[1] * 1.6)  # Room for two ticks on a flat curve.
    axes.set_xticks(values, [f"{value:,}" for value in values])
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(EngFormatter())
    axes.minorticks_off()
    axes.legend(frameon=False)

"""Scaling as one picture."""

import textwrap
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from ol_jax.report.plots import save_plot
from ol_jax.research.bench.scaling import UNITS, Scaling
from ol_jax.research.bench.timing import Rate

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

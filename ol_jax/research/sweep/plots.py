"""A sweep's curves, and their differences from the first variant's."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from ol_jax.report.plots import save_plot

MAX_BANDS = 6


def plot_summary(summary: pd.DataFrame, measure: str, title: str, path: Path) -> None:
    chosen = summary[summary["measure"] == measure]
    variants, name = list(dict.fromkeys(chosen["variant"])), measure.replace("_", " ").capitalize()
    panels = [("mean", "", f"{name} (%)")]
    if len(variants) > 1:
        panels.append(("difference", "difference_", "Paired difference from the first (points)"))
    figure = Figure(figsize=(11, 3.8 * len(panels) + 0.25 * len(variants)), layout="constrained")
    figure.suptitle(f"{title}: means of {chosen['seeds'].max()} seeds, with 95% intervals", parse_math=False)
    grid = figure.subplots(len(panels), 2, sharex=True, sharey="row", squeeze=False)
    for row, (column, prefix, label) in zip(grid, panels, strict=True):
        row[0].set_ylabel(label)
        for axes, part in zip(row, ("validation", "test"), strict=True):
            for number, variant in enumerate(variants):
                curve = chosen[(chosen["variant"] == variant) & (chosen["rows"] == part)]
                style = {"color": f"C{number % 10}", "linestyle": ("-", "--", ":")[number // 10 % 3]}
                axes.plot(curve["at_budget"], 100 * curve[column], marker="o", ms=3, **style)
                if len(variants) <= MAX_BANDS:
                    band = 100 * curve[f"{prefix}low"], 100 * curve[f"{prefix}high"]
                    axes.fill_between(
                        curve["at_budget"], *band, color=style["color"], alpha=0.13, linewidth=0
                    )
            axes.set(title=f"{part.capitalize()} rows" if not prefix else "", xlabel="Budget for each sample")
            axes.label_outer()
    budgets = chosen["at_budget"][chosen["at_budget"] > 0]
    if len(budgets) and budgets.max() > 99 * budgets.min():
        grid[0, 0].set_xscale("symlog", linthresh=budgets.min(), linscale=0.3)
        grid[0, 0].xaxis.set_major_formatter("{x:g}")
    legend = figure.legend(grid[0, 0].lines, variants, loc="outside lower center", frameon=False, ncols=2)
    for text in legend.get_texts():
        text.set_parse_math(False)
    save_plot(figure, path)

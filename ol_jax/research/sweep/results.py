"""A sweep's scores as tidy tables and a plot, with intervals and paired differences over its seeds."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from ol_jax.evaluation.curves import ClassPoint, RegressionPoint, default_budgets, scored
from ol_jax.files import replacing
from ol_jax.inference.predictions import as_text
from ol_jax.inference.user_code import UserCode, with_rule
from ol_jax.report.plots import save_plot
from ol_jax.research.sweep.folder import Job

METRICS = ["accuracy", "balanced_accuracy", "r2", "rmse", "coverage", "mean_cost", "calibration_error"]
METRICS += ["auroc", "macro_f1", "log_loss", "brier"]
MAX_BANDS = 6


def results(jobs: Sequence[Job], budgets: Sequence[float], code: UserCode) -> pd.DataFrame:
    """A row for each finished run, part of the table and budget. All runs are scored at the same budgets."""
    records, budgets = [], sorted(set(budgets or default_budgets(jobs[0].dataset.prices)))
    files = [Path(job.point.variant["costs"]) for job in jobs if "costs" in job.point.variant]
    for (name, variant, seed, _), run, dataset, _ in (job for job in jobs if job.run.finished):
        model = with_rule(run.model(), code.stop)
        shown = {key: _shown(key, value, files) for key, value in variant.items()}
        label = ", ".join(f"{key}={value}" for key, value in shown.items()) or "all"
        about = {"run": name, "variant": label, **shown, "seed": seed}
        within = [model.prices.finite(budget) for budget in budgets if budget >= model.prices.required]
        for part in ("validation", "test"):
            rows = getattr(dataset, part)
            for budget, trace in zip(within, model.run_budgets(rows.cells, within), strict=True):
                metrics = _metrics(scored(budget, trace, rows, model))
                records.append(about | {"rows": part, "at_budget": budget} | metrics)
    return pd.DataFrame(records)


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """Each variant's mean over seeds, and its difference from the first variant, paired by seed."""
    keys = ["rows", "at_budget", "measure"]
    long = table.melt(
        ["variant", "seed", *keys[:2]], [name for name in METRICS if name in table], "measure", "value"
    )
    reference = long[long["variant"] == long["variant"].iloc[0]].drop(columns="variant")
    long = long.merge(reference, "left", [*keys, "seed"], suffixes=("", "_of_reference"))
    long["difference"] = long["value"] - long["value_of_reference"]
    groups = long.groupby(["variant", *keys], sort=False)
    columns = {"seeds": groups.size()}
    for column, name, prefix in (("value", "mean", ""), ("difference", "difference", "difference_")):
        mean, margin = groups[column].mean(), groups[column].sem() * stats.t.ppf(0.975, groups.size() - 1)
        columns |= {name: mean, f"{prefix}low": mean - margin, f"{prefix}high": mean + margin}
    return pd.DataFrame(columns).reset_index()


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
                    band = curve["at_budget"], 100 * curve[f"{prefix}low"], 100 * curve[f"{prefix}high"]
                    axes.fill_between(*band, color=style["color"], alpha=0.13, linewidth=0)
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


def write_table(table: pd.DataFrame, path: Path) -> None:
    text = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    with replacing(path) as file:
        file.write(text.to_csv(index=False, float_format=lambda x: f"{x:.6g}", lineterminator="\n").encode())


def _metrics(point: ClassPoint | RegressionPoint) -> dict[str, float]:
    fields = vars(point) | (vars(point.overall) if isinstance(point, RegressionPoint) else {})
    fields = getattr(point, "metrics", {}) | fields
    return {name: getattr(fields[name], "value", fields[name]) for name in METRICS if name in fields}


def _shown(key: str, value: Any, price_files: Sequence[Path]) -> Any:
    """A price file goes by as much of its path as tells it from the others."""
    if key == "costs":
        return Path(value).relative_to(os.path.commonpath([file.parent for file in price_files])).as_posix()
    return value if isinstance(value, str | int | float | np.number) else json.dumps(value)

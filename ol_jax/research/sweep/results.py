"""A sweep's scores as tidy tables and a plot, with intervals and paired differences over its seeds."""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ol_jax.data.schema import Rows
from ol_jax.evaluation.baselines import Baseline
from ol_jax.evaluation.comparison import Comparison, Traces
from ol_jax.evaluation.curves import ClassPoint, RegressionPoint, scored
from ol_jax.evaluation.study import learned_traces
from ol_jax.inference.budgets import default_budgets
from ol_jax.inference.user_code import UserCode, with_rule
from ol_jax.research.results import captioned, margin_of, paired_means
from ol_jax.research.sweep.folder import SweepRun
from ol_jax.research.sweep.grid import Scoring

METRICS = ["accuracy", "balanced_accuracy", "r2", "rmse", "coverage", "mean_cost", "calibration_error"]
METRICS += ["auroc", "macro_f1", "log_loss", "brier"]
LIMITS = {"at_budget": "Budget for each sample", "at_mean_cost": "Mean cost"}
MAX_BANDS = 6


def results(
    planned: Sequence[SweepRun], code: UserCode, scoring: Scoring, baselines: Sequence[Baseline]
) -> pd.DataFrame:
    """A row for each finished run, part of the table and limit. All runs are scored at the same limits.

    The baselines are run beside each seed of the first variant, and follow the variants.
    """
    budgets = scoring.at or ([] if scoring.mean_cost else default_budgets(planned[0].dataset.prices))
    records, others = list[dict[str, Any]](), list[dict[str, Any]]()
    files = [Path(each.point.variant["costs"]) for each in planned if "costs" in each.point.variant]
    for (name, variant, seed, _), run, dataset, *_ in (each for each in planned if each.run.finished):
        model = with_rule(run.model(), code.stop).under(scoring.limits)
        shown = {key: _shown(key, value, files) for key, value in variant.items()}
        label = ", ".join(f"{key}={value}" for key, value in shown.items()) or "all"
        hard, soft = (
            sorted({model.prices.finite(limit) for limit in limits if limit >= model.prices.required})
            for limits in (budgets, scoring.mean_cost)
        )
        # Both parts go through at once, so that a baseline is trained only once.
        both = Rows.concatenate([dataset.validation, dataset.test])
        comparison = Comparison(model, dataset, both, hard, soft, seed=seed)
        about = {"run": name, "variant": label, **shown, "seed": seed}
        records += (about | each for each in _scores(comparison, learned_traces(comparison)))
        for baseline in baselines if variant == planned[0].point.variant else ():
            about = {"run": name, "variant": baseline.title, "seed": seed}
            others += (about | each for each in _scores(comparison, baseline.run(comparison)))
    return pd.DataFrame(records + others)


def _scores(comparison: Comparison, traces: Traces) -> Iterator[dict[str, Any]]:
    limits = [
        *(("at_budget", each) for each in comparison.budgets),
        *(("at_mean_cost", each) for each in comparison.mean_costs),
    ]
    held = len(comparison.dataset.validation)
    for part, own in (("validation", slice(held)), ("test", slice(held, None))):
        for (kind, limit), whole in zip(limits, traces.by_budget + traces.by_mean_cost, strict=True):
            yield {"rows": part, kind: limit} | _metrics(
                scored(limit, whole.take(own), comparison.rows.take(own), comparison.model)
            )


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """Each variant's mean over seeds, and its difference from the first variant, paired by seed."""
    limits = [key for key in LIMITS if key in table]
    measures = [name for name in METRICS if name in table]
    scores = table.melt(["variant", "seed", "rows", *limits], measures, "measure", "value")
    return paired_means(
        scores.rename(columns={"seed": "repeat"}),
        "variant",
        ["rows", *limits, "measure"],
        lambda deviation, count: margin_of(deviation / np.sqrt(count), count - 1),
    ).rename(columns={"repeats": "seeds"})


def plot_summary(summary: pd.DataFrame, measure: str, title: str) -> Figure:
    chosen = summary[summary["measure"] == measure]
    variants, name = list(dict.fromkeys(chosen["variant"])), measure.replace("_", " ").capitalize()
    panels = [("mean", "", f"{name} (%)")]
    if len(variants) > 1:
        panels.append(("difference", "difference_", "Paired difference from the first (points)"))
    columns = [*product((key for key in LIMITS if key in chosen), ("validation", "test"))]
    figure = Figure(
        figsize=(4 + 3.5 * len(columns), 3.8 * len(panels) + 0.25 * len(variants)), layout="constrained"
    )
    grid = figure.subplots(len(panels), len(columns), sharex=True, sharey="row", squeeze=False)
    for row, (column, prefix, label) in zip(grid, panels, strict=True):
        row[0].set_ylabel(label)
        for axes, (limit, part) in zip(row, columns, strict=True):
            for number, variant in enumerate(variants):
                curve = chosen[(chosen["variant"] == variant) & (chosen["rows"] == part)].dropna(subset=limit)
                style = {"color": f"C{number % 10}", "linestyle": ("-", "--", ":")[number // 10 % 3]}
                axes.plot(curve[limit], 100 * curve[column], marker="o", ms=3, **style)
                if len(variants) <= MAX_BANDS:
                    band = curve[limit], 100 * curve[f"{prefix}low"], 100 * curve[f"{prefix}high"]
                    axes.fill_between(*band, color=style["color"], alpha=0.13, linewidth=0)
            axes.set(title=f"{part.capitalize()} rows" if not prefix else "", xlabel=LIMITS[limit])
            axes.label_outer()
    amounts = chosen.filter(list(LIMITS)).to_numpy()
    if len(amounts := amounts[amounts > 0]) and amounts.max() > 99 * amounts.min():
        grid[0, 0].set_xscale("symlog", linthresh=amounts.min(), linscale=0.3)
        grid[0, 0].xaxis.set_major_formatter("{x:g}")
    return captioned(
        figure, f"{title}: means of {chosen['seeds'].max()} seeds, with 95% intervals", variants, 2
    )


def _metrics(point: ClassPoint | RegressionPoint) -> dict[str, float]:
    fields = vars(point) | (vars(point.overall) if isinstance(point, RegressionPoint) else {})
    fields |= getattr(point, "metrics", {})
    return {name: getattr(fields[name], "value", fields[name]) for name in METRICS if name in fields}


def _shown(key: str, value: Any, price_files: Sequence[Path]) -> Any:
    """A price file goes by as much of its path as tells it from the others."""
    if key == "costs":
        return Path(value).relative_to(os.path.commonpath([file.parent for file in price_files])).as_posix()
    return value if isinstance(value, str | int | float | np.number) else json.dumps(value)

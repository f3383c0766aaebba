"""A sweep's figures as tidy tables, with intervals and paired differences over its seeds."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ol_jax.evaluation.curves import ClassPoint, RegressionPoint, default_budgets, scored
from ol_jax.files import replacing
from ol_jax.inference.predictions import as_text
from ol_jax.inference.user_code import UserCode, with_rule
from ol_jax.research.sweep.folder import Job

MEASURES = ["accuracy", "balanced_accuracy", "r2", "rmse", "coverage", "mean_cost", "calibration_error"]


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
                figures = _figures(scored(budget, trace, rows, model))
                records.append(about | {"rows": part, "at_budget": budget} | figures)
    return pd.DataFrame(records)


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """Each variant's mean over seeds, and its difference from the first variant, paired by seed."""
    keys = ["rows", "at_budget", "measure"]
    long = table.melt(
        ["variant", "seed", *keys[:2]], [name for name in MEASURES if name in table], "measure", "figure"
    )
    reference = long[long["variant"] == long["variant"].iloc[0]].drop(columns="variant")
    long = long.merge(reference, "left", [*keys, "seed"], suffixes=("", "_of_reference"))
    long["difference"] = long["figure"] - long["figure_of_reference"]
    groups = long.groupby(["variant", *keys], sort=False)
    columns = {"seeds": groups.size()}
    for column, name, prefix in (("figure", "mean", ""), ("difference", "difference", "difference_")):
        mean, reach = groups[column].mean(), groups[column].sem() * stats.t.ppf(0.975, groups.size() - 1)
        columns |= {name: mean, f"{prefix}low": mean - reach, f"{prefix}high": mean + reach}
    return pd.DataFrame(columns).reset_index()


def write_table(table: pd.DataFrame, path: Path) -> None:
    text = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    with replacing(path) as file:
        file.write(text.to_csv(index=False, float_format=lambda x: f"{x:.6g}", lineterminator="\n").encode())


def _figures(point: ClassPoint | RegressionPoint) -> dict[str, float]:
    fields = vars(point) | (vars(point.overall) if isinstance(point, RegressionPoint) else {})
    return {name: getattr(fields[name], "value", fields[name]) for name in MEASURES if name in fields}


def _shown(key: str, value: Any, price_files: Sequence[Path]) -> Any:
    """A price file goes by as much of its path as tells it from the others."""
    if key == "costs":
        return Path(value).relative_to(os.path.commonpath([file.parent for file in price_files])).as_posix()
    return value if isinstance(value, str | int | float | np.number) else json.dumps(value)

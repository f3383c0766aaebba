"""A comparison's scores, their means over the splits, and each method's paired difference from the first."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from ol_jax.evaluation.metrics import METRICS, Z
from ol_jax.inference.trace import Trace
from ol_jax.research.compare.running import Scored, read_traces
from ol_jax.research.compare.terms import HELD_OUT_SHARES, Terms
from ol_jax.research.results import captioned, margin_of, paired_means

Files = Mapping[tuple[str, int], Path]
"""The traces of each method and split."""

RESAMPLES = 200
KEYS = ["predictor", "limit_kind", "limit"]
AXES = {"budget": "Hard budget", "mean_cost": "Mean cost on the test rows", "purchases": "Purchases"}


def tabulate(files: Files, terms: Terms, metric: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every score of every split, and the summary of `metric`, where no limit means the mean over all."""
    records, draws, splits = [], list[dict[str, Any]](), len({split for _, split in files})
    for (method, split), path in files.items():
        seconds, ends = read_traces(path, each_purchase=terms.protocol == "sefa")
        for end in ends:
            about = {"method": method, "split": split} | {key: getattr(end, key) for key in KEYS}
            scores = {name: each.score(end.trace, end.labels) for name, each in METRICS.items()}
            records.append(about | {"mean_cost": end.trace.cost.mean()} | scores | seconds)
            # With one split, the resamples of its test rows are the repeats.
            repeats = enumerate(_resampled(end, metric)) if splits == 1 else [(split, scores[metric])]
            draws += (about | {"value": scores[metric], "repeat": at, "draw": own} for at, own in repeats)
    results = pd.DataFrame(records).astype(dict.fromkeys([*METRICS, "limit"], float))
    repeated = pd.DataFrame(draws).astype(dict.fromkeys(["value", "draw", "limit"], float))
    return results, _summary(results, repeated, metric, HELD_OUT_SHARES[terms.protocol])


def _resampled(end: Scored, metric: str) -> Float[np.ndarray, " resamples"]:
    """On the same resamples of the test rows for every method, so that they pair."""
    trace, labels = end.trace, end.labels
    resamples = np.random.default_rng(0).integers(len(labels), size=(RESAMPLES, len(labels)))
    traces = (
        Trace(trace.purchases, trace.cost, trace.probs[rows], trace.prediction[rows]) for rows in resamples
    )
    return np.array([*map(METRICS[metric].score, traces, labels[resamples])], float)


def _summary(results: pd.DataFrame, draws: pd.DataFrame, metric: str, held_out: float) -> pd.DataFrame:
    splits = results["split"].nunique()

    def margin(deviation: pd.Series, count: pd.Series) -> Any:
        if splits == 1:
            return Z * deviation
        # Splits share rows, so their scores vary less than new tables' would (Nadeau and Bengio, 2003).
        return margin_of(deviation * np.sqrt(1 / count + held_out / (1 - 2 * held_out)), count - 1)

    def means(table: pd.DataFrame, by: list[str], columns: list[str]) -> pd.DataFrame:
        """At each limit, and then over all limits, with the methods of one limit together."""
        table = pd.concat([table, table.assign(limit=np.nan)], ignore_index=True)
        table = table.iloc[table.groupby(KEYS, sort=False, dropna=False).ngroup().argsort(kind="stable")]
        return table.groupby(["method", *KEYS, *by], sort=False, dropna=False)[columns].mean().reset_index()

    scores = means(draws, ["repeat"], ["value", "draw"]).assign(measure=metric)
    summary = paired_means(scores, "method", [*KEYS, "measure"], margin).assign(repeats=splits)
    summary = summary.rename(columns={"measure": "metric", "repeats": "splits", "mean": "score"})
    return summary.merge(means(results, [], ["mean_cost", "fit_seconds", "buy_seconds"]), "left")


def plot_comparison(summary: pd.DataFrame, title: str) -> Figure:
    """For each predictor: the score against each kind of limit, and its mean against the time to fit."""
    metric, splits, kinds = (
        summary["metric"].iloc[0],
        summary["splits"].iloc[0],
        summary["limit_kind"].unique(),
    )
    scale, methods = (1 if metric in ("log_loss", "brier") else 100), summary["method"].unique()
    figure = Figure(figsize=(4.6 * (len(kinds) + 1), 8), layout="constrained")
    grid = figure.subplots(2, len(kinds) + 1, sharey="row")
    for (*panels, by_time), (predictor, own) in zip(
        grid, summary.groupby("predictor", sort=False), strict=True
    ):
        for number, method in enumerate(methods):
            style = {"color": f"C{number % 10}", "marker": "osD^v"[number // 10 % 5]}
            for axes, kind in zip(panels, kinds, strict=True):
                curve = own[(own["method"] == method) & (own["limit_kind"] == kind)].dropna(subset="limit")
                costs = curve["mean_cost" if kind == "mean_cost" else "limit"]
                axes.plot(costs, scale * curve["score"], ms=4, linewidth=1.3 + (number == 0), **style)
                axes.set_xlabel(AXES[kind])
            mean = own[(own["method"] == method) & own["limit"].isna()].iloc[0]
            reach = scale * np.abs([[mean["score"] - mean["low"]], [mean["high"] - mean["score"]]])
            by_time.errorbar(mean["fit_seconds"], scale * mean["score"], reach, **style)
        by_time.set(
            xscale="log",
            xlabel="Seconds to fit",
            title=f"Mean over the {AXES[kinds[0]].lower().removesuffix('s')}s, with 95% interval",
        )
        by_time.title.set_fontsize(9)
        by_time.xaxis.set_major_formatter("{x:g}")
        by_time.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        by_time.xaxis.set_minor_formatter(NullFormatter())
        whose = "each method's own predictor" if predictor == "own" else "the shared predictor"
        panels[0].set_ylabel(f"{METRICS[metric].title}{' (%)' * (scale > 1)}, by {whose}")
    return captioned(figure, f"{title}: test rows of {splits} split{'s' * int(splits > 1)}", [*methods], 7)

"""A comparison's scores, their means over the splits, and each method's paired difference from the first."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from ol_jax.evaluation.metrics import METRICS, Z, within_range
from ol_jax.inference.trace import Trace
from ol_jax.report.plots import save_plot
from ol_jax.research.compare.running import Scored, read_traces
from ol_jax.research.compare.terms import HELD_OUT_SHARES, Terms
from ol_jax.research.jobs import margin_of

Files = Mapping[tuple[str, int], Path]
"""The traces of each method and split."""

RESAMPLES = 200
KEYS = ["predictor", "limit_kind", "limit"]
AXES = {"budget": "Hard budget", "mean_cost": "Mean cost on the test rows", "purchases": "Purchases"}


def tabulate(files: Files, terms: Terms, metric: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every score of every split, and the summary of `metric`, where no limit means the mean over all."""
    records, draws, splits = [], [], len({split for _, split in files})
    for (method, split), path in files.items():
        seconds, ends = read_traces(path, each_purchase=terms.protocol == "sefa")
        for end in ends:
            about = {"method": method, "split": split} | {key: getattr(end, key) for key in KEYS}
            scores = {name: each.score(end.trace, end.labels) for name, each in METRICS.items()}
            records.append(about | {"mean_cost": end.trace.cost.mean()} | scores | seconds)
            draws.append(_resampled(end, metric) if splits == 1 else np.array([scores[metric]], float))
    results = pd.DataFrame(records).astype(dict.fromkeys([*METRICS, "limit"], float))
    return results, _summary(results.assign(draws=pd.Series(draws)), metric, HELD_OUT_SHARES[terms.protocol])


def _resampled(end: Scored, metric: str) -> Float[np.ndarray, " resamples"]:
    """On the same resamples of the test rows for every method, so that they pair."""
    trace, labels = end.trace, end.labels
    resamples = np.random.default_rng(0).integers(len(labels), size=(RESAMPLES, len(labels)))
    traces = (
        Trace(trace.purchases, trace.cost, trace.probs[rows], trace.prediction[rows]) for rows in resamples
    )
    return np.array([*map(METRICS[metric].score, traces, labels[resamples])], float)


def _summary(results: pd.DataFrame, metric: str, held_out: float) -> pd.DataFrame:
    splits, first = results["split"].nunique(), results["method"].iloc[0]

    def margin(draws: Float[np.ndarray, " draws"]) -> float:
        if splits == 1:
            return Z * float(np.nanstd(draws, ddof=1))
        # Splits share rows, so their scores vary less than new tables' would (Nadeau and Bengio, 2003).
        variance = draws.var(ddof=1) * (1 / splits + held_out / (1 - 2 * held_out))
        return float(margin_of(np.sqrt(variance), splits - 1))

    def draws_of(own: pd.DataFrame) -> Float[np.ndarray, " draws"]:
        return np.concatenate([np.mean(each["draws"].tolist(), 0) for _, each in own.groupby("split")])

    records = []
    for key, group in pd.concat([results, results.assign(limit=np.nan)]).groupby(
        KEYS, sort=False, dropna=False
    ):
        reference = group[group["method"] == first]
        for method, own in group.groupby("method", sort=False):
            score, difference = own[metric].mean(), own[metric].mean() - reference[metric].mean()
            low, high = within_range(metric, score + np.array([-1, 1]) * margin(draws_of(own)))
            apart = difference + np.array([-1, 1]) * margin(draws_of(own) - draws_of(reference))
            lowest, highest = within_range(metric, apart, is_difference=True)
            records.append(
                {"method": method, **dict(zip(KEYS, key, strict=True)), "metric": metric, "splits": splits}
                | {"score": score, "low": low, "high": high}
                | {"difference": difference, "difference_low": lowest, "difference_high": highest}
                | own[["mean_cost", "fit_seconds", "buy_seconds"]].mean().to_dict()
            )
    return pd.DataFrame(records)


def plot_comparison(summary: pd.DataFrame, title: str, path: Path) -> None:
    """For each predictor: the score against each kind of limit, and its mean against the time to fit."""
    metric, splits, kinds = (
        summary["metric"].iloc[0],
        summary["splits"].iloc[0],
        summary["limit_kind"].unique(),
    )
    scale, methods = (1 if metric in ("log_loss", "brier") else 100), summary["method"].unique()
    figure = Figure(figsize=(4.6 * (len(kinds) + 1), 8), layout="constrained")
    figure.suptitle(f"{title}: test rows of {splits} split{'s' * int(splits > 1)}", parse_math=False)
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
    legend = figure.legend(grid[0, 0].lines, methods, loc="outside lower center", frameon=False, ncols=7)
    for text in legend.get_texts():
        text.set_parse_math(False)
    save_plot(figure, path)

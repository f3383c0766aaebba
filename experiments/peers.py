"""`tuned`, with default settings, beside CEGB, fixed orders and published peers. Prints Markdown.

    python -m experiments.peers --data-dir DATA                  # the four tables, 5 seeds
    python -m experiments.peers --data-dir DATA mnist            # 3 seeds
    python -m experiments.peers --data-dir DATA mnist --run RUN  # one run of `ol-jax train mnist`
    python -m experiments.peers --data-dir DATA --ablate         # also the ablation

Seeds change the training, not the split. Prices are flat where a listed figure was measured so.
"""

import argparse
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from experiments.markdown import header, row
from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import Rows
from ol_jax.datasets.loading import load_dataset
from ol_jax.evaluation import metrics
from ol_jax.evaluation.baselines import DEFAULT_BASELINES
from ol_jax.evaluation.comparison import Comparison
from ol_jax.evaluation.metrics import paired_lead
from ol_jax.evaluation.study import learned_traces
from ol_jax.inference.budgets import default_budgets
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace
from ol_jax.storage.folder import RunFolder
from ol_jax.training.fitting import fit
from ol_jax.training.resolve import parse_assignments

Listed = dict[float, float | None]
"""Each limit, with the accuracy listed for DIME, for the best fixed set or, on MNIST, as a goal."""


@dataclass(frozen=True)
class Limits:
    mean_costs: Listed
    budgets: Listed = field(default_factory=dict)
    balanced: bool = False
    discounts: bool = False
    seeds: int = 5
    baselines: bool = True


LIMITS = {
    "thyroid": Limits(
        {20: 81.3, 25: 97.4, 30: 98.2, 40: 98.2}, {20: 71.5, 25: 89.7, 40: 97.2}, balanced=True
    ),
    "spambase": Limits({3: 89.8, 5: 91.8, 10: 93.2, 15: 93.5}),
    "diabetes": Limits({5: 54.1, 10: 55.4, 20: 55.7, 30: 56.2}, balanced=True),
    "heart": Limits(dict.fromkeys([5, 50, 100, 200]), discounts=True),
    "mnist": Limits({10: None}, {5: 70.5, 10: 88, 20: 95, 30: 96.6, 50: 97.5}, seeds=3, baselines=False),
}
TABLES = [name for name in LIMITS if name != "mnist"]

ABLATIONS: dict[str, dict[str, Any]] = {
    "z-scores in place of bins and cuts": {"bins": 0},
    "no candidates": {"candidates": 0},
    "no random masks": {"masked": 0, "batch": 256},
    "L1 reward, unbounded": {"reward": "l1"},
}
SINGLE = {"checks": 0, "calibrate": False}
ABLATION_SEEDS = 2


def load(name: str, data_dir: Path | None) -> Dataset:
    dataset = load_dataset(name, data_dir=data_dir)
    return dataset if LIMITS[name].discounts else replace(dataset, prices=dataset.prices.without_discounts())


def train(wanted: Limits, dataset: Dataset, overrides: dict[str, Any]) -> Model:
    balance = {"balance": "weights"} if wanted.balanced else {}
    return fit(dataset, "opportunistic", overrides=balance | overrides)


def at_limits(wanted: Limits, model: Model, dataset: Dataset, rows: Rows) -> list[Trace]:
    traces = learned_traces(Comparison(model, dataset, rows, [*wanted.budgets], [*wanted.mean_costs]))
    return traces.by_mean_cost + traces.by_budget


def hits(traces: list[Trace], rows: Rows) -> np.ndarray:
    return np.array([trace.prediction == rows.labels for trace in traces], float)


def percent(wanted: Limits, correct: np.ndarray, rows: Rows) -> np.ndarray:
    weights = 1 / np.bincount(rows.labels)[rows.labels] if wanted.balanced else None
    return 100 * np.average(correct, axis=-1, weights=weights)


def compete(name: str, dataset: Dataset, models: list[Model]) -> list[str]:
    """Prints a row for each limit, and returns the cells on calibration and on growing budgets."""
    wanted, rows, ladder = LIMITS[name], dataset.test, default_budgets(dataset.prices)
    runs = [at_limits(wanted, model, dataset, rows) for model in models]
    ladders = [list(model.run_budgets(rows.cells, ladder)) for model in models]

    rivals = {}
    if wanted.baselines:
        comparison = Comparison(models[0], dataset, rows, [*wanted.budgets], [*wanted.mean_costs])
        traces = {baseline.title: baseline.run(comparison) for baseline in DEFAULT_BASELINES.values()}
        rivals = {policy: hits(own.by_mean_cost + own.by_budget, rows) for policy, own in traces.items()}
    correct = np.array([hits(run, rows) for run in runs])
    limits = [("mean", *each) for each in wanted.mean_costs.items()]
    limits += [("budget", *each) for each in wanted.budgets.items()]
    for index, (kind, limit, listed) in enumerate(limits):
        scores, costs = percent(wanted, correct[:, index], rows), np.array([run[index].cost for run in runs])
        spent = f"{costs.mean():.1f} ± {metrics.Z * costs.std(1).mean() / len(rows) ** 0.5:.1f}"
        beside = ["", "", ""]
        if rivals:
            lead = paired_lead(
                correct[:, index].mean(0) - rivals["CEGB"][index], rows.labels, wanted.balanced
            )
            beside = [
                f"{percent(wanted, rivals[policy][index], rows):.1f}" for policy in ("fixed order", "CEGB")
            ]
            beside.append(f"{100 * lead.value:+.1f} ({100 * lead.low:+.1f}, {100 * lead.high:+.1f})")
        row(
            name,
            f"{kind} {limit:g}",
            spent,
            f"**{scores.mean():.1f}** ± {scores.std():.1f}",
            *beside,
            listed or "",
        )

    def calibration_error(trace: Trace) -> float:
        return metrics.calibration_error(
            metrics.reliability(trace.certainty, trace.prediction == rows.labels)
        )

    errors = np.mean(
        [[*map(calibration_error, run + steps)] for run, steps in zip(runs, ladders, strict=True)], axis=0
    )
    steps = np.diff(np.mean([hits(steps, rows) for steps in ladders], axis=0), axis=0)
    worst = min(
        (paired_lead(step, rows.labels, wanted.balanced) for step in steps), key=lambda lead: lead.value
    )
    fall = f"{100 * worst.value:+.1f} ({100 * worst.low:+.1f}, {100 * worst.high:+.1f})"
    return [f"{errors.mean():.3f}", f"{errors.max():.3f}", fall]


def ablate(name: str, dataset: Dataset, models: list[Model], overrides: dict[str, Any]) -> dict[str, float]:
    """Mean accuracy over the limits."""
    wanted, rows = LIMITS[name], dataset.test

    def score(models: Iterable[Model]) -> float:
        runs = [hits(at_limits(wanted, model, dataset, rows), rows) for model in models]
        return float(percent(wanted, np.array(runs), rows).mean())

    def changed(**changes: Any) -> Iterable[Model]:
        return (replace(model, settings=replace(model.settings, **changes)) for model in models)

    def single(changes: dict[str, Any]) -> Iterable[Model]:
        return (
            train(wanted, dataset, overrides | SINGLE | changes | {"seed": seed})
            for seed in range(ABLATION_SEEDS)
        )

    return {
        "`tuned`": score(models),
        "no overhead": score(changed(overhead=0.0)),
        "no stakes": score(changed(stakes=False)),
        "no early stop": score(single({})),
    } | {f"no early stop, {title}": score(single(changes)) for title, changes in ABLATIONS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=TABLES, help=", ".join(LIMITS))
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--run", type=Path, help="score this finished run, and train nothing")
    parser.add_argument("--ablate", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    flags = parser.parse_args()
    overrides, summaries, ablations = parse_assignments(flags.set), [], []

    header("Table", "Limit", "Spent", "`tuned`", "Fixed order", "CEGB", "Lead over CEGB", "Listed")
    for name in flags.names:
        dataset, models, seconds = load(name, flags.data_dir), [], []
        if flags.run:
            models.append(RunFolder(flags.run).model())
        for seed in range(0 if flags.run else flags.seeds or LIMITS[name].seeds):
            start = time.perf_counter()
            models.append(train(LIMITS[name], dataset, overrides | {"seed": seed}))
            seconds.append(time.perf_counter() - start)
        summaries.append([name, f"{max(seconds):.0f} s" if seconds else "", *compete(name, dataset, models)])
        if flags.ablate:
            ablations.append(ablate(name, dataset, models[:ABLATION_SEEDS], overrides))

    header("Table", "Slowest training", "Calibration error: mean", "worst", "Worst step up")
    for summary in summaries:
        row(*summary)
    if flags.ablate:
        header("", *flags.names)
        for title in ablations[0]:
            row(title, *(f"{column[title]:.1f}" for column in ablations))


if __name__ == "__main__":
    main()

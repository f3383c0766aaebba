"""Each of the paper's figures: its data sets, its methods, its numbers as a tidy table, and its claims."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ol_jax.errors import InputError
from ol_jax.methods.opportunistic.recipes import TABLE_1
from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.reproduce import claims
from ol_jax.research.reproduce.arms import progress
from ol_jax.research.reproduce.plots import (
    Panel,
    against_cost,
    against_episodes,
    draw,
    order,
    reliability,
    text_table,
)
from ol_jax.research.reproduce.problems import BUDGET_SHARES, DATASETS, DIABETES, RANKING, PaperProblem
from ol_jax.research.reproduce.runs import Runs
from ol_jax.research.results import write_table

Series = Mapping[str, str]
"""The legend's name for each method."""
Records = Iterator[dict[str, Any]]
Plan = Mapping[str, Sequence[PaperProblem]]
"""The problems of each figure."""

TABLE = "table1"
SHOWN_SAMPLES = 50


class PaperFigure(NamedTuple):
    title: str
    datasets: tuple[str, ...]
    series: Series
    claims: tuple[claims.Claim, ...]
    records: Callable[[Runs, Series], Records]
    panel: Panel

    @property
    def is_scored(self) -> bool:
        """Whether its methods are run on the test rows."""
        return self.records is _cost_curves

    def series_on(self, problem: PaperProblem) -> Series:
        """Reading a gap as zero, as the authors do, is shown on the set that they used."""
        hidden = () if problem.name == DIABETES[0] else ("zeros",)
        return {method: label for method, label in self.series.items() if method not in hidden}

    def table(self, runs: Runs) -> pd.DataFrame:
        about = {"data": runs.problem.name, "effort": runs.problem.share}
        return pd.DataFrame(about | record for record in self.records(runs, self.series_on(runs.problem)))


def _cost_curves(runs: Runs, series: Series) -> Records:
    for method, label in series.items():
        for seed, scores in enumerate(runs.scores(method)):
            for limit, spent, score in zip(scores.limits, scores.spent, scores.curve, strict=True):
                yield {"series": label, "seed": seed, "point": limit, "spent": spent, "score": 100 * score}


def _learning_curves(metrics: Series, runs: Runs, series: Series) -> Records:
    for variant, label in series.items():
        for seed, run in enumerate(runs.of(variant)):
            for episodes, scores in sorted(progress(run).items()):
                for metric, title in metrics.items():
                    about = {"series": f"{label}: {title}", "seed": seed, "point": episodes}
                    yield about | {"episodes": episodes, "score": 100 * scores[metric]}


def _orders(runs: Runs, series: Series) -> Records:
    places = claims.purchase_places(runs.problem, runs.of("paper")[0].path, SHOWN_SAMPLES)
    for (sample, action), place in np.ndenumerate(places):
        price = runs.problem.dataset.prices.terms[action]
        yield {"sample": sample + 1, "feature": price.feature, "price": float(price.cost), "place": place}


def _reliability(runs: Runs, series: Series) -> Records:
    for seed, run in enumerate(runs.of("paper")):
        for label, bins in claims.certainties(runs.problem, run.path).bins().items():
            for each in bins:
                about = {"series": label, "seed": seed, "point": min(int(10 * each.certainty), 9)}
                percents = {"certainty": 100 * each.certainty, "score": 100 * each.accuracy}
                yield about | {"states": each.rows} | percents


def _against_baselines(
    title: str, datasets: tuple[str, ...], *baselines: str, with_peers: bool = True, **more: str
) -> PaperFigure:
    """Our own peers, `tuned` and CEGB, are not in the paper. On MNIST they would take most of the time."""
    series = {"paper": "paper"} | ({"tuned": "tuned"} if with_peers else {})
    for name in (*baselines, *["cegb"] * with_peers, "random"):
        label, simplified = BASELINES[name].title, BASELINES[name].simplified
        series[name] = f"{label} ({simplified})" if simplified else label
    return PaperFigure(title, datasets, series | more, claims.beats(*baselines), *_BY_COST)


def _by_episodes(**metrics: str) -> tuple[Callable[[Runs, Series], Records], Panel]:
    return partial(_learning_curves, metrics | {"auacc": "AUACC"}), against_episodes


_BY_COST = _cost_curves, against_cost
_PAPER = {"paper": "paper"}
_CERTAINTIES = {"paper": "MC dropout", "softmax": "Softmax"}
_SHARING = {"paper": "With sharing", "unshared": "Without sharing"}
_BUDGETS = {f"budget-{share}": f"{share}% of the full cost" for share in BUDGET_SHARES} | {"paper": "100%"}
_ZEROS = "paper, with gaps read as 0"
FIGURES = {
    "2": _against_baselines(
        "accuracy against features", ("mnist",), "radin", "greedy-miser", "rl-based", with_peers=False
    ),
    "3": _against_baselines("NDCG against cost", (RANKING,), "cstc", "cronus", "early-exit"),
    "4a": PaperFigure("order of purchases", DIABETES, _PAPER, claims.ADAPTIVE_ORDER, _orders, order),
    "4b": _against_baselines(
        "accuracy against cost", DIABETES, "exhaustive", "rl-based", "adapt-gbrt", zeros=_ZEROS
    ),
    "5a": PaperFigure("calibration", DIABETES, _PAPER, claims.CALIBRATED, _reliability, reliability),
    "5b": PaperFigure("the source of certainty", DIABETES, _CERTAINTIES, claims.BEATS_SOFTMAX, *_BY_COST),
    "6": PaperFigure("convergence", DIABETES, _SHARING, claims.SHARING_HELPS, *_by_episodes()),
    "7": PaperFigure("training under a budget", DIABETES, _BUDGETS, claims.WORKS_UNDER_BUDGETS, *_BY_COST),
    "8a": PaperFigure("learning", ("mnist",), _PAPER, claims.CONVERGES, *_by_episodes(accuracy="accuracy")),
    "8b": PaperFigure(
        "learning", DIABETES, _PAPER, claims.CONVERGES, *_by_episodes(accuracy="balanced accuracy")
    ),
}


def figure_names(wanted: Sequence[str]) -> list[str]:
    """All by default. '4' stands for 4a and 4b, and 'fig4a' or 'Figure-4a' for 4a."""
    known, chosen = [TABLE, *FIGURES], set()
    for name in wanted:
        short = re.sub(r"^fig(ure)?|[-_ .]", "", name.lower())
        found = {each for each in known if short in (each, each.rstrip("ab"), each.removeprefix("table"))}
        if not found:
            raise InputError(f"There is no figure {name!r}. Choose from {', '.join(known)}.")
        chosen |= found
    return [name for name in known if name in chosen or not wanted]


def plan_figures(names: Sequence[str], problems: Mapping[str, PaperProblem]) -> Plan:
    """Every data set is loaded here, so that a missing file shows before any time is spent."""
    datasets = {name: DATASETS if name == TABLE else FIGURES[name].datasets for name in names}
    return {name: [problems[each].loaded() for each in own] for name, own in datasets.items()}


def title_of(name: str) -> str:
    return "Table 1: data sets and networks" if name == TABLE else f"Figure {name}: {FIGURES[name].title}"


def stem_of(name: str, folder: Path) -> Path:
    """Its files are this, as PNG, PDF, CSV and JSON."""
    return folder / (name if name == TABLE else f"figure{name}")


def draw_figure(name: str, runs: Sequence[Runs], folder: Path) -> Path:
    figure, stem = FIGURES[name], stem_of(name, folder)
    table = pd.concat(map(figure.table, runs))
    draw(title_of(name), figure.panel, [own.problem for own in runs], table, stem)
    write_table(table, stem.with_suffix(".csv"))
    return stem


def draw_table(problems: Sequence[PaperProblem], folder: Path) -> Path:
    table, stem = pd.DataFrame(map(_table_1, problems)), stem_of(TABLE, folder)
    text_table(title_of(TABLE), table, stem)
    write_table(table, stem.with_suffix(".csv"))
    return stem


def _table_1(problem: PaperProblem) -> dict[str, Any]:
    whole, net = problem.whole, TABLE_1[problem.spec.net]
    return {
        "Data set": problem.name,
        "Instances": len(whole.train) + len(whole.validation) + len(whole.test),
        "Features": len(whole.schema.features),
        "Features in the paper": net.features,
        "Classes": len(whole.schema.classes),
        "Full cost": f"{whole.prices.total:g}",
        "P": ", ".join(map(str, net.p_widths)),
        "Q (shared + own)": ", ".join(map("{} + {}".format, net.p_widths, net.q_widths)),
    }

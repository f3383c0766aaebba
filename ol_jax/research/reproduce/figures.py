"""Each figure: the methods that it needs, and its numbers as a tidy table."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.reproduce import drawing, inspection
from ol_jax.research.reproduce.arms import BUDGET_SHARES
from ol_jax.research.reproduce.lab import Lab
from ol_jax.research.reproduce.problems import DIABETES, Problem
from ol_jax.research.reproduce.training import progress
from ol_jax.training.recipes import TABLE_1

Series = Mapping[str, str]
"""The legend's name for each arm or baseline."""
Records = Iterator[dict[str, Any]]

RANKING = "ranking"
"""Stands for whichever ranking set is at hand."""
SAMPLES = 50


class Figure(NamedTuple):
    title: str
    sets: tuple[str, ...]
    series: Series
    records: Callable[[Lab, Problem, Series], Records]
    panel: drawing.Panel

    @property
    def is_scored(self) -> bool:
        """Whether it needs test scores at each limit, and not just trained runs."""
        return self.records is _curves

    def series_on(self, problem: Problem) -> Series:
        """Reading a gap as zero, as the authors do, is shown on the set that they used."""
        return {
            name: label
            for name, label in self.series.items()
            if name != "zeros" or problem.name == DIABETES[0]
        }

    def table(self, lab: Lab, problem: Problem) -> pd.DataFrame:
        records = self.records(lab, problem, self.series_on(problem))
        return pd.DataFrame({"data": problem.name, "effort": problem.share} | record for record in records)


def _curves(lab: Lab, problem: Problem, series: Series) -> Records:
    for name, label in series.items():
        for seed, scores in enumerate(lab.scores(problem, name)):
            for limit, spent, score in zip(scores.limits, scores.spent, scores.curve, strict=True):
                yield {"series": label, "seed": seed, "point": limit, "spent": spent, "score": 100 * score}


def _learning(measures: Series, lab: Lab, problem: Problem, series: Series) -> Records:
    for name, label in series.items():
        for seed in lab.seeds:
            for episodes, scores in sorted(progress(lab.run(problem, name, seed)).items()):
                for measure, title in measures.items():
                    about = {"series": f"{label}: {title}", "seed": seed, "point": episodes}
                    yield about | {"episodes": episodes, "score": 100 * scores[measure]}


def _orders(lab: Lab, problem: Problem, series: Series) -> Records:
    model = lab.run(problem, "paper", 0).model()
    for (sample, action), place in np.ndenumerate(inspection.places(problem, model, SAMPLES)):
        price = model.prices.terms[action]
        yield {"sample": sample + 1, "feature": price.feature, "price": float(price.cost), "place": place}


def _reliability(lab: Lab, problem: Problem, series: Series) -> Records:
    for seed in lab.seeds:
        for label, bins in inspection.calibrations(problem, lab.run(problem, "paper", seed).model()).items():
            for each in bins:
                about = {"series": label, "seed": seed, "point": min(int(10 * each.certainty), 9)}
                yield about | {
                    "states": each.rows,
                    "certainty": 100 * each.certainty,
                    "score": 100 * each.accuracy,
                }


def _beside(*names: str, zeros: bool = False) -> Series:
    series = {"paper": "paper", "tuned": "tuned"}
    for name in (*names, "cegb", "random"):
        title, simplified = BASELINES[name].title, BASELINES[name].simplified
        series[name] = f"{title} ({simplified})" if simplified else title
    return series | ({"zeros": "paper, with gaps read as 0"} if zeros else {})


def _against_cost(title: str, sets: tuple[str, ...], series: Series) -> Figure:
    return Figure(title, sets, series, _curves, drawing.against_cost)


def _against_episodes(title: str, sets: tuple[str, ...], series: Series, **measures: str) -> Figure:
    return Figure(title, sets, series, partial(_learning, measures), drawing.against_episodes)


_PAPER = {"paper": "paper"}
FIGURES = {
    "2": _against_cost("accuracy against features", ("mnist",), _beside("radin", "greedy-miser", "rl-based")),
    "3": _against_cost("NDCG against cost", (RANKING,), _beside("cstc", "cronus", "early-exit")),
    "4a": Figure("order of purchases", DIABETES, _PAPER, _orders, drawing.purchase_order),
    "4b": _against_cost(
        "accuracy against cost", DIABETES, _beside("exhaustive", "rl-based", "adapt-gbrt", zeros=True)
    ),
    "5a": Figure("calibration", DIABETES, _PAPER, _reliability, drawing.against_certainty),
    "5b": _against_cost("the source of certainty", DIABETES, {"paper": "MC dropout", "softmax": "Softmax"}),
    "6": _against_episodes(
        "convergence", DIABETES, {"paper": "With sharing", "unshared": "Without sharing"}, auacc="AUACC"
    ),
    "7": _against_cost(
        "training under a budget",
        DIABETES,
        {f"budget-{percent}": f"{percent}% of the full cost" for percent in BUDGET_SHARES}
        | {"paper": "100%"},
    ),
    "8a": _against_episodes("learning", ("mnist",), _PAPER, accuracy="accuracy", auacc="AUACC"),
    "8b": _against_episodes("learning", DIABETES, _PAPER, accuracy="balanced accuracy", auacc="AUACC"),
}


def table_1(problem: Problem) -> dict[str, Any]:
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

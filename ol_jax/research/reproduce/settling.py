"""Adds seeds to each of the paper's claims until it is decided, and then draws the figures.

A claim is looked at only after certain numbers of seeds, and each look has its own share of the 5% risk. So
the interval at which a claim stops holds with at least 95%, however many looks it took (Bonferroni's
inequality).
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ol_jax import hosts
from ol_jax.errors import InputError
from ol_jax.research.reproduce.claims import UNCLEAR, Claim
from ol_jax.research.reproduce.figures import FIGURES, TABLE, Plan, draw_figure, draw_table
from ol_jax.research.reproduce.forecast import forecast
from ol_jax.research.reproduce.page import Exhibit, write_page
from ol_jax.research.reproduce.problems import PaperProblem
from ol_jax.research.reproduce.runs import Runs, Task, perform
from ol_jax.research.results import RISK, write_table

LOOKS = {4: 0.015, 8: 0.012, 16: 0.018, 32: 0.003, 64: 0.002}
"""The risk that is spent at each number of seeds. It ignores the limit, which can so be raised later."""
USUAL_LIMIT = 16

Looks = Mapping[int, float]


def looks_of(seeds: int | None, max_seeds: int | None) -> Looks:
    """A fixed number of seeds is one look, which has all of the risk."""
    if seeds and max_seeds:
        raise InputError("--seeds fixes the number of seeds, and --max-seeds lets it grow. Give one of them.")
    if (limit := max_seeds or USUAL_LIMIT) not in LOOKS:
        raise InputError(
            f"Claims are not looked at after {limit} seeds. Give one of {', '.join(map(str, LOOKS))}."
        )
    return {seeds: RISK} if seeds else {count: risk for count, risk in LOOKS.items() if count <= limit}


@dataclass
class Trial:
    """A claim on one data set, as of its latest look."""

    figure: str
    problem: PaperProblem
    claim: Claim
    record: dict[str, Any] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        return self.problem.tests_claims and self.record.get("verdict", UNCLEAR).startswith(UNCLEAR)

    def runs(self, folder: Path, seeds: int) -> Runs:
        return Runs(self.problem, folder, dict.fromkeys(self.claim.methods, seeds))


def reproduce(
    plan: Plan, folder: Path, looks: Looks, note: Callable[[str], None] = print, devices: int | None = None
) -> pd.DataFrame:
    """Train and score whatever is missing, and write the figures and their page into `folder`.

    Args:
        plan: the problems of each figure, as `plan_figures` gives them.
        looks: as `looks_of` gives them.
        note: is told how long it will take, and of each run as it starts.
        devices: how many of each host's to use. Default: all.

    Returns:
        A row for each claim and problem.
    """
    figures = {name: problems for name, problems in plan.items() if name != TABLE}
    trials = [
        Trial(name, problem, claim)
        for name, problems in figures.items()
        for claim in FIGURES[name].claims
        for problem in problems
    ]
    least = min(looks) if len(looks) == 1 else 1  # The seeds of a curve on which no claim rests.
    shown = {
        (name, problem): Counter(dict.fromkeys(FIGURES[name].series_on(problem), least))
        for name, problems in figures.items()
        for problem in problems
    }

    def tasks(trials: list[Trial], seeds: int) -> list[Task]:
        wanted = [(name, Runs(problem, folder, counts)) for (name, problem), counts in shown.items()]
        wanted += [(each.figure, each.runs(folder, seeds)) for each in trials]
        return [*dict.fromkeys(task for name, runs in wanted for task in runs.tasks(FIGURES[name].is_scored))]

    going = trials
    for seeds, risk in looks.items():
        if hosts.is_leader():
            longest = tasks([each for each in going if each.is_open], max(looks))
            note(forecast(tasks(going, seeds), seeds, longest, max(looks), devices))
        perform(tasks(going, seeds), note, devices)
        for each in going:
            each.record = hosts.from_leader(partial(_looked_at, each, folder, seeds, risk))
            shown[each.figure, each.problem] |= Counter(each.runs(folder, seeds).seeds)
        if not (going := [each for each in going if each.is_open]):
            break

    for name, problems in plan.items() if hosts.is_leader() else ():
        runs = [Runs(problem, folder, shown.get((name, problem), {})) for problem in problems]
        stem = draw_table(problems, folder) if name == TABLE else draw_figure(name, runs, folder)
        Exhibit.of(name, runs, [each.record for each in trials if each.figure == name]).save(stem)
    if hosts.is_leader():
        write_page(folder)
    return pd.DataFrame([{"figure": each.figure} | each.record for each in trials])


def _looked_at(trial: Trial, folder: Path, seeds: int, risk: float) -> dict[str, Any]:
    return trial.claim.record(
        trial.claim.measure(trial.runs(folder, seeds)).interval(risk), trial.problem, seeds
    )


def save_claims(table: pd.DataFrame, file: Path) -> None:
    """Verdicts on other figures stay in the file, as those figures do beside it."""
    if file.exists():
        older = pd.read_csv(file, dtype={"figure": str})
        table = pd.concat([older[~older["figure"].isin(table["figure"])], table])
    write_table(table.sort_values("figure", kind="stable"), file)

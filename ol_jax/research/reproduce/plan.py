"""From the names of some figures to their files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from ol_jax.errors import InputError
from ol_jax.research.reproduce import drawing
from ol_jax.research.reproduce.figures import FIGURES, RANKING, table_1
from ol_jax.research.reproduce.lab import Lab, Want
from ol_jax.research.reproduce.problems import DIABETES, QUICK_SHARES, SPECS, Problem
from ol_jax.research.sweep.results import write_table

TABLE = "table1"
Plan = dict[str, list[Problem]]
"""The problems of each figure."""


def figure_names(wanted: Sequence[str]) -> list[str]:
    """All by default. '4' stands for 4a and 4b, and 'fig4a' or 'Figure-4a' for 4a."""
    known, chosen = [TABLE, *FIGURES], set()
    for name in wanted:
        short = re.sub(r"^fig(ure)?|[-_ .]", "", name.lower())
        if not (
            found := {
                each for each in known if short in (each, each.rstrip("ab"), each.removeprefix("table"))
            }
        ):
            raise InputError(f"There is no figure {name!r}. Choose from {', '.join(known)}.")
        chosen |= found
    return [name for name in known if name in chosen or not wanted]


def plan(
    figures: Sequence[str], ranking: str, quick: bool, shares: Mapping[str, float], data_dir: Path | None
) -> Plan:
    """Every data set is loaded here, so that a missing file shows before any time is spent."""

    def problem(role: str) -> Problem:
        spec = SPECS[name := ranking if role == RANKING else role]
        share = shares.get(role, shares.get(name, QUICK_SHARES[spec.net] if quick else 1.0))
        return Problem(name, spec, share, data_dir)

    problems = {role: problem(role) for role in ("mnist", RANKING, *DIABETES)}
    chosen = {
        name: [problems[role] for role in (problems if name == TABLE else FIGURES[name].sets)]
        for name in figures
    }
    for own in chosen.values():
        for each in own:
            _ = each.dataset
    return chosen


def parse_shares(assignments: Sequence[str]) -> dict[str, float]:
    shares = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        if (
            name not in (*SPECS, RANKING)
            or not re.fullmatch(r"0?\.0*[1-9]\d*|1(\.0*)?", text)
            or float(text) < 0.01
        ):
            raise InputError(
                f"--effort {assignment} is not SET=SHARE. Give one of mnist, {RANKING}, "
                f"{', '.join(DIABETES)}, and a share from 0.01 to 1."
            )
        shares[name] = float(text)
    return shares


def draw_all(lab: Lab, plan: Plan) -> list[Path]:
    """Each figure's PNG, which has a PDF and a CSV beside it."""
    wants = [
        Want(problem, method, FIGURES[name].is_scored)
        for name, problems in plan.items()
        if name != TABLE
        for problem in problems
        for method in FIGURES[name].series_on(problem)
    ]
    lab.prepare(wants)
    stems = {name: lab.folder / (name if name == TABLE else f"figure{name}") for name in plan}
    for name, problems in plan.items():
        if name == TABLE:
            table = pd.DataFrame(map(table_1, problems))
            drawing.text_table("Table 1: data sets and networks", table, stems[name])
        else:
            figure = FIGURES[name]
            table = pd.concat(figure.table(lab, problem) for problem in problems)
            drawing.draw(f"Figure {name}: {figure.title}", figure.panel, problems, table, stems[name])
        write_table(table, stems[name].with_suffix(".csv"))
    return [stem.with_suffix(".png") for stem in stems.values()]

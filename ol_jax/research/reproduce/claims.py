"""The paper's claims, each with a measurement and a rule that was fixed before it was measured."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ol_jax.evaluation.metrics import Estimate, calibration_error
from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.reproduce import inspection
from ol_jax.research.reproduce.arms import BUDGET_SHARES
from ol_jax.research.reproduce.lab import Lab
from ol_jax.research.reproduce.problems import Problem
from ol_jax.research.reproduce.scores import lead, over_seeds
from ol_jax.research.reproduce.training import progress
from ol_jax.research.sweep.results import write_table

Measure = Callable[[Lab, Problem], Estimate]

ORDER_SAMPLES = 500
TOLERANCE = 0.02
"""How near counts as no worse, or as settled."""


class Claim(NamedTuple):
    figure: str
    says: str
    measured_as: str
    measure: Measure
    above: float = -np.inf
    below: float = np.inf
    """It holds if the whole interval lies between these."""

    def verdict(self, found: Estimate, problem: Problem, seeds: int) -> str:
        if problem.is_reduced or problem.spec.stands_in or seeds < 2:
            return (
                f"not tested ({'reduced' if problem.is_reduced else 'stand-in' if seeds > 1 else 'one seed'})"
            )
        if self.above < found.low and found.high < self.below:
            return "held"
        return (
            f"not held ({'contradicted' if found.high < self.above or found.low > self.below else 'unclear'})"
        )


def _lead(ours: str, theirs: str) -> Measure:
    return lambda lab, problem: lead(lab.scores(problem, ours), lab.scores(problem, theirs))


def _beats(figure: str, *rivals: str) -> Iterator[Claim]:
    for rival in rivals:
        yield Claim(figure, f"Better than {BASELINES[rival].title}", "lead in area", _lead("paper", rival), 0)


def _each_seed(measure: Callable[[Lab, Problem, int], float]) -> Measure:
    return lambda lab, problem: over_seeds([measure(lab, problem, seed) for seed in lab.seeds])


def _places(lab: Lab, problem: Problem, seed: int) -> np.ndarray:
    return inspection.places(problem, lab.run(problem, "paper", seed).model(), ORDER_SAMPLES)


def _departures(lab: Lab, problem: Problem, seed: int) -> float:
    early = _places(lab, problem, seed) <= 5
    return 1 - np.sort(early.mean(0))[-5:].mean()


def _cheap_first(lab: Lab, problem: Problem, seed: int) -> float:
    return stats.spearmanr(problem.dataset.prices.on_host.full, _places(lab, problem, seed).mean(0))[0]


def _calibration_errors(lab: Lab, problem: Problem, seed: int) -> list[float]:
    kinds = inspection.calibrations(problem, lab.run(problem, "paper", seed).model())
    return [calibration_error(bins) for bins in kinds.values()]


def _areas(lab: Lab, problem: Problem, arm: str, seed: int) -> np.ndarray:
    return np.array([scores["auacc"] for _, scores in sorted(progress(lab.run(problem, arm, seed)).items())])


def _sooner(lab: Lab, problem: Problem, seed: int) -> float:
    ahead = _areas(lab, problem, "paper", seed) - _areas(lab, problem, "unshared", seed)
    return ahead[: (len(ahead) + 1) // 2].mean()


def _risen(lab: Lab, problem: Problem, seed: int) -> float:
    areas = _areas(lab, problem, "paper", seed)
    return areas[-1] - areas[0]


def _late_change(lab: Lab, problem: Problem, seed: int) -> float:
    areas = _areas(lab, problem, "paper", seed)
    return areas[-1] - areas[3 * len(areas) // 4 - 1]


def _converges(figure: str) -> Iterator[Claim]:
    yield Claim(figure, "Improves with episodes", "AUACC, last check less first", _each_seed(_risen), 0)
    yield Claim(
        figure, "Converges", "its change in the last quarter", _each_seed(_late_change), -TOLERANCE, TOLERANCE
    )


CLAIMS = [
    *_beats("2", "radin", "greedy-miser", "rl-based"),
    *_beats("3", "cstc", "cronus", "early-exit"),
    Claim(
        "4a",
        "The order depends on the sample",
        "first five purchases outside the commonest five",
        _each_seed(_departures),
        0,
    ),
    Claim(
        "4a",
        "Cheap features come first",
        "rank correlation of price and mean place",
        _each_seed(_cheap_first),
        0,
    ),
    *_beats("4b", "exhaustive", "rl-based", "adapt-gbrt"),
    Claim(
        "5a",
        "MC dropout is calibrated",
        "calibration error",
        _each_seed(lambda *run: _calibration_errors(*run)[0]),
        below=0.05,
    ),
    Claim(
        "5a",
        "Softmax is less so",
        "its extra calibration error",
        _each_seed(lambda *run: np.diff(_calibration_errors(*run))[0]),
        0,
    ),
    Claim("5b", "MC dropout buys better than softmax", "lead in area", _lead("paper", "softmax"), 0),
    Claim("6", "Sharing speeds convergence", "lead in AUACC over the first half", _each_seed(_sooner), 0),
    *(
        Claim(
            "7",
            f"Works under {percent}% of the cost",
            "lead in area over 100%",
            _lead(f"budget-{percent}", "paper"),
            -TOLERANCE,
        )
        for percent in BUDGET_SHARES
    ),
    *_converges("8a"),
    *_converges("8b"),
]


def record(table: pd.DataFrame, file: Path) -> None:
    """Verdicts on other figures stay in the file, as those figures do beside it."""
    if file.exists():
        older = pd.read_csv(file, dtype={"figure": str})
        table = pd.concat([older[~older["figure"].isin(table["figure"])], table])
    write_table(table.sort_values("figure", kind="stable"), file)


def findings(lab: Lab, problems: Mapping[str, Sequence[Problem]]) -> Iterator[dict[str, object]]:
    """For the figures in `problems`. Every number is multiplied by 100."""
    for claim in CLAIMS:
        for problem in problems.get(claim.figure, ()):
            found = claim.measure(lab, problem)
            bounds = {"above": claim.above, "below": claim.below}
            yield {
                "figure": claim.figure,
                "claim": claim.says,
                "data": problem.name,
                "measured as": claim.measured_as,
                "needs": " and ".join(
                    f"{word} {100 * bound:g}" for word, bound in bounds.items() if np.isfinite(bound)
                ),
                **{key: round(100 * value, 1) + 0.0 for key, value in vars(found).items()},
                "verdict": claim.verdict(found, problem, len(lab.seeds)),
            }

"""What a method scored at each limit, row by row, so that methods can be compared in pairs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

from ol_jax.evaluation.metrics import Estimate, Z, paired_lead
from ol_jax.evaluation.ranking import Ndcg
from ol_jax.files import replacing
from ol_jax.inference.trace import Trace
from ol_jax.research.reproduce.problems import Problem


class Scores(NamedTuple):
    """Of one seed. A unit is a test row, which is right or wrong, or a query, which has an NDCG."""

    limits: Float[np.ndarray, " limits"]
    spent: Float[np.ndarray, " limits"]
    units: Float[np.ndarray, "limits units"]
    strata: Int[np.ndarray, " units"]
    """Each counts alike: the classes, where accuracy is balanced."""

    @property
    def curve(self) -> Float[np.ndarray, " limits"]:
        return np.mean([self.units[:, self.strata == own].mean(1) for own in np.unique(self.strata)], axis=0)

    def areas(self, up_to: float) -> Float[np.ndarray, " units"]:
        """Each unit's part in the normalised area under the curve."""
        kept = self.limits <= up_to
        return np.trapezoid(self.units[kept], self.limits[kept], axis=0) / np.ptp(self.limits[kept])

    def save(self, path: Path) -> None:
        with replacing(path) as file:
            np.savez_compressed(file, allow_pickle=False, **self._asdict())


def load_scores(path: Path) -> Scores:
    with np.load(path, allow_pickle=False) as arrays:
        return Scores(*(arrays[name] for name in Scores._fields))


def scores_of(problem: Problem, limits: Sequence[float], traces: Sequence[Trace]) -> Scores:
    rows, spec = problem.dataset.test, problem.spec
    if spec.ndcg_at:
        ndcg = Ndcg(rows, problem.dataset.schema.classes, spec.ndcg_at)
        units = np.array([ndcg(trace.probs) for trace in traces])
    else:
        units = np.array([trace.prediction == rows.labels for trace in traces], float)
    strata = np.zeros(units.shape[1], int) if spec.balance == "none" else rows.labels
    return Scores(np.array(limits, float), np.array([trace.cost.mean() for trace in traces]), units, strata)


def over_seeds(values: Sequence[float] | Float[np.ndarray, " seeds"]) -> Estimate:
    """The mean, with a 95% t interval, which one seed leaves unbounded."""
    mean = float(np.mean(values))
    reach = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1) if len(values) > 1 else np.inf
    return Estimate(mean, mean - reach, mean + reach)


def lead(ours: Sequence[Scores], theirs: Sequence[Scores]) -> Estimate:
    """In the area under the curves, over the limits that both have.

    The 95% interval covers both the sampling of test units, paired, and each side's seeds, with Welch and
    Satterthwaite's degrees of freedom. A method that has no randomness has one seed, and adds nothing.
    """
    up_to, strata = min(ours[0].limits[-1], theirs[0].limits[-1]), ours[0].strata
    sides = [np.array([seed.areas(up_to) for seed in side]) for side in (ours, theirs)]
    paired = paired_lead(sides[0].mean(0) - sides[1].mean(0), strata, balanced=True)
    parts = [(((paired.high - paired.value) / Z) ** 2, len(strata) - 1)]
    for side in sides:
        if len(side) > 1:
            means = [paired_lead(seed, strata, balanced=True).value for seed in side]
            parts.append((np.var(means, ddof=1) / len(side), len(side) - 1))
    variance = sum(part for part, _ in parts) + 1e-18
    freedom = variance**2 / (sum(part**2 / max(count, 1) for part, count in parts) + 1e-40)
    reach = float(stats.t.ppf(0.975, freedom) * np.sqrt(variance))
    return Estimate(paired.value, paired.value - reach, paired.value + reach)

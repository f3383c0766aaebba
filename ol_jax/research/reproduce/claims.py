"""The paper's claims, each with a measurement and a rule that was fixed before it was measured."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.dataset import Draws, row_weights
from ol_jax.evaluation.metrics import Bin, Estimate, calibration_error, reliability
from ol_jax.inference.model import Model
from ol_jax.methods.opportunistic.building import agent_of, draw_masks, ensemble_of
from ol_jax.methods.opportunistic.ensemble import Ensemble
from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.reproduce.problems import BUDGET_SHARES, PaperProblem
from ol_jax.research.reproduce.runs import Runs
from ol_jax.research.reproduce.scores import lead, over_seeds

ORDER_SAMPLES, CALIBRATION_STATES = 500, 4096
TOLERANCE = 0.02
"""How near counts as no worse, as no difference, or as converged."""


class Claim(NamedTuple):
    """It holds if the whole interval of `estimate` lies between `above` and `below`."""

    text: str
    measured_as: str
    estimate: Estimate
    above: float = -np.inf
    below: float = np.inf

    def verdict(self, problem: PaperProblem, seeds: int) -> str:
        if problem.is_coarse or problem.spec.stands_in or seeds < 2:
            cause = "reduced" if problem.is_coarse else "stand-in" if seeds > 1 else "one seed"
            return f"not tested ({cause})"
        return self._finding() + f", at {100 * problem.share:g}% of the effort" * problem.is_reduced

    def _finding(self) -> str:
        low, high = self.estimate.low, self.estimate.high
        if self.above < low and high < self.below:
            return "held"
        if high < self.above or low > self.below:
            return "not held (contradicted)"
        if self.above == 0 and max(-low, high) < TOLERANCE:
            return "not held (no difference)"
        return "not held (unclear)"

    def record(self, problem: PaperProblem, seeds: int) -> dict[str, Any]:
        """Its row of `claims.csv`, with every number multiplied by 100."""
        bounds = {"above": self.above, "below": self.below}
        return {
            "claim": self.text,
            "data": problem.name,
            "measured as": self.measured_as,
            "needs": " and ".join(f"{word} {100 * at:g}" for word, at in bounds.items() if np.isfinite(at)),
            **{key: round(100 * value, 1) + 0.0 for key, value in vars(self.estimate).items()},
            "verdict": self.verdict(problem, seeds),
        }


def beats(baselines: tuple[str, ...], runs: Runs) -> Iterator[Claim]:
    for name in baselines:
        ahead = lead(runs.scores("paper"), runs.scores(name))
        yield Claim(f"Better than {BASELINES[name].title}", "lead in area", ahead, above=0)


def adaptive_order(runs: Runs) -> Iterator[Claim]:
    orders = [purchase_places(runs.problem, model, ORDER_SAMPLES) for model in runs.paper_models()]
    rare = over_seeds([1 - np.sort(np.mean(places <= 5, axis=0))[-5:].mean() for places in orders])
    yield Claim("The order depends on the sample", "first five purchases outside the commonest five", rare, 0)
    prices = runs.problem.dataset.prices.on_host.full
    correlation = over_seeds([stats.spearmanr(prices, places.mean(0))[0] for places in orders])
    yield Claim("Cheap features come first", "rank correlation of price and mean place", correlation, above=0)


def calibrated(runs: Runs) -> Iterator[Claim]:
    by_seed = (reliability_bins(runs.problem, model).values() for model in runs.paper_models())
    dropout, softmax = np.transpose([[*map(calibration_error, both)] for both in by_seed])
    yield Claim("MC dropout is calibrated", "calibration error", over_seeds(dropout), below=0.05)
    yield Claim("Softmax is less so", "its extra calibration error", over_seeds(softmax - dropout), above=0)


def beats_softmax(runs: Runs) -> Iterator[Claim]:
    ahead = lead(runs.scores("paper"), runs.scores("softmax"))
    yield Claim("MC dropout buys better than softmax", "lead in area", ahead, above=0)


def sharing_helps(runs: Runs) -> Iterator[Claim]:
    ahead = runs.auacc("paper") - runs.auacc("unshared")
    early = over_seeds(ahead[: (len(ahead) + 1) // 2].mean(0))
    yield Claim("Sharing speeds convergence", "lead in AUACC over the first half", early, above=0)


def works_under_budgets(runs: Runs) -> Iterator[Claim]:
    for percent in BUDGET_SHARES:
        ahead = lead(runs.scores(f"budget-{percent}"), runs.scores("paper"))
        yield Claim(f"Works under {percent}% of the cost", "lead in area over 100%", ahead, above=-TOLERANCE)


def converges(runs: Runs) -> Iterator[Claim]:
    areas = runs.auacc("paper")
    whole, late = (over_seeds(areas[-1] - areas[start]) for start in (0, 3 * len(areas) // 4 - 1))
    yield Claim("Improves with episodes", "AUACC, last check less first", whole, above=0)
    yield Claim("Converges", "its change in the last quarter", late, above=-TOLERANCE, below=TOLERANCE)


def purchase_places(
    problem: PaperProblem, model: Model, samples: int
) -> Float[np.ndarray, "samples actions"]:
    """Where each action comes among the purchases of some test rows, from 1."""
    purchases = model.buy(problem.dataset.test.sample(samples).cells).purchases
    order = np.full((len(purchases), len(model.prices.actions)), np.nan)
    rows, steps = np.nonzero(purchases != NO_ACTION)
    order[rows, purchases[rows, steps]] = steps + 1
    return order


def reliability_bins(problem: PaperProblem, model: Model) -> dict[str, tuple[Bin, ...]]:
    """One network, with and without dropout, on test rows drawn as in training and stopped at random."""
    rows, agent, members = problem.dataset.test, agent_of(model), ensemble_of(model).members
    rows = rows.take(Draws(row_weights(rows.labels, model.class_weights), (0,))(0, CALIBRATION_STATES))
    purchases = model.buy(rows.cells).purchases
    lengths = np.random.default_rng(0).integers(1, purchases.shape[1] + 1, (len(rows), 1))
    known = model.known(np.where(np.arange(purchases.shape[1]) < lengths, purchases, NO_ACTION))

    def bins(ensemble: Ensemble) -> tuple[Bin, ...]:
        probs = replace(model, value_model=ensemble).probs(rows.cells, known) * model.class_weights
        return reliability(probs.max(1) / probs.sum(1), probs.argmax(1) == rows.labels)

    sampled = Ensemble.of(agent, members, draw_masks(agent.settings, agent.settings.samples))
    return {"MC dropout": bins(sampled), "Softmax": bins(replace(sampled, narrowed=None))}

"""The paper's claims, each with a measurement and a rule that was fixed before it was measured."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import stats

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.dataset import Draws, row_weights
from ol_jax.evaluation.metrics import Bin, Estimate, calibration_error, reliability
from ol_jax.methods.opportunistic.building import agent_of, draw_masks, ensemble_of
from ol_jax.methods.opportunistic.ensemble import Ensemble
from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.reproduce.problems import BUDGET_SHARES, DIABETES, PaperProblem
from ol_jax.research.reproduce.runs import Runs
from ol_jax.research.reproduce.scores import Measured, lead
from ol_jax.storage.folder import RunFolder

ORDER_SAMPLES, CALIBRATION_STATES, RESAMPLES = 500, 4096, 200
DROPOUT, SOFTMAX = "MC dropout", "Softmax"
TOLERANCE = 0.02
"""How near counts as no worse, as no difference, or as converged."""
UNCLEAR = "not held (unclear)"

Errors = dict[str, Float[np.ndarray, "draws seeds"]]
"""Each kind of certainty's calibration error: on the test rows, and then on resamples of them."""


class Claim(NamedTuple):
    """It holds if the whole interval of its measurement lies between `above` and `below`."""

    text: str
    measured_as: str
    measure: Callable[[Runs], Measured]
    methods: tuple[str, ...] = ("paper",)
    """Those that it needs a further seed of, to be measured more closely."""
    above: float = -np.inf
    below: float = np.inf

    def finding(self, estimate: Estimate) -> str:
        if self.above < estimate.low and estimate.high < self.below:
            return "held"
        if estimate.high < self.above or estimate.low > self.below:
            return "not held (contradicted)"
        if self.above == 0 and max(-estimate.low, estimate.high) < TOLERANCE:
            return "not held (no difference)"
        return UNCLEAR

    def verdict(self, estimate: Estimate, problem: PaperProblem, seeds: int) -> str:
        if not problem.tests_claims or seeds < 2:
            cause = "reduced" if problem.is_coarse else "stand-in" if seeds > 1 else "one seed"
            return f"not tested ({cause})"
        return self.finding(estimate) + f", at {100 * problem.share:g}% of the effort" * problem.is_reduced

    def record(self, estimate: Estimate, problem: PaperProblem, seeds: int) -> dict[str, Any]:
        """Its row of `claims.csv`, with every measurement multiplied by 100."""
        bounds = {"above": self.above, "below": self.below}
        return {
            "claim": self.text,
            "data": problem.name,
            "measured as": self.measured_as,
            "needs": " and ".join(f"{word} {100 * at:g}" for word, at in bounds.items() if np.isfinite(at)),
            **{key: round(100 * value, 1) + 0.0 for key, value in vars(estimate).items()},
            "verdict": self.verdict(estimate, problem, seeds),
            "seeds": seeds,
        }


def _leading(text: str, ours: str, theirs: str, measured_as: str = "lead in area", above: float = 0) -> Claim:
    def measure(runs: Runs) -> Measured:
        return lead(runs.scores(ours), runs.scores(theirs))

    return Claim(text, measured_as, measure, (ours, theirs), above)


def beats(*baselines: str) -> tuple[Claim, ...]:
    return tuple(_leading(f"Better than {BASELINES[name].title}", "paper", name) for name in baselines)


def _of_each_seed(measure: Callable[[PaperProblem, Path], float], runs: Runs) -> Measured:
    return Measured(np.array([measure(runs.problem, run.path) for run in runs.of("paper")]))


def _rare_purchases(problem: PaperProblem, run: Path) -> float:
    return 1 - np.sort(np.mean(purchase_places(problem, run, ORDER_SAMPLES) <= 5, axis=0))[-5:].mean()


def _price_and_place(problem: PaperProblem, run: Path) -> float:
    places = purchase_places(problem, run, ORDER_SAMPLES).mean(0)
    return stats.spearmanr(problem.dataset.prices.on_host.full, places)[0]


def _of_calibration(measure: Callable[[Errors], Float[np.ndarray, "draws seeds"]], runs: Runs) -> Measured:
    measured = measure(_calibration_errors(runs.problem, *(run.path for run in runs.of("paper"))))
    return Measured(measured[0], float(np.var(measured[1:].mean(1), ddof=1)), RESAMPLES)


@lru_cache(maxsize=len(DIABETES))
def _calibration_errors(problem: PaperProblem, *runs: Path) -> Errors:
    seeds = [certainties(problem, run) for run in runs]
    drawn, rows = seeds[0].rows, len(problem.dataset.test)
    copies = np.vstack([np.ones(rows, int), np.random.default_rng(0).poisson(1, (RESAMPLES, rows))])
    draws = (np.repeat(np.arange(len(drawn)), own[drawn]) for own in copies)
    bins = [[seed.bins(states) for seed in seeds] for states in draws]
    return {
        kind: np.array([[calibration_error(own[kind]) for own in draw] for draw in bins])
        for kind in seeds[0].kinds
    }


def _early_lead(runs: Runs) -> Measured:
    ahead = runs.auacc("paper") - runs.auacc("unshared")
    return Measured(ahead[: (len(ahead) + 1) // 2].mean(0))


def _rise(since: float, runs: Runs) -> Measured:
    areas = runs.auacc("paper")
    return Measured(areas[-1] - areas[max(int(since * len(areas)) - 1, 0)])


ADAPTIVE_ORDER = (
    Claim(
        "The order depends on the sample",
        "first five purchases outside the commonest five",
        partial(_of_each_seed, _rare_purchases),
        above=0,
    ),
    Claim(
        "Cheap features come first",
        "rank correlation of price and mean place",
        partial(_of_each_seed, _price_and_place),
        above=0,
    ),
)
CALIBRATED = (
    Claim(
        "MC dropout is calibrated",
        "calibration error",
        partial(_of_calibration, itemgetter(DROPOUT)),
        below=0.05,
    ),
    Claim(
        "Softmax is less so",
        "its extra calibration error",
        partial(_of_calibration, lambda errors: errors[SOFTMAX] - errors[DROPOUT]),
        above=0,
    ),
)
BEATS_SOFTMAX = (_leading("MC dropout buys better than softmax", "paper", "softmax"),)
SHARING_HELPS = (
    Claim(
        "Sharing speeds convergence",
        "lead in AUACC over the first half",
        _early_lead,
        ("paper", "unshared"),
        0,
    ),
)
WORKS_UNDER_BUDGETS = tuple(
    _leading(
        f"Works under {share}% of the cost", f"budget-{share}", "paper", "lead in area over 100%", -TOLERANCE
    )
    for share in BUDGET_SHARES
)
CONVERGES = (
    Claim("Improves with episodes", "AUACC, last check less first", partial(_rise, 0), above=0),
    Claim(
        "Converges", "its change in the last quarter", partial(_rise, 0.75), above=-TOLERANCE, below=TOLERANCE
    ),
)


@lru_cache(maxsize=256)
def purchase_places(problem: PaperProblem, run: Path, samples: int) -> Float[np.ndarray, "samples actions"]:
    """Where each action comes among the purchases of some test rows, from 1."""
    model = RunFolder(run).model()
    purchases = model.buy(problem.dataset.test.sample(samples).cells).purchases
    order = np.full((len(purchases), len(model.prices.actions)), np.nan)
    rows, steps = np.nonzero(purchases != NO_ACTION)
    order[rows, purchases[rows, steps]] = steps + 1
    return order


class Certainties(NamedTuple):
    rows: Int[np.ndarray, " states"]
    """The test row of each state. All seeds have the same."""
    kinds: dict[str, tuple[Float[np.ndarray, " states"], Bool[np.ndarray, " states"]]]
    """The certainty in each state, and whether the prediction is right."""

    def bins(self, states: Int[np.ndarray, " some"] | slice = slice(None)) -> dict[str, tuple[Bin, ...]]:
        return {kind: reliability(sure[states], right[states]) for kind, (sure, right) in self.kinds.items()}


@lru_cache(maxsize=256)
def certainties(problem: PaperProblem, run: Path) -> Certainties:
    """One network, with and without dropout, on test rows drawn as in training and stopped at random."""
    model = RunFolder(run).model()
    rows, agent, members = problem.dataset.test, agent_of(model), ensemble_of(model).members
    rows = rows.take(
        drawn := Draws(row_weights(rows.labels, model.class_weights), (0,))(0, CALIBRATION_STATES)
    )
    purchases = model.buy(rows.cells).purchases
    lengths = np.random.default_rng(0).integers(1, purchases.shape[1] + 1, (len(rows), 1))
    known = model.known(np.where(np.arange(purchases.shape[1]) < lengths, purchases, NO_ACTION))

    def judged(ensemble: Ensemble) -> tuple[Float[np.ndarray, " states"], Bool[np.ndarray, " states"]]:
        probs = replace(model, value_model=ensemble).probs(rows.cells, known) * model.class_weights
        return probs.max(1) / probs.sum(1), probs.argmax(1) == rows.labels

    sampled = Ensemble.of(agent, members, draw_masks(agent.settings, agent.settings.samples))
    return Certainties(drawn, {DROPOUT: judged(sampled), SOFTMAX: judged(replace(sampled, narrowed=None))})

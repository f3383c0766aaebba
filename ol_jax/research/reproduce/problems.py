"""The data sets of the figures, the effort that each gets, and the settings of our own runs on them."""

import hashlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from ol_jax.data.dataset import Dataset
from ol_jax.datasets.loading import load_dataset
from ol_jax.datasets.named import has_ltrc
from ol_jax.errors import InputError
from ol_jax.evaluation.comparison import Effort
from ol_jax.methods.opportunistic.recipes import TABLE_1
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.training.resolve import resolve, shape_of

# The data sets of the figures, and how much of the full effort each one gets.

EPISODES = 40_000
"""The authors' number on diabetes, the only one known. A small stand-in gets one for each row."""
MAX_VALIDATION_ROWS = 6000


class Spec(NamedTuple):
    title: str
    net: str
    """Its row of the paper's Table 1."""
    limits: tuple[float, ...]
    balance: str = "none"
    ndcg_at: int | None = None
    stands_in: bool = False
    published: tuple[tuple[float, float], ...] = ()
    """The authors' accuracy, in percent, at some mean costs."""


AUTHORS_CURVE = ((5, 59), (10, 65), (20, 76), (30, 80), (50, 81))
"""Read from the plot in Demo_OL_DQN.ipynb of mkachuee/Opportunistic. They charge each level of a category."""
_DIABETES_LIMITS = (2, 4, 6, 10, 15, 20, 30, 38, 50, 77, 116, 155)
_YAHOO_LIMITS = (5, 10, 20, 50, 100, 200, 500, 1000, 2000, 4000)
SPECS = {
    "mnist": Spec("MNIST", "mnist", (2, 5, 10, 15, 20, 30, 40, 50)),
    "ltrc": Spec("Yahoo LTRC, set 1", "ltrc", _YAHOO_LIMITS, ndcg_at=5),
    "ltrc-stand-in": Spec(
        "Stand-in: LightGBM's ranking example at Yahoo's prices", "ltrc", _YAHOO_LIMITS, "none", 5, True
    ),
    "mq2008": Spec("Stand-in: MQ2008, at 1 a feature", "ltrc", (1, 2, 3, 5, 10, 20, 30, 46), "none", 5, True),
    "diabetes-paper": Spec(
        "diabetes-paper (leaking labels)", "diabetes", _DIABETES_LIMITS, "weights", published=AUTHORS_CURVE
    ),
    "diabetes": Spec("diabetes (measured labels)", "diabetes", _DIABETES_LIMITS, "weights"),
}
DIABETES = ("diabetes-paper", "diabetes")
RANKING = "ranking"
"""Stands for whichever ranking set is at hand."""
DATASETS = ("mnist", RANKING, *DIABETES)
QUICK_SHARES = {"mnist": 0.01, "ltrc": 0.02, "diabetes": 0.025}
SHORTENED = {"samples": 20, "horizon": 50}
REDUCED_SETTINGS = SHORTENED | {
    "batch": 512,
    "learning_rate": 3e-4,  # At 0.001, batches this small leave Q's many outputs mostly noise.
    "warm_up": 0.05,
    "exploration": 0.2,
    "target_rate": 0.02,
}
COARSE_SETTINGS = SHORTENED | {"predict_samples": 20, "envs": 20, "batch": 128, "target_rate": 0.01}
MORE_EPISODES, REPLAYED = 20, 0.1
"""A reduced run spends its time on new episodes and replays them little, or P would learn them by heart."""
BRIEFEST, WIDE_LAYER = 0.03, 512
"""The share of their updates that large networks make in a coarse run, and the width that counts as large."""
COARSE_ROWS = 2000
COARSE_SHARE = 0.05
"""Below this share of the effort, curves have fewer points, and claims get no verdict."""


@dataclass(frozen=True, eq=False)
class PaperProblem:
    name: str
    spec: Spec
    share: float = 1.0
    """Of the full effort. Below 1, every method is cut down alike."""
    data_dir: Path | None = None
    changes: tuple[tuple[str, Any], ...] = ()
    """To the settings of `paper`, for an ablation."""

    @property
    def tests_claims(self) -> bool:
        return not (self.is_coarse or self.spec.stands_in)

    @property
    def is_reduced(self) -> bool:
        return self.share < 1

    @property
    def is_coarse(self) -> bool:
        return self.share < COARSE_SHARE

    @property
    def limits(self) -> tuple[float, ...]:
        return self.spec.limits[::-2][::-1] if self.is_coarse else self.spec.limits

    @property
    def checks(self) -> int:
        """How often the validation rows are scored in training."""
        return 8 if self.is_coarse else 20

    @cached_property
    def whole(self) -> Dataset:
        return load_dataset(self.name, data_dir=self.data_dir)

    @cached_property
    def dataset(self) -> Dataset:
        """With only as many validation and test rows as are scored."""
        validation, test = self.whole.validation.sample_groups(MAX_VALIDATION_ROWS), self.whole.test
        if self.is_reduced:
            count = round(10_000 * math.sqrt(self.share))
            validation, test = validation.sample_groups(count), test.sample_groups(count)
        return replace(self.whole, validation=validation, test=test)

    def loaded(self) -> Self:
        _ = self.dataset
        return self

    @cached_property
    def fingerprint(self) -> str:
        """Results are reused only for the same rows, prices and effort."""
        effort = self.episodes, self.effort, self.cuts, jax.default_backend()  # `tuned` sizes itself by it.
        digest = hashlib.sha256(repr((effort, self.spec[1:], self.dataset.prices.entries)).encode())
        for rows in (self.dataset.train, self.dataset.validation, self.dataset.test):
            digest.update(np.ascontiguousarray(rows.cells).data)
            digest.update(rows.labels.tobytes())
            digest.update(b"" if rows.groups is None else "\n".join(rows.groups).encode())
        return digest.hexdigest()[:8]

    @property
    def metric(self) -> str:
        if self.spec.ndcg_at:
            return f"NDCG@{self.spec.ndcg_at}"
        return "Accuracy" if self.spec.balance == "none" else "Balanced accuracy"

    @property
    def episodes(self) -> int:
        full = len(self.dataset.train) if self.spec.stands_in else EPISODES
        return math.ceil(self.share * full * (1 if self.replayed == 1 else MORE_EPISODES))

    @property
    def replayed(self) -> float:
        """The share of the paper's updates that an episode gets."""
        return REPLAYED if self.is_reduced and not self.is_coarse else 1.0

    @property
    def effort(self) -> Effort:
        """Only a coarse run keeps rows from the baselines, since `paper` draws from them all."""
        full, root = Effort(), math.sqrt(self.share)
        is_dear = self.is_coarse and TABLE_1[self.spec.net].p_widths[0] >= WIDE_LAYER
        updates = max(self.share, BRIEFEST if is_dear else 0.1)
        return Effort(COARSE_ROWS if self.is_coarse else full.rows, round(root * full.trees), root, updates)

    @property
    def cuts(self) -> dict[str, Any]:
        """The settings of `paper` that a reduced run changes, beside its episodes."""
        cuts = COARSE_SETTINGS if self.is_coarse else REDUCED_SETTINGS if self.is_reduced else {}
        return cuts | dict(self.changes)

    def reductions(self) -> str:
        effort, cuts = self.effort, ", ".join(f"{key}={value}" for key, value in self.cuts.items())
        return (
            f"{self.name} is reduced to {100 * self.share:g}% of the effort. `paper` plays {self.episodes:,} "
            f"episodes, with {cuts}, and {self.replayed:.0%} of its updates for each. "
            "`tuned` trains for fewer rounds, and the baselines' networks "
            f"make {effort.updates:.0%} of their updates. Baselines get at most {effort.rows:,} rows, "
            f"{effort.trees} rounds of boosting and {effort.trade_offs:.0%} of their trade-offs, or three. "
            f"{len(self.dataset.test):,} of {len(self.whole.test):,} test rows are scored, "
            f"at {len(self.limits)} costs."
        )


def paper_problems(
    ranking: str | None = None, quick: bool = False, efforts: Sequence[str] = (), data_dir: Path | None = None
) -> dict[str, PaperProblem]:
    """A problem for each of `DATASETS`. Each of `efforts` is `SET=SHARE`, and overrules `quick`."""
    shares = dict(map(_parse_effort, efforts))
    ranking = ranking or ("ltrc" if has_ltrc(data_dir) else "ltrc-stand-in")

    def problem(role: str) -> PaperProblem:
        spec = SPECS[name := ranking if role == RANKING else role]
        share = shares.get(role, shares.get(name, QUICK_SHARES[spec.net] if quick else 1.0))
        return PaperProblem(name, spec, share, data_dir)

    return {role: problem(role) for role in DATASETS}


def _parse_effort(assignment: str) -> tuple[str, float]:
    name, _, share = assignment.partition("=")
    if name in (*SPECS, RANKING) and re.fullmatch(r"0?\.0?[1-9]\d*|1(\.0*)?", share):
        return name, float(share)
    raise InputError(
        f"--effort {assignment} is not SET=SHARE. Give one of {', '.join(DATASETS)}, "
        "and a share from 0.01 to 1."
    )


# The runs of our own learner that the figures compare.

BUDGET_SHARES = (25, 50, 75)


def paper(problem: PaperProblem, **changes: Any) -> OpportunisticSettings:
    net, shape = TABLE_1[problem.spec.net], shape_of(problem.dataset)
    given = {"p_widths": net.p_widths, "q_widths": net.q_widths, "balance": problem.spec.balance}
    given |= problem.cuts | changes
    envs = resolve("paper", shape, given | {"kernel": "xla"}).envs
    settings = resolve("paper", shape, given | {"rounds": math.ceil(problem.episodes / envs)})
    return replace(settings, updates=math.ceil(problem.replayed * settings.updates))


def tuned(problem: PaperProblem) -> OpportunisticSettings:
    shape, given = shape_of(problem.dataset), dict[str, Any](balance=problem.spec.balance)
    if problem.is_reduced:
        full = resolve("tuned", shape, given)
        rounds = max(math.ceil(full.rounds * (BRIEFEST if problem.is_coarse else problem.effort.updates)), 10)
        given |= {"rounds": rounds, "checks": 0}
    return resolve("tuned", shape, given)


def unshared(problem: PaperProblem) -> OpportunisticSettings:
    """Q alone, widened to as many parameters in each layer. The last also makes up for the head."""
    net, actions = TABLE_1[problem.spec.net], len(problem.dataset.prices.actions)
    joined = [own + other for own, other in zip(net.q_widths, net.p_widths, strict=True)]
    counts = [(fan_in + 1) * width for fan_in, width in zip(joined[:-1], net.q_widths[1:], strict=True)]
    widths = [net.q_widths[0]]
    for count in counts[:-1]:
        widths.append(round(count / (widths[-1] + 1)))
    widths.append(round((counts[-1] + joined[-1] * actions) / (widths[-1] + 1 + actions)))
    return paper(problem, shared=False, q_widths=tuple(widths))


def within(percent: int) -> Callable[[PaperProblem], OpportunisticSettings]:
    def settings(problem: PaperProblem) -> OpportunisticSettings:
        prices, budget = problem.dataset.prices, problem.dataset.prices.total * percent / 100
        if problem.is_coarse:  # It then shares the program of `paper`, and compiling takes most of the time.
            return paper(problem, budget=budget)
        # No episode can be longer, and the number of updates follows the horizon.
        most = np.sum(np.cumsum(np.sort(prices.on_host.discounted)) <= prices.units(budget))
        return paper(problem, budget=budget, horizon=max(int(most), 1))

    return settings


ARMS: dict[str, Callable[[PaperProblem], OpportunisticSettings]] = {
    "paper": paper,
    "tuned": tuned,
    "zeros": lambda problem: paper(problem, empty_flags=False),
    "softmax": lambda problem: paper(problem, certainty="softmax"),
    "unshared": unshared,
    **{f"budget-{percent}": within(percent) for percent in BUDGET_SHARES},
}

"""The runs and test scores behind the figures, made once and then reused from disk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float

from ol_jax.inference.model import Model
from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.jobs import Job, run_jobs
from ol_jax.research.reproduce import training
from ol_jax.research.reproduce.arms import ARMS
from ol_jax.research.reproduce.problems import PaperProblem
from ol_jax.research.reproduce.scores import Scores, load_scores, save_scores
from ol_jax.storage.folder import RunFolder

FORMAT = 2
"""Raise it when a change to a method makes older runs or scores unfit for reuse."""


@dataclass(frozen=True)
class Runs:
    """Those of one problem. A method is a variant of our learner, or a baseline."""

    problem: PaperProblem
    folder: Path
    seeds: range

    @property
    def path(self) -> Path:
        return self.folder / "runs" / f"{self.problem.name}-{FORMAT}-{self.problem.fingerprint}"

    def run(self, method: str, seed: int) -> RunFolder:
        return RunFolder(self.path / f"{_variant_of(method)}-seed{seed}")

    def paper_models(self) -> Iterator[Model]:
        return (self.run("paper", seed).model() for seed in self.seeds)

    def auacc(self, variant: str) -> Float[np.ndarray, "checks seeds"]:
        """On the validation rows, in the course of training."""
        logs = (sorted(training.progress(self.run(variant, seed)).items()) for seed in self.seeds)
        return np.transpose([[scores["auacc"] for _, scores in log] for log in logs])

    def scores(self, method: str) -> list[Scores]:
        return [load_scores(self._scores_file(method, seed)) for seed in self.seeds_of(method)]

    def seeds_of(self, method: str) -> range:
        return self.seeds[:1] if method in BASELINES and not BASELINES[method].is_random else self.seeds

    def training(self, variant: str, seeds: Sequence[int]) -> Job:
        folders = {seed: self.run(variant, seed) for seed in seeds}
        methods = (variant, *BASELINES) if variant == "paper" else (variant,)
        scores = {seed: [self._scores_file(method, seed) for method in methods] for seed in seeds}
        return Job(
            f"Training {variant} on {self.problem.name}, seed {', '.join(map(str, seeds))}.",
            partial(_train_anew, self.problem, variant, folders, scores),
            lambda: all(run.finished for run in folders.values()),
            folders[seeds[0]].path,
        )

    def scoring(self, method: str, seed: int) -> Job:
        file = self._scores_file(method, seed)
        run = partial(save_scores, self.problem, method, self.run(method, seed), file)
        return Job(f"Scoring {method} on {self.problem.name}, seed {seed}.", run, file.exists, file)

    def _scores_file(self, method: str, seed: int) -> Path:
        return self.path / f"{method}-seed{seed}.npz"


def prepare(
    trained: Sequence[tuple[Runs, str]],
    scored: Sequence[tuple[Runs, str]],
    seeds: range,
    note: Callable[[str], None],
) -> None:
    """Make whatever is missing: a run of each method in `trained`, and test scores of each in `scored`."""
    # A CPU is fastest with a run on each core, and an accelerator with all seeds in one call.
    batches = [[seed] for seed in seeds] if jax.default_backend() == "cpu" else [list(seeds)]
    variants = dict.fromkeys((runs, _variant_of(method)) for runs, method in trained)
    methods = dict.fromkeys(scored)
    run_jobs(
        [runs.training(variant, batch) for batch in batches for runs, variant in variants],
        [runs.scoring(method, seed) for runs, method in methods for seed in runs.seeds_of(method)],
        note=note,
        side_by_side=True,
    )


def _train_anew(
    problem: PaperProblem, variant: str, folders: dict[int, RunFolder], scores: dict[int, list[Path]]
) -> None:
    """The `scores` of an unfinished run are those of an earlier one, and go first."""
    for file in (file for seed, run in folders.items() if not run.finished for file in scores[seed]):
        file.unlink(missing_ok=True)
    training.train(problem, variant, folders)


def _variant_of(method: str) -> str:
    """Baselines borrow the networks, or the prices, of `paper`."""
    return method if method in ARMS else "paper"

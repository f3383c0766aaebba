"""Runs and scores, made once and then reused. All of them lie under one folder."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
from filelock import FileLock

from ol_jax.evaluation.baselines.comparison import Comparison
from ol_jax.evaluation.study import learned_traces
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace
from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.reproduce import training
from ol_jax.research.reproduce.arms import ARMS
from ol_jax.research.reproduce.problems import Problem
from ol_jax.research.reproduce.scores import Scores, load_scores, scores_of
from ol_jax.research.reproduce.workers import Workers
from ol_jax.storage.folder import RunFolder

FORMAT = 1
"""Raise it when a change to a method makes older runs or scores unfit for reuse."""


class Want(NamedTuple):
    problem: Problem
    method: str
    """An arm or a baseline."""
    is_scored: bool


class Lab:
    def __init__(self, folder: Path, seeds: int, note: Callable[[str], None] = lambda text: None) -> None:
        self.folder, self.seeds, self._note = folder, range(seeds), note

    def prepare(self, wants: Sequence[Want]) -> None:
        """Make whatever is missing. Baselines borrow the networks, or the prices, of `paper`."""
        for want in wants:
            self._home(want.problem).mkdir(parents=True, exist_ok=True)
        arms = dict.fromkeys((problem, name if name in ARMS else "paper") for problem, name, _ in wants)
        scored = dict.fromkeys((problem, name) for problem, name, is_scored in wants if is_scored)
        # A CPU is fastest with a run on each core, and an accelerator with all seeds in one call.
        batches = [[seed] for seed in self.seeds] if jax.default_backend() == "cpu" else [list(self.seeds)]
        with Workers() as workers:
            workers.run_all([partial(self._train, workers, *arm, seeds) for seeds in batches for arm in arms])
            workers.run_all(
                [
                    partial(self._score, workers, *each, seed)
                    for each in scored
                    for seed in self._seeds_of(each[1])
                ]
            )

    def run(self, problem: Problem, arm: str, seed: int) -> RunFolder:
        return RunFolder(self._home(problem) / f"{arm}-seed{seed}")

    def scores(self, problem: Problem, name: str) -> list[Scores]:
        return [load_scores(self._scores_file(problem, name, seed)) for seed in self._seeds_of(name)]

    def _seeds_of(self, name: str) -> range:
        return self.seeds[:1] if name in BASELINES and not BASELINES[name].is_random else self.seeds

    def _home(self, problem: Problem) -> Path:
        return self.folder / "runs" / f"{problem.name}-{FORMAT}-{problem.fingerprint}"

    def _scores_file(self, problem: Problem, name: str, seed: int) -> Path:
        return self._home(problem) / f"{name}-seed{seed}.npz"

    def _train(self, workers: Workers, problem: Problem, arm: str, seeds: list[int]) -> None:
        folders = {seed: self.run(problem, arm, seed) for seed in seeds}
        with _claimed(folders[seeds[0]].path):
            if not all(run.finished for run in folders.values()):
                self._note(f"Training {arm} on {problem.name}, seed {', '.join(map(str, seeds))}.")
                for seed in (seed for seed, run in folders.items() if not run.finished):
                    for name in (arm, *BASELINES) if arm == "paper" else (arm,):
                        self._scores_file(problem, name, seed).unlink(missing_ok=True)
                workers.call(training.train, problem, arm, folders)

    def _score(self, workers: Workers, problem: Problem, name: str, seed: int) -> None:
        with _claimed(file := self._scores_file(problem, name, seed)):
            if not file.exists():
                self._note(f"Scoring {name} on {problem.name}, seed {seed}.")
                run = self.run(problem, name if name in ARMS else "paper", seed)
                workers.call(_save_scores, problem, name, run, file)


def _claimed(path: Path) -> FileLock:
    """Several commands may share the folder: one waits for what another has begun."""
    return FileLock(path.with_name(f".{path.name}.lock"))


def _save_scores(problem: Problem, name: str, run: RunFolder, file: Path) -> None:
    model = run.model()
    limits = [each for each in problem.limits if each <= (model.settings.budget or each)]
    scores_of(problem, limits, _traces(problem, name, model, limits)).save(file)


def _traces(problem: Problem, name: str, model: Model, limits: Sequence[float]) -> list[Trace]:
    """Every method gets the same mean costs, and meets them as the validation rows advise."""
    dataset = problem.dataset
    if name == "tuned":
        return learned_traces(model, dataset.validation, dataset.test, [], limits).by_mean_cost
    comparison = Comparison(
        model, dataset, dataset.test, [], limits, problem.spec.ndcg_at, problem.effort, model.settings.seed
    )
    if name in BASELINES:
        return BASELINES[name].run(comparison).by_mean_cost
    # As the authors do: buy in the learned order, and stop all rows after the same number of purchases.
    budget = model.settings.budget or comparison.ladder[-1]
    return comparison.tuned(
        comparison.prefixes(model, lambda rows: model.buy(rows.cells, budget))
    ).by_mean_cost

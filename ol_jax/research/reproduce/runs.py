"""The runs and test scores behind the figures, made once and then reused from disk."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ol_jax.data.dataset import Draws, row_weights
from ol_jax.data.schema import Rows
from ol_jax.evaluation.metrics import area_under
from ol_jax.files import replacing
from ol_jax.inference.model import Model
from ol_jax.methods.registry import METHODS, RECIPES
from ol_jax.preprocessing.imbalance import class_weights
from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.jobs import Job, goes_on, run_jobs
from ol_jax.research.reproduce.problems import ARMS, PaperProblem
from ol_jax.research.reproduce.scores import Scores, load_scores, save_scores
from ol_jax.storage.folder import RunFolder
from ol_jax.training import driver, runs
from ol_jax.training.config import Config
from ol_jax.training.fits import Fit

# Training an arm's seeds into ordinary run folders, with their scores on validation rows along the way.

CHECK_ROWS, CHECK_PREFIXES = 1024, 12
CHECKPOINT_EVERY = 60


def train(problem: PaperProblem, arm: str, folders: dict[int, RunFolder]) -> None:
    """`folders` has one for each seed, and they are trained side by side."""
    recipe, settings = "tuned" if arm == "tuned" else "paper", ARMS[arm](problem)
    method, rows, cache, fits = METHODS[RECIPES[recipe]], _check_rows(problem), dict[Any, Any](), []
    for seed, run in folders.items():
        if not runs.holds_run(run):
            run.path.mkdir(parents=True, exist_ok=True)
            config = Config(problem.name, problem.data_dir, recipe=recipe).anchored()
            runs.start(run, config, problem.dataset, method, replace(settings, seed=seed))
        if not run.finished:
            fits.append(Fit(problem.dataset, method, run.manifest.settings, run=run, cache=cache))

    def score(fit: Fit, step: int, model: Model) -> None:
        assert fit.run is not None
        scores = progress(fit.run) | {step * settings.envs: _scores(problem, model, rows)}
        with replacing(_progress_file(fit.run)) as file:
            file.write(json.dumps(scores).encode())

    checks = problem.checks * (recipe == "paper" and not problem.spec.ndcg_at)
    options = driver.Options(
        devices=jax.local_devices()[: None if len(fits) > 1 else 1],
        checkpoint_every=CHECKPOINT_EVERY,
        pauses={round(settings.rounds * (check + 1) / checks) for check in range(checks)},
        at_pause=score,
        go_on=goes_on,
        summarises=False,
    )
    if fits:
        driver.train(fits, options)


def progress(run: RunFolder) -> dict[int, dict[str, float]]:
    """The validation accuracy and AUACC after each number of episodes at which they were taken."""
    file = _progress_file(run)
    return {int(key): value for key, value in json.loads(file.read_bytes()).items()} if file.exists() else {}


def _check_rows(problem: PaperProblem) -> Rows:
    rows = problem.dataset.validation
    weights = class_weights(rows.class_sizes(len(problem.dataset.schema.classes)), problem.spec.balance)
    return rows.take(
        Draws(row_weights(rows.labels, weights), (0,))(0, CHECK_ROWS // (1 + 3 * problem.is_coarse))
    )


def _scores(problem: PaperProblem, model: Model, rows: Rows) -> dict[str, float]:
    """Up to the problem's largest limit."""
    bought = model.buy(rows.cells, problem.spec.limits[-1])
    counts = sorted({0, *np.geomspace(1, bought.paid.shape[1], CHECK_PREFIXES).round().astype(int)})
    traces = [model.trace(rows.cells, bought.first(count)) for count in counts]
    accuracies = [float(np.mean(trace.prediction == rows.labels)) for trace in traces]
    area = area_under([float(trace.cost.mean()) for trace in traces], accuracies)
    return {"accuracy": accuracies[-1], "auacc": area or 0.0}


def _progress_file(run: RunFolder) -> Path:
    return run.path / "progress.json"


# The jobs of a data set.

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
        logs = (sorted(progress(self.run(variant, seed)).items()) for seed in self.seeds)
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
    train(problem, variant, folders)


def _variant_of(method: str) -> str:
    """Baselines borrow the networks, or the prices, of `paper`."""
    return method if method in ARMS else "paper"

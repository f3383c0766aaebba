"""Selection on MNIST, and on spambase with 500 columns of noise. Prints Markdown.

python -m experiments.hard_data.selection noise
python -m experiments.hard_data.selection mnist [--run RUN]
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from experiments.hard_data.common import parser, spread, trained
from experiments.markdown import header, row
from ol_jax.data.dataset import Dataset
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Feature
from ol_jax.datasets.loading import load_dataset
from ol_jax.preprocessing.selection.candidates import Candidates
from ol_jax.preprocessing.selection.ranking import METHODS, Selection
from ol_jax.storage.folder import RunFolder
from ol_jax.training.pruning import Pruning, prune

PIXELS, NOISE, BUDGETS = 100, 500, (10, 30)


def mnist(dataset: Dataset, run: Path | None) -> None:
    candidates, rows = Candidates(dataset), dataset.test
    header("Method", "Pixels read", "Accuracy", "Seconds to rank")
    for method in METHODS:
        choice, start = Selection(candidates, method, keep=PIXELS), time.process_time()
        pixels, seconds = choice.kept.sum(), time.process_time() - start
        row(f"`{method}`", pixels, f"{100 * choice.score.test:.1f}", f"{seconds:.0f}")
    (components,) = candidates.score_pca([PIXELS])
    row(f"`pca`, {PIXELS} components", f"{components.cost:g}", f"{100 * components.test:.1f}", "")
    model, budgets = RunFolder(run).model() if run else trained(dataset, 0), (20, 50, PIXELS)
    for budget, trace in zip(budgets, model.run_budgets(rows.cells, budgets), strict=True):
        row("Buying adaptively", budget, f"{100 * np.mean(trace.prediction == rows.labels):.1f}", "")


def with_noise(dataset: Dataset) -> Dataset:
    rng, schema = np.random.default_rng(0), dataset.schema
    schema = replace(schema, features=(*schema.features, *(Feature(f"noise{at}") for at in range(NOISE))))
    parts = (
        replace(rows, cells=np.hstack([rows.cells, rng.standard_normal((len(rows), NOISE), np.float32)]))
        for rows in (dataset.train, dataset.validation, dataset.test)
    )
    return Dataset(schema, PriceList.flat(schema.names), *parts)


def noise(clean: Dataset, methods: list[str], seeds: int) -> None:
    noisy = with_noise(clean)
    tables = {"Clean": clean, **{f"`--select {name}`": prune(noisy, Pruning(name)) for name in methods}}
    header("Table", "Real features", "Noise", *(f"Accuracy at {budget}" for budget in BUDGETS))
    for title, dataset in (tables | {"Noisy": noisy}).items():
        rows, kept = dataset.test, sum(name.startswith("noise") for name in dataset.schema.names)
        runs = (trained(dataset, seed).run_budgets(rows.cells, BUDGETS) for seed in range(seeds))
        scores = [[100 * np.mean(trace.prediction == rows.labels) for trace in run] for run in runs]
        row(title, len(dataset.schema.names) - kept, kept, *map(spread, np.transpose(scores)))


def main() -> None:
    arguments = parser(__doc__, seeds=3)
    arguments.add_argument("part", choices=["mnist", "noise"])
    arguments.add_argument("--run", type=Path, help="a finished run on MNIST, to train nothing")
    arguments.add_argument("--methods", nargs="+", default=["trees"])
    flags = arguments.parse_args()
    if flags.part == "mnist":
        mnist(load_dataset("mnist", data_dir=flags.data_dir), flags.run)
    else:
        noise(load_dataset("spambase", data_dir=flags.data_dir), flags.methods, flags.seeds)


if __name__ == "__main__":
    main()

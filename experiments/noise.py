"""The default method on spambase, with and without columns of noise. Prints Markdown.

python -m experiments.noise --data-dir DATA [--columns 200] [--splits 3]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from experiments.markdown import header, row
from experiments.tables import load
from ol_jax.data.dataset import Dataset
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Feature
from ol_jax.training.fitting import fit

BUDGETS = [3, 5, 10, 20, 57, 257]


def with_noise(dataset: Dataset, columns: int) -> Dataset:
    rng, more = np.random.default_rng(0), [Feature(f"noise {number}") for number in range(columns)]
    schema = replace(dataset.schema, features=(*dataset.schema.features, *more))
    parts = (
        replace(rows, cells=np.hstack([rows.cells, rng.standard_normal((len(rows), columns), np.float32)]))
        for rows in (dataset.train, dataset.validation, dataset.test)
    )
    return Dataset(schema, PriceList.flat(schema.names), *parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--columns", type=int, default=200)
    parser.add_argument("--splits", type=int, default=3)
    flags = parser.parse_args()
    header("Budget", *BUDGETS)
    for columns in (0, flags.columns):
        scores = []
        for split in range(flags.splits):
            dataset = with_noise(load("spambase", flags.data_dir, split), columns)
            traces = fit(dataset, overrides={"seed": split}).run_budgets(dataset.test.cells, BUDGETS)
            scores.append([100 * np.mean(trace.prediction == dataset.test.labels) for trace in traces])
        row(f"{columns} columns of noise", *(f"{each:.1f}" for each in np.mean(scores, 0)))


if __name__ == "__main__":
    main()

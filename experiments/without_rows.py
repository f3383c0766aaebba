"""How closely a mean cost is met on test rows, by a model that has no rows. Prints Markdown.

    python -m experiments.without_rows --data-dir DATA

One model sets its thresholds on its stand-ins, and also on its real validation rows. New prices are the old
ones times random factors from a half to two. A miss is the distance from the mean cost that was asked for, as
a share of it.
"""

import argparse
import warnings
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np

from experiments.markdown import header, row
from experiments.tables import load
from ol_jax.cache import use_compilation_cache
from ol_jax.data.dataset import Dataset
from ol_jax.data.prices import PriceList
from ol_jax.errors import InputWarning
from ol_jax.inference.model import Model
from ol_jax.inference.operating import CostCurve, OperatingPoint
from ol_jax.inference.raking import with_summary
from ol_jax.limits import Limits
from ol_jax.training.fitting import fit

MEAN_COSTS = {"thyroid": (10, 20, 25, 30), "spambase": (3, 5, 10, 15), "physionet": (3, 5, 10, 20)}


def repriced(prices: PriceList, seed: int) -> PriceList:
    factors = 2 ** np.random.default_rng(seed).uniform(-1, 1, len(prices.listed))
    listed = [
        replace(price, cost=Decimal(f"{float(price.cost) * factor:.2f}"))
        for price, factor in zip(prices.listed, factors, strict=True)
    ]
    return PriceList.for_features([price.feature for price in listed], listed)


def misses(model: Model, dataset: Dataset, mean_costs: tuple[float, ...]) -> list[list[float]]:
    """Under thresholds from the stand-ins, and from the validation rows."""

    def miss(curve: CostCurve, asked: float) -> float:
        point = OperatingPoint(model, Limits(), curve.threshold(asked))
        return abs(point.run(dataset.test).cost.mean() / asked - 1)

    assert model.summary is not None
    curves = [CostCurve(model, rows) for rows in (model.summary.validation, dataset.validation)]
    return [[miss(curve, asked) for asked in mean_costs] for curve in curves]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=3)
    flags = parser.parse_args()
    use_compilation_cache()
    warnings.simplefilter("ignore", InputWarning)
    header("Table", "Prices", "Stand-ins: mean miss", "Largest", "Validation rows: mean miss", "Largest")
    for name, mean_costs in MEAN_COSTS.items():
        found = []
        for split in range(flags.splits):
            dataset = load(name, flags.data_dir, split)
            model = with_summary(fit(dataset, overrides={"seed": split}), dataset)
            both = model, model.with_prices(repriced(model.prices, split))
            found.append([misses(each, dataset, mean_costs) for each in both])
        for prices, own in zip(("old", "new"), np.moveaxis(found, 0, 2), strict=True):
            row(name, prices, *(f"{figure:.1%}" for each in own for figure in (each.mean(), each.max())))


if __name__ == "__main__":
    main()

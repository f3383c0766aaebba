"""On PhysioNet with the tutorial's panels: `auto` in two rounds, beside the best fixed set with LightGBM.

    python -m experiments.study --data-dir DATA

Sets are searched on validation rows: a panel is added to, or swapped in, the best few within each budget.
"""

import argparse
import os
import re
import tempfile
import warnings
from contextlib import chdir
from functools import cache
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from sklearn.metrics import roc_auc_score

from ol_jax.core.prices import features_of
from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import TableOptions
from ol_jax.datasets.loading import load_dataset
from ol_jax.limits import Limits
from ol_jax.training.fitting import fit

TUTORIAL = Path(__file__).resolve().parents[1] / "docs" / "study.md"
BUDGETS, BEAM = (5, 10, 20, 30, 50, 100), 2
SEARCH = {"learning_rate": 0.2, "num_leaves": 8, "max_bin": 63}
FINAL = [{"learning_rate": 0.03, "num_leaves": leaves, "feature_fraction": 0.6} for leaves in (4, 16)]


def best_fixed_sets(data: Dataset) -> list[float]:
    """The test AUROC under each budget."""
    prices = data.prices.on_host

    def columns(chosen: frozenset[int]) -> tuple[int, ...]:
        owned = np.isin(np.arange(prices.actions), list(chosen)) | (prices.full == 0)
        return tuple(np.flatnonzero(features_of(prices, owned)))

    def boost(read: tuple[int, ...], settings: dict[str, Any]) -> tuple[float, lightgbm.Booster]:
        categories = np.flatnonzero(data.schema.is_category[list(read)]).tolist()
        train, validation = (
            lightgbm.Dataset(part.cells[:, read], part.labels, categorical_feature=categories)
            for part in (data.train, data.validation)
        )
        patience = int(2 / settings["learning_rate"])
        shared = {"objective": "binary", "verbose": -1, "num_threads": 1, "early_stopping_round": patience}
        booster = lightgbm.train(shared | settings, train, 2000, [validation])
        return booster.best_score["valid_0"]["binary_logloss"], booster

    loss = cache(lambda read: boost(read, SEARCH)[0])
    tried: set[frozenset[int]] = {frozenset()}

    def leaders(budget: float) -> list[frozenset[int]]:
        fitting = [own for own in tried if prices.full[list(own)].sum() <= data.prices.units(budget)]
        return sorted(fitting, key=lambda own: (loss(columns(own)), sorted(own)))[:BEAM]

    scores = []
    for budget in BUDGETS:
        grown: set[frozenset[int]] = set()
        while fresh := {*leaders(budget)} - grown:
            grown |= fresh
            bases = fresh | {own - {action} for own in fresh for action in own}
            tried |= {own | {action} for own in bases for action in np.flatnonzero(prices.full).tolist()}
        finals = [(*boost(columns(own), each), columns(own)) for own in leaders(budget) for each in FINAL]
        _, booster, read = min(finals, key=lambda final: final[0])
        scores.append(roc_auc_score(data.test.labels, booster.predict(data.test.cells[:, read])))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("OL_JAX_DATA"))
    parser.add_argument("--splits", type=int, default=10)
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    table, options = (
        flags.data_dir.resolve() / "physionet/physionet.csv.gz",
        TableOptions("Outcome", categorical=("ICUType", "Gender")),
    )
    scores: dict[str, list[list[float]]] = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        exec(re.findall(r"```python\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)[0], {})
        for split in range(flags.splits):
            data = load_dataset(str(table), options, costs=Path("panels.csv"), split_seed=split)
            model, found = fit(data, overrides={"seed": split}), {"LightGBM": best_fixed_sets(data)}
            for name, rounds in (("1 round", 1), ("2 rounds", 2), ("no limit", None)):
                traces = model.under(Limits(max_rounds=rounds)).run_budgets(data.test.cells, BUDGETS)
                found[name] = [roc_auc_score(data.test.labels, trace.probs[:, 1]) for trace in traces]
            for name, own in found.items():
                scores.setdefault(name, []).append(own)
                print(f"split {split}, {name:9}", np.round(100 * np.array(own), 1), flush=True)
    print("Budgets:", BUDGETS)
    for name, each in scores.items():
        leads = 100 * (np.array(each) - scores["LightGBM"])
        errors = leads.std(0, ddof=1) / np.sqrt(len(leads))
        print(
            f"{name:9}",
            np.round(100 * np.mean(each, 0), 1),
            "lead",
            leads.mean(0).round(2),
            "±",
            errors.round(2),
        )


if __name__ == "__main__":
    main()

"""Whether the default method's probabilities can be read as risks of death on PhysioNet. Prints Markdown.

    python -m experiments.risks --data-dir DATA [--splits 3]

Each run is given 4,000 stays, and is judged on the other 8,000, at each of its default budgets.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.markdown import header, row
from experiments.tables import TASKS, physionet
from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import TableOptions
from ol_jax.datasets.loading import load_dataset
from ol_jax.evaluation.metrics import risk
from ol_jax.inference.budgets import default_budgets
from ol_jax.training.driver import Options
from ol_jax.training.fitting import fit
from ol_jax.training.progress import Clock

GIVEN, TIME_LIMIT = 4000, 10
PANELS = {
    "admission": (0, "Age Gender Height Weight ICUType"),
    "bedside": (2, "GCS HR NIDiasABP NIMAP NISysABP RespRate Temp Urine MechVent FiO2"),
    "metabolic": (10, "BUN Creatinine Glucose HCO3 K Mg Na"),
    "blood count": (8, "HCT Platelets WBC"),
    "arterial line": (40, "DiasABP MAP SysABP"),
    "blood gas": (25, "PaCO2 PaO2 SaO2 pH Lactate"),
    "liver": (12, "ALP ALT AST Albumin Bilirubin"),
    "lipids": (13, "Cholesterol"),
    "troponin": (15, "TroponinI TroponinT"),
}
"""The prices are made up."""


def load(data_dir: Path, split: int, panels: bool) -> Dataset:
    stays = physionet(data_dir)
    given = stays.groupby("y").sample(frac=GIVEN / len(stays), random_state=split).index
    prices = [(name, cost, panel) for panel, (cost, names) in PANELS.items() for name in names.split()]
    with tempfile.TemporaryDirectory() as scratch:
        train, test, costs = (Path(scratch, name) for name in ("train.csv", "test.csv", "costs.csv"))
        stays.loc[given].to_csv(train, index=False)
        stays.drop(given).to_csv(test, index=False)
        pd.DataFrame(prices, columns=["feature", "cost", "bundle"]).to_csv(costs, index=False)
        options = TableOptions("y", categorical=TASKS["physionet"].categorical)
        return load_dataset(str(train), options, costs=costs if panels else None, test=test, split_seed=split)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=3)
    flags = parser.parse_args()
    header("Panels", "Time limit", "Split", "Mean risk less the observed rate", "Slope")
    for panels, limit, split in itertools.product((False, True), (None, TIME_LIMIT), range(flags.splits)):
        dataset = load(flags.data_dir, split, panels)
        model = fit(dataset, overrides={"seed": split}, options=Options(Clock.start(limit)))
        traces = model.run_budgets(dataset.test.cells, [*filter(None, default_budgets(model.prices))])
        risks = [risk(trace.probs[:, 1].astype(float), dataset.test.labels == 1) for trace in traces]
        gaps = [100 * (each.predicted - each.observed) for each in risks]
        slopes = np.array([each.slope for each in risks], float)
        row(
            "yes" if panels else "no",
            f"{limit} s" if limit else "none",
            split,
            f"{min(gaps):+.1f} to {max(gaps):+.1f}",
            f"{np.nanmin(slopes):.2f} to {np.nanmax(slopes):.2f}",
        )


if __name__ == "__main__":
    main()

"""Learning on Elec2, in order, beside a frozen model and beside repeating the last label. Prints Markdown.

    python -m experiments.elec2 --data-dir DATA

A model is trained on the first tenth of the rows, whole and labelled. Every method is scored on all the other
rows, of which a random share have their label revealed just after the prediction.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.markdown import header, row
from ol_jax import OpportunisticClassifier, Stream
from ol_jax.datasets.source import locate

BUDGET = 3
SHARES = (1.0, 0.1, 0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    table = pd.read_csv(locate("elec2/elec.csv.gz", flags.data_dir))
    labels, first = table.pop("class"), len(table) // 10
    rows, truth = table[first:], labels[first:]
    results: dict[str, dict[float, list[tuple[float, float]]]] = {}

    for seed in range(flags.seeds):
        model = OpportunisticClassifier(method=flags.method, budget=BUDGET, random_state=seed)
        model.fit(table[:first], labels[:first])
        frozen, terms = model.trace(rows), {"budget": BUDGET, "settings": {"seed": seed}}
        for share in SHARES:
            told = truth.where(np.random.default_rng(seed).random(len(truth)) < share)
            last = told.shift().ffill().fillna(labels[first - 1])
            answers = {
                "Frozen model": frozen,
                "Last label seen": pd.DataFrame({"prediction": last, "cost": 0.0}),
                "Stream, from that model": Stream(model, **terms).run(rows, told),
                "The same, with no recency": Stream(model, recency=False, **terms).run(rows, told),
                "Stream, from nothing": Stream(features=list(table), **terms).run(rows, told),
            }
            for name, answer in answers.items():
                accuracy = 100 * np.mean(answer.prediction.to_numpy() == truth.to_numpy())
                results.setdefault(name, {}).setdefault(share, []).append((accuracy, answer.cost.mean()))

    header("", *(f"{share:.0%} of labels" for share in SHARES), "Mean spend")
    for name, by_share in results.items():
        accuracies, costs = np.array(list(by_share.values())).transpose(2, 0, 1)
        row(name, *(f"{seeds.mean():.1f} ± {seeds.std():.1f}" for seeds in accuracies), f"{costs.mean():.2f}")


if __name__ == "__main__":
    main()

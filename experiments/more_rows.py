"""What `partial_fit` with 1,000 more rows does to a fitted model. Prints Markdown.

    python -m experiments.more_rows --data-dir DATA

A model is fitted, pickled and opened again, so that it has no rows, and then given the further ones. It is
scored before and after on the last fifth of the shuffled table, for its rarest class. Under drift, a quarter
of the patients over 70 die besides, in the further rows and in those that are scored.
"""

import argparse
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from experiments.markdown import header, row
from ol_jax import OpportunisticClassifier
from ol_jax.cache import use_compilation_cache
from ol_jax.datasets.source import locate

MORE = 1000
TRIALS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "Default": ("physionet", 5000, {}),
    "A budget of 5": ("physionet", 5000, {"budget": 5}),
    "Balanced by weights": ("physionet", 5000, {"balance": "weights"}),
    "`mixture`": ("physionet", 5000, {"method": "mixture"}),
    "`opportunistic`": ("physionet", 5000, {"method": "opportunistic"}),
    "Fitted on 400 rows": ("physionet", 400, {}),
    "Drift": ("physionet", 5000, {}),
    "Thyroid": ("thyroid", 2500, {}),
}


def table_of(name: str, data_dir: Path | None) -> pd.DataFrame:
    """Shuffled, with the label last."""
    if name == "physionet":
        table = pd.read_csv(locate("physionet/physionet.csv.gz", data_dir))
    else:
        files = (locate(f"thyroid/ann-{part}.data", data_dir) for part in ("train", "test"))
        table = pd.concat([pd.read_csv(file, sep=r"\s+", header=None) for file in files]).add_prefix("x")
    return table.iloc[np.random.default_rng(0).permutation(len(table))]


def scores(model: OpportunisticClassifier, X: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    probs, rarest = model.predict_proba(X), np.unique(y, return_counts=True)[1].argmin()
    risks, truth = probs[:, rarest], y == model.classes_[rarest]
    return np.array([roc_auc_score(truth, risks), log_loss(y, probs), risks.mean(), truth.mean()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=TRIALS)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    use_compilation_cache()
    header("", "AUROC", "Log loss", "Mean risk", "Observed")
    for title in flags.trials:
        name, first, parameters = TRIALS[title]
        table = table_of(name, flags.data_dir)
        X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
        model = OpportunisticClassifier(random_state=flags.seed, **parameters).fit(X[:first], y[:first])
        model = pickle.loads(pickle.dumps(model))
        if title == "Drift":
            y = np.where((X.Age > 70) & (np.random.default_rng(0).random(len(y)) < 0.25), 1, y)
        more, last = slice(first, first + MORE), slice(-len(y) // 5, None)
        before = scores(model, X[last], y[last])
        after = scores(model.partial_fit(X[more], y[more]), X[last], y[last])
        pairs = zip(before, after, (".3f", ".3f", ".1%"), strict=False)
        row(title, *(f"{old:{form}} → {new:{form}}" for old, new, form in pairs), f"{after[3]:.1%}")


if __name__ == "__main__":
    main()

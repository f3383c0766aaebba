"""Every detector on two ODDS sets, and our forest beside scikit-learn's. Prints Markdown.

    python -m experiments.hard_data.anomalies

Each is fitted on a whole file, and scores that file. Only `supervised` reads labels, and never a row's own.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score

from experiments.hard_data.common import parser, spread
from experiments.markdown import header, row
from ol_jax.data.schema import Rows, Schema, TableOptions
from ol_jax.datasets.loading import Unsplit
from ol_jax.datasets.source import locate
from ol_jax.preprocessing.anomaly.detector import fit_detector
from ol_jax.preprocessing.anomaly.scorers import METHODS, SUBSAMPLE, TREES

SETS = ("annthyroid", "mammography")


def theirs(schema: Schema, rows: Rows, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    forest = IsolationForest(n_estimators=TREES, max_samples=SUBSAMPLE, random_state=seed).fit(rows.cells)
    return lambda cells: -forest.score_samples(cells)


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """In the process's own time, all threads together."""
    start = time.process_time()
    return function(*arguments), 1000 * (time.process_time() - start)


def race(name: str, schema: Schema, rows: Rows, seeds: int) -> None:
    for title, method in (
        ("Ours", lambda *given: METHODS["iforest"].fit(*given).scores),
        ("scikit-learn", theirs),
    ):
        areas, times = [], []
        for seed in range(seeds):
            score, fitting = timed(method, schema, rows, seed)
            scores, scoring = timed(score, rows.cells)
            areas.append(roc_auc_score(rows.labels, scores))
            times.append((fitting, scoring))
        fitting, scoring = np.median(times[1:], axis=0)
        row(name, title, spread(areas, 3), f"{fitting:.0f}", f"{scoring:.0f}", f"{sum(times[0]):.0f}")


def main() -> None:
    flags = parser(__doc__, seeds=3).parse_args()
    files = {name: locate(f"anomaly/{name}.npz", flags.data_dir) for name in SETS}
    opened = {name: Unsplit.open(str(file), TableOptions(target="y")) for name, file in files.items()}
    tables = {name: (own.schema, own.sample) for name, own in opened.items()}

    header("Set", "Forest", "ROC-AUC", "Fit (ms)", "Score (ms)", "Both, the first time (ms)")
    for name, table in tables.items():
        race(name, *table, seeds=10)

    header("Method", *(f"{name}: {measure}" for name in SETS for measure in ("ROC-AUC", "average precision")))
    for method in METHODS:
        cells = []
        for schema, rows in tables.values():
            runs = [
                fit_detector(method, schema, rows, seed=seed).scores(rows.cells)
                for seed in range(flags.seeds)
            ]
            for measure in (roc_auc_score, average_precision_score):
                cells.append(f"{np.mean([measure(rows.labels, scores) for scores in runs]):.3f}")
        row(f"`{method}`", *cells)


if __name__ == "__main__":
    main()

"""On the bank of the tutorial: the time of `acquire`, failing sources, and one budget for a batch.

python -m experiments.service --data-dir DATA
"""

import argparse
import asyncio
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

from ol_jax import OpportunisticClassifier, Price

SERVICES = {
    "profile": (0.02, ["job", "marital", "education"]),
    "credit": (0.10, ["default", "housing", "loan"]),
    "accounts": (0.05, ["balance"]),
    "campaigns": (0.03, ["contact", "day", "month", "campaign"]),
    "history": (0.04, ["pdays", "previous", "poutcome"]),
}
ROWS, DELAY, BUDGET, REPEATS = 1000, 0.05, 0.2, 5


def median_seconds(work: Callable[[], Any]) -> float:
    work()
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def timing(model: OpportunisticClassifier, rows: pd.DataFrame) -> None:
    records = {name: rows[columns].to_dict("index") for name, (_, columns) in SERVICES.items()}
    terms: dict[str, Any] = {"by_bundle": True, "known": rows[["age"]], "budget": BUDGET}
    rng = np.random.default_rng(0)

    def fetch(name: str, ids: list[int]) -> list[Any]:
        time.sleep(DELAY)
        return [records[name][id] for id in ids]

    async def awaited(name: str, ids: list[int]) -> list[Any]:
        await asyncio.sleep(DELAY)
        return [records[name][id] for id in ids]

    def flaky(name: str, ids: list[int]) -> list[Any]:
        if rng.random() < 0.1:
            raise TimeoutError("no answer")
        return [records[name][id] for id in ids]

    acquired = model.trace(rows, budget=BUDGET).acquired
    chain = DELAY * max(sum(columns[0] in own for _, columns in SERVICES.values()) for own in acquired)
    own = median_seconds(lambda: model.trace(rows, budget=BUDGET))
    print(f"The longest chain takes {chain:.3f} s, and `trace` on the table {own:.3f} s.")
    for name, work in {
        "acquire": lambda: model.acquire(rows.index, fetch, **terms),
        "in batches of 100": lambda: model.acquire(rows.index, fetch, batch_size=100, **terms),
        "acquire_async": lambda: asyncio.run(model.acquire_async(rows.index, awaited, **terms)),
        "one call at a time": lambda: model.acquire(rows.index, fetch, workers=1, **terms),
    }.items():
        print(f"{name}: {(taken := median_seconds(work)):.3f} s, {taken / (chain + own):.2f} times their sum")
    for size in (100, 1):
        answers = model.acquire(rows.index, flaky, batch_size=size, **terms)
        print(
            f"A tenth of the calls fail, in batches of {size}: {answers.prediction.count()} rows answered, "
            f"{answers.error.count()} with an error, the dearest at {answers.cost.max():g}."
        )


def sharing(model: OpportunisticClassifier, rows: pd.DataFrame, truth: pd.Series) -> None:
    print("| Money a row | Split | Spent | Accuracy | AUROC | Log loss |")
    for each in (0.02, 0.04, 0.07, 0.12, 0.2):
        for name, limit in (("even", {"budget": each}), ("shared", {"total_budget": each * len(rows)})):
            trace = model.trace(rows, **limit)
            scores = 100 * np.mean(trace.prediction == truth), 100 * roc_auc_score(truth, trace.p_yes)
            loss = log_loss(truth, trace.p_yes)
            spent = trace.cost.mean()
            print(f"| {each} | {name} | {spent:.4f} | {scores[0]:.2f} | {scores[1]:.1f} | {loss:.4f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("OL_JAX_DATA"))
    parser.add_argument("--checkpoint", type=Path, help="Keeps the fit for another run.")
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    table = pd.read_csv(flags.data_dir / "bank/bank-full.csv.gz").drop(columns="duration")
    X, X_test, y, y_test = train_test_split(table.iloc[:, :-1], table.iloc[:, -1], random_state=0)
    prices = [Price(column, cost, name) for name, (cost, columns) in SERVICES.items() for column in columns]
    model = OpportunisticClassifier([Price("age", 0), *prices]).fit(X, y, checkpoint=flags.checkpoint)
    timing(model, X_test[:ROWS])
    sharing(model, X_test, y_test)


if __name__ == "__main__":
    main()

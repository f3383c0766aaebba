"""A flowchart of at most 12 leaves beside the full model, on heart and thyroid. Prints Markdown.

    python -m experiments.flowcharts --data-dir DATA [--splits 3] [--runs FOLDER]

Scores are means over the splits: accuracy for heart, and balanced accuracy for thyroid. The last column
counts the test rows on which `walk`, which reads only the JSON, orders, predicts and pays just as the model
does.
"""

import argparse
import json
import math
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from experiments.markdown import header, row
from ol_jax.data.schema import UNSEEN, Rows, Schema
from ol_jax.inference.model import Model
from ol_jax.report.flowchart.chart import Chart
from ol_jax.storage.folder import RunFolder
from ol_jax.training import runs
from ol_jax.training.config import Config
from ol_jax.training.fitting import fit

TABLES = {"heart": ("none", (10, 150, 300)), "thyroid": ("weights", (25, 40, 60))}
"""The remedy for rare classes, and the budgets."""


def walk(
    chart: dict[str, Any], values: Mapping[str, Any], unavailable: Collection[str] = ()
) -> tuple[dict[str, Any], list[str], float]:
    """The node at which a sample ends, what it ordered, and what that cost. An empty value is None."""
    node, known, ordered, cost = chart["root"], {*chart["free"]}, [], 0.0

    def order(tests: list[dict[str, Any]]) -> None:
        nonlocal cost
        for test in tests:
            if test["name"] not in unavailable:
                known.update(test["features"])
                ordered.append(test["name"])
                cost += test["price"]

    order(chart["required"])
    while "order" in node:
        if node["order"] and node["order"][0]["name"] not in unavailable:
            order(node["order"])
        if node["feature"] not in known:
            if "unavailable" not in node:
                break
            node = node["unavailable"]
        else:
            node = node[answer(node["question"], values[node["feature"]]) if "question" in node else "next"]
    return node, ordered, cost


def answer(question: dict[str, Any], value: Any) -> str:
    if value is None:
        return question["if_empty"]
    if "in" in question:
        return "yes" if value in question["in"] else "no"
    if "above" in question:
        return "yes" if value > question["above"] else "no"
    return "yes" if value >= question.get("at_least", value) else "no"


def values_of(schema: Schema, cells: np.ndarray) -> dict[str, Any]:
    return {
        feature.name: "(unseen)" if feature.categories and cell == UNSEEN else feature.spelled(cell)
        for feature, cell in zip(schema.features, cells, strict=True)
    }


def agreeing(chart: dict[str, Any], model: Model, rows: Rows, budget: float | None = None) -> int:
    """The rows on which the JSON and the model buy the same, for the same cost, and answer the same."""
    trace, prices, count = model.run(rows.cells, budget=budget), model.prices, 0
    for number, cells in enumerate(rows.cells):
        empty = [
            name for name, own in zip(prices.names, prices.columns, strict=True) if np.isnan(cells[own]).all()
        ]
        node, ordered, cost = walk(
            chart, values_of(model.schema, cells), empty * (chart["gaps"] == "unavailable")
        )
        if model.schema.scale:
            value, _, low, high = np.ravel(model.forecast_of(trace.take([number])))
            is_same = np.allclose([node["prediction"], node["low"], node["high"]], [value, low, high], 1e-4)
        else:
            is_same = node["prediction"] == model.schema.classes[trace.prediction[number]]
            is_same &= np.allclose([*node["probabilities"].values()], trace.probs[number], 0, 1e-5)
        bought = [prices.names[action] for action in trace.purchases[number] if action >= 0]
        count += is_same and ordered == bought and math.isclose(cost, trace.cost[number])
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--runs", type=Path, help="Keep the full models here, and use any that are there.")
    flags = parser.parse_args()
    header(
        "Table",
        "Budget",
        "Leaves",
        "Flowchart",
        "Full model",
        "Loss",
        "Loss by split",
        "Mean costs",
        "JSON agrees",
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name, (balance, budgets) in TABLES.items():
            fits = []
            for split in range(flags.splits):
                dataset = Config(name, flags.data_dir, split_seed=split).load()
                run = RunFolder((flags.runs or Path(scratch)) / f"{name}-{split}")
                if not run.finished:
                    run.path.mkdir(parents=True, exist_ok=True)
                    runs.save(run, fit(dataset, overrides={"balance": balance, "seed": split}), None, "tuned")
                fits.append((run.model(), dataset))
            for budget in budgets:
                charts = [Chart.of(model, data, data.test, budget) for model, data in fits]
                tests: list[Any] = [chart.test for chart in charts]
                figures = [
                    (own["score"], own["full"]["score"], own["cost"], own["full"]["cost"]) for own in tests
                ]
                score, full, cost, full_cost = np.mean(figures, 0)
                pairs = zip(charts, fits, strict=True)
                same = sum(
                    agreeing(json.loads(own.to_json()), own.model, data.test) for own, (_, data) in pairs
                )
                row(
                    name,
                    budget,
                    ", ".join(str(chart.leaves) for chart in charts),
                    f"{100 * score:.1f}",
                    f"{100 * full:.1f}",
                    f"{100 * (full - score):+.1f}",
                    ", ".join(f"{100 * own['loss']:+.1f}" for own in tests),
                    f"{cost:.1f} against {full_cost:.1f}",
                    f"{same:,} of {sum(own['rows'] for own in tests):,}",
                )


if __name__ == "__main__":
    main()

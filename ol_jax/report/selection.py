"""A selection's ranking as a table, and its score against its cost as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from ol_jax.preprocessing.selection.candidates import SubsetScore
from ol_jax.preprocessing.selection.ranking import Selection
from ol_jax.report.plots import save_plot


def ranking_table(selection: Selection) -> pd.DataFrame:
    """A row for each feature, best first. Those of a bundle share their rank, price and score."""
    prices = selection.candidates.dataset.prices
    terms = prices.terms
    return pd.DataFrame(
        {
            "method": selection.method,
            "rank": rank,
            "feature": feature,
            "cost": float(terms[action].cost),
            "score": selection.importance[action],
            "kept": int(selection.kept[action]),
        }
        for rank, action in enumerate(selection.order, 1)
        for feature in prices.actions[action]
    )


def plot_selection(
    curves: Mapping[str, Sequence[SubsetScore]],
    chosen: Mapping[str, SubsetScore],
    metric: str,
    title: str,
    path: Path,
) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    axes.set_title(f"{title}: a ring marks each method's choice", parse_math=False)
    for name, curve in curves.items():
        (line,) = axes.plot(
            [each.cost for each in curve], [100 * each.validation for each in curve], ".-", label=name
        )
        ring = chosen[name]
        axes.plot(ring.cost, 100 * ring.validation, "o", color=line.get_color(), ms=11, mfc="none", mew=1.5)
    costs = [each.cost for curve in curves.values() for each in curve if each.cost > 0]
    if costs and max(costs) > 30 * min(costs):
        axes.set_xscale("symlog", linthresh=min(costs), linscale=0.3)
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Cost of the set", ylabel=f"{metric[0].upper()}{metric[1:]} on validation rows (%)")
    figure.legend(loc="outside right upper", frameon=False)
    save_plot(figure, path)

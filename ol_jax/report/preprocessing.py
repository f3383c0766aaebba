"""Tables and pictures of a selection, and of anomaly scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from matplotlib.figure import Figure
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score

from ol_jax.data.schema import NO_LABEL
from ol_jax.preprocessing.selection.candidates import SubsetScore
from ol_jax.preprocessing.selection.ranking import Selection
from ol_jax.report.plots import save_plot

# A selection's ranking as a table, and its score against its cost as a picture.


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


# Anomaly scores: how well they find labelled anomalies, and a picture.

BINS = 60


class AnomalyScores(NamedTuple):
    scores: Float[np.ndarray, " rows"]
    labels: Int[np.ndarray, " rows"]
    """The truth: 1 for an anomaly, 0 for a normal row, or `NO_LABEL`."""
    threshold: float

    @property
    def labelled(self) -> "AnomalyScores | None":
        """The rows that have a label, if both kinds are among them."""
        rows = self.labels != NO_LABEL
        has_both = {0, 1} <= {*self.labels.tolist()}
        return AnomalyScores(self.scores[rows], self.labels[rows], self.threshold) if has_both else None

    def metrics(self) -> dict[str, float]:
        """Of labelled rows."""
        found = self.labels[self.scores > self.threshold]
        return {
            "ROC-AUC": roc_auc_score(self.labels, self.scores),
            "average precision": average_precision_score(self.labels, self.scores),
            "precision at the threshold": found.sum() / max(len(found), 1),
            "recall at the threshold": found.sum() / self.labels.sum(),
        }


def plot_anomalies(result: AnomalyScores, title: str, path: Path) -> None:
    scores, labelled = result.scores, result.labelled
    figure = Figure(figsize=(11 if labelled else 7, 4.4), layout="constrained")
    figure.suptitle(f"{title}: {len(scores):,} rows", parse_math=False)
    axes, *right = figure.subplots(1, 2 if labelled else 1, squeeze=False)[0]
    # One wild score must not squeeze all others into a bar.
    top = min(scores.max(), np.quantile(scores, 0.99) + np.ptp(np.quantile(scores, [0, 0.99])))
    edges = np.histogram_bin_edges(np.minimum(scores, top), BINS)
    kinds = {"normal": 0, "anomalies": 1, "no label" if labelled else "rows": NO_LABEL}
    for name, label in kinds.items():
        if len(own := scores[result.labels == label]):
            axes.hist(np.minimum(own, top), edges.tolist(), alpha=0.6, log=True, label=name)
    axes.axvline(result.threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    axes.set(xlabel="Score" + " (higher ones are in the last bar)" * bool(top < scores.max()), ylabel="Rows")
    axes.legend(frameon=False)
    if labelled:
        precision, recall, _ = precision_recall_curve(labelled.labels, labelled.scores)
        area, average, *at_threshold = labelled.metrics().values()
        title = f"ROC-AUC {area:.3f}, average precision {average:.3f}"
        right[0].step(recall, precision, where="post", label=title)
        right[0].plot(*at_threshold[::-1], "o", color="black", label="threshold")
        right[0].axhline(labelled.labels.mean(), color="grey", linestyle=":", label="chance")
        right[0].set(xlabel="Recall", xlim=(0, 1.02))
        right[0].set(ylabel="Precision", ylim=(0, 1.25), yticks=np.linspace(0, 1, 6))
        right[0].legend(frameon=False, loc="upper right")
    save_plot(figure, path)

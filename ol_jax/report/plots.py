"""Accuracy against cost, and calibration, as one picture."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ol_jax.evaluation.curves import Curve, RegressionPoint
from ol_jax.evaluation.study import Evaluation
from ol_jax.files import replacing

LEARNED_STYLE = {"marker": "o", "linewidth": 2, "zorder": 3}
MIN_IN_A_BIN = 10
"""Smaller calibration bins are left off the plot, where they would show only noise."""


def plot_evaluation(evaluation: Evaluation, title: str, path: Path) -> None:
    panels = evaluation.by_limit
    figure = Figure(figsize=(4.5 + 6 * len(panels), 4.4), layout="constrained")
    figure.suptitle(f"{title}: {evaluation.rows:,} rows", parse_math=False)
    *left, right = figure.subplots(1, len(panels) + 1, width_ratios=[3] * len(panels) + [2])
    for axes, (limit, curves) in zip(left, panels.items(), strict=True):
        _draw_curves(axes, curves, evaluation, limit)
    limit = next(iter(panels))
    _draw_calibration(right, panels[limit][0], limit)
    save_plot(figure, path)


def save_plot(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=130)


def _draw_curves(axes: Axes, curves: Sequence[Curve], evaluation: Evaluation, limit: str) -> None:
    for number, curve in enumerate(curves):
        limits = [point.limit for point in curve.points]
        scores = [astuple(point.headline(evaluation.balanced)) for point in curve.points]
        value, low, high = 100 * np.transpose(scores)
        style = {"marker": ".", "linestyle": "--" if number < 10 else ":"} if number else LEARNED_STYLE
        (line,) = axes.plot(limits, value, label=curve.policy, ms=4, **style)
        if number == 0 or len(curves) == 2:  # More bands than two only hide each other.
            axes.fill_between(limits, low, high, color=line.get_color(), alpha=0.14, linewidth=0)
    axes.set_xlabel("Budget for each sample" if limit == "budget" else "Mean cost")
    axes.set_ylabel(f"{evaluation.headline[0].upper()}{evaluation.headline[1:]} (%), with 95% interval")
    first = min((limit for limit in limits if limit > 0), default=1.0)
    if max(limits) > 99 * first:
        axes.set_xscale("symlog", linthresh=first, linscale=0.3)
        axes.xaxis.set_major_formatter("{x:g}")
    if len(curves) > 2:  # Some of many curves would run through it.
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False, ncols=3)
    else:
        axes.legend(loc="lower right", frameon=False)


def _draw_calibration(axes: Axes, curve: Curve, limit: str) -> None:
    axes.plot([0, 1], [0, 1], color="grey", linewidth=1, linestyle=":")
    count = len(curve.points)
    for index in sorted({count // 4, count // 2, count - 1}):
        point = curve.points[index]
        bins = [each for each in point.reliability if each.rows >= MIN_IN_A_BIN]
        label = f"{limit} {point.limit:g}: error {point.calibration_error:.3f}"
        axes.plot(
            [each.certainty for each in bins], [each.accuracy for each in bins], "o-", ms=4, label=label
        )
    is_number = isinstance(curve.points[0], RegressionPoint)
    axes.set(xlabel="Level of the interval" if is_number else "Certainty", xlim=(0, 1.02))
    axes.set(ylabel="Share covered" if is_number else "Share predicted rightly", ylim=(0, 1.02))
    axes.legend(loc="upper left", frameon=False)

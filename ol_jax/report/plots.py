"""Accuracy against cost, and calibration, as one picture."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ol_jax.errors import InputError
from ol_jax.evaluation.curves import Curve
from ol_jax.evaluation.regression import ValuePoint
from ol_jax.evaluation.study import Evaluation
from ol_jax.files import replacing

MIN_IN_A_BIN = 10
"""Smaller calibration bins are left off the plot, where they would show only noise."""


def plot_evaluation(evaluation: Evaluation, title: str, path: Path) -> None:
    panels = {"Budget for each sample": evaluation.by_budget, "Mean cost": evaluation.by_mean_cost}
    panels = {limit: curves for limit, curves in panels.items() if curves}
    figure = Figure(figsize=(4.5 + 6 * len(panels), 4.4), layout="constrained")
    figure.suptitle(f"{title}: {evaluation.rows:,} rows", parse_math=False)
    *left, right = figure.subplots(1, len(panels) + 1, width_ratios=[3] * len(panels) + [2])
    for axes, (limit, curves) in zip(left, panels.items(), strict=True):
        _draw_curves(axes, curves, evaluation, limit)
    learned = (evaluation.by_budget or evaluation.by_mean_cost)[0]
    _draw_calibration(right, learned, "budget" if evaluation.by_budget else "mean cost")
    save_plot(figure, path)


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot {path} names no format. End it with .png, .pdf or .svg.")


def save_plot(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=130)


def _draw_curves(axes: Axes, curves: Sequence[Curve], evaluation: Evaluation, limit: str) -> None:
    for number, curve in enumerate(curves):
        limits = [point.limit for point in curve.points]
        scores = [point.headline(evaluation.balanced) for point in curve.points]
        style = (
            {"marker": "o", "linewidth": 2, "zorder": 3}
            if number == 0
            else {"marker": ".", "linestyle": "--" if number < 10 else ":"}
        )
        (line,) = axes.plot(
            limits, [100 * score.value for score in scores], label=curve.policy, ms=4, **style
        )
        low, high = [100 * score.low for score in scores], [100 * score.high for score in scores]
        if number == 0 or len(curves) == 2:  # More bands than two only hide each other.
            axes.fill_between(limits, low, high, color=line.get_color(), alpha=0.14, linewidth=0)
    measure = evaluation.measure
    axes.set(xlabel=limit, ylabel=f"{measure[0].upper()}{measure[1:]} (%), with 95% interval")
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
            [each.certainty for each in bins], [each.accuracy for each in bins], marker="o", ms=4, label=label
        )
    is_number = isinstance(curve.points[0], ValuePoint)
    axes.set_xlabel("Level of the interval" if is_number else "Certainty")
    axes.set(
        ylabel="Share covered" if is_number else "Share predicted rightly", xlim=(0, 1.02), ylim=(0, 1.02)
    )
    axes.legend(loc="upper left", frameon=False)

"""Pictures of an evaluation: accuracy against cost, calibration, and what was bought of images."""

import io
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.images import places
from ol_jax.data.schema import Schema
from ol_jax.errors import InputError
from ol_jax.evaluation.curves import Curve, RegressionPoint
from ol_jax.evaluation.study import Detail, Evaluation
from ol_jax.files import replacing
from ol_jax.inference.model import Cells, Model
from ol_jax.inference.trace import Trace

# Accuracy against cost, and calibration, as one picture.

LEARNED_STYLE = {"marker": "o", "linewidth": 2, "zorder": 3}
MIN_IN_A_BIN = 10
"""Smaller calibration bins are left off the plot, where they would show only noise."""


class ShownFigure(Figure):
    """A notebook shows it even if pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=90)
        return file.getvalue()


def evaluation_figure(evaluation: Evaluation, title: str) -> ShownFigure:
    panels = evaluation.by_limit
    limit = next(iter(panels))
    detail = (details := evaluation.details[limit])[len(details) // 2]
    widths = [3] * len(panels) + [2] * (2 if detail.risk_groups and evaluation.by_auroc else 1)
    figure = ShownFigure(figsize=(2.1 * sum(widths), 4.4), layout="constrained")
    figure.suptitle(f"{title}{': ' * bool(title)}{evaluation.rows:,} rows", parse_math=False)
    axes = figure.subplots(1, len(widths), width_ratios=widths)
    for own, (kind, curves) in zip(axes, panels.items(), strict=False):
        _draw_curves(own, curves, evaluation, kind)
    if len(widths) - len(panels) == 2:
        _draw_risks(axes[-2], axes[-1], detail, f"{evaluation.outcome!r}, at a {limit} of {detail.limit:g}")
    else:
        _draw_calibration(axes[-1], panels[limit][0], limit)
    _tidy(figure)
    return figure


def plot_evaluation(evaluation: Evaluation, title: str, path: Path) -> None:
    save_plot(evaluation_figure(evaluation, title), path)


def save_plot(figure: Figure, path: Path) -> None:
    _tidy(figure)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=130)


def _tidy(figure: Figure) -> None:
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)


def _draw_risks(calibration: Axes, decision: Axes, detail: Detail, about: str) -> None:
    predicted = 100 * np.array([group.predicted for group in detail.risk_groups])
    observed, low, high = 100 * np.transpose([astuple(group.observed) for group in detail.risk_groups])
    top = 1.05 * max(high.max(), predicted.max())
    calibration.plot([0, top], [0, top], color="grey", linewidth=1, linestyle=":")
    calibration.errorbar(
        predicted, observed, np.abs([observed - low, high - observed]), fmt="o-", ms=4, elinewidth=0.8
    )
    calibration.set(xlabel="Predicted risk (%)", ylabel="Observed rate (%)", xlim=(0, top), ylim=(0, top))
    calibration.set_title(f"The risk of {about}", fontsize=10, parse_math=False)

    thresholds = [100 * point.threshold for point in detail.decision_curve]
    benefit, low, high = 100 * np.transpose([astuple(point.model) for point in detail.decision_curve])
    decision.plot(thresholds, benefit, linewidth=2, label="by the model")
    decision.fill_between(thresholds, low, high, alpha=0.14, linewidth=0)
    decision.plot(
        thresholds, [100 * point.everyone for point in detail.decision_curve], "--", label="on everyone"
    )
    decision.axhline(0, color="grey", linewidth=1, linestyle=":", label="on no one")
    top = max(high.max(), 1)
    decision.set(xlabel="Risk at which to act (%)", ylabel="Net benefit (%)", ylim=(-top / 8, 1.05 * top))
    decision.set_title("Decision curve", fontsize=10)
    decision.legend(frameon=False)


def _draw_curves(axes: Axes, curves: Sequence[Curve], evaluation: Evaluation, limit: str) -> None:
    for number, curve in enumerate(curves):
        limits = [point.limit for point in curve.points]
        scores = [astuple(point.headline(evaluation.balanced)) for point in curve.points]
        value, low, high = 100 * np.transpose(scores)
        style = {"marker": ".", "linestyle": "--" if number < 10 else ":"} if number else LEARNED_STYLE
        (line,) = axes.plot(limits, value, label=curve.policy, ms=4, **style)
        if number == 0 or len(curves) == 2:  # More bands than two only hide each other.
            axes.fill_between(limits, low, high, color=line.get_color(), alpha=0.14, linewidth=0)
    if (whole := evaluation.cross_validated) and limit == "budget":
        value, low, high = 100 * np.transpose(
            [astuple(own.headline(evaluation.balanced)) for own in whole.curve.points]
        )
        label = f"learned, cross-validated on all {whole.rows:,} rows"
        axes.errorbar(
            limits,
            value,
            np.abs([value - low, high - value]),
            color="black",
            elinewidth=0.8,
            label=label,
            zorder=4,
        )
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


# A picture of what was bought of some images, and in which order.

SHOWN = 10
UNBOUGHT = (0.55, 0.7, 0.9)


def is_image(schema: Schema) -> bool:
    return places(schema.names) is not None and not schema.is_category.any()


def plot_bought(model: Model, cells: Cells, trace: Trace, path: Path) -> None:
    """For the first few rows: the image, what the model saw of it, and the order in which it bought that."""
    if (where := places(model.schema.names)) is None or not is_image(model.schema):
        raise InputError("This model was not trained on images, so there is no picture of what it buys.")
    count = min(len(cells), SHOWN)
    cells, purchases = cells[:count], trace.purchases[:count]
    low, high = np.nanmin(cells, initial=0), np.nanmax(cells, initial=0)
    places_in_order = np.full((count, len(model.prices.actions)), np.nan)
    rows, steps = np.nonzero(purchases != NO_ACTION)
    places_in_order[rows, purchases[rows, steps]] = steps + 1
    order = ScalarMappable(Normalize(1, max(steps.max(initial=0) + 1, 2)), "plasma")

    def image(values: Float[np.ndarray, " features"]) -> Float[np.ndarray, "height width channels"]:
        grid = np.full(where.max(0) + 1, np.nan)
        grid[tuple(where.T)] = values
        return np.atleast_3d(grid)

    def colours(values: Float[np.ndarray, " features"]) -> Float[np.ndarray, "height width 3"]:
        grid = image((values - low) / (high - low or 1))
        grid = grid if grid.shape[2] == 3 else grid.mean(2, keepdims=True)
        return np.where(np.isnan(grid).any(2, keepdims=True), UNBOUGHT, grid)

    figure = Figure(figsize=(1.3 * count + 1.6, 4.6), layout="constrained")
    panels, known = figure.subplots(3, count, squeeze=False), model.known(purchases)
    for row, (whole, seen, steps_taken) in enumerate(panels.T):
        whole.imshow(colours(cells[row]))
        seen.imshow(colours(np.where(known[row], cells[row], np.nan)))
        taken = image(places_in_order[row, model.prices.on_host.action_of])[..., 0]
        steps_taken.imshow(taken, cmap=order.cmap, norm=order.norm)
        whole.set_title(
            f"{_answers(model, trace)[row]}\ncost {trace.cost[row]:g}", fontsize=9, parse_math=False
        )
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[])
    for axes, label in zip(panels[:, 0], ("Image", "Bought", "Order"), strict=True):
        axes.set_ylabel(label)
    figure.colorbar(order, ax=panels[2], label="Purchase", ticks=MaxNLocator(4, integer=True), pad=0.01)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png", dpi=110)


def _answers(model: Model, trace: Trace) -> Sequence[str]:
    if model.schema.scale:
        return [f"says {value:.3g}" for value in model.forecast_of(trace).value[:SHOWN]]
    return [f"says {model.schema.classes[label]}" for label in trace.prediction[:SHOWN]]

"""An evaluation as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ol_jax.cli.console import print_table

if TYPE_CHECKING:
    from ol_jax.evaluation.curves import Curve
    from ol_jax.evaluation.metrics import Estimate
    from ol_jax.report.evaluation import Evaluation


def print_evaluation(evaluation: "Evaluation") -> None:
    headline = "balanced accuracy" if evaluation.balanced else "accuracy"
    print(f"{evaluation.rows:,} rows. Percent, with 95% intervals; baselines show {headline}.\n")
    _print_curves("budget", evaluation.by_budget, evaluation.balanced)


def _print_curves(limit: str, curves: Sequence["Curve"], balanced: bool) -> None:
    learned, *others = curves
    rows = [
        [limit, "spent", "accuracy", "balanced", "calibration error", *(other.policy for other in others)]
    ]
    for own, *rivals in zip(*(curve.points for curve in curves), strict=True):
        scores = [rival.balanced_accuracy if balanced else rival.accuracy for rival in rivals]
        rows.append(
            [
                f"{own.limit:.10g}",
                f"{own.mean_cost:.4g}" if own.mean_cost < 1 else f"{own.mean_cost:.2f}",
                _interval(own.accuracy),
                _interval(own.balanced_accuracy),
                f"{own.calibration_error:.3f}",
                *(f"{100 * score.value:.1f}" for score in scores),
            ]
        )
    if learned.auacc is not None:
        areas = [f"{other.balanced_auacc if balanced else other.auacc:.3f}" for other in others]
        rows.append(["AUACC", "", f"{learned.auacc:.3f}", f"{learned.balanced_auacc:.3f}", "", *areas])
    print_table(rows)


def _interval(score: "Estimate") -> str:
    return f"{100 * score.value:.1f} ({100 * score.low:.1f}-{100 * score.high:.1f})"

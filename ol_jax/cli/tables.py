"""An evaluation as text."""

from collections.abc import Sequence

import numpy as np

from ol_jax.cli.console import note, print_table
from ol_jax.evaluation.curves import ClassPoint, Curve, RegressionPoint
from ol_jax.evaluation.gaps import MIN_EFFECTIVE_ROWS
from ol_jax.evaluation.metrics import METRICS, Estimate
from ol_jax.evaluation.study import Evaluation, Kept, OperatingScores
from ol_jax.preprocessing.imbalance import is_imbalanced

MAX_CLASSES, MAX_GROUPED = 4, 3
MAX_EMPTY, MIN_EMPTY = 12, 0.005


def print_evaluation(evaluation: Evaluation, metrics: Sequence[str] = ()) -> None:
    """Each of `metrics`, which are keys of `METRICS`, gets a table of its own."""
    units = "Percent," if evaluation.class_sizes else "R² and coverage in percent,"
    print(f"{evaluation.rows:,} rows. {units} with 95% intervals; baselines show {evaluation.headline}.")
    for limit, curves in evaluation.by_limit.items():
        _print_curves(limit, curves, evaluation)
        _print_classes(limit, curves[0], evaluation.class_sizes)
        if len(curves) > 2:
            is_priced = getattr(curves[0].points[0], "error_cost", None) is not None
            score = "the cost of errors" if is_priced else evaluation.headline
            print(f"\nThe learned policy in {score}, at each {limit}, by a paired 95% interval:")
            print(*map(_lead, curves[1:]), sep="\n")
        for name in metrics:
            _print_metric(limit, curves, name)
        _print_details(limit, evaluation)
    if whole := evaluation.cross_validated:
        print(f"\nAll {whole.rows:,} labelled rows, each answered by a model that never saw it:")
        _print_curves("budget", [whole.curve], evaluation)
    if evaluation.guarantees:
        _print_guarantees(evaluation.guarantees)
    if evaluation.chosen:
        _print_chosen(evaluation.chosen)
    if evaluation.warning:
        note(f"warning: {evaluation.warning}")


def _print_curves(limit: str, curves: Sequence[Curve], evaluation: Evaluation) -> None:
    learned, *others = curves
    balanced, titles = evaluation.balanced, list(_scores(learned.points[0], evaluation))
    rows = [[limit, "spent", *titles, *(other.policy for other in others)]]
    for own, *baselines in zip(*(curve.points for curve in curves), strict=True):
        spent = f"{own.mean_cost:.4g}" if own.mean_cost < 1 else f"{own.mean_cost:.2f}"
        scores = (f"{100 * other.headline(balanced).value:.1f}" for other in baselines)
        rows.append([f"{own.limit:.10g}", spent, *_scores(own, evaluation).values(), *scores])
    if learned.auacc is not None and evaluation.class_sizes and not evaluation.ndcg_at:
        areas = [f"{curve.area(balanced):.3f}" for curve in (curves if evaluation.by_auroc else others)]
        rows.append(["AUACC", "", f"{learned.auacc:.3f}", f"{learned.balanced_auacc:.3f}", "", *areas])
    print()
    print_table(rows)


def _print_metric(limit: str, curves: Sequence[Curve], name: str) -> None:
    rows = [[limit, *(curve.policy for curve in curves)]]
    for points in zip(*(curve.points for curve in curves), strict=True):
        scores = (point.metrics[name] for point in points)
        rows.append([f"{points[0].limit:.10g}", *("-" if each is None else f"{each:.4f}" for each in scores)])
    print(
        f"\n{METRICS[name].title}, where {'higher' if METRICS[name].higher_is_better else 'lower'} is better:"
    )
    print_table(rows)


def _scores(point: ClassPoint | RegressionPoint, evaluation: Evaluation) -> dict[str, str]:
    if isinstance(point, RegressionPoint):
        parts = {"RMSE": point.overall, "on common": point.common, "on rare": point.rare}
        return {
            "R²": _interval(point.r2),
            **{title: f"{part.rmse.value:.4g}" for title, part in parts.items() if part},
            "90% intervals cover": _interval(point.overall.coverage),
            "width": f"{point.overall.width:.4g}",
        }
    return {
        "accuracy": _interval(point.accuracy),
        "balanced": _interval(point.balanced_accuracy),
        "calibration error": f"{point.calibration_error:.3f}",
    } | ({evaluation.headline: _interval(own)} if (own := point.ndcg or point.auroc) else {})


def _print_classes(limit: str, learned: Curve, sizes: dict[str, int]) -> None:
    """Only where some are rare. The JSON and the page always have them."""
    points = [point for point in learned.points if isinstance(point, ClassPoint) and not point.ndcg]
    if not points or not is_imbalanced(np.array(list(sizes.values()))):
        return
    rarest = sorted(points[0].pr_auc, key=sizes.__getitem__)[:MAX_CLASSES]

    def hits(point: ClassPoint, name: str) -> str:
        precision = f"{100 * point.precision[name].value:.1f}" if name in point.precision else "-"
        return f"{100 * point.recall[name].value:5.1f} / {precision:>5} / {100 * point.pr_auc[name]:5.1f}"

    def calibration(point: ClassPoint, name: str) -> str:
        risk = (point.risks or {})[name]
        slope = "-" if risk.slope is None else f"{risk.slope:.2f}"
        return f"{100 * risk.predicted:5.1f} / {100 * risk.observed:5.1f} / {slope:>5}"

    which = "each class" if len(rarest) == len(sizes) else "the rarest classes"
    tables = {
        "Recall / precision / PR-AUC": hits,
        "Mean risk / observed rate / calibration slope": calibration,
    }
    for title, cell in tables.items():
        print(f"\n{title} of {which}:")
        rows = [[f"{point.limit:.10g}", *(cell(point, name) for name in rarest)] for point in points]
        print_table([[limit, *(f"{name} ({sizes[name]:,} rows)" for name in rarest)], *rows])


def _print_details(limit: str, evaluation: Evaluation) -> None:
    """Of many limits, subgroups are shown at the middle one. The JSON and the page have them all."""
    details = evaluation.details[limit]
    if empty := {name: share for name, share in details[-1].empty.items() if share >= MIN_EMPTY}:
        shares = ", ".join(f"{name} {empty[name]:.0%}" for name in [*empty][:MAX_EMPTY])
        at = f"at a {limit} of {details[-1].limit:.10g}"
        print(f"\nPurchases that find nothing, {at}, the commonest first: {shares}.")
    for detail in details if len(details) <= MAX_GROUPED else [details[len(details) // 2]]:
        recall = [f"recall of {evaluation.outcome}"] if evaluation.outcome else []
        rows = [["subgroup", "rows", evaluation.headline, *recall, "spent"]]
        for own in detail.subgroups:
            scores = (_interval(each) if each else "-" for each in (own.score, own.recall)[: 1 + len(recall)])
            rows.append([f"{own.column}: {own.level}", f"{own.rows:,}", *scores, _amount(own.cost)])
        if detail.subgroups:
            print(f"\nAt a {limit} of {detail.limit:.10g}:")
            print_table(rows, names_first=True)
    if details[0].weighted:
        error = _interval if evaluation.class_sizes else _amount
        rows = [[limit, "spent", "error", "weighted: spent", "error", "effective rows"]]
        for detail in details:
            weighted = detail.weighted
            assert weighted is not None
            plain = _amount(weighted.plain_cost), error(weighted.plain_error)
            both = (
                (_amount(weighted.cost), error(weighted.error)) if weighted.cost and weighted.error else "--"
            )
            few = " (too few)" * (weighted.effective_rows < MIN_EFFECTIVE_ROWS)
            rows.append([f"{detail.limit:.10g}", *plain, *both, f"{weighted.effective_rows:,.0f}{few}"])
        print("\nOn the rows as recorded, and weighted to stand for rows of which everything can be had:")
        print_table(rows)


def _amount(amount: Estimate) -> str:
    return f"{amount.value:.4g} ({amount.low:.4g}-{amount.high:.4g})"


def _lead(baseline: Curve) -> str:
    limits: dict[str, list[str]] = {"ahead": [], "level": [], "behind": []}
    for point in baseline.points:
        lead = point.learned_lead
        assert lead is not None
        outcome = "ahead" if lead.low > 0 else "behind" if lead.high < 0 else "level"
        limits[outcome].append(f"{point.limit:.10g}")
    findings = (f"{word} at {', '.join(found)}" for word, found in limits.items() if found)
    return f"  against {baseline.policy}: {'; '.join(findings)}"


def _print_chosen(chosen: OperatingScores) -> None:
    points = chosen.validation, chosen.test
    rows = [["chosen operating point", "validation", "test"]]
    rows.append(["spent", *(f"{each.mean_cost:.2f}" for each in points)])
    if chosen.test.error_cost is not None:
        rows.append(["cost of errors", *(f"{each.error_cost:.2f}" for each in points)])
        rows.append(["both", *(f"{each.mean_cost + (each.error_cost or 0):.2f}" for each in points)])
    rows.append(["accuracy", *(_interval(each.accuracy) for each in points)])
    for metric in ("recall", "precision"):
        for name in chosen.validation.recall | chosen.test.recall:
            scores = (getattr(each, metric).get(name) for each in points)
            rows.append([f"{metric} of {name}", *(_interval(score) if score else "" for score in scores)])
    print()
    print_table(rows, names_first=True)


def _print_guarantees(guarantees: Sequence[Kept]) -> None:
    rows = [["guarantee", "bound", "assurance", "on these rows", "spent", ""]]
    for own in guarantees:
        bound = f"{'at most' if own.is_upper else 'at least'} {100 * own.bound:g}"
        assurance = "on average" if own.assurance is None else f"{100 * own.assurance:g}%"
        outcome = _interval(own.outcome) if own.outcome else "-"
        rows.append([own.measure, bound, assurance, outcome, f"{own.spent:.2f}", own.remark])
    print()
    print_table(rows, names_first=True)


def _interval(score: Estimate) -> str:
    dash = " to " if score.low < 0 else "-"
    return f"{100 * score.value:.1f} ({100 * score.low:.1f}{dash}{100 * score.high:.1f})"

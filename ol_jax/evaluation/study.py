"""A model beside its baselines on labelled rows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from pydantic import TypeAdapter

from ol_jax.data.dataset import Dataset
from ol_jax.data.levels import Levels
from ol_jax.data.schema import Rows
from ol_jax.errors import InputError, NoRows
from ol_jax.evaluation import curves
from ol_jax.evaluation.baselines import DEFAULT_BASELINES, Baseline, best_orders, random_order
from ol_jax.evaluation.comparison import Comparison, Priorities, Traces
from ol_jax.evaluation.curves import ClassPoint, Curve, RegressionPoint
from ol_jax.evaluation.gaps import GapModel, Weighted, empty_shares, selling_gaps
from ol_jax.evaluation.metrics import (
    Estimate,
    Ndcg,
    NetBenefit,
    RiskGroup,
    auroc_estimate,
    auroc_terms,
    decision_curve,
    mean_of,
    paired_lead,
    proportion,
    risk_groups,
    risks,
)
from ol_jax.evaluation.subgroups import Subgroup, subgroups
from ol_jax.inference.budgets import default_budgets
from ol_jax.inference.held_out import judging
from ol_jax.inference.model import Model
from ol_jax.inference.operating import CostCurve, OperatingPoint, operating_point
from ol_jax.inference.trace import Trace
from ol_jax.io.costs import find_class
from ol_jax.io.labels import class_name
from ol_jax.limits import NO_LIMITS, Limits
from ol_jax.preprocessing.imbalance import is_imbalanced

LEARNED = "learned"
MISLEADING_GAP = 0.1


@dataclass(frozen=True)
class OperatingScores:
    """Of the operating point that error costs or a floor on recall led to."""

    validation: ClassPoint
    """On the rows that chose it: the stand-ins for the validation rows, if the model has them."""
    test: ClassPoint


@dataclass(frozen=True)
class Kept:
    """A guarantee beside its outcome on the rows under test."""

    measure: str
    bound: float
    is_upper: bool
    assurance: float | None
    """None for a coverage, which holds on average over the rows that were kept apart."""
    outcome: Estimate | None
    """None if no row counts towards it."""
    spent: float
    remark: str


@dataclass(frozen=True)
class CrossValidated:
    """The learned policy on every labelled row of a cross-fitted table, each by a model that never saw it."""

    rows: int
    curve: Curve


@dataclass(frozen=True)
class Detail:
    """More of the learned policy under one limit."""

    limit: float
    empty: dict[str, float]
    """For each purchase, the share that came back empty or, if gaps are not sold, that would have."""
    risk_groups: tuple[RiskGroup, ...]
    decision_curve: tuple[NetBenefit, ...]
    """These two are of the outcome, if there are two classes."""
    subgroups: tuple[Subgroup, ...]
    weighted: Weighted | None


@dataclass(frozen=True)
class Evaluation:
    rows: int
    balanced: bool
    """Whether the model was trained for balanced accuracy, which is then the headline."""
    by_budget: tuple[Curve, ...]
    """The learned policy, then the baselines, under hard budgets."""
    by_mean_cost: tuple[Curve, ...]
    chosen: OperatingScores | None = None
    ndcg_at: int | None = None
    class_sizes: dict[str, int] = field(default_factory=dict)
    """Of these rows. In regression it is empty."""
    warning: str | None = None
    by_auroc: bool = False
    """Whether a class is rare, and nothing else was trained for or priced. AUROC is then the headline."""
    outcome: str | None = None
    """The class whose risk and recall the `details` give."""
    details: dict[str, tuple[Detail, ...]] = field(default_factory=dict)
    """By the keys of `by_limit`."""
    guarantees: tuple[Kept, ...] = ()
    cross_validated: CrossValidated | None = None

    @property
    def headline(self) -> str:
        """The name of the score by which policies are compared."""
        if self.ndcg_at:
            return f"NDCG@{self.ndcg_at}"
        if self.by_auroc:
            return "AUROC"
        return "balanced accuracy" if self.balanced else "accuracy" if self.class_sizes else "R²"

    @property
    def by_limit(self) -> dict[str, tuple[Curve, ...]]:
        """The curves of each kind of limit that was evaluated."""
        kinds = {"budget": self.by_budget, "mean cost": self.by_mean_cost}
        return {kind: own for kind, own in kinds.items() if own}

    def to_json(self) -> bytes:
        return TypeAdapter(Evaluation).dump_json(self, indent=1) + b"\n"


@dataclass(frozen=True, eq=False)
class Study:
    """What each policy did with the rows of a comparison, under each of its limits."""

    comparison: Comparison
    traces: Mapping[str, Traces]
    """The learned policy first."""
    chosen: OperatingScores | None = None
    details: dict[str, tuple[Detail, ...]] = field(default_factory=dict)
    guarantees: tuple[Kept, ...] = ()
    cross_validated: CrossValidated | None = None

    @cached_property
    def evaluation(self) -> Evaluation:
        comparison, schema, rows = self.comparison, self.comparison.model.schema, self.comparison.rows
        by_budget = {policy: traces.by_budget for policy, traces in self.traces.items()}
        by_mean_cost = {policy: traces.by_mean_cost for policy, traces in self.traces.items()}
        counts = zip(schema.classes, rows.class_sizes(len(schema.classes)).tolist(), strict=True)
        evaluation = Evaluation(
            rows=len(rows),
            balanced=comparison.balanced,
            by_budget=_curves(comparison, comparison.budgets, by_budget),
            by_mean_cost=_curves(comparison, comparison.mean_costs, by_mean_cost),
            chosen=self.chosen,
            ndcg_at=comparison.ndcg_at,
            class_sizes={name: count for name, count in counts if count and not schema.scale},
            by_auroc=comparison.by_auroc,
            outcome=None if schema.scale else schema.classes[comparison.outcome],
            details=self.details,
            guarantees=self.guarantees,
            cross_validated=self.cross_validated,
        )
        return replace(evaluation, warning=_accuracy_warning(evaluation))

    def with_order(self, policy: str, priorities: Priorities) -> Self:
        """With one more order of purchase, under the budgets. One that is already here is kept."""
        if policy in self.traces:
            return self
        own = self.comparison
        by_budget = own.model.run_budgets(own.rows.cells, own.budgets, priorities)
        return replace(self, traces={**self.traces, policy: Traces(by_budget, [])})

    def with_fixed_order(self) -> Self:
        """With the best fixed order under each budget, unless that is here already."""
        if (title := DEFAULT_BASELINES["fixed"].title) in self.traces or not len(self.comparison.train):
            return self
        return replace(self, traces={**self.traces, title: Traces(best_orders(self.comparison), [])})


def run_study(
    model: Model,
    dataset: Dataset,
    rows: Rows,
    budgets: Sequence[float] = (),
    mean_costs: Sequence[float] = (),
    baselines: Collection[Baseline] = (),
    ndcg_at: int | None = None,
    limits: Limits = NO_LIMITS,
    by: Mapping[str, Levels] | None = None,
) -> Study:
    """Run `model` on `rows`, beside a random order, and `baselines` or else the best fixed order.

    Every choice is made on `dataset`.

    Args:
        budgets: each is a point of a curve. With no limits at all, round amounts up to the full price.
        mean_costs: likewise. With no limits at all but with baselines, the lower half of those amounts.
        ndcg_at: rank the rows within their groups, and score NDCG at this cutoff.
        limits: those that end an episode hold at every point. Guarantees, like the
            model's error costs, choose one operating point, which is scored too.
        by: the subgroups to score, for each of some columns.
    """
    model = model.under(limits)
    if ndcg_at:  # Refuse rows that cannot be ranked before the time is spent.
        model.schema.require_classes("--ndcg")
        Ndcg(rows, model.schema.classes, ndcg_at)
    budgets, mean_costs = (sorted({*map(model.prices.finite, limits)}) for limits in (budgets, mean_costs))

    chosen, guarantees = None, tuple[Kept, ...]()
    if limits.guarantees or model.own_error_costs is not None:
        if len(budgets) > 1 or len(mean_costs) > 1:
            raise InputError("--error-costs and guarantees choose one operating point. Give each limit once.")
        one = replace(limits, budget=max(budgets, default=None), mean_cost=max(mean_costs, default=None))
        point = operating_point(model, one, lambda: dataset.validation, partial(_with_rows, dataset))
        guarantees = tuple(_kept(point, rows))
        if limits.min_recall or model.own_error_costs is not None:
            chosen = _operating_scores(point, model.validation(lambda: dataset.validation), rows)
    if not budgets and not mean_costs:
        budgets = default_budgets(model.prices)
        mean_costs = [each for each in budgets if baselines and each <= (budgets[0] + budgets[-1]) / 2]

    sizes = rows.class_sizes(len(model.schema.classes))
    is_plain = not (model.schema.scale or ndcg_at or chosen) and model.settings.balance == "none"
    by_auroc = is_plain and bool(np.count_nonzero(sizes) > 1) and is_imbalanced(sizes[sizes > 0])
    comparison = Comparison(model, dataset, rows, budgets, mean_costs, ndcg_at, by_auroc=by_auroc)
    traces = {LEARNED: learned_traces(comparison)} | {each.title: each.run(comparison) for each in baselines}
    details = _details(comparison, traces[LEARNED], by or {})
    study = Study(
        comparison, traces, chosen, details, guarantees, _cross_validated(comparison, traces[LEARNED])
    )
    study = study.with_order("random order", random_order(model, rows))
    return study if baselines else study.with_fixed_order()


def learned_traces(comparison: Comparison, player: Model | None = None) -> Traces:
    """A `player` takes the model's place, under the model's thresholds."""
    rows, player = comparison.rows, player or comparison.model
    validation = comparison.model.validation(lambda: comparison.dataset.validation)
    spending = CostCurve(comparison.model, validation)
    thresholds = (spending.threshold(mean_cost).for_rows(rows.ids) for mean_cost in comparison.mean_costs)
    by_mean_cost = [player.run(rows.cells, min_gain_per_cost=at) for at in thresholds]
    return Traces(player.run_budgets(rows.cells, comparison.budgets), by_mean_cost)


def _details(
    comparison: Comparison, learned: Traces, by: Mapping[str, Levels]
) -> dict[str, tuple[Detail, ...]]:
    model, rows, past = comparison.model, comparison.rows, comparison.dataset.train
    offered_all, gaps = learned, None
    if model.settings.gaps == "unavailable" and np.isnan(rows.cells).any():
        offered_all = learned_traces(comparison, selling_gaps(model))
        gaps = GapModel(model, Rows.concatenate([past, rows]), rows)
    has_risks = len(model.schema.classes) == 2 and not model.schema.scale

    def detail(limit: float, trace: Trace, asked: Trace) -> Detail:
        risk = trace.probs[:, comparison.outcome].astype(np.float64), rows.labels == comparison.outcome
        return Detail(
            limit,
            empty_shares(model, rows, asked),
            risk_groups(*risk) if has_risks else (),
            decision_curve(*risk) if has_risks else (),
            subgroups(comparison, trace, by),
            gaps.weighted(trace, asked) if gaps else None,
        )

    kinds = zip(
        ("budget", "mean cost"),
        (comparison.budgets, comparison.mean_costs),
        learned,
        offered_all,
        strict=True,
    )
    return {kind: tuple(map(detail, limits, own, asked)) for kind, limits, own, asked in kinds if limits}


def _with_rows(dataset: Dataset) -> Dataset:
    if not len(dataset.train):
        raise NoRows("That needs the rows that the model was trained on.")
    return dataset


def _operating_scores(point: OperatingPoint, validation: Rows, test: Rows) -> OperatingScores:
    model = point.model
    limit = model.prices.total if point.limits.budget is None else point.limits.budget

    def scores(rows: Rows) -> ClassPoint:
        return curves.point(limit, point.run(rows), rows.labels, model.schema.classes, model.own_error_costs)

    return OperatingScores(scores(validation), scores(test))


def _kept(point: OperatingPoint, rows: Rows) -> Iterator[Kept]:
    model, limits = point.model, point.limits
    if not limits.guarantees:
        return
    trace, classes = point.run(rows), model.schema.classes
    marks, is_right, spent = model.marks(trace), trace.prediction == rows.labels, float(trace.cost.mean())

    def share(hits: np.ndarray) -> Estimate | None:
        return proportion(hits) if len(hits) else None

    if limits.max_error is not None:
        errors, remark = (
            share(~is_right[~marks["undecided"]]),
            f"{marks['undecided'].mean():.1%} are undecided",
        )
        yield Kept("error among the decided", limits.max_error, True, limits.assured, errors, spent, remark)
    for name, floor in (limits.min_recall or {}).items():
        label = find_class(class_name(name), classes, "--min-recall")
        hits, remark = (
            is_right[rows.labels == label],
            f"{np.mean(trace.prediction == label):.1%} are called so",
        )
        yield Kept(f"recall of {classes[label]}", floor, False, limits.assured, share(hits), spent, remark)
    if limits.coverage is not None:
        if model.schema.scale:
            _, _, low, high = model.forecast_of(trace)
            holds, remark = (
                (low <= rows.values) & (rows.values <= high),
                f"mean width {np.mean(high - low):.4g}",
            )
        else:
            holds = marks["set"][np.arange(len(rows)), rows.labels]
            remark = f"{marks['set'].sum(1).mean():.2f} classes in a set"
        yield Kept("coverage", limits.coverage, False, None, share(holds), spent, remark)


def _cross_validated(comparison: Comparison, learned: Traces) -> CrossValidated | None:
    """Only beside the table's own test rows, which join those of the folds."""
    model, dataset = comparison.model, comparison.dataset
    if not (model.settings.cross_fit and comparison.rows is dataset.test and comparison.budgets):
        return None
    held = judging(dataset, model.settings)
    pairs = zip(held.traces(model, [*comparison.budgets]), learned.by_budget, strict=True)
    whole = replace(comparison, rows=Rows.concatenate([held.rows, comparison.rows]))
    (curve,) = _curves(whole, whole.budgets, {LEARNED: [*map(Trace.concatenate, pairs)]})
    return CrossValidated(len(whole.rows), curve)


def _curves(
    comparison: Comparison, limits: Sequence[float], traces: dict[str, list[Trace]]
) -> tuple[Curve, ...]:
    model, rows = comparison.model, comparison.rows
    ndcg = Ndcg(rows, model.schema.classes, comparison.ndcg_at) if comparison.ndcg_at else None

    def lead(learned: Trace, other: Trace) -> Estimate:
        if ndcg:
            return mean_of(ndcg(learned.probs) - ndcg(other.probs))
        if (costs := model.own_error_costs) is not None:
            return mean_of(costs[rows.labels, other.prediction] - costs[rows.labels, learned.prediction])
        if comparison.by_auroc:
            ours, theirs = (np.asarray(auroc_terms(each, rows.labels)) for each in (learned, other))
            return mean_of(ours - theirs)
        saved = model.errors(other, rows) - model.errors(learned, rows)
        if model.schema.scale:
            return curves.share_of_variance(saved, rows)
        return paired_lead(saved, rows.labels, comparison.balanced)

    def scored(limit: float, trace: Trace, learned: Trace, policy: str) -> ClassPoint | RegressionPoint:
        point = curves.scored(limit, trace, rows, model)
        if ndcg and isinstance(point, ClassPoint):
            point = replace(point, ndcg=mean_of(ndcg(trace.probs)))
        if comparison.by_auroc and isinstance(point, ClassPoint):
            point = replace(point, auroc=auroc_estimate(trace, rows.labels))
        if policy != LEARNED:
            return replace(point, learned_lead=lead(learned, trace))
        if isinstance(point, ClassPoint):
            point = replace(point, risks=risks(trace, rows.labels, model.schema.classes))
        return point

    return tuple(
        curves.curve(
            policy, [scored(*each, policy) for each in zip(limits, own, traces[LEARNED], strict=True)]
        )
        for policy, own in traces.items()
        if own
    )


def _accuracy_warning(evaluation: Evaluation) -> str | None:
    """What plain accuracy hides where some classes are rare."""
    sizes = evaluation.class_sizes
    if not sizes or evaluation.ndcg_at or not is_imbalanced(np.array([*sizes.values()])):
        return None
    commonest, share = max(sizes, key=sizes.__getitem__), max(sizes.values()) / sum(sizes.values())
    text = f"Plain accuracy misleads here: always answering {commonest!r} scores {share:.1%}."
    for point in (point for learned, *_ in evaluation.by_limit.values() for point in learned.points[::-1]):
        assert isinstance(point, ClassPoint)
        if point.accuracy.value - point.balanced_accuracy.value >= MISLEADING_GAP:
            worst, recall = min(point.recall.items(), key=lambda item: item[1].value)
            text += f" At a limit of {point.limit:g} the model scores {point.accuracy.value:.1%},"
            text += f" but finds {recall.value:.0%} of {worst!r}."
            return (
                text
                if evaluation.balanced
                else f"{text} If rare classes matter, train with --balance weights."
            )
    return text + f" Judge by {'AUROC' if evaluation.by_auroc else 'balanced accuracy'}."

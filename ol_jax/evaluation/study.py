"""A model beside its baselines on labelled rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from jaxtyping import ArrayLike, Float
from pydantic import TypeAdapter

from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import Rows
from ol_jax.evaluation.baselines.comparison import Comparison, Traces
from ol_jax.evaluation.baselines.suite import Baseline, at_random
from ol_jax.evaluation.curves import Curve, Point, curve, point, scored
from ol_jax.evaluation.metrics import Estimate, mean_of, paired_lead
from ol_jax.evaluation.ranking import Ndcg
from ol_jax.evaluation.rare import accuracy_warning
from ol_jax.evaluation.regression import ValuePoint, share_of_variance
from ol_jax.inference.mean_cost import CostCurve
from ol_jax.inference.model import Model
from ol_jax.inference.operating import Constraints, operating_point
from ol_jax.inference.trace import Trace

LEARNED = "learned"


@dataclass(frozen=True)
class Chosen:
    """The operating point that error costs or a floor on recall led to."""

    validation: Point
    test: Point


@dataclass(frozen=True)
class Evaluation:
    rows: int
    balanced: bool
    """Whether the model was trained for balanced accuracy, which is then the headline."""
    by_budget: tuple[Curve, ...]
    """The learned policy, then the baselines, under hard budgets."""
    by_mean_cost: tuple[Curve, ...]
    chosen: Chosen | None = None
    ndcg_at: int | None = None
    class_sizes: dict[str, int] = field(default_factory=dict)
    """Of these rows. In regression it is empty."""
    warning: str | None = None

    @property
    def measure(self) -> str:
        if not self.class_sizes:
            return "R²"
        return (
            f"NDCG@{self.ndcg_at}" if self.ndcg_at else "balanced accuracy" if self.balanced else "accuracy"
        )

    def to_json(self) -> bytes:
        return TypeAdapter(Evaluation).dump_json(self, indent=1) + b"\n"


@dataclass(frozen=True, eq=False)
class Study:
    """What each policy did with some labelled rows, under each limit."""

    model: Model
    rows: Rows
    budgets: Sequence[float]
    mean_costs: Sequence[float]
    traces: Mapping[str, Traces]
    """The learned policy first."""
    ndcg_at: int | None = None

    @cached_property
    def evaluation(self) -> Evaluation:
        by_budget = {name: own.by_budget for name, own in self.traces.items()}
        by_mean_cost = {name: own.by_mean_cost for name, own in self.traces.items()}
        ndcg = Ndcg(self.rows, self.model.schema.classes, self.ndcg_at) if self.ndcg_at else None
        budgets = _curves(self.model, self.rows, self.budgets, by_budget, ndcg)
        mean_costs = _curves(self.model, self.rows, self.mean_costs, by_mean_cost, ndcg)
        evaluation = Evaluation(
            len(self.rows), _balanced(self.model), budgets, mean_costs, ndcg_at=self.ndcg_at
        )
        if (schema := self.model.schema).scale:
            return evaluation
        counts = zip(schema.classes, self.rows.class_sizes(len(schema.classes)).tolist(), strict=True)
        sizes = {name: count for name, count in counts if count}
        learned = [
            each for own in (*mean_costs[:1], *budgets[:1]) for each in own.points if isinstance(each, Point)
        ]
        points = [(each.limit, each.accuracy, each.recall) for each in learned if not ndcg]
        return replace(
            evaluation, class_sizes=sizes, warning=accuracy_warning(sizes, points, evaluation.balanced)
        )

    def beside(self, policy: str, priorities: Float[ArrayLike, "#rows actions"]) -> Self:
        """With one more order of purchase, under the budgets. One that is already here is kept."""
        if policy in self.traces:
            return self
        traces = Traces(list(self.model.run_budgets(self.rows.cells, self.budgets, priorities)), [])
        return replace(self, traces={**self.traces, policy: traces})


def run_study(
    model: Model,
    dataset: Dataset,
    rows: Rows,
    budgets: Sequence[float] = (),
    mean_costs: Sequence[float] = (),
    baselines: Iterable[Baseline] = (),
    ndcg_at: int | None = None,
) -> Study:
    """On `rows`, beside a random order and any `baselines`. Every choice is made on `dataset`."""
    if ndcg_at:  # Refuse rows that cannot be ranked before the time is spent.
        model.schema.require_classes("--ndcg")
        Ndcg(rows, model.schema.classes, ndcg_at)
    traces = {LEARNED: learned_traces(model, dataset.validation, rows, budgets, mean_costs)}
    comparison = Comparison(model, dataset, rows, budgets, mean_costs, ndcg_at)
    traces |= {baseline.title: baseline.run(comparison) for baseline in baselines}
    return Study(model, rows, budgets, mean_costs, traces, ndcg_at).beside(
        "random order", at_random(model)(rows)
    )


def evaluate(
    model: Model,
    dataset: Dataset,
    rows: Rows,
    budgets: Sequence[float] = (),
    mean_costs: Sequence[float] = (),
    baselines: Iterable[Baseline] = (),
    ndcg_at: int | None = None,
) -> Evaluation:
    """The scores of `run_study`."""
    return run_study(model, dataset, rows, budgets, mean_costs, baselines, ndcg_at).evaluation


def learned_traces(
    model: Model, validation: Rows, rows: Rows, budgets: Sequence[float], mean_costs: Sequence[float]
) -> Traces:
    spending = CostCurve(model, validation)
    thresholds = (spending.threshold(mean_cost).for_rows(rows.ids) for mean_cost in mean_costs)
    by_mean_cost = [model.run(rows.cells, min_gain_per_cost=threshold) for threshold in thresholds]
    return Traces(list(model.run_budgets(rows.cells, budgets)), by_mean_cost)


def choose(model: Model, constraints: Constraints, validation: Rows, rows: Rows) -> Chosen:
    chosen = operating_point(model, constraints, lambda: validation)
    limit = model.prices.total if constraints.budget is None else constraints.budget
    classes, costs = model.schema.classes, model.own_error_costs
    return Chosen(
        *(point(limit, chosen.run(part), part.labels, classes, costs) for part in (validation, rows))
    )


def _curves(
    model: Model, rows: Rows, limits: Sequence[float], traces: Mapping[str, list[Trace]], ndcg: Ndcg | None
) -> tuple[Curve, ...]:
    def judged(policy: str, limit: float, trace: Trace, learned: Trace) -> Point | ValuePoint:
        own = scored(limit, trace, rows, model)
        if ndcg and isinstance(own, Point):
            own = replace(own, ndcg=mean_of(ndcg(trace.probs)))
        if policy == LEARNED:
            return own
        lead = (
            mean_of(ndcg(learned.probs) - ndcg(trace.probs)) if ndcg else _lead(model, learned, trace, rows)
        )
        return replace(own, learned_lead=lead)

    return tuple(
        curve(policy, [judged(policy, *each) for each in zip(limits, own, traces[LEARNED], strict=True)])
        for policy, own in traces.items()
        if own
    )


def _lead(model: Model, trace: Trace, rival: Trace, rows: Rows) -> Estimate:
    if (costs := model.own_error_costs) is not None:
        saved = costs[rows.labels, rival.prediction] - costs[rows.labels, trace.prediction]
        return paired_lead(saved, rows.labels, balanced=False)
    saved = model.errors(rival, rows) - model.errors(trace, rows)
    return (
        share_of_variance(saved, rows)
        if model.schema.scale
        else paired_lead(saved, rows.labels, _balanced(model))
    )


def _balanced(model: Model) -> bool:
    return model.settings.balance != "none" and not model.schema.scale

"""A model beside its baselines on labelled rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from ol_jax.baselines.orders import random_order
from ol_jax.data.schema import Rows
from ol_jax.evaluation.curves import Curve, curve, point
from ol_jax.model.model import Model
from ol_jax.model.trace import Trace


@dataclass(frozen=True)
class Evaluation:
    rows: int
    balanced: bool
    """Whether the model was trained for balanced accuracy, which is then the headline."""
    by_budget: tuple[Curve, ...]
    """The learned policy, then the baselines, under hard budgets."""

    def to_json(self) -> bytes:
        return TypeAdapter(Evaluation).dump_json(self, indent=1) + b"\n"


def evaluate(model: Model, rows: Rows, budgets: Sequence[float]) -> Evaluation:
    def scored(policy: str, traces: Iterable[Trace]) -> Curve:
        pairs = zip(budgets, traces, strict=True)
        return curve(
            policy, [point(budget, trace, rows.labels, model.schema.classes) for budget, trace in pairs]
        )

    at_random = random_order(len(rows), len(model.prices.actions))
    curves = (
        scored("learned", model.run_budgets(rows.cells, budgets)),
        scored("random order", model.run_budgets(rows.cells, budgets, at_random)),
    )
    return Evaluation(len(rows), model.settings.balance != "none", curves)

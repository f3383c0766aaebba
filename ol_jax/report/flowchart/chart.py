"""The flowchart of a model, with what it loses against that model, and its files."""

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from ol_jax.core.prices import NO_LIMIT
from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.errors import InputError
from ol_jax.evaluation.metrics import paired_lead
from ol_jax.files import replacing
from ol_jax.folders import check_output
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace
from ol_jax.limits import NO_LIMITS
from ol_jax.methods.flowchart.fitting import THOROUGH, Effort
from ol_jax.methods.flowchart.method import USUAL_LEAVES, flowchart_of
from ol_jax.methods.flowchart.tree import Tree
from ol_jax.report.flowchart.description import Json, described, node_probs, nodes_of
from ol_jax.report.flowchart.drawing import svg_of
from ol_jax.report.flowchart.wording import worded


@dataclass(frozen=True, eq=False, repr=False)
class Chart:
    """A flowchart, which `print` shows as text and a notebook as a picture.

    Attributes:
        model: the tree, which works on cells as numbers.
        budget: what every path keeps.
        test: its `score` on test rows, that of the `full` model, and the `loss`. None if there were no rows.
    """

    model: Model
    budget: float | None
    test: Json | None = None

    @classmethod
    def of(
        cls,
        model: Model,
        dataset: Dataset | None,
        rows: Rows | None,
        budget: float | None,
        max_leaves: int | None = None,
        effort: Effort = THOROUGH,
        trace: Trace | None = None,
    ) -> Self:
        """Fitted to a `model` and its `dataset`, and scored on `rows`. A flowchart stays as it is.

        Args:
            trace: the model's own on those rows under this budget, if that is at hand.
        """
        budget = None if budget == math.inf else budget
        if isinstance(model.value_model, Tree):
            chart, full = cls(*_as_it_is(model, budget)), None
            if max_leaves is not None and chart.leaves > max_leaves:
                raise InputError(
                    f"This model is a flowchart of {chart.leaves} leaves. For fewer, train it again with the "
                    f"setting max_leaves={max_leaves}."
                )
        else:
            most = USUAL_LEAVES if max_leaves is None else max_leaves
            chart, full = cls(flowchart_of(model, dataset, budget, most, effort), budget), model
        if rows is None or not (is_labelled := rows.labels != NO_LABEL).any():
            return chart
        rival = (full, (trace or full.run(rows.cells, budget=budget)).take(is_labelled)) if full else None
        return replace(chart, test=_tested(chart.model, rows.take(is_labelled), rival))

    @property
    def leaves(self) -> int:
        """How many predictions it ends in."""
        return sum("order" not in node for node in nodes_of(self._content["root"]))

    def to_json(self) -> str:
        """All that another program needs to follow it."""
        return json.dumps(self._content, indent=1) + "\n"

    def to_svg(self) -> str:
        """A picture that fits one page."""
        return svg_of(worded(self.model, self._content))

    def save(self, path: Path | str) -> None:
        """Write it as `.svg`, `.txt` or `.json`."""
        check_chart_path(path := Path(path))
        text = {".svg": self.to_svg, ".json": self.to_json}.get(path.suffix.lower(), lambda: f"{self}\n")()
        with replacing(path) as file:
            file.write(text.encode())

    def __repr__(self) -> str:
        return str(worded(self.model, self._content))

    def _repr_svg_(self) -> str:
        return self.to_svg()

    @cached_property
    def _content(self) -> Json:
        return described(self.model, self.budget) | ({"test": self.test} if self.test else {})


def check_chart_path(path: Path) -> None:
    """Refuse a bad path before the time is spent."""
    if path.suffix.lower() not in (".svg", ".txt", ".json"):
        raise InputError(f"{path} names no format of a flowchart. End it with .svg, .txt or .json.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")
    check_output(path)


def is_repriced(model: Model) -> bool:
    """Whether it is a flowchart under prices that it was not fitted for."""
    return isinstance(model.value_model, Tree) and int(model.value_model.budget) == NO_LIMIT


def _as_it_is(model: Model, budget: float | None) -> tuple[Model, float | None]:
    """With the lesser of this budget and its own, and with any new error costs built in."""
    if is_repriced(model):
        raise InputError("This model is a flowchart for other prices. Train a new one for these.")
    tree: Any = model.value_model
    own = model.settings.budget
    if budget is not None and (own is None or budget < own):
        own, tree = (
            float(budget),
            tree._replace(budget=np.int32(min(model.prices.budget(budget), tree.budget))),
        )
    if model.own_error_costs is not None:
        tree = tree._replace(error_costs=model.error_costs)
    settings = replace(model.settings, budget=own, stop=None)
    return replace(
        model, settings=settings, value_model=tree, own_error_costs=None, rule=None, limits=NO_LIMITS
    ), own


def _tested(model: Model, rows: Rows, full: tuple[Model, Trace] | None) -> Json:
    tree: Tree = jax.device_get(model.value_model)
    if full is not None and model.settings.gaps == "charged":  # This spares a report two compilations.
        ends, none = tree.ends(rows.cells), np.zeros((len(rows), 0), np.int32)
        probs = node_probs(model)[ends]
        trace = Trace(none, model.prices.money(tree.spent[ends]), probs, model.decide(probs))
    else:
        trace = model.run(rows.cells)
    measure, hits = _hits(model, trace, rows, tree.error_costs)
    is_balanced = measure == "accuracy" and model.settings.balance != "none"

    def scored(hits: Float[np.ndarray, " rows"], trace: Trace) -> Json:
        return {"score": paired_lead(hits, rows.labels, is_balanced).value, "cost": float(trace.cost.mean())}

    scores = {"rows": len(rows), "measure": "balanced " * is_balanced + measure} | scored(hits, trace)
    if full is None:
        return scores
    _, full_hits = _hits(*full, rows, tree.error_costs)
    loss = paired_lead(full_hits - hits, rows.labels, is_balanced)
    return scores | {
        "full": scored(full_hits, full[1]),
        "loss": loss.value,
        "loss_interval": [loss.low, loss.high],
    }


def _hits(
    model: Model, trace: Trace, rows: Rows, error_costs: Float[np.ndarray, "truth prediction"] | None
) -> tuple[str, Float[np.ndarray, " rows"]]:
    """The name of a score, and each row's term of it. A saving is against the best answer for all rows."""
    if rows.values is not None:
        return "R²", 1 - model.errors(trace, rows) / (np.var(rows.values, dtype=float) or 1)
    if error_costs is None:
        return "accuracy", 1 - model.errors(trace, rows)
    blind = error_costs[rows.labels].mean(0, dtype=float).min()
    return "saving on the cost of errors", 1 - error_costs[rows.labels, trace.prediction] / (blind or 1)

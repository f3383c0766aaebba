"""A few real rows, followed purchase by purchase under every limit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.schema import UNSEEN, Feature, Rows
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Purchases, Trace

MIN_CASES, MAX_CASES = 8, 40
MAX_STEPS, STEPS_A_PAGE = 50, 12_000
"""A case is shown up to `MAX_STEPS` purchases, and the page takes no more cases once it is full."""
MAX_CELLS = 12
"""Of one bundle, or of the free features."""

Route = tuple[int, ...]
"""Actions in the order bought."""


class ClassPrediction(NamedTuple):
    label: int
    confidence: float
    truth_prob: float


class ValuePrediction(NamedTuple):
    value: float
    low: float
    high: float


class Step(NamedTuple):
    action: int
    paid: float
    prediction: ClassPrediction | ValuePrediction


class Outcome(NamedTuple):
    """How a case went under one limit."""

    route: int
    """It made the first `purchases` of this one of its routes."""
    purchases: int
    cost: float
    prediction: ClassPrediction | ValuePrediction


@dataclass(frozen=True)
class SampleCase:
    id: str
    truth: float
    """A class, or the number itself."""
    values: dict[int, str | None]
    """By feature, of only the cells that are shown. A gap is `None`."""
    at_first: ClassPrediction | ValuePrediction
    routes: list[list[Step]]
    outcomes: list[Outcome]
    """One for each trace."""


def sample_cases(model: Model, rows: Rows, traces: Sequence[Trace], opening: int) -> list[SampleCase]:
    """Right and wrong ones of each class, as they turn out in the `opening` trace."""
    cases: list[SampleCase] = []
    kinds, is_right = rows.labels, traces[opening].prediction == rows.labels
    if model.schema.scale:  # Rare and common values, within their intervals and not.
        _, _, low, high = model.forecast_of(traces[opening])
        kinds = model.schema.scale.is_rare[rows.labels]
        is_right = (low <= rows.values) & (rows.values <= high)
    for row in islice(_drawn(kinds, is_right), MAX_CASES):
        if sum(len(route) for case in cases for route in case.routes) < STEPS_A_PAGE:
            cases.append(_case(model, rows, traces, row))
    return sorted(cases, key=lambda case: case.truth)


def shown_features(model: Model) -> tuple[list[int], list[list[int]]]:
    """The features that a case shows at the start, and on each action."""
    number = {name: position for position, name in enumerate(model.schema.names)}
    free = sorted({number[price.feature] for price in model.prices.listed if price.cost == 0})
    return free[:MAX_CELLS], [[number[name] for name in names[:MAX_CELLS]] for names in model.prices.actions]


def _drawn(labels: Int[np.ndarray, " rows"], is_right: Bool[np.ndarray, " rows"]) -> Iterator[int]:
    """A right and a wrong row of each class at random, the most frequent class first; then more if few."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    classes, counts = np.unique(labels, return_counts=True)
    kinds = [
        shuffled[((labels == label) & (is_right == right))[shuffled]]
        for label in classes[np.argsort(-counts, kind="stable")][:MAX_CASES]
        for right in (True, False)
    ]
    for turn in range(max(MIN_CASES // len(kinds), 1)):
        yield from (int(kind[turn]) for kind in kinds if turn < len(kind))


def _case(model: Model, rows: Rows, traces: Sequence[Trace], row: int) -> SampleCase:
    cells, truth = rows.cells[row], int(rows.labels[row])
    bought = [tuple(trace.purchases[row][trace.purchases[row] != NO_ACTION].tolist()) for trace in traces]

    # A smaller budget often only stops sooner, so one route serves many limits.
    routes: list[Route] = []
    for route in sorted(bought, key=len, reverse=True):
        if _leading(route, routes) is None:
            routes.append(route[:MAX_STEPS])

    def predict(trace: Trace, row: int) -> ClassPrediction | ValuePrediction:
        probs = trace.probs[row]
        if model.schema.scale:
            value, _, low, high = (
                float(each[0]) for each in model.forecast_of(trace.take(slice(row, row + 1)))
            )
            return ValuePrediction(value, low, high)
        label = int(model.decide(probs))
        return ClassPrediction(label, round(float(probs[label]), 4), round(float(probs[truth]), 4))

    # Before any purchase, then after each one of each route.
    states = [(), *(route[: step + 1] for route in routes for step in range(len(route)))]
    purchases = _table(states)
    along = model.trace(np.tile(cells, (len(states), 1)), Purchases(purchases, np.zeros_like(purchases)))
    predictions = (predict(along, state) for state in range(len(states)))
    at_first = next(predictions)
    paid = [
        model.prices.money(traces[_leading(route, bought) or 0].bought.paid[row]).tolist() for route in routes
    ]
    steps = [
        [Step(action, price, next(predictions)) for action, price in zip(route, prices, strict=False)]
        for route, prices in zip(routes, paid, strict=True)
    ]
    outcomes = [
        Outcome(_leading(route, routes) or 0, len(route), float(trace.cost[row]), predict(trace, row))
        for route, trace in zip(bought, traces, strict=True)
    ]
    free, by_action = shown_features(model)
    seen = {*free, *(feature for route in routes for action in route for feature in by_action[action])}
    values = {feature: _spelled(model.schema.features[feature], cells[feature]) for feature in sorted(seen)}
    target = truth if rows.values is None else float(rows.values[row])
    return SampleCase(str(rows.ids[row]), target, values, at_first, steps, outcomes)


def _leading(route: Route, routes: Sequence[Route]) -> int | None:
    """Which of `routes` begins as `route` does."""
    shown = route[:MAX_STEPS]
    return next((number for number, other in enumerate(routes) if other[: len(shown)] == shown), None)


def _table(routes: Sequence[Route]) -> Int[np.ndarray, "routes steps"]:
    steps = max(map(len, routes))
    return np.array([route + (NO_ACTION,) * (steps - len(route)) for route in routes], np.int32)


def _spelled(feature: Feature, cell: np.float32) -> str | None:
    if np.isnan(cell):
        return None
    if feature.categories is not None:
        return "(a category not seen in training)" if cell == UNSEEN else feature.categories[int(cell)]
    return str(feature.spelled(cell) if feature.time or feature.origin else cell).removesuffix(".0")

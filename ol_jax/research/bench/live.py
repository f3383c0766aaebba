"""How long a live case keeps its caller waiting."""

import time
from dataclasses import dataclass

import numpy as np

from ol_jax.data.schema import Rows
from ol_jax.inference.model import Model
from ol_jax.methods.opportunistic.ensemble import Ensemble
from ol_jax.online.case import Case
from ol_jax.research.bench.machine import device

MAX_PURCHASES = 20


@dataclass(frozen=True)
class LiveSpeed:
    model: str
    device: str
    features: int
    members: int
    steps: int
    first_case_ms: float
    """It includes compiling."""
    step_ms: float
    step_p99_ms: float


def bench_live(name: str, model: Model, rows: Rows, cases: int) -> LiveSpeed:
    """A step is `next`, which runs the networks, and `observe`. The median is reported."""
    schema = model.schema

    def steps(cells: np.ndarray) -> list[float]:
        values = {each.name: each.spelled(cell) for each, cell in zip(schema.features, cells, strict=True)}
        case, seconds = Case(model), list[float]()
        while len(seconds) < MAX_PURCHASES:
            start = time.perf_counter()
            if (feature := case.next()) is None:
                break
            case.observe(feature, values[feature])
            seconds.append(time.perf_counter() - start)
        return seconds

    first = sum(steps(rows.cells[0]))
    seconds = np.concatenate([steps(rows.cells[case % len(rows)]) for case in range(cases)])
    median, worst = 1000 * np.percentile(seconds, [50, 99])
    members = len(own.members.q_network.head[...]) if isinstance(own := model.value_model, Ensemble) else 1
    return LiveSpeed(name, device(), len(schema.features), members, len(seconds), 1000 * first, median, worst)

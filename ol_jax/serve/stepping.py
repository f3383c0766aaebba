"""One step for a batch of samples: what each is to order next, and what is predicted of it so far."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ol_jax.core.backend import Packed, Program
from ol_jax.core.prices import features_of
from ol_jax.core.rollout import NO_ACTION
from ol_jax.inference.batches import map_rows
from ol_jax.inference.model import Model
from ol_jax.inference.operating import OperatingPoint
from ol_jax.inference.policy import Advice, PolicyParams, advice, probs_of_rows
from ol_jax.inference.predictions import prediction_columns
from ol_jax.limits import STOPPING, Limits
from ol_jax.online.explaining import why_stopped
from ol_jax.online.session import Holding, Index, Ledger, Session
from ol_jax.serve.accounts import needs_replay, restore
from ol_jax.serve.reading import Sample

MAX_BATCH = 16
"""Every batch is padded to this size, so no request compiles a program.

A program for another size would also round otherwise. A near tie would then fall by how busy the server is,
and a replay might not recover the order that was given.
"""

Answer = dict[str, Any]


class Job(NamedTuple):
    """Some samples of one request."""

    point: OperatingPoint
    samples: Sequence[Sample]


@Program
def _advise(
    packed: Packed[PolicyParams],
    holdings: Holding,
    min_gain_per_cost: Float[Array, " rows"],
    *,
    limits: dict[str, Float[ArrayLike, ""]],
) -> Advice:
    """With the probabilities as `predict` works them out, and without what no answer needs."""
    params, unused = replace(packed.tree, limits=limits), cast(Any, None)

    def one(holding: Holding, threshold: Float[Array, ""]) -> Advice:
        return advice(params, holding.state(params.env.prices), threshold, holding.round)

    advised = jax.vmap(one)(holdings, min_gain_per_cost)
    probs = probs_of_rows(params, holdings.cells, holdings.known)
    return advised._replace(probs=probs, gains=unused, saving=unused)


class Stepper:
    """Steps the samples of one model under any limits, with one copy of its parameters."""

    def __init__(self, model: Model) -> None:
        self._model, self._units = model, lru_cache(model.prices.budget)
        self._stopping = [own for own in STOPPING if own != ("confidence" if model.schema.scale else "width")]

    def compile(self) -> None:
        """Every program that a step can need."""
        for limits in (Limits(), Limits(max_rounds=1)):
            self([Job(OperatingPoint(self._model, limits), [Sample(None, {}, set(), set())])])

    def __call__(self, jobs: Sequence[Job]) -> list[Answer]:
        """The jobs' points must share a `model`, and have at most `MAX_BATCH` samples between them."""
        model, session = jobs[0].point.model, self._session(jobs)
        restore(session, [sample for job in jobs for sample in job.samples], needs_replay(model))
        ledger, advised = session.ledger, session.advice()
        going = np.flatnonzero(~ledger.due().any(1) & (advised.action != NO_ACTION))
        ledger.order(going, np.asarray(advised.action)[going])
        if ledger.max_rounds is not None:
            session.order(going)
        return _answers(model, ledger, advised)

    def _session(self, jobs: Sequence[Job]) -> Session:
        model, budgets, thresholds = jobs[0].point.model, list[int](), list[float]()
        for point, samples in jobs:
            budgets += [self._units(cast(float | None, point.budget))] * len(samples)
            for id, *_ in samples:
                thresholds += point.threshold.for_rows(np.array([id]), mix=id is not None).tolist()
        # No number reaches NaN, so a limit that is not set needs no program of its own.
        given = model.limits.given()
        limits = {name: np.float32(given.get(name, np.nan)) for name in self._stopping}
        step, by_row = partial(_advise, self._model.packed, limits=limits), np.array(thresholds, np.float32)

        def advisor(holdings: Holding, rows: Index) -> Advice:
            return map_rows(step, holdings, by_row[rows], size=MAX_BATCH)

        ledger = Ledger(model.prices, model.settings, np.array(budgets, np.int32), model.limits.max_rounds)
        return Session(ledger, advisor)


def _answers(model: Model, ledger: Ledger, advised: Advice) -> list[Answer]:
    prices, holdings, probs = model.prices, ledger.holdings(ledger.rows, False), np.asarray(advised.probs)
    trace = replace(
        model.trace_of(ledger.purchases(), probs),
        unusual=np.asarray(model.far_out(holdings.cells, holdings.known).any(1)) if model.extent else None,
        shift=model.shift(holdings.cells, holdings.known),
    )
    columns = {
        name: own.tolist() if isinstance(own, np.ndarray) else own
        for name, own in prediction_columns(model, trace).items()
        if not name.startswith("p_")
    }
    paid_for, unpaid = features_of(prices.on_host, ledger.owned), (ledger.queue > 0) & ~ledger.owned

    def answer(row: int) -> Answer:
        ordered = sorted(np.flatnonzero(unpaid[row]), key=ledger.queue[row].__getitem__)
        features = np.concatenate([np.flatnonzero(paid_for[row]), *(prices.columns[own] for own in ordered)])
        order = dict.fromkeys(features[~ledger.answered[row, features]].tolist())
        units = int(advised.asking[row][ordered].sum())
        if len(ordered) > 1:  # They may give each other discounts.
            units = prices.most_for(unpaid[row], ledger.owned[row])
        return {
            "order": [model.schema.names[feature] for feature in order],
            "price": prices.money(units),
            **{name: own[row] for name, own in columns.items()},
            "probabilities": dict(zip(model.schema.classes, probs[row].tolist(), strict=True)),
            "stopped": None
            if order
            else why_stopped(model, *jax.tree.map(itemgetter(row), (holdings, advised))),
        }

    return [*map(answer, range(len(probs)))]

"""What gaps do to an evaluation: purchases that come back empty, and results that were never measured."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.core.encoder import encode_rows
from ol_jax.core.prices import actions_with_any, features_of
from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.encoding import fit_encoder
from ol_jax.data.schema import Rows
from ol_jax.evaluation.metrics import Estimate, mean_of
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace

MAX_ROWS, MAX_COLUMNS, RAMPS = 20_000, 40, 4
MAX_FITS, MIN_GAPS = 300, 10
MIN_CHANCE = 1e-4
MIN_EFFECTIVE_ROWS = 100
"""With fewer, a weighted estimate is shown with a warning."""


@dataclass(frozen=True)
class Weighted:
    """What a policy would cost, and how often it would err, if all that it asks for could be had.

    In regression, the error is the squared one.
    """

    effective_rows: float
    cost: Estimate | None
    error: Estimate | None
    """Neither can be told if nearly every row asked for a gap."""
    plain_cost: Estimate
    plain_error: Estimate
    """These two are of the rows as they are, where the policy makes do without what is empty."""


def empty_shares(model: Model, rows: Rows, trace: Trace) -> dict[str, float]:
    """For each thing that was bought, the share of its purchases in which every cell was empty.

    Those with the most such purchases come first.
    """
    if not np.isnan(rows.cells).any():
        return {}
    buyers, steps = np.nonzero(trace.purchases != NO_ACTION)
    actions = trace.purchases[buyers, steps]
    is_empty = ~actions_with_any(model.prices.on_host, ~np.isnan(rows.cells))[buyers, actions]
    bought, empty = np.bincount(actions), np.bincount(actions, is_empty)
    order = np.argsort(-empty, kind="stable")
    return {model.prices.names[at]: float(empty[at] / bought[at]) for at in order if bought[at]}


def selling_gaps(model: Model) -> Model:
    """The model that is offered everything, and so may ask for a cell that is empty."""
    return replace(model, settings=replace(model.settings, gaps="charged"))


class GapModel:
    """The chance that a row has some features, given those that every row has.

    A set's chance is a product: each feature's, by logistic regression on the rows that have those before it.
    So tests that are ordered together are not taken to be independent.
    """

    def __init__(self, model: Model, past: Rows, rows: Rows) -> None:
        self._model, self._past, self._rows = model, past.sample(MAX_ROWS), rows
        self._gaps, prices = np.isnan(self._past.cells), model.prices.on_host
        self._is_free = features_of(prices, prices.full == 0)
        self._order = np.argsort(-self._gaps.mean(0), kind="stable")
        self._chances: dict[tuple[int, ...], Float[np.ndarray, " rows"]] = {}

    def weighted(self, plain: Trace, offered_all: Trace) -> Weighted:
        """Inverse probability weighting (von Kleist et al., 2023), with the weights scaled to sum to 1.

        An episode that asked for a gap has no weight. Any other has 1 over the chance that a row like it has
        all that it bought.
        """
        model, rows = self._model, self._rows
        bought = model.known(offered_all.purchases) & ~self._is_free
        complete, weights = (
            np.flatnonzero(~np.any(bought & np.isnan(rows.cells), axis=1)),
            np.zeros(len(rows)),
        )
        sets, places = np.unique((bought & self._gaps.any(0))[complete], axis=0, return_inverse=True)
        for place, wanted in enumerate(sets):
            own = complete[places.ravel() == place]
            weights[own] = 1 / np.maximum(self._chance_of(wanted, own), MIN_CHANCE)
        effective = float(weights.sum() ** 2 / np.sum(weights**2)) if len(complete) else 0.0
        most_error = np.inf if model.schema.scale else 1

        def estimate(values: Float[np.ndarray, " rows"], most: float = np.inf) -> Estimate | None:
            if effective < 2:
                return None
            mean = np.average(values, weights=weights)
            return mean_of(mean + weights * (values - mean) / weights.mean()).within(0, most)

        return Weighted(
            effective,
            estimate(offered_all.cost),
            estimate(model.errors(offered_all, rows), most_error),
            mean_of(plain.cost).within(0, np.inf),
            mean_of(model.errors(plain, rows)).within(0, most_error),
        )

    def _chance_of(
        self, wanted: Bool[np.ndarray, " features"], rows: np.ndarray
    ) -> Float[np.ndarray, " some"]:
        features, chance = tuple(self._order[wanted[self._order]].tolist()), np.ones(len(rows))
        for count in range(1, len(features) + 1):
            chance *= self._chance_of_last(features[:count])[rows]
        return chance

    def _chance_of_last(self, features: tuple[int, ...]) -> Float[np.ndarray, " rows"]:
        """Given that the row has the others. After `MAX_FITS`, a new factor is one rate for all rows."""
        from sklearn.linear_model import LogisticRegression

        if features not in self._chances:
            has_others = ~self._gaps[:, features[:-1]].any(1)
            has_it = ~self._gaps[has_others, features[-1]]
            rate = np.float32((has_it.sum() + 0.5) / (len(has_it) + 0.5))
            self._chances[features] = np.broadcast_to(rate, len(self._rows))
            is_telling = min(has_it.sum(), (~has_it).sum()) >= MIN_GAPS and self._inputs[0].shape[1]
            if is_telling and sum(own.flags.owndata for own in self._chances.values()) < MAX_FITS:
                fitted = LogisticRegression(solver="newton-cholesky").fit(self._inputs[0][has_others], has_it)
                self._chances[features] = fitted.predict_proba(self._inputs[1])[:, 1].astype(np.float32)
        return self._chances[features]

    @cached_property
    def _inputs(self) -> tuple[Float[np.ndarray, "past inputs"], Float[np.ndarray, "rows inputs"]]:
        """Of the past rows and the tested ones: ramps of the free features, then of others with no gaps."""
        always = [*np.flatnonzero(self._is_free), *np.flatnonzero(~self._gaps.any(0) & ~self._is_free)]
        known = np.isin(np.arange(len(self._is_free)), always[:MAX_COLUMNS])
        encoder = fit_encoder(self._model.schema, self._past, np.ones(len(self._past)), RAMPS, 0, False, True)
        is_used = known[np.asarray(encoder.feature)]
        past, new = (np.float64(encode_rows(encoder, each.cells, known)) for each in (self._past, self._rows))
        return np.asarray(past)[:, is_used], np.asarray(new)[:, is_used]

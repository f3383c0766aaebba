"""Adapt-GBRT (Nan and Saligrama, NeurIPS 2017).

A gate sends each row to a low-cost or a high-cost model. Training alternates between deciding which rows
belong with the latter, and boosting the gate and the former a tree at a time, so that a feature which one has
paid for is free to the other.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import brentq
from scipy.special import expit, softmax

from ol_jax.data.schema import Rows
from ol_jax.evaluation.baselines import Prefix, Trees, boost, coupled, cut_at_lengths
from ol_jax.evaluation.comparison import Comparison, Raw, Variant
from ol_jax.inference.trace import Trace
from ol_jax.preprocessing.trees import import_package, usual_settings

PerRow = Float[np.ndarray, " rows"]
Features = Bool[np.ndarray, " features"]
Slopes = tuple[Raw, Raw]
"""A loss's first and second derivatives by the raw outputs."""

HIGH_COST, LOW_COST = {"num_leaves": 31}, {"num_leaves": 8, "max_depth": 3}
ALTERNATIONS, ROUNDS = 4, 10
SHARES, MAX_SHARE = 15, 0.9
"""Of the rows that training may give to the high-cost model."""


def adapt_gbrt(comparison: Comparison) -> Iterator[Variant]:
    high_cost, high_losses = boost(comparison, HIGH_COST), _out_of_fold_losses(comparison)
    high = _last_stages(comparison, high_cost)
    yield from cut_at_lengths(comparison, high_cost)

    rows, count = comparison.train, comparison.effort.tried(SHARES)
    categorical = np.flatnonzero(comparison.model.schema.is_category).tolist()
    table = import_package("lightgbm").Dataset(
        rows.cells, rows.labels, categorical_feature=categorical, params=usual_settings(len(rows))
    )
    for trade_off in comparison.effort.grid(1e-4, 0.5, 8):
        start = boost(comparison, coupled(comparison, trade_off) | LOW_COST)
        yield from cut_at_lengths(comparison, start)
        begun, raw = _last_stages(comparison, start), start.raw(rows)
        for share in np.linspace(MAX_SHARE / count, MAX_SHARE, count):
            gate, more = (Boosting(comparison, table, trade_off, own) for own in (0 * raw[:, :1], raw))
            _alternate(comparison, gate, more, np.asarray(start.features.any(0)), high_losses, share)
            pairs = zip(begun, _last_stages(comparison, Trees(more.booster)), strict=True)
            low = [Prefix(first.raw + then.raw, first.read | then.read) for first, then in pairs]
            yield from _gated(comparison, Trees(gate.booster), low, high, share)


class Boosting:
    """A booster that goes on from the outputs `raw`, a round at a time, under a loss that may change."""

    def __init__(self, comparison: Comparison, table: Any, trade_off: float, raw: Raw) -> None:
        self._charging, self._start, self.raw = partial(coupled, comparison, trade_off), raw, raw
        settings = usual_settings(len(raw)) | self._charging() | LOW_COST
        self._paid = np.zeros(len(comparison.feature_costs), bool)
        settings |= {"objective": "none", "num_class": raw.shape[1]}
        self.booster = import_package("lightgbm").Booster(settings, table)

    def grow(self, slopes: Slopes, paid: Features) -> Features:
        """Add a round in which the `paid` features are free. Returns those that are paid for afterwards."""
        if (paid != self._paid).any():
            self._paid = paid
            self.booster.reset_parameter(self._charging(paid) | LOW_COST)
        self.booster.update(fobj=lambda outputs, table: [each.reshape(outputs.shape) for each in slopes])
        self.booster.eval_train(self._keep_outputs)
        return paid | (self.booster.feature_importance() > 0)

    def _keep_outputs(self, outputs: np.ndarray, table: Any) -> list[Any]:
        """LightGBM hands its training rows' outputs only to a metric."""
        self.raw = self._start + outputs.reshape(self._start.shape)
        return []


def _alternate(
    comparison: Comparison, gate: Boosting, low: Boosting, paid: Features, high_losses: PerRow, share: float
) -> None:
    rows, weights = comparison.train, comparison.weights(comparison.train)[:, None]
    targets = np.eye(len(comparison.model.schema.classes))[rows.labels, -low.raw.shape[1] :]
    for _ in range(ALTERNATIONS):
        log_odds = _losses(comparison, low.raw, rows) - high_losses + gate.raw[:, 0]
        passed = expit(log_odds - _least_shift(log_odds, share))[:, None]
        kept = weights * (1 - passed)
        for _ in range(ROUNDS):
            if comparison.ndcg_at:
                paid = low.grow((kept * (low.raw - comparison.targets(rows)[:, None]), kept), paid)
            else:
                paid = low.grow(_log_loss_slopes(low.raw, targets, kept), paid)
            paid = gate.grow(_log_loss_slopes(gate.raw, passed, weights), paid)


def _log_loss_slopes(raw: Raw, targets: Raw, weights: Float[np.ndarray, "rows 1"]) -> Slopes:
    probs = expit(raw) if raw.shape[1] == 1 else softmax(raw, axis=1)
    return weights * (probs - targets), weights * probs * (1 - probs)


def _least_shift(log_odds: PerRow, share: float) -> float:
    """Of the log odds, that leaves the high-cost model at most its `share` of the rows."""
    if expit(log_odds).mean() <= share:
        return 0.0
    return brentq(lambda shift: expit(log_odds - shift).mean() - share, 0, log_odds.max() + 50)


def _gated(
    comparison: Comparison, gate: Trees, low: list[Prefix], high: list[Prefix], share: float
) -> Iterator[Variant]:
    """With the gate shut, as it was trained, and set to pass `share` of the validation rows."""

    def run(threshold: float, rows: Rows, gate: Prefix, low: Prefix, high: Prefix) -> Trace:
        passed = gate.raw > threshold
        # As the authors count, a row that goes to the high-cost model pays for that alone.
        read, raw = np.where(passed, high.read, gate.read | low.read), np.where(passed, high.raw, low.raw)
        return comparison.trace(rows, read, comparison.probs(raw))

    gates, shut = _last_stages(comparison, gate), None
    for threshold in (np.inf, 0, np.quantile(gates[0].raw, 1 - share)):
        validation, test = map(partial(run, threshold), comparison.parts, gates, low, high)
        yield (variant := Variant(validation, test, shut))
        shut = shut or variant


def _last_stages(comparison: Comparison, trees: Trees) -> list[Prefix]:
    return [next(trees.stages(part)) for part in comparison.parts]


def _out_of_fold_losses(comparison: Comparison) -> PerRow:
    """On its own training rows, the high-cost model would seem to be right about everything."""
    losses, odd = np.zeros(len(comparison.train)), np.arange(len(comparison.train)) % 2 == 1
    for held in (odd, ~odd):
        trees = boost(comparison, HIGH_COST, (comparison.train.take(~held), comparison.dataset.validation))
        losses[held] = _losses(comparison, trees.raw(rows := comparison.train.take(held)), rows)
    return losses


def _losses(comparison: Comparison, raw: Raw, rows: Rows) -> PerRow:
    if comparison.ndcg_at:
        return (raw[:, 0] - comparison.grades[rows.labels]) ** 2
    return comparison.model.log_loss(comparison.probs(raw), rows.labels)

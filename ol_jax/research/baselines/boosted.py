"""The baselines that are ensembles of boosted trees: Greedy Miser, Early Exit and Adapt-GBRT."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.optimize import brentq
from scipy.special import expit

from ol_jax.data.schema import Rows
from ol_jax.evaluation.baselines.boosting import SHALLOW, Stage, Trees, boost, coupled, cut_at_lengths
from ol_jax.evaluation.baselines.comparison import Comparison, Raw
from ol_jax.evaluation.baselines.tuning import Variant
from ol_jax.inference.trace import Trace

PerRow = Float[np.ndarray, " rows"]

EXITS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200)
DEEP, ALTERNATIONS = {"num_leaves": 31}, 2
HIGH_COST_SHARES = (0.15, 0.5)
"""The most rows that Adapt-GBRT's training may give to the high-cost model."""
PASSED_SHARES = (0.03, 0.1, 0.2, 0.35, 0.5, 0.75)
"""Its gate's threshold is set to pass each of these shares of the validation rows."""


def greedy_miser(comparison: Comparison) -> Iterator[Variant]:
    """The Greedy Miser (Xu, Weinberger and Chapelle, ICML 2012).

    The impurity charges a feature's cost the first time that any tree uses it: LightGBM's coupled penalty.
    """
    for trade_off in comparison.effort.grid(1e-5, 1.0, 16):
        yield from cut_at_lengths(comparison, boost(comparison, coupled(comparison, trade_off)))


def early_exit(comparison: Comparison) -> Iterator[Variant]:
    """Early exits from an additive ensemble (Cambazoglu et al., WSDM 2010), by proximity thresholds.

    The trees are trained without costs. At fixed positions, a document leaves if its score is too far below
    the k-th best of its query, and then ranks below all that go on. When classifying, a row leaves once its
    best class is that far ahead.
    """
    for shape in ({"num_leaves": 4}, SHALLOW):
        yield from cut_at_lengths(comparison, trees := boost(comparison, shape))
        stages = [list(trees.stages(part, EXITS)) for part in comparison.parts]
        for proximity in (0.0, *comparison.effort.grid(0.01, 4.0, 14)):
            validation, test = map(partial(_exit_early, comparison, proximity), comparison.parts, stages)
            yield Variant(validation, test)


def _exit_early(comparison: Comparison, proximity: float, rows: Rows, stages: Sequence[Stage]) -> Trace:
    raw, read = (array.copy() for array in stages[0])
    going = np.ones(len(rows), bool)
    for stage in stages[1:]:
        doubt = np.where(going, comparison.doubt(raw), -np.inf)
        reference = _kth_best(doubt, rows, comparison.ndcg_at) if comparison.ndcg_at else 0
        going &= doubt >= reference - proximity
        raw[going], read[going] = stage.raw[going], stage.read[going]
    if comparison.ndcg_at and not going.all():
        raw[~going] -= max(raw[~going].max() - raw[going].min(), 0) + 1e-3
    return comparison.trace(rows, read, comparison.probs(raw))


def _kth_best(scores: PerRow, rows: Rows, k: int) -> PerRow:
    """In each row's query, or its worst if it has fewer rows."""
    own, queries = pd.Series(scores), np.asarray(rows.groups)
    leading = own.groupby(queries).rank("first", ascending=False) <= k
    return own.where(leading).groupby(queries).transform("min").to_numpy()


def adapt_gbrt(comparison: Comparison) -> Iterator[Variant]:
    """Adapt-GBRT (Nan and Saligrama, NeurIPS 2017).

    A gate sends each row to a low-cost or a high-cost model. Training alternates between deciding which rows
    belong with the latter, and boosting the gate and the former, which share their features' costs.
    """
    high_cost, validation = boost(comparison, DEEP), comparison.dataset.validation
    losses = _out_of_fold_losses(comparison), _losses(comparison, high_cost.raw(validation), validation)
    high_cost_stages = _last_stages(comparison, high_cost)
    yield from cut_at_lengths(comparison, high_cost)
    for trade_off in comparison.effort.grid(1e-4, 0.5, 8):
        yield from cut_at_lengths(comparison, start := boost(comparison, coupled(comparison, trade_off)))
        for share in HIGH_COST_SHARES:
            low_cost, gate = _alternate(comparison, start, losses, trade_off, share)
            yield from _gated(comparison, gate, low_cost, high_cost_stages)


def _alternate(
    comparison: Comparison, low_cost: Trees, high_losses: Sequence[PerRow], trade_off: float, share: float
) -> tuple[Trees, Trees]:
    parts, gate = (comparison.train, comparison.dataset.validation), None
    weights = tuple(map(comparison.weights, parts))
    for _ in range(ALTERNATIONS):
        log_odds = [
            _losses(comparison, low_cost.raw(part), part) - high + (gate.raw(part)[:, 0] if gate else 0)
            for part, high in zip(parts, high_losses, strict=True)
        ]
        shift, paid = _least_shift(log_odds[0], share), low_cost.features.any(0)
        passed = tuple(expit(own - shift) for own in log_odds)
        settings = coupled(comparison, trade_off, paid) | {"objective": "cross_entropy"}
        gate = boost(comparison, settings, targets=passed)
        paid |= gate.features.any(0)
        kept = tuple(weight * (1 - chance) for weight, chance in zip(weights, passed, strict=True))
        low_cost = boost(comparison, coupled(comparison, trade_off, paid), weights=kept)
    assert gate
    return low_cost, gate


def _least_shift(log_odds: PerRow, share: float) -> float:
    """Of the log odds, that leaves the high-cost model at most its `share` of the rows."""
    if expit(log_odds).mean() <= share:
        return 0.0
    return brentq(lambda shift: expit(log_odds - shift).mean() - share, 0, log_odds.max() + 50)


def _gated(comparison: Comparison, gate: Trees, low_cost: Trees, high: list[Stage]) -> Iterator[Variant]:
    def run(threshold: float, rows: Rows, gate: Stage, low: Stage, high: Stage) -> Trace:
        passed = gate.raw > threshold
        read, raw = np.where(passed, high.read, low.read), np.where(passed, high.raw, low.raw)
        return comparison.trace(rows, gate.read | read, comparison.probs(raw))

    gates, low, closed = _last_stages(comparison, gate), _last_stages(comparison, low_cost), None
    for threshold in (np.inf, *np.unique(np.quantile(gates[0].raw, 1 - np.array(PASSED_SHARES)))):
        validation, test = map(partial(run, threshold), comparison.parts, gates, low, high)
        yield (variant := Variant(validation, test, closed))
        closed = closed or variant


def _last_stages(comparison: Comparison, trees: Trees) -> list[Stage]:
    return [next(trees.stages(part)) for part in comparison.parts]


def _out_of_fold_losses(comparison: Comparison) -> PerRow:
    """On its own training rows, the high-cost model would seem to be right about everything."""
    losses, odd = np.zeros(len(comparison.train)), np.arange(len(comparison.train)) % 2 == 1
    for held in (odd, ~odd):
        trees = boost(comparison, DEEP, (comparison.train.take(~held), comparison.dataset.validation))
        losses[held] = _losses(comparison, trees.raw(rows := comparison.train.take(held)), rows)
    return losses


def _losses(comparison: Comparison, raw: Raw, rows: Rows) -> PerRow:
    if comparison.ndcg_at:
        return (raw[:, 0] - comparison.grades[rows.labels]) ** 2
    return comparison.model.log_loss(comparison.probs(raw), rows.labels)

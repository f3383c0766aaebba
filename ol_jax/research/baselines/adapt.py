"""Adapt-GBRT (Nan and Saligrama, NeurIPS 2017).

A gate sends each row to a cheap predictor or to an accurate, dear one. Training alternates between deciding
which rows belong with the dear model, and boosting the gate and the cheap predictor, which share their
features' costs.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from jaxtyping import Float
from scipy.optimize import brentq
from scipy.special import expit

from ol_jax.data.schema import Rows
from ol_jax.evaluation.baselines.boosting import Stage, Trees, boost, coupled, cut_at_lengths
from ol_jax.evaluation.baselines.comparison import Comparison, Raw
from ol_jax.evaluation.baselines.tuning import Variant
from ol_jax.inference.trace import Trace

Each = Float[np.ndarray, " rows"]

DEAR = {"num_leaves": 31}
DEAR_SHARES = (0.15, 0.5)
"""The most rows that training may give to the dear model."""
PASSED_SHARES = (0.03, 0.1, 0.2, 0.35, 0.5, 0.75)
"""The gate's threshold is set to pass each of these shares of the validation rows."""
ALTERNATIONS = 2


def adapt_gbrt(comparison: Comparison) -> list[Variant]:
    dear, validation = boost(comparison, DEAR), comparison.dataset.validation
    dear_losses = _out_of_fold_losses(comparison), _losses(comparison, dear.raw(validation), validation)
    dear_stages, variants = (
        [next(dear.stages(part)) for part in comparison.parts],
        cut_at_lengths(comparison, dear),
    )
    for trade_off in comparison.effort.grid(1e-4, 0.5, 8):
        start = boost(comparison, coupled(comparison, trade_off))
        variants += cut_at_lengths(comparison, start)
        for share in DEAR_SHARES:
            cheap, gate = _alternate(comparison, start, dear_losses, trade_off, share)
            variants += _gated(comparison, cheap, gate, dear_stages)
    return variants


def _alternate(
    comparison: Comparison, cheap: Trees, dear_losses: tuple[Each, Each], trade_off: float, share: float
) -> tuple[Trees, Trees]:
    parts, gate = (comparison.train, comparison.dataset.validation), None
    weights = tuple(map(comparison.weights, parts))
    for _ in range(ALTERNATIONS):
        leanings = [
            _losses(comparison, cheap.raw(part), part) - dear + (gate.raw(part)[:, 0] if gate else 0)
            for part, dear in zip(parts, dear_losses, strict=True)
        ]
        toll = _toll(leanings[0], share)
        to_dear = tuple(expit(leaning - toll) for leaning in leanings)
        settings = coupled(comparison, trade_off, cheap.features.any(0)) | {"objective": "cross_entropy"}
        gate = boost(comparison, settings, targets=to_dear)
        kept = tuple(weight * (1 - chance) for weight, chance in zip(weights, to_dear, strict=True))
        paid = cheap.features.any(0) | gate.features.any(0)
        cheap = boost(comparison, coupled(comparison, trade_off, paid), weights=kept)
    assert gate
    return cheap, gate


def _toll(leanings: Each, share: float) -> float:
    """The least shift of the log odds that leaves the dear model at most its `share`."""

    def excess(toll: float) -> float:
        return expit(leanings - toll).mean() - share

    return brentq(excess, 0, leanings.max() + 50) if excess(0) > 0 else 0.0


def _gated(comparison: Comparison, cheap: Trees, gate: Trees, dear: list[Stage]) -> Iterator[Variant]:
    def run(threshold: float, rows: Rows, gate: Stage, cheap: Stage, dear: Stage) -> Trace:
        passed = gate.raw > threshold
        read, raw = np.where(passed, dear.read, cheap.read), np.where(passed, dear.raw, cheap.raw)
        return comparison.trace(rows, gate.read | read, comparison.probs(raw))

    gates, cheaps = ([next(trees.stages(part)) for part in comparison.parts] for trees in (gate, cheap))
    thresholds = np.unique(np.quantile(gates[0].raw, 1 - np.array(PASSED_SHARES)))
    pairs = [
        [*map(partial(run, own), comparison.parts, gates, cheaps, dear)] for own in (np.inf, *thresholds)
    ]
    yield (closed := Variant(pairs[0][0], pairs[0][1]))
    yield from (Variant(validation, test, closed) for validation, test in pairs[1:])


def _out_of_fold_losses(comparison: Comparison) -> Each:
    """On its own training rows, the dear model would seem to be right about everything."""
    losses, odd = np.zeros(len(comparison.train)), np.arange(len(comparison.train)) % 2 == 1
    for held in (odd, ~odd):
        trees = boost(comparison, DEAR, (comparison.train.take(~held), comparison.dataset.validation))
        losses[held] = _losses(comparison, trees.raw(rows := comparison.train.take(held)), rows)
    return losses


def _losses(comparison: Comparison, raw: Raw, rows: Rows) -> Each:
    if comparison.ndcg_at:
        return (raw[:, 0] - comparison.grades[rows.labels]) ** 2
    return comparison.model.log_loss(comparison.probs(raw), rows.labels)

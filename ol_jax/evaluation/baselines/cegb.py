"""Cost-efficient gradient boosting (Peter et al., NeurIPS 2017), as LightGBM implements it.

A split is charged for each row that has not yet read its feature. One booster is trained for each trade-off
between loss and cost, and cut at several lengths.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from ol_jax.evaluation.baselines.boosting import boost, cut_at_lengths
from ol_jax.evaluation.baselines.comparison import Comparison
from ol_jax.evaluation.baselines.tuning import Variant

LEAVES = (6, 31)


def cegb(comparison: Comparison) -> list[Variant]:
    lazy = {"cegb_penalty_feature_lazy": comparison.feature_costs.tolist()}
    boosters = (
        boost(comparison, lazy | {"num_leaves": leaves, "cegb_tradeoff": trade_off})
        for trade_off in (0.0, *comparison.effort.grid(1e-5, 1.0, 25))
        for leaves in LEAVES
    )
    return [variant for trees in boosters for variant in cut_at_lengths(comparison, trees)]


def limited_to(comparison: Comparison, allowed: Bool[np.ndarray, " features"]) -> list[Variant]:
    """CEGB knows no hard budget, so its user would give it only a set of features that fits in one."""
    train, validation = (
        replace(rows, cells=np.where(allowed, rows.cells, 0))
        for rows in (comparison.train, comparison.dataset.validation)
    )
    boosters = (boost(comparison, {"num_leaves": leaves}, (train, validation)) for leaves in LEAVES)
    return (
        [variant for trees in boosters for variant in cut_at_lengths(comparison, trees)]
        if allowed.any()
        else []
    )

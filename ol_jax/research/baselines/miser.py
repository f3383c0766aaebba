"""The Greedy Miser (Xu, Weinberger and Chapelle, ICML 2012).

Boosting whose impurity charges a feature's cost the first time that any tree uses it. That is LightGBM's
coupled penalty.
"""

from ol_jax.evaluation.baselines.boosting import boost, coupled, cut_at_lengths
from ol_jax.evaluation.baselines.comparison import Comparison
from ol_jax.evaluation.baselines.tuning import Variant


def greedy_miser(comparison: Comparison) -> list[Variant]:
    boosters = (
        boost(comparison, coupled(comparison, price)) for price in comparison.effort.grid(1e-5, 1.0, 16)
    )
    return [variant for trees in boosters for variant in cut_at_lengths(comparison, trees)]

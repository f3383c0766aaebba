"""The baselines that are one ensemble of boosted trees: Greedy Miser and Early Exit."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from jaxtyping import Float

from ol_jax.data.schema import Rows
from ol_jax.evaluation.baselines import SHALLOW, Prefix, boost, coupled, cut_at_lengths
from ol_jax.evaluation.comparison import Comparison, Variant
from ol_jax.inference.trace import Trace

PerRow = Float[np.ndarray, " rows"]

EXITS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200)


def greedy_miser(comparison: Comparison) -> list[Variant]:
    """The Greedy Miser (Xu, Weinberger and Chapelle, ICML 2012).

    The impurity charges a feature's cost the first time that any tree uses it: LightGBM's coupled penalty.
    Its cost can fall from many features to none within one step of a grid. So each new trade-off lies between
    the two whose costs enclose the most limits.
    """
    limits = np.array([*comparison.budgets, *comparison.mean_costs])

    def trained(trade_off: float) -> list[Variant]:
        return cut_at_lengths(comparison, boost(comparison, coupled(comparison, trade_off)))

    def gap(pair: tuple[float, float]) -> float:
        """The pair's width counts too, or a cost that jumps would take all the trials."""
        most, least = (found[trade_off][-1].validation.cost.mean() for trade_off in pair)
        return math.log(pair[1] / pair[0]) * (np.sum((least < limits) & (limits < most)) + 0.25)

    found = {trade_off: trained(trade_off) for trade_off in (1e-5, 1.0)}
    for _ in range(comparison.effort.tried(16) - len(found)):
        between = math.sqrt(math.prod(max(pairwise(sorted(found)), key=gap)))
        found[between] = trained(between)
    return [variant for variants in found.values() for variant in variants]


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


def _exit_early(comparison: Comparison, proximity: float, rows: Rows, stages: Sequence[Prefix]) -> Trace:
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

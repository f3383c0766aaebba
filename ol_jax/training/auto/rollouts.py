"""Improves the second purchase of a plan by rollouts: try a few, go on as before, and keep the best."""

from functools import partial

import numpy as np
from jaxtyping import Float, Int

from ol_jax.core.bins import ordered
from ol_jax.data.schema import Rows
from ol_jax.methods.auto.forest import GAP
from ol_jax.methods.auto.plans import Plans
from ol_jax.methods.auto.pooled import Pooled
from ol_jax.training.auto.choosing import clear_best, ends_of, losses_of
from ol_jax.training.auto.pooling import pooled_losses
from ol_jax.training.auto.problem import Problem

CANDIDATES, BUDGETS = 6, 5
SECOND = 1.5
"""The rank between that of the first purchase and that of the other actions that matter."""


def improved(problem: Problem, model: Pooled, plans: Plans, plan: int, rows: Rows) -> Plans:
    """Each node of the tree that the first purchase leads to gets a second purchase of its own."""
    tree, ranks, shares = plans.tree, plans.ranks[plan], plans.shares[plan]
    unread = ~np.isin(np.arange(problem.features), problem.dataset.prices.columns[ranks[0].argmax()])
    is_reached = ~(tree.reads & unread).any(1)

    def node_around(
        low: Float[np.ndarray, "n features"], high: Float[np.ndarray, "n features"]
    ) -> Int[np.ndarray, " n"]:
        holds = ((tree.low <= low[:, None]) & (high[:, None] <= tree.high)).all(2)
        return np.argmax(holds * is_reached * np.arange(len(is_reached)), 1)

    values = np.nan_to_num(ordered(model.mixture.bins, rows.cells), nan=GAP)
    of_node, of_row = node_around(tree.low, tree.high), node_around(values, values)
    candidates = np.argsort(-shares * (ranks[0] < SECOND), 1)[of_node, :CANDIDATES]
    raised = SECOND * (candidates.T[:, :, None] == np.arange(ranks.shape[1]))
    variants = np.array([ranks, *np.maximum(ranks, raised)], np.float32)

    trying = model._replace(
        plans=plans._replace(ranks=variants, shares=np.broadcast_to(shares, variants.shape))
    )
    ends = (ends_of(problem, trying, variant, rows, BUDGETS) for variant in range(len(variants)))
    losses = losses_of(problem, ends, partial(pooled_losses, problem, model)).mean(1)
    best, new = np.zeros(len(ranks), int), plans.ranks.copy()
    for node in np.unique(of_row):
        # A named purchase wins a tie with the greedy one, which may change as the predictors learn more.
        own = losses[:, of_row == node]
        best[of_node == node] = clear_best(own, 1 + own[1:].mean(1).argmin())
    new[plan] = variants[best, np.arange(len(ranks))]
    return plans._replace(ranks=new)

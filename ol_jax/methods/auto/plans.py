"""Purchases that pay only later, which a greedy choice misses.

A plan ranks the actions, and gain per cost decides only among the first-ranked. All equal is the greedy
policy, and all different is a fixed order. The ranks may depend on what is known, through a small tree.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.bins import Bins, ordered
from ol_jax.core.env import State
from ol_jax.core.value_model import Gains
from ol_jax.methods.auto.forest import GAP

LEAD = 1.01
NODES = 31
"""Of a tree with 16 leaves."""


class Tree(NamedTuple):
    """Each node is the box of values that reach it. A child comes after its parent."""

    low: Float[Any, "nodes features"]
    high: Float[Any, "nodes features"]
    reads: Bool[Any, "nodes features"]

    @staticmethod
    def root(features: int) -> "Tree":
        """Nothing reaches the other nodes."""
        unbounded = np.full((NODES, features), np.inf, np.float32)
        is_root = np.broadcast_to((np.arange(NODES) == 0)[:, None], unbounded.shape)
        return Tree(np.where(is_root, -unbounded, unbounded), unbounded, ~is_root)

    def node(self, values: Float[Array, " features"], known: Bool[Array, " features"]) -> Int[Array, ""]:
        """The deepest one that the known values lead to."""
        passes = ~self.reads | (known & (self.low < values) & (values <= self.high))
        return jnp.argmax(passes.all(1) * jnp.arange(len(passes)))


class Plans(NamedTuple):
    tree: Tree
    ranks: Float[Any, "plans nodes actions"]
    """The highest comes first."""
    shares: Float[Any, "plans nodes actions"]
    """The share of the doubt that an action is taken to remove, even if it gains nothing by itself."""
    limits: Int[Any, " budgets"]
    chosen: Int[Any, " budgets+1"]
    """The plan for a budget is the one at the number of `limits` that it reaches."""

    def order(self, plan: int) -> Float[np.ndarray, " actions"] | None:
        """The ranks of a plan that is a fixed order."""
        ranks = np.asarray(self.ranks)[plan]
        return ranks[0] if (ranks == ranks[0]).all() and len(np.unique(ranks)) == len(ranks[0]) else None

    def node(
        self, bins: Bins, cells: Float[Array, " features"], known: Bool[Array, " features"]
    ) -> Int[Array, ""]:
        values = ordered(bins, cells)
        return self.tree.node(jnp.where(jnp.isnan(values), GAP, values), known)

    def gains(self, state: State, node: Int[Array, ""], greedy: Gains, doubt: Float[Array, ""]) -> Gains:
        """The `greedy` gains, with the plan's next action raised until every policy prefers it."""
        plan = self.chosen[jnp.sum(state.budget >= self.limits)]
        ranks, shares = self.ranks[plan, node], self.shares[plan, node]
        affordable, prices = state.on_sale & (state.asking <= state.remaining), jnp.maximum(state.asking, 1)
        first = affordable & (ranks == jnp.max(jnp.where(affordable, ranks, -jnp.inf)))
        best = jnp.max(jnp.where(affordable, greedy, 0))
        # What leads in both gain and gain per cost is preferred under any overhead or threshold.
        rate = jnp.max(jnp.where(affordable, greedy / prices, 0))
        raised = jnp.maximum(LEAD * jnp.maximum(best, rate * prices) + 1e-9, shares * doubt)
        is_next = jnp.arange(len(greedy)) == jnp.argmax(jnp.where(first, greedy / prices, -1))
        return jnp.where(is_next & jnp.any(affordable & ~first), raised, greedy)

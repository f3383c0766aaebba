"""A flowchart as arrays, and as the value model that follows it."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.env import State
from ol_jax.core.prices import NO_LIMIT, array_module
from ol_jax.core.rollout import NO_ACTION
from ol_jax.core.task import Probs
from ol_jax.core.value_model import Gains, GainUnit

NO, YES, UNAVAILABLE, ROOT, WAITS = range(5)
"""The first three are the branches of a node."""
ANY_VALUE = float(np.finfo(np.float32).min)
"""The threshold of a question that only an empty cell can fail."""


class Question(NamedTuple):
    """Whether a feature has one of some categories or, if there are none, reaches a threshold."""

    feature: int
    threshold: float = ANY_VALUE
    is_strict: bool = False
    """Whether a cell must be above the threshold, and not just at it."""
    categories: tuple[int, ...] = ()
    if_empty: bool = True
    """The answer for an empty cell."""


class Tree(NamedTuple):
    """A `ValueModel` whose nodes each buy one feature, unless it is known, and ask a `Question` of it.

    A sample has the probabilities of the node at which it stands. Those depend only on what is known, and so
    cannot tell a test that is unavailable from one that is not bought yet. A node on an `UNAVAILABLE` branch
    therefore always buys something else, and until that comes has the probabilities of its parent.

    Parents come before their children. The functions take NumPy's arrays as well as JAX's.
    """

    parent: Int[Any, " nodes"]
    branch: Int[Any, " nodes"]
    """By which the parent leads here."""
    path: Bool[Any, "nodes nodes"]
    """Each node's ancestors, and itself."""
    action: Int[Any, " nodes"]
    """The purchase, here or earlier, that reveals the feature. `NO_ACTION` if it is free, and at a leaf."""
    spent: Int[Any, " nodes"]
    """On arrival."""
    feature: Int[Any, " nodes"]
    threshold: Float[Any, " nodes"]
    is_strict: Bool[Any, " nodes"]
    categories: Bool[Any, "nodes categories"]
    if_empty: Bool[Any, " nodes"]
    answers: Float[Any, "nodes classes"]
    """The probabilities, with the class weights in them as in those of any value model."""
    worth: Float[Any, " nodes"]
    """The purchase's part, by its price, of the fall in entropy from here to the end."""
    share: Float[Any, " nodes"]
    """Of the training rows, those that come here."""
    budget: Int[Any, ""]
    error_costs: Float[Any, "truth prediction"] | None = None

    @property
    def gain_unit(self) -> GainUnit:
        return "nats"

    def probs(self, state: State) -> Probs:
        known = state.known[self.feature]
        return self.answers[self.node(state.cells[self.feature], known, known & ~known)]

    def gains(self, state: State) -> Gains:
        node, wanted = self._next(state)
        return array_module(wanted).where(wanted, self.worth[node], 0)

    def stops(self, state: State) -> Bool[Array, ""]:
        """Its own budget can bind only where a required feature, and so its discount, could not be had."""
        left = array_module(state.cells, self.budget).minimum(state.budget, self.budget) - state.spent
        return ~(self._next(state)[1] & (state.asking <= left)).any()

    def without_plans(self) -> tuple["Tree", bool]:
        """Under new prices it asks the same questions, whatever they cost."""
        return self._replace(budget=np.int32(NO_LIMIT)), True

    def node(
        self,
        cells: Float[Any, "*rows nodes"],
        known: Bool[Any, "*rows nodes"],
        waits: Bool[Any, "*rows nodes"],
    ) -> Int[Any, "*rows"]:
        """Where a sample stands, given each node's cell. It `waits` for one that is unknown but may come."""
        xp = array_module(cells, self.parent)
        codes = xp.arange(self.categories.shape[1], dtype=xp.float32)
        is_listed = (self.categories & (cells[..., None] == codes[None])).any(-1)
        reaches = (cells > self.threshold) | (~self.is_strict & (cells == self.threshold))
        is_yes = xp.where(self.categories.any(1), is_listed, reaches)
        is_yes = xp.where(xp.isnan(cells), self.if_empty, is_yes)
        branches = xp.where(known, xp.where(is_yes, YES, NO), xp.where(waits, WAITS, UNAVAILABLE))
        is_barred = (branches[..., self.parent] != self.branch) & (self.branch != ROOT)
        is_reached = ~(self.path & is_barred[..., None, :]).any(-1)
        return xp.where(is_reached, xp.arange(len(self.parent)), 0).max(-1)

    def ends(
        self, cells: Float[np.ndarray, "rows features"], lacks: Bool[np.ndarray, "rows actions"] | None = None
    ) -> Int[np.ndarray, " rows"]:
        """Where the rows of a table end, if they can have every action but those that they lack."""
        never = np.zeros((len(cells), len(self.parent)), bool)
        unknown = never if lacks is None else lacks[:, self.action] & (self.action != NO_ACTION)
        return self.node(cells[:, self.feature], ~unknown, never)

    def _next(self, state: State) -> tuple[Int[Any, ""], Bool[Any, " actions"]]:
        """The node at which the sample stands, and the action that it orders there, if any."""
        known = state.known[self.feature]
        is_for_sale = ~known & (self.action != NO_ACTION) & state.on_sale[self.action]
        is_awaited = known & ~known if state.awaited is None else state.awaited[self.feature]
        node = self.node(state.cells[self.feature], known, is_for_sale | is_awaited)
        is_own = array_module(node).arange(len(state.on_sale)) == self.action[node]
        return node, is_own & (is_for_sale & ~is_awaited)[node]

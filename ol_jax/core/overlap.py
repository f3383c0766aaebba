"""The gains of bundles that overlap.

A *part* is the features that belong to just the same bundles. Parts do not overlap, so a method can value
them, and a bundle is worth those of its parts that are still unknown.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.env import State, make_state
from ol_jax.core.policy import as_cost
from ol_jax.core.prices import Prices, segment_any
from ol_jax.core.task import Probs
from ol_jax.core.value_model import (
    Gains,
    GainUnit,
    Output,
    ValueModel,
    entropy,
    gain_unit,
    output_of,
    own_stop,
)


class Parts(NamedTuple):
    part_of: Int[Any, " features"]
    contains: Bool[Any, "actions parts"]

    def unknown(self, state: State) -> Bool[Array, " parts"]:
        """Those with a feature that is neither known nor on order."""
        settled = state.known if state.awaited is None else state.known | state.awaited
        return segment_any(~jnp.asarray(settled), self.part_of, self.contains.shape[1])

    def summed(self, gains: Float[Array, " parts"]) -> Gains:
        return jnp.sum(jnp.where(self.contains, gains, 0), axis=1)

    def joined(self, nats: Float[Array, " parts"], doubt: Float[Array, ""]) -> Gains:
        """Each part removes its share of the `doubt` that the others leave."""
        left = jnp.clip(1 - nats / (doubt + 1e-9), 1e-6, 1)
        return doubt * (1 - jnp.exp(self.summed(jnp.log(left))))


class ByParts(NamedTuple):
    """A value model that was trained to buy parts, at the `prices` of those."""

    model: ValueModel
    prices: Prices
    parts: Parts

    @property
    def gain_unit(self) -> GainUnit:
        return "nats" if gain_unit(self.model) == "nats" else "other"

    @property
    def stops(self) -> Callable[[State], Bool[Array, ""]] | None:
        own = own_stop(self.model)
        return own and (lambda state: own(self._of_parts(state)))

    def probs(self, state: State) -> Probs:
        return self.model.probs(self._of_parts(state))

    def gains(self, state: State) -> Gains:
        return self.output(state).gains

    def output(self, state: State) -> Output:
        probs, gains = output_of(self.model, self._of_parts(state))
        gains = jnp.where(self.parts.unknown(state), gains, 0)
        if gain_unit(self.model) == "nats":
            return Output(probs, self.parts.joined(gains, entropy(probs)))
        costs = as_cost(self.prices, self.prices.full) if gain_unit(self.model) == "per_cost" else 1
        return Output(probs, self.parts.summed(gains * costs))

    def _of_parts(self, state: State) -> State:
        owned = ~self.parts.unknown(state._replace(awaited=None))
        money = {"budget": state.budget, "spent": state.spent, "step": state.step}
        return make_state(self.prices, state.cells, owned, known=state.known, **money)

"""The environment: one sample's cells, sold one action at a time (section 2.1)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.prices import Prices, asking_prices, shares_group


class EnvParams(NamedTuple):
    """The terms on which features are sold."""

    prices: Prices
    sells_gaps: Bool[Array, ""] | bool = True
    """An empty cell costs its price and answers "missing". Otherwise it is never offered."""
    overshoot: Bool[Array, ""] | bool = False
    """As in Algorithm 1, the last purchase may pass the budget."""


class State(NamedTuple):
    """All that a policy may see. It holds no cell that was not paid for."""

    cells: Float[Array, " features"]
    """NaN where unknown, or known to be empty."""
    known: Bool[Array, " features"]
    on_sale: Bool[Array, " actions"]
    asking: Int[Array, " actions"]
    spent: Int[Array, ""]
    budget: Int[Array, ""]
    step: Int[Array, ""]

    @property
    def remaining(self) -> Int[Array, ""]:
        return self.budget - self.spent


def offered(params: EnvParams, sample: Float[Array, " features"]) -> Bool[Array, " actions"]:
    """The actions that this sample has for sale at the start."""
    prices = params.prices
    has_value = jnp.zeros(prices.actions, bool).at[prices.action_of].max(~jnp.isnan(sample))
    return (prices.full > 0) & (params.sells_gaps | has_value)


def reset(params: EnvParams, sample: Float[Array, " features"], budget: Int[Array, ""] | int) -> State:
    """The state in which only the free features are known."""
    prices = params.prices
    known = prices.full[prices.action_of] == 0
    return State(
        cells=jnp.where(known, sample, jnp.nan),
        known=known,
        on_sale=offered(params, sample),
        asking=asking_prices(prices, prices.full == 0),
        spent=jnp.int32(0),
        budget=jnp.int32(budget),
        step=jnp.int32(0),
    )


def step(params: EnvParams, state: State, action: Int[Array, ""], sample: Float[Array, " features"]) -> State:
    """Pay for `action` and reveal its cells (equation 2)."""
    revealed = params.prices.action_of == action
    return State(
        cells=jnp.where(revealed, sample, state.cells),
        known=state.known | revealed,
        on_sale=state.on_sale & (jnp.arange(params.prices.actions) != action),
        asking=jnp.where(shares_group(params.prices, action), params.prices.discounted, state.asking),
        spent=state.spent + state.asking[action],
        budget=state.budget,
        step=state.step + 1,
    )


def affordable(params: EnvParams, state: State) -> Bool[Array, " actions"]:
    """The actions that may be taken now. An exact fit is allowed."""
    fits = state.asking <= jnp.maximum(state.remaining, 0)
    return state.on_sale & (fits | (params.overshoot & (state.remaining > 0)))


def forced(params: EnvParams, state: State) -> Bool[Array, " actions"]:
    """The actions taken before any choice: required ones, and those that a discount has made free."""
    return affordable(params, state) & (params.prices.required | (state.asking == 0))

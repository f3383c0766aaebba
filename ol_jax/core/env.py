"""The environment: one sample's cells, sold one action at a time (section 2.1)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ol_jax.core.prices import (
    NO_LIMIT,
    Prices,
    actions_with_any,
    array_module,
    discounted_price,
    features_of,
    lacks_prerequisites,
    shares_group,
)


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
    """Each action's price now, discounts included. All money is in whole units."""
    spent: Int[Array, ""]
    budget: Int[Array, ""]
    step: Int[Array, ""]
    awaited: Bool[Array, " features"] | None = None
    """In rounds: what is on order, and still unknown."""
    locked: Bool[Array, " actions"] | None = None
    """Where the price list has prerequisites: what will come on sale once its own are known."""

    @property
    def offered(self) -> Bool[Array, " actions"]:
        """What is on sale, or may yet come on sale."""
        return self.on_sale if self.locked is None else self.on_sale | self.locked

    @property
    def remaining(self) -> Int[Array, ""]:
        return self.budget - self.spent


def make_state(
    prices: Prices,
    cells: Float[ArrayLike, " features"],
    owned: Bool[Any, " actions"],
    offered: Bool[Any, " actions"] | bool = True,
    *,
    known: Bool[Any, " features"] | None = None,
    budget: Int[ArrayLike, ""] = NO_LIMIT,
    spent: Int[ArrayLike, ""] = 0,
    step: Int[ArrayLike, ""] = 0,
) -> State:
    """The state of a buyer who has the `owned` actions, and may go on to buy the others that are `offered`.

    Only the `known` cells are kept: by default, those of the owned actions.
    """
    xp = array_module(cells, owned)
    known = features_of(prices, owned) if known is None else known
    if prices.members is not None:
        offered = offered & actions_with_any(prices, ~known)
    state = State(
        cells=xp.where(known, cells, xp.nan),
        known=known,
        on_sale=offered & ~owned,
        asking=discounted_price(prices, owned),
        spent=xp.int32(spent),
        budget=xp.int32(budget),
        step=xp.int32(step),
    )
    return _with_locks(prices, state)


def _with_locks(prices: Prices, state: State) -> State:
    """Takes off sale whatever lacks a prerequisite."""
    if prices.requires is None:
        return state
    locked = state.on_sale & lacks_prerequisites(prices, state.known)
    return state._replace(on_sale=state.on_sale & ~locked, locked=locked)


def state_knowing(prices: Prices, cells: Float[Array, " features"], known: Bool[Array, " features"]) -> State:
    """The state in which the `known` cells have been bought, with no limit on the budget."""
    owned = actions_with_any(prices, known) if prices.members is None else ~actions_with_any(prices, ~known)
    return make_state(prices, cells, owned, known=known)


def offered(params: EnvParams, sample: Float[Array, " features"]) -> Bool[Array, " actions"]:
    """The actions that this sample has for sale at the start."""
    prices = params.prices
    if prices.members is not None:
        return _has_news(params, features_of(prices, jnp.asarray(prices.full) == 0), sample)
    return (prices.full > 0) & (params.sells_gaps | actions_with_any(prices, ~jnp.isnan(sample)))


def _has_news(
    params: EnvParams, known: Bool[Array, " features"], sample: Float[Array, " features"]
) -> Bool[Array, " actions"]:
    """A bundle goes off sale once others have revealed all that it has."""
    return actions_with_any(params.prices, ~known & (params.sells_gaps | ~jnp.isnan(sample)))


def reset(params: EnvParams, sample: Float[Array, " features"], budget: Int[Array, ""] | int) -> State:
    """The state in which only the free features are known (line 4 of Algorithm 1).

    Args:
        params: the terms of sale.
        sample: all the cells of one sample. The state keeps only those that are free.
        budget: in the price list's whole units, as `PriceList.budget` gives them.

    Example:
        >>> state = reset(model.model_.params.env, jnp.array([54.0, 0.0, 31.0, 7.5]), 5)
        >>> state.known.tolist()
        [True, True, False, False]
    """
    free = jnp.asarray(params.prices.full) == 0
    return make_state(params.prices, sample, free, offered(params, sample), budget=budget)


def step(params: EnvParams, state: State, action: Int[Array, ""], sample: Float[Array, " features"]) -> State:
    """Pay for `action` and reveal its cells (equation 2). It does not check that the action is affordable.

    Args:
        params: the terms of sale.
        state: before the purchase.
        action: the number of a feature or a bundle in the price list.
        sample: all the cells, from which the bought ones are copied.

    Returns:
        The state after it, with any discounts and purchases that it unlocks.
    """
    prices, on_sale = params.prices, state.offered & (jnp.arange(params.prices.actions) != action)
    if prices.members is None:
        revealed = prices.action_of == action
    else:
        revealed = jnp.asarray(prices.members)[action]
        on_sale &= _has_news(params, state.known | revealed, sample)
    after = State(
        cells=jnp.where(revealed, sample, state.cells),
        known=state.known | revealed,
        on_sale=on_sale,
        asking=jnp.where(shares_group(prices, action), prices.discounted, state.asking),
        spent=state.spent + state.asking[action],
        budget=state.budget,
        step=state.step + 1,
    )
    return _with_locks(prices, after)


def affordable(params: EnvParams, state: State) -> Bool[Array, " actions"]:
    """The actions that may be taken now. An exact fit is allowed."""
    fits = state.asking <= jnp.maximum(state.remaining, 0)
    return state.on_sale & (fits | (params.overshoot & (state.remaining > 0)))


def forced(params: EnvParams, state: State) -> Bool[Array, " actions"]:
    """The actions taken before any choice: required ones, and those that a discount has made free."""
    return affordable(params, state) & (params.prices.required | (state.asking == 0))

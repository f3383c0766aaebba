"""What each purchase costs, in whole units of money so that sums are exact."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

NO_GROUP = -1
NO_LIMIT = 2**31 - 1
"""A budget that never binds. All prices together stay below half of it."""


class Prices(NamedTuple):
    """A price list as arrays. An *action* buys one feature, or one bundle of features."""

    action_of: Int[Array, " features"]
    full: Int[Array, " actions"]
    discounted: Int[Array, " actions"]
    """Charged once another action of the group is bought; equal to `full` outside a group."""
    group: Int[Array, " actions"]
    """The number of the action's discount group, below the number of actions, or `NO_GROUP`."""
    required: Bool[Array, " actions"]
    """Bought, and paid for, before any choice is made."""

    @property
    def actions(self) -> int:
        return self.full.shape[-1]


def shares_group(prices: Prices, action: Int[Array, ""]) -> Bool[Array, " actions"]:
    """The actions whose discount `action` unlocks."""
    return (prices.group == prices.group[action]) & (prices.group != NO_GROUP)


def asking_prices(prices: Prices, owned: Bool[Array, " actions"]) -> Int[Array, " actions"]:
    """The price of each action to a buyer who has the `owned` ones."""
    grouped = prices.group != NO_GROUP
    opened = jnp.zeros(prices.actions, bool).at[prices.group].max(owned & grouped)
    return jnp.where(grouped & opened[prices.group], prices.discounted, prices.full)

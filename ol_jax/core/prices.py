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


def after_buying(
    prices: Prices, asking: Int[Array, " actions"], action: Int[Array, ""]
) -> Int[Array, " actions"]:
    """The asking prices once `action` has unlocked its group's discount."""
    unlocked = (prices.group == prices.group[action]) & (prices.group != NO_GROUP)
    return jnp.where(unlocked, prices.discounted, asking)

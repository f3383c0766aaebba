"""What each purchase costs, in whole units of money so that sums are exact."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

NO_GROUP = -1
NO_LIMIT = 2**31 - 1
"""A budget that never binds. All prices together stay below half of it."""


class Prices(NamedTuple):
    """A price list as arrays. An *action* buys one feature, or one bundle of features."""

    action_of: Int[Array, " features"]
    """Where bundles overlap, the first of them."""
    full: Int[Array, " actions"]
    discounted: Int[Array, " actions"]
    """Charged once another action of the group is bought; equal to `full` outside a group."""
    group: Int[Array, " actions"]
    """The number of the action's discount group, below the number of actions, or `NO_GROUP`."""
    required: Bool[Array, " actions"]
    """Bought, and paid for, before any choice is made."""
    members: Bool[Array, "actions features"] | None = None
    """Only where bundles overlap."""
    requires: Bool[Array, "actions features"] | None = None
    """The features that must be known before an action is on sale, if any action has some."""
    before: Bool[Array, "actions earlier"] | None = None
    """The actions that lead to those, and all that these require in turn."""

    @property
    def actions(self) -> int:
        return self.full.shape[-1]


def features_of(prices: Prices, actions: Bool[Any, "*rows actions"]) -> Bool[Any, "*rows features"]:
    """The features that any of these actions reveals."""
    if prices.members is None:
        return actions[..., prices.action_of]
    return (actions[..., None] & prices.members).any(-2)


def actions_with_any(prices: Prices, features: Bool[Any, "*rows features"]) -> Bool[Any, "*rows actions"]:
    """The actions that reveal any of these features. JAX takes one row at a time."""
    if prices.members is not None:
        return (features[..., None, :] & prices.members).any(-1)
    if features.ndim == 1:
        return segment_any(features, prices.action_of, prices.actions)
    order = np.argsort(prices.action_of, kind="stable")
    starts = np.searchsorted(prices.action_of[order], np.arange(prices.actions))
    return np.logical_or.reduceat(features[..., order], starts, axis=-1)


def lacks_prerequisites(prices: Prices, known: Bool[Any, " features"]) -> Bool[Any, " actions"]:
    assert prices.requires is not None
    return (prices.requires & ~known[None]).any(1)


def shares_group(prices: Prices, action: Int[Array, ""]) -> Bool[Array, " actions"]:
    """The actions whose discount `action` unlocks."""
    return (prices.group == prices.group[action]) & (prices.group != NO_GROUP)


def discounted_price(prices: Prices, owned: Bool[Any, " actions"]) -> Int[Any, " actions"]:
    """The price of each action to a buyer who has the `owned` ones."""
    grouped = prices.group != NO_GROUP
    unlocked = segment_any(owned & grouped, prices.group, prices.actions)[prices.group]
    return array_module(owned).where(grouped & unlocked, prices.discounted, prices.full)


def segment_any(flags: Bool[Any, " n"], segments: Int[Any, " n"], size: int) -> Bool[Any, " size"]:
    """Whether any flag is set in each segment: among the features of an action, or the actions of a group."""
    if array_module(flags, segments) is np:
        return np.bincount(segments[flags], minlength=size) > 0
    return jnp.zeros(size, bool).at[segments].max(flags)


def array_module(*arrays: Any) -> Any:
    """Live samples keep their accounts in NumPy, by the same functions that JAX traces."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np

"""What a path through a flowchart has bought, and what it can still buy, by the environment's own rules."""

from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from ol_jax.core.env import make_state
from ol_jax.core.prices import features_of
from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.prices import PriceList

Order = tuple[int, int]
"""An action, and the units that it costs."""


class Purse:
    """Each is made once, however many paths of a search buy the same in the same order."""

    def __init__(self, prices: PriceList, orders: tuple[Order, ...] = ()) -> None:
        self.prices, self.orders, self.spent = prices, orders, sum(price for _, price in orders)
        owned: Bool[np.ndarray, " actions"] = prices.on_host.full == 0
        self.source: Int[np.ndarray, " features"] = np.full(len(prices.entries), NO_ACTION)
        """The purchase that revealed each feature."""
        for action, _ in orders:
            is_new = ~features_of(prices.on_host, owned)[columns := prices.columns[action]]
            self.source[columns[is_new]], owned[action] = action, True
        self.state = make_state(prices.on_host, np.zeros(len(prices.entries), np.float32), owned)
        self._after: dict[int, Purse] = {}
        self._ways: dict[int, list[tuple[tuple[int, ...], int]]] = {}

    @cached_property
    def settled(self) -> "Purse":
        """With what is bought before any choice: what is required, and what a discount has made free."""
        forced = self.state.on_sale & (self.prices.on_host.required | (self.state.asking == 0))
        return self.after(int(forced.argmax())) if forced.any() else self

    def after(self, action: int) -> "Purse":
        if action not in self._after:
            order = action, int(self.state.asking[action])
            self._after[action] = Purse(self.prices, (*self.orders, order)).settled
        return self._after[action]

    def ways(self, feature: int) -> list[tuple[tuple[int, ...], int]]:
        """For each action that sells the feature: the purchases that end in it, and what they cost."""
        if feature not in self._ways:
            found = (
                [((), 0)]
                if self.state.known[feature]
                else map(self._way, self.prices.sellers[feature].tolist())
            )
            self._ways[feature] = [way for way in found if way is not None]
        return self._ways[feature]

    def _way(self, action: int) -> tuple[tuple[int, ...], int] | None:
        if self.state.on_sale[action]:
            return (action,), int(self.state.asking[action])
        if not self.state.offered[action]:  # It came free with one of its prerequisites.
            return None
        prices = self.prices.on_host
        is_ahead = prices.before[action] & self.state.offered
        needed = (prices.requires[action] | prices.requires[is_ahead].any(0)) & ~self.state.known
        for step in np.flatnonzero(is_ahead & self.state.on_sale).tolist():
            if needed[self.prices.columns[step]].any():
                rest = self.after(step)._way(action)
                return rest and ((step, *rest[0]), int(self.state.asking[step]) + rest[1])
        return None

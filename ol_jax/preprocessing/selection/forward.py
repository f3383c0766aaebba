"""A fixed order of purchase, by forward selection."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.data.prices import PriceList

MAX_CANDIDATES = 12
"""The actions that are tried at each place."""


def price_powers(prices: PriceList) -> tuple[float, ...]:
    return (1.0,) if prices.is_flat else (0.0, 0.5, 1.0)


def forward_selection(
    prices: PriceList,
    loss: Callable[[Bool[np.ndarray, " actions"]], float],
    price_power: float,
    places: int,
    guess: Float[np.ndarray, " actions"] | None = None,
    candidates: int = MAX_CANDIDATES,
    go_on: Callable[[], bool] = lambda: True,
) -> Float[np.ndarray, " actions"]:
    """Priorities by the fall in `loss` over the price to `price_power`, searched for the first `places`.

    Only the `candidates` that looked best when last tried are tried again (lazy greedy, after Minoux, 1978).
    With no `guess` of the first falls, all are tried at first. The search also ends once `go_on` is false.
    """
    owned = (prices.on_host.full == 0) | prices.on_host.required
    gains = np.zeros(len(owned)) if guess is None else np.array(guess, float)
    order: list[int] = []
    while not owned.all():
        asking = prices.asking(owned).clip(min=1e-3) ** price_power
        tried = np.flatnonzero(~owned)
        if len(order) < places and go_on():
            tried = tried[np.argsort(-(gains / asking)[tried])]
            tried, now = tried[: candidates if order or guess is not None else None], loss(owned)
            gains[tried] = [now - loss(owned | (np.arange(len(owned)) == each)) for each in tried]
        order.append(int(tried[np.argmax((gains / asking)[tried])]))
        owned[order[-1]] = True
    priorities = np.arange(1, len(owned) + 1, dtype=np.float32)
    priorities[order] = -np.arange(len(order))
    return priorities

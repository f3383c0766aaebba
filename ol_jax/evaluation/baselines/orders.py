"""Orders of purchase that ignore what they see. Each is a priority for every action, for `Model.run`."""

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.data.draws import Draws, row_weights
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.inference.model import Model

SEARCH_ROWS = 512
SHORTLIST, DEEPEST = 12, 50
"""Each place in a fixed order is contested by this many actions, for this many places."""


def random_order(rows: int, actions: int, seed: int = 0) -> Float[np.ndarray, "rows actions"]:
    """A new order for each row."""
    return np.random.default_rng(seed).random((rows, actions), np.float32)


def cheapest_first(model: Model, seed: int = 0) -> Float[np.ndarray, " actions"]:
    """Equal prices are in a random order, so that the table's column order plays no part."""
    prices = model.prices.on_host.full
    return -np.argsort(np.lexsort((np.random.default_rng(seed).random(len(prices)), prices))).astype(
        np.float32
    )


def greedy_order(model: Model, rows: Rows, price_power: float) -> Float[np.ndarray, " actions"]:
    """Forward selection on `rows`, by fall in log loss over price to `price_power`.

    Only the actions that looked best when last tried are tried again (lazy greedy, after Minoux, 1978).
    """
    weights = model.class_weights
    rows = rows.take(
        Draws(row_weights(rows.labels, weights) * (rows.labels != NO_LABEL), (0,))(0, SEARCH_ROWS)
    )
    prices = model.prices.on_host
    full = prices.full

    def loss(owned: Bool[np.ndarray, " actions"]) -> float:
        probs = model.probs(rows.cells, np.broadcast_to(owned[prices.action_of], rows.cells.shape))
        return model.log_loss(probs, rows.labels).mean()

    owned, gains = (full == 0) | prices.required, np.zeros(len(full))
    order: list[int] = []
    while not owned.all():
        asking = model.prices.asking(owned).clip(min=1e-3) ** price_power
        left = np.flatnonzero(~owned)
        if len(order) < DEEPEST:
            contenders = left[np.argsort(-(gains / asking)[left])][: SHORTLIST if order else None]
            now = loss(owned)
            gains[contenders] = [
                now - loss(owned | (np.arange(len(owned)) == action)) for action in contenders
            ]
            left = contenders
        order.append(int(left[np.argmax((gains / asking)[left])]))
        owned[order[-1]] = True
    priorities = np.zeros(len(full), np.float32)
    priorities[order] = -np.arange(len(order))
    return priorities

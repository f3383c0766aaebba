"""Which slow tests to order together, since they would be ordered whatever the first one says."""

import numpy as np
from jaxtyping import Float

from ol_jax.core.encoder import encode_rows
from ol_jax.inference.model import Cells, Model
from ol_jax.online.advisor import buy_in_waves
from ol_jax.online.ledger import Ledger

FUTURES = 64


def chances_of_purchase(
    model: Model, ledger: Ledger, min_gain_per_cost: float, confidence: float | None, past: Cells
) -> Float[np.ndarray, " actions"]:
    """How often each action is bought when the case goes on as the `past` rows that are most like it."""
    known = ledger.state().known
    inputs = np.asarray(encode_rows(model.encoder, np.vstack([ledger.cells, past]), known))
    alike = past[np.argsort(np.sum((inputs[1:] - inputs[0]) ** 2, axis=1), kind="stable")[:FUTURES]]
    futures = [ledger.copy() for _ in alike]

    def supply(feature: int, positions: list[int]) -> None:
        for position in positions:
            futures[position].enter(feature, alike[position, feature])

    buy_in_waves(model, futures, np.full(len(futures), min_gain_per_cost), confidence, supply)
    return np.mean([future.owned for future in futures], axis=0)

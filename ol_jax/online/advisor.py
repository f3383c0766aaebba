"""A model's advice on the ledgers of live samples."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ol_jax.core.rollout import NO_ACTION
from ol_jax.inference.model import ROWS_A_TILE, Model, in_tiles
from ol_jax.inference.policy import Advice, Limits, advise
from ol_jax.online.ledger import Ledger

Supply = Callable[[int, list[int]], None]
"""Enters one feature into the ledgers at the given positions."""


def consult(
    model: Model,
    ledgers: Sequence[Ledger],
    min_gain_per_cost: Float[np.ndarray, " ledgers"],
    confidence: float | None,
    tile: int = ROWS_A_TILE,
) -> Advice:
    """The advice for each ledger, stacked."""
    states: Any = jax.tree.map(lambda *leaves: np.array(leaves), *(ledger.state() for ledger in ledgers))
    levels: Any = None if confidence is None else np.full(len(ledgers), confidence, np.float32)
    limits = Limits(states.budget, min_gain_per_cost.astype(np.float32), levels)  # type: ignore[arg-type]
    tiles = in_tiles(partial(advise, model.engine, rule=model.rule), states, limits, size=tile)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *tiles)


def buy_in_waves(
    model: Model,
    ledgers: Sequence[Ledger],
    min_gain_per_cost: Float[np.ndarray, " ledgers"],
    confidence: float | None,
    supply: Supply,
) -> None:
    """Take every ledger to its end. Each wave asks `supply` once for each feature that some ledger awaits."""
    going = list(range(len(ledgers)))
    while going:
        wanted: dict[int, list[int]] = {}
        for position in going:
            for feature in ledgers[position].awaited():
                wanted.setdefault(feature, []).append(position)
        for feature, positions in sorted(wanted.items()):
            supply(feature, positions)
        actions = consult(model, [ledgers[at] for at in going], min_gain_per_cost[going], confidence).action
        orders = [
            (at, action) for at, action in zip(going, actions.tolist(), strict=True) if action != NO_ACTION
        ]
        for position, action in orders:
            ledgers[position].ordered.append(action)
        going = [position for position, _ in orders]

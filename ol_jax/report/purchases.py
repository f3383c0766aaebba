"""What a policy bought, summed over the rows: where the money went, and in what order."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.prices import PriceList
from ol_jax.inference.trace import Purchases

MAX_ACTIONS = 15
SINGLE_STEPS, MAX_SPANS = 4, 6
"""The first steps have a column each, and the later ones share theirs."""


class Spend(NamedTuple):
    action: int
    bought: float
    """The share of the rows that bought it."""
    spent: float
    """The mean over all rows."""


@dataclass(frozen=True)
class Spending:
    largest: list[Spend]
    others: int
    """How many more actions were ever bought."""
    others_spent: float


@dataclass(frozen=True)
class Timing:
    """The share of the rows that bought each action, in each span of steps."""

    spans: list[tuple[int, int]]
    """First and last step, from 1."""
    commonest: list[tuple[int, list[float]]]
    """By action, the earliest bought first."""
    anything: list[float]


def spending(prices: PriceList, bought: Purchases) -> Spending:
    made, rows = bought.purchases != NO_ACTION, len(bought.purchases)
    share = np.bincount(bought.purchases[made]) / rows
    spent = prices.money(np.bincount(bought.purchases[made], bought.paid[made])) / rows
    ranked = np.lexsort((-share, -spent))[: np.count_nonzero(share)]
    largest, others = ranked[:MAX_ACTIONS], ranked[MAX_ACTIONS:]
    spends = [Spend(int(action), float(share[action]), float(spent[action])) for action in largest]
    return Spending(spends, len(others), float(spent[others].sum()))


def timing(purchases: Int[np.ndarray, "rows steps"]) -> Timing:
    made = purchases != NO_ACTION
    steps = int(made.any(0).sum())
    width = max(math.ceil((steps - SINGLE_STEPS) / MAX_SPANS), 1)
    edges = [*range(min(SINGLE_STEPS, steps)), *range(SINGLE_STEPS, steps, width), steps]
    spans = [(before + 1, last) for before, last in pairwise(edges)]

    def shares(hits: Bool[np.ndarray, "rows steps"]) -> list[float]:
        return [round(float(hits[:, first - 1 : last].any(1).mean()), 6) for first, last in spans]

    counts = np.bincount(purchases[made])
    mean_step = np.bincount(purchases[made], np.nonzero(made)[1]) / np.maximum(counts, 1)
    commonest = np.lexsort((mean_step, -counts))[: min(MAX_ACTIONS, np.count_nonzero(counts))].tolist()
    in_order = sorted(commonest, key=mean_step.__getitem__)
    return Timing(spans, [(action, shares(purchases == action)) for action in in_order], shares(made))

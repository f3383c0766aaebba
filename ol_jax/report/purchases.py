"""What a policy bought, summed over the rows: where the money went, and in what order."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from ol_jax.core.prices import NO_GROUP
from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.prices import PriceList
from ol_jax.inference.trace import Purchases

MAX_ACTIONS = 15
SINGLE_STEPS, MAX_SPANS = 4, 6
"""The first steps have a column each, and the later ones share theirs."""


class Outlay(NamedTuple):
    action: int
    bought: float
    """The share of the rows that bought it."""
    spent: float
    """The mean over all rows."""


@dataclass(frozen=True)
class Outlays:
    largest: list[Outlay]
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


def receipts_of(prices: PriceList, purchases: Int[np.ndarray, "rows steps"]) -> Purchases:
    """What each purchase cost, given the discounts that the earlier ones unlocked."""
    terms, rows = jax.device_get(prices.arrays()), np.arange(len(purchases))
    opened = np.zeros((len(rows), terms.group.max() + 2), bool)  # The spare last column is `NO_GROUP`'s.
    opened[:, terms.group[terms.full == 0]] = True
    paid = np.zeros(purchases.shape, np.int32)
    for step, actions in enumerate(purchases.T):
        group = np.where(actions == NO_ACTION, NO_GROUP, terms.group[actions])
        paid[:, step] = np.where(opened[rows, group], terms.discounted[actions], terms.full[actions])
        opened[rows, group] = True
    return Purchases(purchases, paid * (purchases != NO_ACTION))


def outlays(prices: PriceList, purchases: Int[np.ndarray, "rows steps"]) -> Outlays:
    made, rows = purchases != NO_ACTION, len(purchases)
    bought = np.bincount(purchases[made]) / rows
    spent = prices.money(np.bincount(purchases[made], receipts_of(prices, purchases).paid[made])) / rows
    ranked = np.lexsort((-bought, -spent))[: np.count_nonzero(bought)]
    largest, others = ranked[:MAX_ACTIONS], ranked[MAX_ACTIONS:]
    return Outlays(
        [Outlay(int(action), float(bought[action]), float(spent[action])) for action in largest],
        len(others),
        float(spent[others].sum()),
    )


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

"""Rebuilds the accounts of samples from what a request says of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ol_jax.inference.model import Model
from ol_jax.online.session import Ledger, Session
from ol_jax.serve.reading import Sample


def needs_replay(model: Model) -> bool:
    """Values alone do not say where a round ended, or which of two overlapping bundles was bought."""
    return model.limits.max_rounds is not None or bool(model.prices.more)


def restore(session: Session, samples: Sequence[Sample], replay: bool) -> None:
    """Enter the samples in an empty ledger, and charge for what they know."""
    ledger = session.ledger
    _enter(ledger, ((row, feature, None) for row, own in enumerate(samples) for feature in own.unavailable))
    for row, sample in enumerate(samples):
        for action in sample.withdrawn:
            ledger.withdraw(np.array([row]), action)
    if replay:
        _replay(session, samples)
    else:
        _charge_in_order(ledger, samples)


def _charge_in_order(ledger: Ledger, samples: Sequence[Sample]) -> None:
    """Each feature has one seller, so the values say what was ordered."""
    action_of = ledger.prices.on_host.action_of.tolist()
    for row, sample in enumerate(samples):
        actions = [*dict.fromkeys(action_of[feature] for feature in sample.known)]
        ledger.queue[row, actions] = range(1, len(actions) + 1)
    _enter(ledger, ((row, *entry) for row, own in enumerate(samples) for entry in own.known.items()))
    ledger.settle()
    ledger.queue[:] = 0


def _replay(session: Session, samples: Sequence[Sample]) -> None:
    """The policy is deterministic, so playing it again on the values recovers each order that it gave."""
    ledger, histories = session.ledger, [[*sample.known.items()] for sample in samples]
    has_begun = np.zeros(len(samples), bool)  # Whether any of the open order has come back.
    for place in range(max(map(len, histories))):
        rows = np.array([row for row, own in enumerate(histories) if place < len(own)])
        idle = rows[~ledger.due()[rows].any(1)]
        has_begun[idle] = False
        session.order(idle)
        due, entries = ledger.due(), [(row, *histories[row][place]) for row in rows.tolist()]
        _enter(ledger, entries)
        for row, feature, _ in entries:
            if due[row, feature]:
                has_begun[row] = True
                continue
            # The client went its own way, which ends the open order.
            ledger.rounds[row] += has_begun[row] and ledger.queue[row].any()
            ledger.queue[row] = 0
            if not ledger.unavailable[row, feature]:
                _charge_unasked(ledger, row, feature, samples[row])
        ledger.settle()


def _charge_unasked(ledger: Ledger, row: int, feature: int, sample: Sample) -> None:
    """Of the ways to a feature, prefer one that the sample has all of, and then the cheapest for a value."""
    prices, asking = ledger.prices, ledger.prices.asking(ledger.owned[row])

    def rank(action: int) -> tuple[bool, float]:
        others = [own for own in prices.columns[action].tolist() if not ledger.answered[row, own]]
        given = sum(own in sample.known for own in others)
        return given < len(others), asking[action] / (1 + given)

    action = min((own for own in prices.sellers[feature].tolist() if own not in sample.withdrawn), key=rank)
    ledger.charge(np.array([row]), action, asking[action])


def _enter(ledger: Ledger, entries: Iterable[tuple[int, int, float | None]]) -> None:
    """Each entry is a row, a feature, and its cell or None if it cannot be had."""
    columns = defaultdict[int, dict[int, float | None]](dict)
    for row, feature, cell in entries:
        columns[feature][row] = cell
    for feature, cells in columns.items():
        lacks = np.array([cell is None for cell in cells.values()])
        ledger.enter(np.array([*cells]), feature, np.array([*cells.values()], np.float32), lacks)

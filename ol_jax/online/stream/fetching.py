"""Paying for a stream's cells as they are bought."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.table import Table
from ol_jax.data.values import read_values
from ol_jax.errors import InputError
from ol_jax.online.acquire import Fetcher
from ol_jax.online.case import UNAVAILABLE
from ol_jax.online.stream.process import StreamLoop


def id_text(id: Hashable) -> str:
    """7.0 is 7, since one gap is enough for pandas to turn a column of ids into floats."""
    return str(int(id) if isinstance(id, float | np.floating) and float(id).is_integer() else id)


def fetch_purchases(process: StreamLoop, ids: Sequence[Hashable], fetcher: Fetcher) -> Table:
    """A table of just the cells that these samples will buy.

    No choice depends on an unbought cell. So the samples are played with blanks for what has not been
    fetched, and the first blank that each one buys is a true purchase.
    """
    if process.settings.gaps != "charged":
        raise InputError("With gaps=unavailable, a stream must see which cells are empty. Use predict.")
    names, prices, held = process.terms.names, process.terms.prices.on_host, process.progress.memory.held
    fresh = [id for id in dict.fromkeys(ids) if id_text(id) not in held]
    values: dict[Hashable, dict[str, Any]] = {id: {} for id in ids}
    cells = np.zeros((len(fresh), len(names)), np.float32)
    due = np.tile(prices.full[prices.action_of] == 0, (len(fresh), 1))
    for step in range(len(prices.full) + 1 if fresh else 0):
        for feature in np.flatnonzero(due.any(0)).tolist():
            rows = np.flatnonzero(due[:, feature])
            fetched = fetcher(names[feature], [fresh[row] for row in rows])
            fetched = [None if value is UNAVAILABLE else value for value in fetched]
            for row, value in zip(rows, fetched, strict=True):
                values[fresh[row]][names[feature]] = value
            if process.schema is not None:
                with fetcher.reading():
                    source = f"fetch({names[feature]!r}, ...)"
                    cells[rows, feature] = read_values(process.schema, feature, fetched, source)
        purchases = process.play(cells, [id_text(id) for id in fresh]).purchases[:, step : step + 1]
        if (purchases == NO_ACTION).all():
            break
        due = prices.action_of == purchases
    return Table.from_frame("fetch", pd.DataFrame([values[id] for id in ids], columns=names, dtype=object))

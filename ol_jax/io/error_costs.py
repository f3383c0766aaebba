"""Reading what each kind of mistake costs."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from ol_jax.data.names import listing, match
from ol_jax.data.prices import MAX_PRICE, exact
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.io.lists import check_one_currency, read_amounts, read_list

COLUMNS = ("truth", "prediction", "cost")

Entry = tuple[str, str, str, Decimal | None]
"""Where it stands, the true class, the predicted one, and the cost."""


def read_error_costs(path: Path, classes: Sequence[str]) -> Float[np.ndarray, "truth prediction"]:
    """From a table with `truth,prediction,cost`, or from JSON as `{truth: {prediction: cost}}`."""
    found = read_list(path, COLUMNS)
    entries = _from_table(found) if isinstance(found, Table) else _from_json(found, path)
    costs = np.full((len(classes), len(classes)), np.nan)
    for place, truth, prediction, cost in entries:
        cell = find_class(truth, classes, place), find_class(prediction, classes, place)
        if cost is None or not (cost.is_finite() and 0 <= cost <= MAX_PRICE):
            raise InputError(
                f"{place}: the cost is {'missing' if cost is None else cost}. Give a number from 0 up."
            )
        if not np.isnan(costs[cell]):
            raise InputError(f"{place}: taking {truth!r} for {prediction!r} has a cost already. Keep one.")
        if cell[0] == cell[1] and cost:
            raise InputError(
                f"{place}: a right prediction must cost 0. Subtract {cost} from each cost for {truth!r}."
            )
        costs[cell] = cost
    np.fill_diagonal(costs, 0)
    if np.isnan(costs).any():
        truth, prediction = (classes[index] for index in np.argwhere(np.isnan(costs))[0])
        raise InputError(
            f"{path} has no cost for predicting {prediction!r} when the truth is {truth!r}. Add one."
        )
    if not costs.any():
        raise InputError(f"In {path} no mistake costs anything, so nothing is worth buying. Give one a cost.")
    return costs


def find_class(name: str, classes: Sequence[str], place: str) -> int:
    for spelling in (name, name.removesuffix(".0")):
        if found := match([spelling], classes):
            return classes.index(found[spelling])
    raise InputError(f"{place}: there is no class {name!r}. The classes are {listing(classes)}.")


def _from_table(table: Table) -> Iterator[Entry]:
    if set(table.columns) != set(COLUMNS):
        raise InputError(
            f"{table.source} needs the columns {listing(COLUMNS)}, with a row for each kind of mistake, "
            f"but has {listing(table.columns)}."
        )
    check_one_currency(table)
    places = (f"{table.source}, {table.place(row)}" for row in range(len(table)))
    truths, predictions = (table.columns[name].to_pylist() for name in COLUMNS[:2])
    yield from zip(places, truths, predictions, read_amounts(table, "cost"), strict=True)


def _from_json(rows: Any, path: Path) -> Iterator[Entry]:
    if not isinstance(rows, tuple) or not all(isinstance(row, tuple) for _, row in rows):
        raise InputError(
            f'{path} must map each truth to its mistakes, as in {{"ill": {{"well": 500}}, ...}}.'
        )
    for truth, row in rows:
        for prediction, cost in row:
            yield (
                str(path),
                truth,
                prediction,
                exact(cost, f"{path}: the cost of taking {truth!r} for {prediction!r}"),
            )

"""Reading a price list from a table, JSON or Turney's files."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ol_jax.data.names import did_you_mean, listing, lookalikes
from ol_jax.data.prices import Price, PriceList, exact
from ol_jax.data.spelling import NUMBER_GAPS
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.io import turney
from ol_jax.io.lists import check_one_currency, read_amounts, read_list

COLUMNS = ("feature", "cost", "bundle", "group", "discounted", "required")
YES = {"yes", "y", "true", "1", "1.0", "x"}
NO = {"no", "n", "false", "0", "0.0"}


def read_prices(path: Path, feature_names: Sequence[str], ignored: Collection[str] = ()) -> PriceList:
    """The prices of `feature_names`. The file may also price the `ignored` columns, but nothing else."""
    if path.suffix.lower() in turney.FORMS:
        prices = turney.read_turney(path)
    else:
        found = read_list(path, COLUMNS)
        prices = _from_table(found) if isinstance(found, Table) else _from_json(found, path)
    with _located(str(path)):
        return PriceList.for_features(feature_names, prices, ignored)


def _from_json(pairs: Any, path: Path) -> list[Price]:
    if not isinstance(pairs, tuple) or any(isinstance(cost, tuple | list) for _, cost in pairs):
        raise InputError(
            f'{path} must be one object of names and prices, such as {{"age": 1, "TSH": 22.78}}. '
            "For bundles and discounts, use CSV."
        )
    with _located(str(path)):
        return [Price(name.strip(), exact(cost, f"The price of {name!r}")) for name, cost in pairs]


def _from_table(table: Table) -> list[Price]:
    _check_columns(table)
    check_one_currency(table)
    cells = {name: _read_column(table, name) for name in table.columns}
    rows = [
        {name: column[row] for name, column in cells.items() if column[row] is not None}
        for row in range(len(table))
    ]
    # What one row says of a bundle holds for the rows that leave it blank. `PriceList` refuses a conflict.
    bundles: dict[str, dict[str, Any]] = defaultdict(dict)
    for terms in rows:
        if "bundle" in terms:
            bundles[terms["bundle"]] |= terms

    prices = []
    row_of: dict[str, int] = {}
    for row, own_terms in enumerate(rows):
        if "feature" not in own_terms:
            raise table.fault(row, "feature", "the name is missing. Name the feature, or remove the row.")
        terms = bundles.get(own_terms.get("bundle", ""), {}) | own_terms
        name = terms["feature"]
        if "cost" not in terms:
            raise table.fault(row, "cost", f"{name!r} has no price. Give one, or 0 if it is free.")
        if row_of.setdefault(name, row) != row:
            raise table.fault(
                row, "feature", f"{name!r} has a price on {table.place(row_of[name])} too. Keep one."
            )
        with _located(f"{table.source}, {table.place(row)}"):
            prices.append(Price(**terms))
    return prices


def _check_columns(table: Table) -> None:
    if not {"feature", "cost"} <= table.columns.keys():
        raise InputError(
            f"{table.source} needs a header with the columns 'feature' and 'cost', "
            f"but starts with {listing(table.columns)}."
        )
    if unknown := [name for name in table.columns if name not in COLUMNS]:
        hint = did_you_mean(unknown[0], COLUMNS) or f" Remove it: the columns are {listing(COLUMNS)}."
        raise InputError(f"{table.source} has the unknown column {unknown[0]!r}.{hint}")


def _read_column(table: Table, name: str) -> Sequence[Any]:
    """The values of one column, with None for a blank."""
    cells = table.columns[name]
    if name == "feature":
        return [" ".join(text.split()) or None for text in cells.to_pylist()]
    if name in ("cost", "discounted"):
        return read_amounts(table, name)
    texts = [None if text.lower() in NUMBER_GAPS else text for text in cells.to_pylist()]
    if name == "required":
        return _read_answers(table, name, texts)
    if alike := lookalikes(filter(None, texts)):
        raise table.fault(
            texts.index(alike[0]), name, f"{listing(alike)} may be one {name}. Spell them alike."
        )
    return texts


def _read_answers(table: Table, name: str, texts: list[str | None]) -> list[bool | None]:
    for row, text in enumerate(texts):
        if text and text.lower() not in YES | NO:
            raise table.fault(row, name, f"{text!r} is neither yes nor no. Write one of them, or nothing.")
    return [None if text is None else text.lower() in YES for text in texts]


@contextmanager
def _located(place: str) -> Iterator[None]:
    """Say where in a file the price list's own complaints arise."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None

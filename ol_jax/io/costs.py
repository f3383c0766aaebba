"""Reading price lists and the costs of errors. Each is JSON, or a small table with a column of money."""

import difflib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from ol_jax.data.cells import essence
from ol_jax.data.names import listing, lookalikes, loose, match
from ol_jax.data.prerequisites import BadPrerequisite, purchases_before
from ol_jax.data.prices import MAX_PRICE, OTHERS, Price, PriceList, as_purchases, exact
from ol_jax.data.schema import TableOptions
from ol_jax.data.spelling import (
    CURRENCY,
    IN_DOUBT,
    NUMBER_GAPS,
    STORED,
    Writing,
    looks_numeric,
    plain_numbers,
    settled_mark,
    without_gaps,
)
from ol_jax.data.table import Table, is_readable
from ol_jax.errors import InputError, warn
from ol_jax.io import turney
from ol_jax.io.csv import read_csv
from ol_jax.io.files import Request, decode, read_bytes
from ol_jax.io.formats import binary_reader
from ol_jax.io.layout import count_filled

PRICE_COLUMNS = ("feature", "cost", "bundle", "group", "discounted", "required", "delayed", "requires")
SYNONYMS = {"feature": ("name", "test", "variable", "column"), "cost": ("price",), "bundle": ("panel",)}
NEAR_NAMES = dict.fromkeys(("prerequisite", "needs", "depends_on", "after"), "requires")
REMARKS = re.compile(r"(note|remark|comment|description|source|reference)s?|currency")
ERROR_COLUMNS = ("truth", "prediction", "cost")
YES = {"yes", "y", "true", "1", "1.0", "x", "delayed"}
NO = {"no", "n", "false", "0", "0.0", "immediate"}


def read_prices(path: Path, feature_names: Sequence[str], ignored: Collection[str] = ()) -> PriceList:
    """The prices of `feature_names`. The file may also price the `ignored` columns, but nothing else."""
    return priced(listed_prices(path), path, feature_names, ignored)


def priced(
    prices: Sequence[Price], path: Path, feature_names: Sequence[str], ignored: Collection[str]
) -> PriceList:
    with _located(str(path)):
        return PriceList.for_features(feature_names, prices, ignored)


def listed_prices(path: Path) -> list[Price]:
    if path.suffix.lower() in turney.FORMS:
        prices = turney.read_turney(path)
    elif isinstance(found := _read(path, PRICE_COLUMNS), Table):
        prices = _prices_in(found)
    elif isinstance(found, tuple) and not any(isinstance(cost, tuple | list) for _, cost in found):
        with _located(str(path)):
            prices = [Price(name.strip(), exact(cost, f"The price of {name!r}")) for name, cost in found]
    else:
        prices = prices_in_frame(_json_table(found, path))
    return prices


def prices_in_frame(table: Table) -> list[Price]:
    """From a table whose columns may be of any type."""
    return _prices_in(_with_usual_names(_as_text(table), PRICE_COLUMNS))


def read_error_costs(path: Path, classes: Sequence[str]) -> Float[np.ndarray, "truth prediction"]:
    """From a table with `truth,prediction,cost`, or from JSON as `{truth: {prediction: cost}}`."""
    costs = np.full((len(classes), len(classes)), np.nan)
    for place, truth, prediction, cost in _error_entries(path):
        cell = find_class(truth, classes, place), find_class(prediction, classes, place)
        if cost is None or not (cost.is_finite() and 0 <= cost <= MAX_PRICE):
            found = "missing" if cost is None else cost
            raise InputError(f"{place}: the cost is {found}. Give a number from 0 up.")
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
    for spelling in (
        name,
        name.removesuffix(".0"),
        *(own for own in classes if essence(own) == essence(name)),
    ):
        if found := match([spelling], classes):
            return classes.index(found[spelling])
    raise InputError(f"{place}: there is no class {name!r}. The classes are {listing(classes)}.")


def _error_entries(path: Path) -> Iterator[tuple[str, str, str, Decimal | None]]:
    """For each entry: where it stands, the true class, the predicted one, and the cost."""
    if isinstance(found := _read(path, ERROR_COLUMNS), Table):
        if not set(ERROR_COLUMNS) <= set(found.columns):
            raise InputError(
                f"{found.source} needs the columns {listing(ERROR_COLUMNS)}, with a row for each kind of "
                f"mistake, but has {listing(found.columns)}."
            )
        places = (f"{found.source}, {found.place(row)}" for row in range(len(found)))
        truths, predictions = (found.columns[name].to_pylist() for name in ERROR_COLUMNS[:2])
        yield from zip(places, truths, predictions, _amounts(found, "cost"), strict=True)
    elif isinstance(found, tuple) and all(isinstance(row, tuple) for _, row in found):
        for truth, row in found:
            for prediction, cost in row:
                what = f"{path}: the cost of taking {truth!r} for {prediction!r}"
                yield str(path), truth, prediction, exact(cost, what)
    else:
        raise InputError(
            f'{path} must map each truth to its mistakes, as in {{"ill": {{"well": 500}}, ...}}.'
        )


def _prices_in(table: Table) -> list[Price]:
    if not {"feature", "cost"} <= table.columns.keys():
        raise InputError(
            f"{table.source} needs a header with the columns 'feature' and 'cost', "
            f"but starts with {listing(table.columns)}."
        )
    table = _without_remarks(table)
    cells = {name: _price_column(table, name) for name in table.columns}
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
    for row, own_terms in enumerate(rows):
        if not (name := own_terms.get("feature")):
            raise table.fault(row, "feature", "the name is missing. Name the feature, or remove the row.")
        terms = bundles.get(own_terms.get("bundle", ""), {}) | own_terms
        if "cost" not in terms:
            raise table.fault(row, "cost", f"{name!r} has no price. Give one, or 0 if it is free.")
        with _located(f"{table.source}, {table.place(row)}"):
            prices.append(Price(**terms))
    try:  # The whole list is checked again once the features are known, but then no line can be named.
        if any(price.requires for price in prices) and not any(price.feature == OTHERS for price in prices):
            purchases_before(as_purchases(prices))
    except BadPrerequisite as error:
        raise table.fault(
            [price.feature for price in prices].index(error.feature), "requires", str(error)
        ) from None
    return prices


def _without_remarks(table: Table) -> Table:
    """Any other column may be a slip, or state terms that would be lost if it were left out."""
    absent = [name for name in PRICE_COLUMNS if name not in table.columns]
    for name in (name for name in table.columns if name not in PRICE_COLUMNS):
        if loose(name) == "currency" and len(signs := {*table.columns[name].to_pylist()} - {""}) > 1:
            raise InputError(f"{table.source} has prices in {listing(sorted(signs))}. Convert them to one.")
        if not REMARKS.fullmatch(loose(name)):
            nearest = [*difflib.get_close_matches(loose(name), [*absent, *NEAR_NAMES], n=1), "note"][0]
            raise InputError(
                f"{table.source} has the unknown column {name!r}. Did you mean "
                f"{NEAR_NAMES.get(nearest, nearest)!r}? A price list has {listing(PRICE_COLUMNS)}, and "
                "leaves out a 'note'."
            )
    return replace(
        table, columns={name: cells for name, cells in table.columns.items() if name in PRICE_COLUMNS}
    )


def _with_usual_names(table: Table, columns: Sequence[str]) -> Table:
    """Also 'Price (EUR)' for 'cost', and the like."""
    table = table.respelled(columns)
    for ours in (name for name in SYNONYMS if name in columns and name not in table.columns):
        pattern = rf"({'|'.join([ours, *SYNONYMS[ours]])})s?(_name|_?\(.*\))?"
        if len(theirs := [name for name in table.columns if re.fullmatch(pattern, loose(name))]) == 1:
            cells = {ours if name == theirs[0] else name: cells for name, cells in table.columns.items()}
            table = replace(table, columns=cells)
    return table


def _json_table(found: Any, path: Path) -> Table:
    """From an object of each feature's terms, or a list of terms that name their feature."""
    if isinstance(found, tuple):
        found = [
            (("feature", name), *(own if isinstance(own, tuple) else [("cost", own)])) for name, own in found
        ]
    if not (isinstance(found, list) and found and all(isinstance(terms, tuple) for terms in found)):
        raise InputError(
            f'{path} must be one object of names and prices, such as {{"age": 1, "TSH": {{"cost": 22.78}}}}.'
        )
    rows = [dict(terms) for terms in found]
    for row in (row for row in rows if isinstance(row.get("requires"), list)):
        row["requires"] = "|".join(map(str, row["requires"]))
    names = [*dict.fromkeys(name for row in rows for name in row)]
    return Table.from_typed(str(path), names, [[row.get(name) for row in rows] for name in names], ".")


def _price_column(table: Table, name: str) -> Sequence[Any]:
    """The values of one column of a price list, with None for a blank."""
    if name in ("cost", "discounted"):
        return _amounts(table, name)
    cells = table.columns[name].to_pylist()
    if name == "feature":
        row_of: dict[tuple[str, str], int] = {}
        bundles = table.columns["bundle"].to_pylist() if "bundle" in table.columns else [""] * len(table)
        for row, feature in enumerate(features := [" ".join(text.split()) or None for text in cells]):
            if feature and (first := row_of.setdefault((feature, bundles[row]), row)) != row:
                raise table.fault(
                    row, name, f"{feature!r} has a price on {table.place(first)} too. Keep one."
                )
        return features
    texts = [None if text.lower() in NUMBER_GAPS else text for text in cells]
    if name in ("required", "delayed"):
        for row, text in enumerate(texts):
            if text and text.lower() not in YES | NO:
                raise table.fault(
                    row, name, f"{text!r} is neither yes nor no. Write one of them, or nothing."
                )
        return [text and text.lower() in YES for text in texts]
    if name == "requires":
        return texts
    if alike := lookalikes(filter(None, texts)):
        raise table.fault(
            texts.index(alike[0]), name, f"{listing(alike)} may be one {name}. Spell them alike."
        )
    return texts


def _amounts(table: Table, name: str) -> list[Decimal | None]:
    """A column of money, which must be in the currency of the others."""
    money = pa.concat_arrays(
        [table.columns[each] for each in ("cost", "discounted") if each in table.columns]
    )
    found = pc.extract_regex(money, f"(?P<sign>{CURRENCY})").drop_null()
    if len(signs := sorted(found.field("sign").unique().to_pylist())) > 1:
        raise InputError(f"{table.source} has prices in {listing(signs)}. Convert them to one currency.")
    cells = without_gaps(table.columns[name])
    amounts = plain_numbers(cells, settled_mark(money, Writing(), table.decimal)).to_pylist()
    for row, (text, amount) in enumerate(zip(cells.to_pylist(), amounts, strict=True)):
        if text is not None and amount is None:
            is_unclear = plain_numbers(cells[row : row + 1], ".")[0].is_valid
            problem = "has an unclear decimal mark" if is_unclear else "is not a number"
            raise table.fault(row, name, f"{text!r} {problem}. Write every price in the form 1234.50.")
    return [None if amount is None else Decimal(amount) for amount in amounts]


def _read(path: Path, columns: Sequence[str]) -> Any:
    """A `Table` of text with its `columns` spelled as given, or else JSON with each object as its pairs.

    A table with no header may have the `columns` up to 'cost'.
    """
    content = read_bytes(path)
    reader = binary_reader(content, str(path))
    text = "" if reader else decode(content, str(path))
    if not reader and (path.suffix.lower() == ".json" or re.match(r'\s*(\{|\[\s*[\[\]{"\d])', text)):
        return _parse_json(text, path)

    def read(names: Sequence[str] = ()) -> Table:
        request = Request(str(path), TableOptions(names=tuple(names)), columns)
        table = _as_text(reader(content, request)) if reader else next(read_csv([text], request))
        return _with_usual_names(table, columns)

    with suppress(InputError):
        if "cost" in (table := read()).columns:
            return table
    with suppress(InputError):
        if headless := _without_header(read(columns[: columns.index("cost") + 1])):
            return headless
    return read()  # With its fault, or with columns that the caller refuses.


def _parse_json(text: str, path: Path) -> Any:
    try:
        return json.loads(text, parse_float=Decimal, object_pairs_hook=tuple)  # Pairs keep a repeated name.
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from None
    except (ValueError, ArithmeticError, RecursionError):
        raise InputError(f"{path} nests too deeply or has too long a number. Simplify its JSON.") from None


def _as_text(table: Table) -> Table:
    def text(name: str, cells: pa.Array) -> pa.Array:
        if not is_readable(cells):
            raise table.fault(0, name, "this is neither a number nor text. Give one value in each cell.")
        if pa.types.is_string(cells.type):
            return cells
        return pc.replace_substring_regex(cells.cast(pa.string()), f"^{IN_DOUBT}$", rf"\0{STORED}").fill_null(
            ""
        )

    return replace(table, columns={name: text(name, cells) for name, cells in table.columns.items()})


def _without_header(table: Table) -> Table | None:
    """The rows below any titles, if the money is the last column, or else the first."""
    names, cells = list(table.columns), list(table.columns.values())
    rows = np.arange(np.argmax(count_filled(cells) > 1), len(table))
    for order in (cells, cells[1:] + cells[:1]):
        if names[-1] == "cost" and looks_numeric(order[-1])[rows[0]]:
            if len(names) > 2:  # A name and an amount cannot be taken for each other, but two names can.
                guess = f"{names[0]!r} is taken to come before {names[1]!r}"
                warn(f"{table.source} has no header, so {guess}. Add one to be sure.")
            return replace(table, columns=dict(zip(names, order, strict=True))).take(rows)
    return None


@contextmanager
def _located(place: str) -> Iterator[None]:
    """Add the place in a file to the errors that a price list raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None

"""What price lists and tables of error costs share: JSON or a small table, with a column of money."""

import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ol_jax.data.names import listing
from ol_jax.data.schema import TableOptions
from ol_jax.data.spelling import CURRENCY, looks_numeric, plain_numbers, without_gaps
from ol_jax.data.table import Table
from ol_jax.data.typed import is_readable
from ol_jax.errors import InputError, InputWarning
from ol_jax.io.delimited import parse_table
from ol_jax.io.files import decode, read_bytes
from ol_jax.io.formats import binary_reader
from ol_jax.io.request import Request


def read_list(path: Path, columns: Sequence[str]) -> Any:
    """A `Table` of text with its `columns` spelled as given, or else JSON with each object as its pairs.

    A table with no header may have the `columns` up to 'cost'.
    """
    content = read_bytes(path)
    reader = binary_reader(content)
    text = "" if reader else decode(content, str(path))
    if not reader and (path.suffix.lower() == ".json" or re.match(r'\s*(\{|\[\s*[\[\]{"\d])', text)):
        return _parse_json(text, path)

    def read(names: Sequence[str] = ()) -> Table:
        options = TableOptions(names=tuple(names))
        if reader:
            return _as_text(reader(content, Request(str(path), options, columns))).respelled(columns)
        return parse_table(text, str(path), options, columns).respelled(columns)

    with suppress(InputError):
        if "cost" in (table := read()).columns:
            return table
    with suppress(InputError):
        if headless := _without_header(read(columns[: columns.index("cost") + 1])):
            return headless
    return read()  # With its fault, or with columns that the caller refuses.


def check_one_currency(table: Table) -> None:
    amounts = (table.columns[name] for name in ("cost", "discounted") if name in table.columns)
    signs = {
        found["sign"]
        for cells in amounts
        for found in pc.extract_regex(cells, f"(?P<sign>{CURRENCY})").drop_null().to_pylist()
    }
    if len(signs) > 1:
        raise InputError(
            f"{table.source} has prices in {listing(sorted(signs))}. Convert them to one currency."
        )


def read_amounts(table: Table, name: str) -> list[Decimal | None]:
    cells = without_gaps(table.columns[name])
    amounts = plain_numbers(cells, table.decimal).to_pylist()
    for row, (text, amount) in enumerate(zip(cells.to_pylist(), amounts, strict=True)):
        if text is not None and amount is None:
            is_unclear = any(plain_numbers(cells[row : row + 1], mark)[0].is_valid for mark in ".,")
            problem = "has an unclear decimal mark" if is_unclear else "is not a number"
            raise table.fault(row, name, f"{text!r} {problem}. Write every price in the form 1234.50.")
    return [None if amount is None else Decimal(amount) for amount in amounts]


def _parse_json(text: str, path: Path) -> Any:
    try:
        return json.loads(text, parse_float=Decimal, object_pairs_hook=tuple)  # Pairs keep a repeated name.
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from None
    except (ValueError, ArithmeticError, RecursionError):
        raise InputError(
            f"{path} is JSON that nests too deeply or has too long a number. Simplify it."
        ) from None


def _as_text(table: Table) -> Table:
    def text(name: str, cells: pa.Array) -> pa.Array:
        if not is_readable(cells):
            raise table.fault(0, name, "this is neither a number nor text. Give one value in each cell.")
        if pa.types.is_string(cells.type):
            return cells
        return pc.replace_substring(cells.cast(pa.string()), ".", table.decimal or ".").fill_null("")

    return replace(table, columns={name: text(name, cells) for name, cells in table.columns.items()})


def _without_header(table: Table) -> Table | None:
    """The rows below any titles, if the money is the last column, or else the first."""
    names, cells = list(table.columns), list(table.columns.values())
    if names[-1] != "cost":
        return None
    filled = sum(np.asarray(pc.not_equal(column, "")) for column in cells)
    rows = np.arange(np.argmax(filled > 1), len(table))
    for order in (cells, cells[1:] + cells[:1]):
        if looks_numeric(order[-1])[rows[0]]:
            _warn_of_order(table.source, names)
            return replace(table, columns=dict(zip(names, order, strict=True))).take(rows)
    return None


def _warn_of_order(source: str, names: Sequence[str]) -> None:
    if len(names) > 2:  # A name and an amount cannot be taken for each other, but two names can.
        warnings.warn(
            f"{source} has no header, so {names[0]!r} is taken to come before {names[1]!r}. "
            "Add one to be sure.",
            InputWarning,
            stacklevel=2,
        )

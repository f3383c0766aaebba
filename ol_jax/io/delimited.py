"""Reading CSV and its relatives into columns of text."""

import re
from collections.abc import Collection
from dataclasses import replace

from ol_jax.data.schema import TableOptions
from ol_jax.data.spelling import DECIMAL_SAMPLE, decimal_mark
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.io.grid import tabulate
from ol_jax.io.layout import Layout, find_layout, records
from ol_jax.io.request import Request


def parse_table(
    text: str, source: str, options: TableOptions, expected: Collection[str], *, needs_target: bool = True
) -> Table:
    """The table in `text`. The `expected` column names tell the header from any titles above it."""
    refuse_json(text, source)
    layout = find_layout(text, source, options.separator, expected, options.names)
    request = Request(source, options, needs_target=needs_target)
    table = tabulate(records(text, layout.separator, source), layout, request)
    return replace(table, decimal=options.decimal or decimal_of(table, layout))


def refuse_json(text: str, source: str) -> None:
    if re.match(r'\s*(\[\s*[\[{]|\{\s*")', text):
        raise InputError(f"{source} is a JSON file, which cannot be read as a table. Save it as CSV.")


def decimal_of(table: Table, layout: Layout) -> str | None:
    sample = (column[: DECIMAL_SAMPLE // len(table.columns) + 1] for column in table.columns.values())
    return decimal_mark(sample, layout.separator)

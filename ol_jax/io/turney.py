"""Turney's price files (JAIR 2, 1995): NAME.cost, NAME.expense, NAME.group and NAME.delay."""

import re
from decimal import Decimal
from pathlib import Path

from ol_jax.data.names import did_you_mean
from ol_jax.data.prices import Price
from ol_jax.errors import InputError
from ol_jax.io.files import read_text

_AMOUNT = r"(-?(?:\d+(?:\.\d+)?|\.\d+))"
FORMS = {
    ".cost": (_AMOUNT, "test: 7.27"),
    ".expense": (rf"{_AMOUNT}\s*,\s*{_AMOUNT}", "test: 7.27, 5.17"),
    ".group": (r"([^\s,]+?)", "test: A."),
    ".delay": (r"(immediate|delayed)", "test: delayed."),
}
"""What follows the colon in each file, and an example."""


def read_turney(path: Path) -> list[Price]:
    """The prices that `path` and its siblings give between them."""
    files = {suffix: path.with_suffix(suffix) for suffix in FORMS} | {path.suffix.lower(): path}
    found = {suffix: _read(file) for suffix, file in files.items() if file == path or file.exists()}
    costs, expenses, groups, delays = (found.get(suffix, {}) for suffix in FORMS)
    if not (tests := costs | expenses):
        raise InputError(f"{path} gives no prices. Put {files['.cost'].name} or its .expense file beside it.")
    for suffix, entries in found.items():
        for test in entries:
            if test not in tests:
                raise InputError(f"{files[suffix]}: {test!r} has no price.{did_you_mean(test, tests)}")

    prices = []
    for test, amounts in tests.items():
        cost, later = Decimal(amounts[0]), Decimal(amounts[-1])
        if test in costs and Decimal(costs[test][0]) != cost:
            raise InputError(
                f"{test!r} costs {costs[test][0]} in {files['.cost']} but {cost} in {files['.expense']}. "
                "Make them agree."
            )
        try:
            prices.append(
                Price(
                    test,
                    cost,
                    group=groups[test][0] if test in groups else None,
                    discounted=later if later != cost else None,
                    delayed=test in delays and delays[test][0].lower() == "delayed",
                )
            )
        except InputError as error:
            raise InputError(f"{path} with its .expense and .group files: {error}") from None
    return prices


def _read(path: Path) -> dict[str, tuple[str, ...]]:
    form, example = FORMS[path.suffix.lower()]
    entries: dict[str, tuple[str, ...]] = {}
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        line = line.partition("|")[0].strip()  # C4.5's comments.
        lists_the_groups = path.suffix.lower() == ".group" and not entries and ":" not in line
        if not line or lists_the_groups:
            continue
        if not (entry := re.fullmatch(rf"(.+?)\s*:\s*{form}\s*\.?", line, re.IGNORECASE)):
            raise InputError(f"{path}, line {number}: {line[:60]!r} cannot be read. Write it as '{example}'")
        if entry[1] in entries:
            raise InputError(f"{path}, line {number}: {entry[1]!r} appears a second time. Keep one line.")
        entries[entry[1]] = entry.groups()[1:]
    return entries

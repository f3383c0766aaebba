"""Which column does what, as the flags say."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ol_jax.data.cells import Column, in_order, level
from ol_jax.data.names import listing
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.errors import InputError, warn


def resolve(options: TableOptions, table: Table, needs_target: bool = True) -> TableOptions:
    """The options with every column checked, and spelled as the table spells it."""
    if options.is_regression and options.positive:
        raise InputError("--positive makes two classes, and --task regression predicts a number. Give one.")
    if not options.target and needs_target:
        raise InputError(
            f"Name the column of {table.source} to predict with --target. "
            f"Its columns are {listing(table.columns, limit=30)}."
        )

    def find(names: Sequence[str], flag: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(table.find(name, f"named by {flag}") for name in names))

    resolved = replace(
        options,
        target=options.target and table.find(options.target, "named by --target"),
        id=options.id and table.find(options.id, "named by --id"),
        split_by=options.split_by and table.find(options.split_by, "named by --split-by"),
        drop=find(options.drop, "--drop"),
        by=find(options.by, "--by"),
        categorical=find((*options.categorical, *table.categorical), "--categorical"),
        as_feature=find(options.as_feature, "--as-feature"),
        missing=missing_rules(options.missing, table),
    )
    if resolved.target and resolved.target in (resolved.id, resolved.split_by, *resolved.drop):
        raise InputError(f"{resolved.target!r} is the target. Take it out of --drop, --id and --split-by.")
    if not feature_names(resolved, table):
        raise InputError(
            f"{table.source} has no column left to use as a feature. Check --drop and --separator."
        )
    return resolved


def set_aside(options: TableOptions) -> tuple[str, ...]:
    """The columns that are not features."""
    return tuple(dict.fromkeys(filter(None, (options.target, options.id, options.split_by, *options.drop))))


def feature_names(options: TableOptions, table: Table) -> list[str]:
    others = set(set_aside(options))
    return [name for name in table.columns if name not in others]


def column(table: Table, name: str, options: TableOptions) -> Column:
    """A column together with its own codes for a gap."""
    codes = [rule.removeprefix(f"{name}=") for rule in options.missing if rule.startswith(f"{name}=")]
    return Column(table, name, codes, is_declared=name in options.categorical)


def target(table: Table, options: TableOptions) -> Column:
    return column(table, options.target or "", options)


def missing_rules(rules: Iterable[str], table: Table) -> tuple[str, ...]:
    """A rule for each code. A comma parts the codes of a list, unless the column has that very text."""
    resolved: list[str] = []
    for rule in rules:
        name, equals, text = (part.strip() for part in rule.partition("="))
        if not equals:
            raise InputError(f"--missing {rule!r} names no column. Write COL=VALUE, such as chol=0.")
        name = table.find(name, "named by --missing")
        codes = [text] if "," not in text or _holds(table, name, text) else text.split(",")
        resolved += (f"{name}={code.strip()}" for code in codes)
    return tuple(dict.fromkeys(resolved))


def warn_of_unused_codes(rules: Sequence[str], head: Table, chunks: Iterable[Table]) -> None:
    """Such a code is probably mistyped. It is no error, since later files may have it."""
    unused = [rule.partition("=")[::2] for rule in missing_rules(rules, head)]
    for table in chunks if unused else ():
        if not (unused := [(name, code) for name, code in unused if not _holds(table, name, code)]):
            return
    for name, code in unused:
        values = in_order(Column(head, name).counts(with_gaps=True))
        held = listing(values) if len(values) <= 8 else f"{listing(values[:4])} ... {listing(values[-4:])}"
        warn(f"{head.source}: the --missing code {code!r} matches no cell of {name!r}, which holds {held}.")


def _holds(table: Table, name: str, code: str) -> bool:
    texts = Column(table, name).text().unique().to_pylist()
    if level(code, table.decimal) in {level(text, table.decimal) for text in texts}:
        return True
    with suppress(InputError):
        return bool(
            np.isnan(Column(table, name, [code]).doubles()).sum()
            > np.isnan(Column(table, name).doubles()).sum()
        )
    return False

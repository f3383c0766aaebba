"""Which column does what, as the flags say."""

from collections.abc import Sequence
from dataclasses import replace

from ol_jax.data.cells import Column
from ol_jax.data.names import listing
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.errors import InputError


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
        missing=tuple(dict.fromkeys(_resolve_missing(rule, table) for rule in options.missing)),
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
    return Column(table, name, codes)


def target(table: Table, options: TableOptions) -> Column:
    return column(table, options.target or "", options)


def _resolve_missing(rule: str, table: Table) -> str:
    name, equals, code = rule.partition("=")
    if not equals:
        raise InputError(f"--missing {rule!r} names no column. Write COL=VALUE, such as chol=0.")
    return f"{table.find(name.strip(), 'named by --missing')}={code.strip()}"

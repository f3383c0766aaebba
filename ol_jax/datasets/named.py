"""The data sets that can be asked for by name."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ol_jax.data.names import did_you_mean
from ol_jax.data.schema import TableOptions
from ol_jax.datasets import images, nhanes, ranking, tfds, uci
from ol_jax.datasets.source import Source, open_table
from ol_jax.errors import InputError

NAMED_SETS: dict[str, Callable[[Path | None], Source]] = {
    "digits": images.digits,
    "mnist": images.mnist,
    "diabetes": nhanes.diabetes,
    "diabetes-paper": nhanes.diabetes_paper,
    "thyroid": uci.thyroid,
    "heart": uci.heart,
    "spambase": uci.spambase,
    "abalone": uci.abalone,
    "ltrc": ranking.ltrc,
    "ltrc-stand-in": ranking.stand_in,
    "mq2008": ranking.mq2008,
}


def is_named(name: str) -> bool:
    return name in NAMED_SETS or name.startswith(tfds.PREFIX)


def named_set(name: str, data_dir: Path | None) -> Source | None:
    """The data set of that name, or None if `name` is a path. A file wins over a data set."""
    if is_named(name) and not Path(name).is_file():
        return NAMED_SETS[name](data_dir) if name in NAMED_SETS else tfds.source(name, data_dir)
    if not Path(name).exists():
        hint = did_you_mean(name, NAMED_SETS) or f" The named data sets are {', '.join(NAMED_SETS)}."
        raise InputError(f"There is no file or data set {name!r}.{hint}")
    return None


def open_source(name: str, flags: TableOptions, data_dir: Path | None) -> Source:
    """A named set or a file."""
    if named := named_set(name, data_dir):
        return with_flags(named, flags)
    return Source(open_table(Path(name), flags), flags)


def with_flags(source: Source, flags: TableOptions) -> Source:
    """A named set as the user's own flags amend it. Those that describe a file's format have no bearing."""
    own = source.options
    same_target = flags.target in (None, own.target)
    options = replace(
        own,
        target=flags.target or own.target,
        id=flags.id or own.id,
        split_by=flags.split_by or own.split_by,
        positive=flags.positive or (own.positive if same_target and not flags.is_regression else ()),
        task=flags.task or (own.task if same_target and not flags.positive else None),
        drop=own.drop + flags.drop,
        categorical=own.categorical + flags.categorical,
        missing=own.missing + flags.missing,
    )
    return replace(source, options=options)

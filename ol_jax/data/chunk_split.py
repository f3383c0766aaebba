"""Dividing rows among training, validation and test as they go by, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from jaxtyping import Int, UInt64

from ol_jax.data import roles
from ol_jax.data.cells import Column
from ol_jax.data.chunks import Chunks
from ol_jax.data.labels import read_numbers
from ol_jax.data.schema import NO_LABEL, TableOptions
from ol_jax.data.spelling import GAPS
from ol_jax.data.split import Part, part_at, split
from ol_jax.data.table import Table
from ol_jax.errors import InputError

Keys = UInt64[np.ndarray, " rows"]
Pass = Iterator[tuple[Table, Int[np.ndarray, " rows"]]]

HAND, STRIDE = 20, 7
"""Each hand of this many rows of a class is split exactly. The stride parts neighbours."""
MAX_VALUES = 10_000
"""Of the target, which has more values than classes under --positive."""
MAX_PAIRS = 100_000
"""Up to this many pairs of a group and a label are counted, so as to stratify the groups."""
GAP_KEY = 0


def splitter(chunks: Chunks, options: TableOptions, held_out: list[Part], seed: int) -> Callable[[], Pass]:
    """Each call is a pass over the chunks with the `Part` of each row, the same every time.

    The classes are not known yet, so each value of the target is split apart, a gap like any other.
    """
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    if not options.split_by:
        return partial(_dealt, chunks, options, held_out, salt)
    placed, parts = _placed_groups(chunks, options, held_out, seed)

    def by_group() -> Pass:
        for table in chunks:
            groups = _groups(table, options)
            nearest = np.minimum(np.searchsorted(placed, groups), len(placed) - 1)
            by_chance = part_at(_scrambled(groups ^ salt) / 2.0**64, held_out)
            yield table, np.where(placed[nearest] == groups, parts[nearest], by_chance)

    return by_group


def _dealt(chunks: Chunks, options: TableOptions, held_out: list[Part], salt: Keys) -> Pass:
    seen: Counter[int] = Counter()
    for table in chunks:
        labels = _strata(table, options)
        values, sizes = np.unique(labels, return_counts=True)
        before = np.array([seen[value] for value in values.tolist()])
        seen.update(dict(zip(values.tolist(), sizes.tolist(), strict=True)))
        _check_values(len(seen), table, options)
        places = np.empty(len(table), np.uint64)
        first_places = np.repeat(before - (np.cumsum(sizes) - sizes), sizes)
        places[np.argsort(labels, kind="stable")] = first_places + np.arange(len(table))
        cuts = _scrambled(_scrambled(labels ^ salt) + places // HAND) % HAND
        parts = part_at(((places * STRIDE + cuts) % HAND + 0.5) / HAND, held_out)
        yield table, np.where(places == 0, Part.TRAIN, parts)


def _placed_groups(
    chunks: Chunks, options: TableOptions, held_out: list[Part], seed: int
) -> tuple[Keys, Int[np.ndarray, " groups"]]:
    """All groups, sorted, and their parts or, of too many, just one for training from each class."""
    pairs: Counter[tuple[int, int]] = Counter()
    firsts: dict[int, int] = {}
    for table in chunks:
        groups, labels = _groups(table, options), _strata(table, options)
        if len(pairs) <= MAX_PAIRS:
            pairs.update(zip(groups.tolist(), labels.tolist(), strict=True))
        values, rows = np.unique(labels, return_index=True)
        firsts = dict(zip(values.tolist(), groups[rows].tolist(), strict=True)) | firsts
        _check_values(len(firsts), table, options)
    if len(pairs) > MAX_PAIRS:
        placed = np.unique(np.array(list(firsts.values()), np.uint64))
        return placed, np.full(len(placed), Part.TRAIN)
    groups, labels = np.array(list(pairs), np.uint64).T
    placed, numbers = np.unique(groups, return_inverse=True)
    classes = np.where(labels == GAP_KEY, NO_LABEL, np.unique(labels, return_inverse=True)[1])
    parts = np.full(len(placed), Part.UNUSED)
    np.maximum.at(parts, numbers, split(classes, numbers, held_out, seed, np.array(list(pairs.values()))))
    return placed, parts


def _strata(table: Table, options: TableOptions) -> Keys:
    """A number is not stratified, beyond telling it from a gap."""
    target = roles.column(table, options.target or "", options)
    return (~np.isnan(read_numbers(target))).astype(np.uint64) if options.is_regression else _keys(target)


def _groups(table: Table, options: TableOptions) -> Keys:
    keys = _keys(column := roles.column(table, options.split_by or "", options))
    column.refuse(keys == GAP_KEY, "names no group. --split-by needs a value in every row.")
    return keys


def _keys(column: Column) -> Keys:
    """A hash of each cell's level."""
    from pandas.util import hash_array

    codes, levels = column.distinct()
    keys = hash_array(np.array(levels, object), categorize=False)
    keys[[level.lower() in GAPS for level in levels]] = GAP_KEY
    return keys[codes]


def _scrambled(keys: Keys) -> Keys:
    """The finaliser of SplitMix64."""
    keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
    keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
    return keys ^ keys >> 31


def _check_values(count: int, table: Table, options: TableOptions) -> None:
    if count > MAX_VALUES:
        raise InputError(
            f"{table.source}, column {options.target!r}: over {MAX_VALUES:,} different values look like "
            "measurements or identifiers, not classes. To predict a number, add --task regression. "
            "Or else group them into classes, or check --target."
        )

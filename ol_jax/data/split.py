"""Dividing rows among training, validation and test: all at once, or chunk by chunk in bounded memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import IntEnum
from functools import partial

import numpy as np
from jaxtyping import Float, Int

from ol_jax.data import roles
from ol_jax.data.chunks import Chunks
from ol_jax.data.labels import NOT_CLASSES, read_numbers
from ol_jax.data.names import listing
from ol_jax.data.schema import NO_LABEL, TableOptions
from ol_jax.data.table import Table
from ol_jax.data.ties import GAP_KEY, NO_GROUP, Keys, Moments, Ties, group_keys, keys_of
from ol_jax.errors import InputError

Pass = Iterator[tuple[Table, Int[np.ndarray, " rows"]]]

HELD_OUT_SHARE = 0.15
BLOCK, STRIDE = 20, 7
"""Each block of this many rows of a class is split exactly. The stride separates neighbours."""
MAX_VALUES = 10_000
"""Of the target, which has more values than classes under --positive."""
MAX_PAIRS = 100_000
"""Up to this many pairs of a group and a label are counted, so as to stratify the groups."""
ENOUGH_ROWS, WIDER_SHARES = 100, (0.2, 0.25)
"""A held-out period is widened if it has fewer rows, or only one class, which any guess could get right."""


class Part(IntEnum):
    UNUSED = -1
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


def split(
    labels: Int[np.ndarray, " rows"],
    groups: Int[np.ndarray, " rows"],
    held_out: list[Part],
    seed: int,
    repeats: Int[np.ndarray, " rows"] | None = None,
    share: float = HELD_OUT_SHARE,
) -> Int[np.ndarray, " rows"]:
    """The `Part` of each row: `share` of each class for each part in `held_out`, and the rest for training.

    Rows of one group, numbered from 0, stay together. Every class keeps a training row. A row with no label
    goes to training, unless its group is held out: then it is unused, lest it give the group away.
    With `repeats`, each row stands for that many.
    """
    labelled = labels != NO_LABEL
    weights = None if repeats is None else repeats[labelled]
    class_sizes = np.bincount(labels[labelled], weights)
    group_sizes = np.bincount(groups[labelled], weights, minlength=groups.max() + 1)

    # A group counts towards its rarest class, which is the one that most needs spreading evenly.
    rarity = np.argsort(np.argsort(class_sizes, kind="stable"))
    stratum = np.full(len(group_sizes), len(class_sizes))
    np.minimum.at(stratum, groups[labelled], rarity[labels[labelled]])

    shuffled = np.random.default_rng(seed).permutation(len(group_sizes))
    part_of_group = np.full(len(group_sizes), Part.TRAIN)
    for rank in range(len(class_sizes)):
        members = shuffled[stratum[shuffled] == rank]
        part_of_group[members] = _part_at(_midpoints(group_sizes[members]), held_out, share)

    return _with_every_class(part_of_group[groups], labels, groups)


def split_by_time(
    moments: Moments,
    labels: Int[np.ndarray, " rows"],
    groups: Int[np.ndarray, " rows"],
    held_out: list[Part],
    seed: int,
    share: float = HELD_OUT_SHARE,
) -> Int[np.ndarray, " rows"]:
    """As `split`, but the parts follow each other in time. Rows of one moment stay together, if they can.

    Each group belongs to one part, the latest groups to the last. Its rows of other periods are unused.
    """
    labelled = labels != NO_LABEL
    sizes = np.bincount(groups, labelled)
    ranks = np.unique(moments, return_inverse=True)[1]
    if np.bincount(ranks, labelled).max() > share * labelled.sum():  # A part could be left empty.
        ranks = np.argsort(np.argsort(moments, kind="stable"))
    counts = np.bincount(ranks, labelled)
    position = _midpoints(counts)[ranks]
    middles = np.bincount(groups, position) / np.maximum(np.bincount(groups), 1)
    order = np.lexsort([np.random.default_rng(seed).random(len(sizes)), middles])
    of_group = _midpoints(sizes[order])[np.argsort(order)][groups]
    # A group within one moment goes with that moment, so that the cut through a day loses no rows.
    of_group = np.where(
        np.bincount(groups, np.abs(position - middles[groups]))[groups] < 1e-12, position, of_group
    )

    def parts_at(each: float) -> Int[np.ndarray, " rows"]:
        period, side = _part_at(position, held_out, each), _part_at(of_group, held_out, each)
        return np.where(period == side, side, Part.UNUSED)

    def fitness(parts: Int[np.ndarray, " rows"]) -> tuple[float, bool]:
        own = [labels[labelled & (parts == part)] for part in (Part.TRAIN, *held_out)]
        enough = min(ENOUGH_ROWS, labelled.sum() * share / 3)
        return min(*map(len, own), enough), all(len(np.unique(each)) > 1 for each in own)

    shares = (share, *(wider for wider in WIDER_SHARES if wider > share))
    return _with_every_class(max(map(parts_at, shares), key=fitness), labels, groups)


def split_rows(
    ties: Ties,
    labels: Int[np.ndarray, " rows"],
    held_out: list[Part],
    seed: int,
    share: float = HELD_OUT_SHARE,
) -> Int[np.ndarray, " rows"]:
    groups = np.arange(len(labels)) if ties.groups is None else ties.groups
    if ties.moments is None:
        return split(labels, groups, held_out, seed, share=share)
    return split_by_time(ties.moments, labels, groups, held_out, seed, share)


def describe(ties: Ties, held_out: list[Part], split_by: str | None = None) -> str:
    """The split, in one sentence."""
    if not held_out:
        return "The table is not split, as its held-out rows are given apart."
    names = ties.grouped_by or tuple(filter(None, [split_by]))
    together = f", and rows that share {listing(names)} stay on one side" if names else ""
    if ties.moments is None:
        return f"The rows are split at random{together}."
    lost = ", so those of them that fall in another side's time are not used" if names else ""
    return f"The rows are split by time: the latest by {ties.ordered_by} are held out{together}{lost}."


def split_table(
    table: Table,
    ties: Ties,
    labels: Int[np.ndarray, " rows"],
    options: TableOptions,
    held_out: list[Part],
    seed: int,
    share: float = HELD_OUT_SHARE,
) -> Int[np.ndarray, " rows"]:
    """`split_rows`, with the groups of --split-by."""
    if (labels == NO_LABEL).all():
        raise InputError(f"{table.source}: no row has a value of {options.target!r}. Check --target.")
    if options.split_by and ties.groups is None:
        column = roles.column(table, options.split_by, options)
        groups = column.indices(list(column.counts()))
        column.refuse(groups < 0, NO_GROUP)
        ties = replace(ties, groups=groups)
    return split_rows(ties, labels, held_out, seed, share)


def split_chunks(
    chunks: Chunks, ties: Ties, options: TableOptions, held_out: list[Part], seed: int
) -> Callable[[], Pass]:
    """Each call is a pass over the chunks with the `Part` of each row, the same every time.

    The classes are not known yet, so each value of the target is split apart, a gap like any other.
    """
    if ties.groups is not None or ties.moments is not None:
        keys = np.concatenate([_strata(table, options) for table in chunks])
        values, labels = np.unique(keys, return_inverse=True)
        _check_values(len(values), chunks.source, options)
        parts = split_rows(ties, np.where(keys == GAP_KEY, NO_LABEL, labels), held_out, seed)
        return partial(_as_placed, chunks, parts.astype(np.int8))
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    if not options.split_by:
        return partial(_by_class, chunks, options, held_out, salt)
    placed, parts = _placed_groups(chunks, options, held_out, seed)

    def by_group() -> Pass:
        for table in chunks:
            groups = group_keys(table, options)
            nearest = np.minimum(np.searchsorted(placed, groups), len(placed) - 1)
            by_chance = _part_at(_mixed(groups ^ salt) / 2.0**64, held_out)
            yield table, np.where(placed[nearest] == groups, parts[nearest], by_chance)

    return by_group


def _as_placed(chunks: Chunks, parts: Int[np.ndarray, " rows"]) -> Pass:
    for table in chunks:
        if len(table) > len(parts):
            raise InputError(
                f"{table.source} has grown since it was opened. Train once the file is complete."
            )
        yield table, parts[: len(table)]
        parts = parts[len(table) :]


def _with_every_class(
    parts: Int[np.ndarray, " rows"], labels: Int[np.ndarray, " rows"], groups: Int[np.ndarray, " rows"]
) -> Int[np.ndarray, " rows"]:
    """A class with no training row gives its first group to training. No row is held out without a label."""
    labelled = labels != NO_LABEL
    for label in np.setdiff1d(labels[labelled], labels[parts == Part.TRAIN]):
        parts[groups == groups[labels == label][0]] = Part.TRAIN
    return np.where(labelled | (parts == Part.TRAIN), parts, Part.UNUSED)


def _midpoints(sizes: Float[np.ndarray, " items"]) -> Float[np.ndarray, " items"]:
    """Of items of these sizes, laid end to end from 0 to 1."""
    return (np.cumsum(sizes) - sizes / 2) / max(sizes.sum(), 1)


def _part_at(
    shares: Float[np.ndarray, " rows"], held_out: list[Part], each: float = HELD_OUT_SHARE
) -> Int[np.ndarray, " rows"]:
    """The parts laid end to end from 0 to 1, training first."""
    boundaries = 1 - each * np.arange(len(held_out), 0, -1)
    return np.array([Part.TRAIN, *held_out])[np.searchsorted(boundaries, shares)]


def _by_class(chunks: Chunks, options: TableOptions, held_out: list[Part], salt: Keys) -> Pass:
    seen: Counter[int] = Counter()
    for table in chunks:
        labels = _strata(table, options)
        values, sizes = np.unique(labels, return_counts=True)
        before = np.array([seen[value] for value in values.tolist()])
        seen.update(dict(zip(values.tolist(), sizes.tolist(), strict=True)))
        _check_values(len(seen), table.source, options)
        places = np.empty(len(table), np.uint64)
        first_places = np.repeat(before - (np.cumsum(sizes) - sizes), sizes)
        places[np.argsort(labels, kind="stable")] = first_places + np.arange(len(table))
        cuts = _mixed(_mixed(labels ^ salt) + places // BLOCK) % BLOCK
        parts = _part_at(((places * STRIDE + cuts) % BLOCK + 0.5) / BLOCK, held_out)
        yield table, np.where(places == 0, Part.TRAIN, parts)


def _placed_groups(
    chunks: Chunks, options: TableOptions, held_out: list[Part], seed: int
) -> tuple[Keys, Int[np.ndarray, " groups"]]:
    """All groups, sorted, and their parts or, of too many, just one for training from each class."""
    pairs: Counter[tuple[int, int]] = Counter()
    firsts: dict[int, int] = {}
    for table in chunks:
        groups, labels = group_keys(table, options), _strata(table, options)
        if len(pairs) <= MAX_PAIRS:
            pairs.update(zip(groups.tolist(), labels.tolist(), strict=True))
        values, rows = np.unique(labels, return_index=True)
        firsts = dict(zip(values.tolist(), groups[rows].tolist(), strict=True)) | firsts
        _check_values(len(firsts), table.source, options)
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
    target = roles.target(table, options)
    return (~np.isnan(read_numbers(target))).astype(np.uint64) if options.is_regression else keys_of(target)


def _mixed(keys: Keys) -> Keys:
    """The finaliser of SplitMix64."""
    keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
    keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
    return keys ^ keys >> 31


def _check_values(count: int, source: str, options: TableOptions) -> None:
    if count > MAX_VALUES:
        place = f"{source}, column {options.target!r}"
        raise InputError(f"{place}: over {MAX_VALUES:,} different values {NOT_CLASSES}")

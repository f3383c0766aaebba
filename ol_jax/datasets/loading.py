"""Loading a file or a named data set: split and priced for training, or as new rows for a trained model."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np

from ol_jax.data import roles
from ol_jax.data.cells import GAP, UNKNOWN, Column
from ol_jax.data.chunks import Chunks, Reservoir, Store, chunks_of, prefetched
from ol_jax.data.dataset import Dataset
from ol_jax.data.features import RowReader, find_features, read_rows
from ol_jax.data.images import in_patches
from ol_jax.data.labels import (
    Unlabelled,
    find_classes,
    find_scale,
    read_labels,
    read_numbers,
    warn_if_gaps_predict_label,
)
from ol_jax.data.names import match
from ol_jax.data.prices import PriceList
from ol_jax.data.roles import without_identifiers
from ol_jax.data.scale import strata
from ol_jax.data.schema import NO_LABEL, Rows, Schema, TableOptions
from ol_jax.data.split import HELD_OUT_SHARE, Part, Pass, describe, split_chunks, split_table
from ol_jax.data.table import Table
from ol_jax.data.ties import find_ties
from ol_jax.datasets.named import is_named, named_set, open_source
from ol_jax.datasets.source import Source
from ol_jax.datasets.tfds import SPLIT_MARK
from ol_jax.errors import InputError, warn
from ol_jax.io.costs import listed_prices, priced
from ol_jax.io.formats import open_table

NO_FLAGS = TableOptions()
ONLY_FOR_POLICY = "which only help to learn what to buy"


def load_dataset(
    source: str,
    options: TableOptions = NO_FLAGS,
    *,
    costs: Path | None = None,
    validation: Path | None = None,
    test: Path | None = None,
    split_seed: int = 0,
    data_dir: Path | None = None,
    patch: int | None = None,
    held_out_share: float | None = None,
    like: tuple[Schema, PriceList] | None = None,
) -> Dataset:
    """Read, split and price a table. A part that has no file of its own takes 15% of the rows.

    Args:
        source: A file, or the name of a data set such as `"heart"`.
        options: The target, and how to read the columns.
        costs: A price list, in place of the data set's own or of 1 for each feature.
        validation: A file of validation rows.
        test: A file of test rows.
        split_seed: Decides the split.
        data_dir: The folder that holds the files of named data sets.
        patch: Images are bought in squares with this many pixels a side.
        held_out_share: Pool all rows, a named set's own test rows too, and hold out this share for each part.
        like: A trained model's schema, by which to read the rows, and its prices.

    Returns:
        The schema, the prices and the three parts.

    Example:
        >>> load_dataset("digits").prices.total
        64.0
    """
    if split_seed < 0:
        raise InputError(f"--split-seed is {split_seed}. Give a whole number from 0 up.")
    known, flags = like and like[0], options
    if known and not is_named(source):
        given_options = {
            name: value for name, value in vars(options).items() if value != getattr(NO_FLAGS, name)
        }
        options = replace(known.options, **given_options)
        origin = Source(open_table(Path(source), options, known.names, categories=known.categories), options)
    else:
        origin = open_source(source, options, data_dir)
    if held_out_share is not None:
        pooled = Table.concatenate([chunk for each in origin.tables for chunk in chunks_of(each)])
        origin = replace(origin, table=pooled, validation=None, test=None)
    table, head = origin.table, next(chunks_of(origin.table))
    listed = listed_prices(costs) if costs else origin.prices
    if known and not is_named(source):
        options = replace(options, missing=roles.missing_rules(flags.missing, head) or options.missing)
    else:
        options = roles.resolve(origin.options, head)
    roles.warn_of_unused_codes(flags.missing, head, chunks_of(table))
    if not known:
        options = without_identifiers(table, options, [price.feature for price in listed])
    names = list(known.names) if known else roles.feature_names(options, head)
    ignored = roles.set_aside(options) + (roles.set_aside(known.options) if known else ())
    if costs:
        prices = priced(listed, costs, names, ignored)
    elif like:
        prices = like[1]
    else:
        prices = (
            PriceList.for_features(names, origin.prices, ignored) if origin.prices else PriceList.flat(names)
        )
    prices = in_patches(prices, patch, priced=bool(costs))
    given = {
        Part.VALIDATION: open_table(validation, options, names) if validation else origin.validation,
        Part.TEST: open_table(test, options, names) if test else origin.test,
    }
    held_out = [part for part, own in given.items() if own is None]
    ties = find_ties(chunks_of(table), options, options.drop)
    options = replace(options, header_rows=None)  # Later files would lose a row, unless they say so too.

    def schema_of(training: Table, classes: tuple[str, ...]) -> Schema:
        if known:
            return replace(known, options=options)
        features = find_features(training, names, options, origin.categories)
        if not options.is_regression:
            return Schema(features, classes, options)
        scale = find_scale(target := roles.target(training, options))
        return Schema(features, scale.names, options, scale, target.settled())

    if isinstance(table, Chunks):
        passes = split_chunks(table, ties, options, held_out, split_seed)
        training, classes, label_of = _survey(
            passes(), options, len(head.columns), known.classes if known else None
        )
        is_tied = bool(options.split_by or ties.grouped_by or ties.ordered_by)
        store, rows = _store_rows(passes(), schema := schema_of(training, classes), label_of, is_tied)
    else:
        target = roles.target(table, options)
        classes = (
            ()
            if options.is_regression
            else known.classes
            if known
            else find_classes(target, options.positive)
        )
        labels = (
            read_labels(target, classes, options.positive)
            if classes
            else strata(read_numbers(target, writing=known.target if known else None))
        )
        parts = split_table(
            table, ties, labels, options, held_out, split_seed, held_out_share or HELD_OUT_SHARE
        )
        Unlabelled().add(table, labels).warn(ONLY_FOR_POLICY)
        schema = schema_of(table.take(np.flatnonzero(parts == Part.TRAIN)), classes)
        whole = read_rows(table, schema, labelled=True, is_training=not known)
        store, rows = None, {part: whole.take(parts == part) for part in (Part.TRAIN, *held_out)}
    if empty := next((part.name.lower() for part in held_out if not len(rows[part])), None):
        grouped_by = options.split_by or next(iter(ties.grouped_by), None)
        units = f"groups in {grouped_by!r}" if grouped_by else "labelled rows of each class"
        raise InputError(
            f"{table.source} has too few {units} to set any aside for {empty}. "
            f"Add more, give a file with --{empty}, or choose another --split."
        )
    warn_if_gaps_predict_label(rows[Part.TRAIN], schema, table.source)
    rows |= {part: _labelled_rows(own, schema) for part, own in given.items() if own is not None}
    how = describe(ties, held_out, options.split_by)
    is_shuffled = Part.VALIDATION in held_out and ties.groups is None and ties.moments is None
    three = rows[Part.TRAIN], rows[Part.VALIDATION], rows[Part.TEST]
    return Dataset(schema, prices, *three, store, split=how, is_shuffled=is_shuffled)


def load_rows(
    source: str,
    schema: Schema,
    *,
    labelled: bool,
    options: TableOptions | None = None,
    data_dir: Path | None = None,
) -> Rows:
    """Every row of `source`, in order, read as the model's training rows were."""
    chunks = stream_rows(source, schema, labelled=labelled, options=options or NO_FLAGS, data_dir=data_dir)
    return Rows.concatenate(list(chunks))


def stream_rows(
    source: str, schema: Schema, *, labelled: bool, options: TableOptions, data_dir: Path | None
) -> Iterator[Rows]:
    """As `load_rows`, in chunks if the table is large."""
    return read_tables(open_tables(source, schema, options, data_dir, labelled), schema, labelled=labelled)


def load_test_rows(source: str, schema: Schema, options: TableOptions, data_dir: Path | None) -> Rows:
    """As `load_rows`, but only those that have a label and, of a large table, only a sample."""
    tables = open_tables(source, schema, options, data_dir, labelled=True)
    if is_named(source) and SPLIT_MARK not in source:
        warn(f"{source} stands for all its rows, those trained on too. Leave it out to use the test rows.")
    return Rows.concatenate([_labelled_rows(table, schema) for table in tables])


def open_tables(
    source: str, schema: Schema, flags: TableOptions, data_dir: Path | None, labelled: bool = False
) -> list[Table | Chunks]:
    """New rows for a trained model. Only those of the `flags` that describe a file's format are used."""
    if named := named_set(source, data_dir):
        return named.tables
    given = {
        name: getattr(flags, name) for name in ("names", "separator", "decimal", "encoding", "header_rows")
    }
    options = replace(schema.options, **{name: value for name, value in given.items() if value})
    return [open_table(Path(source), options, schema.names, labelled, not labelled, schema.categories)]


def read_tables(
    tables: Iterable[Table | Chunks], schema: Schema, *, labelled: bool, is_training: bool = False
) -> Iterator[Rows]:
    """The rows of each chunk, read while those before them are in use."""
    return prefetched(
        chain.from_iterable(
            map(
                RowReader(schema, labelled, warned={*schema.names} if is_training else set()), chunks_of(each)
            )
            for each in tables
        )
    )


def _survey(
    chunks: Pass, options: TableOptions, columns: int, classes: tuple[str, ...] | None
) -> tuple[Table, tuple[str, ...], dict[str, int]]:
    """The first pass over a large table: a sample of its training rows, its classes, and each value's label.

    The labels are settled here since a chunk alone cannot tell whether 'none' is a class or a gap.
    """
    training = Reservoir[Table](columns)
    counts: Counter[str] = Counter()
    for table, parts in prefetched(chunks):
        training.add(table, np.flatnonzero(parts == Part.TRAIN))
        if not options.is_regression:
            counts += roles.target(table, options).counts(with_gaps=True)
    if options.is_regression:
        return training.sample(), (), {}
    name = options.target or ""
    target = Column(
        Table.from_arrays(table.source, {name: np.array(list(counts), object)}),
        name,
        is_declared=name in options.categorical,
    )
    values = Counter({value: counts[value] for value in target.counts()})
    classes = classes or find_classes(target, options.positive, values)
    labels = zip(counts, read_labels(target, classes, options.positive).tolist(), strict=True)
    return training.sample(), classes, {value: label for value, label in labels if value in values}


def _store_rows(
    chunks: Pass, schema: Schema, label_of: dict[str, int], is_tied: bool
) -> tuple[Store, dict[Part, Rows]]:
    """The second pass: all training rows on disk, and a sample of each part."""
    options, features = schema.options, len(schema.features)
    samples = {part: Reservoir[Rows](features) for part in Part if part != Part.UNUSED}
    unlabelled, reader = (
        Unlabelled(),
        RowReader(schema, labelled=options.is_regression, grouped=True, warned={*schema.names}),
    )

    def training() -> Iterator[Rows]:
        for table, parts in prefetched(chunks):
            rows = replace(reader(table), groups=None)
            if not options.is_regression:
                indices = (target := roles.target(table, options)).indices(list(label_of))
                target.refuse(
                    indices == UNKNOWN, "was not there a moment ago. Train once the file is complete."
                )
                labels = np.array(list(label_of.values()), np.int32)
                rows = replace(rows, labels=np.where(indices == GAP, NO_LABEL, labels[indices]))
            unlabelled.add(table, rows.labels)
            fate = np.where(parts == Part.TRAIN, Part.TRAIN, Part.UNUSED) if is_tied else Part.TRAIN
            parts = np.where(rows.labels == NO_LABEL, fate, parts)
            for part, sample in samples.items():
                sample.add(rows, np.flatnonzero(parts == part), rows.labels)
            yield rows.take(parts == Part.TRAIN)

    store = Store.of(training(), len(schema.classes), features)
    unlabelled.warn(ONLY_FOR_POLICY)
    return store, {part: kept.sample() for part, kept in samples.items()}


def _labelled_rows(table: Table | Chunks, schema: Schema) -> Rows:
    """The rows that have a label or, of a large table, a sample of them."""
    kept = Reservoir[Rows](len(schema.features), len(table) if isinstance(table, Table) else None)
    unlabelled, reader = Unlabelled(), RowReader(schema, labelled=True)
    for chunk in prefetched(chunks_of(table)):
        rows = reader(chunk)
        unlabelled.add(chunk, rows.labels)
        kept.add(rows, np.flatnonzero(rows.labels != NO_LABEL), rows.labels)
    if not kept.offered:
        raise InputError(
            f"{table.source} has no labels to measure against. Fill in {schema.options.target!r}."
        )
    unlabelled.warn("which are left out")
    if len(rows := kept.sample()) < kept.offered:
        warn(f"{table.source} has {kept.offered:,} labelled rows. A random {len(rows):,} of them are used.")
    return rows


# A table that is read whole, and may have no target.


@dataclass(frozen=True, eq=False)
class Unsplit:
    """Its schema has classes only if the table has the target, with more than one value."""

    tables: Sequence[Table | Chunks]
    head: Table
    """The first of them or, if that is large, some of its rows."""
    base: Schema
    """Its classes, if it has any, hold for this table too."""
    is_fitted: bool = True
    """Whether the schema was found from this table."""

    @classmethod
    def open(cls, source: str, flags: TableOptions, data_dir: Path | None = None) -> Self:
        """A named set's own target, or a label that a format keeps apart, is read only if a flag asks."""
        origin = open_source(source, flags, data_dir, every_row=True)
        head, options = _sample(origin.table), replace(origin.options, task=None)
        if not (flags.target or flags.positive):
            label = options.target or (head.label if head.label in head.columns else None)
            if label and not options.target:
                remedy = f"To measure against it, add --target {label}."
                warn(f"{head.source}: {label!r} is left out, as a label. {remedy}")
            options = replace(options, target=None, positive=(), drop=(*options.drop, *filter(None, [label])))
        found = options.target if match([options.target or ""], head.columns) else None
        needs_target = bool(options.positive and not options.target)
        resolved = roles.resolve(replace(options, target=found), head, needs_target)
        options = replace(resolved, target=resolved.target or options.target, header_rows=None)
        roles.warn_of_unused_codes(flags.missing, head, chunks_of(origin.table))
        options = without_identifiers(origin.table, options)
        features = find_features(head, roles.feature_names(options, head), options, origin.categories)
        return cls(origin.tables, head, Schema(features, (), options))

    def alike(self, source: str, data_dir: Path | None = None) -> Self:
        """Another table, read as this one is."""
        tables = open_tables(source, self.base, NO_FLAGS, data_dir)
        # With no labels to look for, a large table need not be passed over for a sample.
        head = _sample(tables[0]) if self.base.options.target else next(chunks_of(tables[0]))
        return type(self)(tables, head, self.schema, False)

    @cached_property
    def schema(self) -> Schema:
        if not self.has_target:
            return replace(self.base, classes=())
        if self.base.classes:
            return self.base
        options = self.base.options
        target = roles.target(self.head.respelled([options.target or ""]), options)
        classes = find_classes(target, options.positive) if len(target.counts()) > 1 else ()
        return replace(self.base, classes=classes)

    @property
    def has_target(self) -> bool:
        return bool(self.base.options.target and match([self.base.options.target], self.head.columns))

    @cached_property
    def sample(self) -> Rows:
        """All rows, or a sample of a large table. A set's test rows are left out."""
        return read_rows(self.head, self.schema, labelled=bool(self.schema.classes), is_training=True)

    def chunks(self) -> Iterator[Rows]:
        return read_tables(
            self.tables, self.schema, labelled=bool(self.schema.classes), is_training=self.is_fitted
        )


def _sample(table: Table | Chunks) -> Table:
    if not isinstance(table, Chunks):
        return table
    kept = Reservoir[Table](len(next(chunks_of(table)).columns))
    for chunk in table:
        kept.add(chunk, np.arange(len(chunk)))
    return kept.sample()

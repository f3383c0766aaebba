"""Loading a file or a named data set: split and priced for training, or as new rows for a trained model."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from jaxtyping import Int

from ol_jax.data import large, roles
from ol_jax.data.chunk_split import splitter
from ol_jax.data.chunks import Chunks, chunks_of, prefetched
from ol_jax.data.dataset import Dataset
from ol_jax.data.features import find_features, read_rows
from ol_jax.data.labels import Unlabelled, find_classes, read_labels, read_numbers
from ol_jax.data.leaks import warn_if_gaps_predict_label
from ol_jax.data.prices import PriceList
from ol_jax.data.scale import fit_scale, strata
from ol_jax.data.schema import NO_LABEL, Rows, Schema, TableOptions
from ol_jax.data.split import Part, split
from ol_jax.data.table import Table
from ol_jax.datasets.named import is_named, named_set, open_source
from ol_jax.datasets.source import Source, open_table
from ol_jax.datasets.tfds import SPLIT_MARK
from ol_jax.errors import InputError, InputWarning
from ol_jax.io.price_files import read_prices

NO_FLAGS = TableOptions()


def load_dataset(
    source: str,
    options: TableOptions = NO_FLAGS,
    *,
    costs: Path | None = None,
    validation: Path | None = None,
    test: Path | None = None,
    split_seed: int = 0,
    data_dir: Path | None = None,
) -> Dataset:
    """Read, split and price `source`. A part that has no file of its own takes 15% of the rows."""
    origin = open_source(source, options, data_dir)
    table, head = origin.table, next(chunks_of(origin.table))
    options = roles.resolve(origin.options, head)
    names = roles.feature_names(options, head)
    prices = _prices(origin, options, names, costs)

    given = {
        Part.VALIDATION: open_table(validation, options, names) if validation else origin.validation,
        Part.TEST: open_table(test, options, names) if test else origin.test,
    }
    held_out = [part for part, own in given.items() if own is None]
    if split_seed < 0:
        raise InputError(f"--split-seed is {split_seed}. Give a whole number from 0 up.")

    def schema_of(training: Table, classes: tuple[str, ...]) -> Schema:
        features = find_features(training, names, options, origin.categories)
        if not options.is_regression:
            return Schema(features, classes, options)
        target = roles.column(training, options.target or "", options)
        scale = fit_scale(read_numbers(target), target.place)
        return Schema(features, scale.names, options, scale)

    store = None
    if isinstance(table, Chunks):
        passes = splitter(table, options, held_out, split_seed)
        found = large.survey(passes(), options, len(head.columns))
        schema = schema_of(found.training, found.classes)
        store, rows = large.spill(passes(), schema, found)
        _check_filled([part for part in held_out if not len(rows[part])], table.source, options)
    else:
        target = roles.column(table, options.target or "", options)
        classes = () if options.is_regression else find_classes(target, options.positive)
        labels = read_labels(target, classes, options.positive) if classes else strata(read_numbers(target))
        parts = _split(table, labels, options, held_out, split_seed)
        schema = schema_of(table.take(np.flatnonzero(parts == Part.TRAIN)), classes)
        whole = read_rows(table, schema, labelled=True)
        rows = {part: whole.take(parts == part) for part in (Part.TRAIN, *held_out)}
    warn_if_gaps_predict_label(rows[Part.TRAIN], schema, table.source)
    rows |= {part: _labelled_rows(own, schema) for part, own in given.items() if own is not None}
    return Dataset(schema, prices, rows[Part.TRAIN], rows[Part.VALIDATION], rows[Part.TEST], store)


def load_rows(
    source: str,
    schema: Schema,
    *,
    labelled: bool,
    options: TableOptions | None = None,
    data_dir: Path | None = None,
) -> Rows:
    """Every row of `source`, in order, read as the model's training rows were.

    Only the fields of `options` that describe a file's format are used.
    """
    return Rows.concatenate(
        list(stream_rows(source, schema, labelled=labelled, options=options, data_dir=data_dir))
    )


def stream_rows(
    source: str,
    schema: Schema,
    *,
    labelled: bool,
    options: TableOptions | None = None,
    data_dir: Path | None = None,
) -> Iterator[Rows]:
    """As `load_rows`, in chunks if the table is large. Each is read while the one before it is in use."""
    return read_tables(
        open_tables(source, schema, options or NO_FLAGS, data_dir, labelled), schema, labelled=labelled
    )


def read_tables(tables: Iterable[Table | Chunks], schema: Schema, *, labelled: bool) -> Iterator[Rows]:
    readers = (map(large.ChunkReader(schema, labelled=labelled), chunks_of(table)) for table in tables)
    return prefetched(chain.from_iterable(readers))


def load_test_rows(source: str, schema: Schema, options: TableOptions, data_dir: Path | None) -> Rows:
    """As `load_rows`, but only those that have a label and, of a large table, only a sample."""
    tables = open_tables(source, schema, options, data_dir, labelled=True)
    if is_named(source) and SPLIT_MARK not in source:
        warnings.warn(
            f"{source} stands for all its rows, those trained on too. Leave it out to use the test rows.",
            InputWarning,
            stacklevel=2,
        )
    return Rows.concatenate([_labelled_rows(table, schema) for table in tables])


def open_tables(
    source: str,
    schema: Schema,
    flags: TableOptions = NO_FLAGS,
    data_dir: Path | None = None,
    labelled: bool = False,
) -> list[Table | Chunks]:
    if named := named_set(source, data_dir):
        return named.tables
    stored = schema.options
    file_format = replace(
        stored,
        names=flags.names or stored.names,
        separator=flags.separator or stored.separator,
        decimal=flags.decimal or stored.decimal,
        encoding=flags.encoding or stored.encoding,
    )
    return [open_table(Path(source), file_format, schema.names, needs_target=labelled)]


def _prices(origin: Source, options: TableOptions, names: list[str], costs: Path | None) -> PriceList:
    if costs:
        return read_prices(costs, names, roles.set_aside(options))
    if origin.prices:
        return PriceList.for_features(names, origin.prices, roles.set_aside(options))
    return PriceList.flat(names)


def _split(
    table: Table, labels: Int[np.ndarray, " rows"], options: TableOptions, held_out: list[Part], seed: int
) -> Int[np.ndarray, " rows"]:
    if (labels == NO_LABEL).all():
        raise InputError(f"{table.source}: no row has a value of {options.target!r}. Check --target.")
    groups = np.arange(len(table))
    if options.split_by:
        column = roles.column(table, options.split_by, options)
        groups = column.indices(list(column.counts()))
        column.refuse(groups < 0, "names no group. --split-by needs a value in every row.")
    parts = split(labels, groups, held_out, seed)
    _check_filled([part for part in held_out if part not in parts], table.source, options)
    Unlabelled().add(table, labels).warn("which only help to learn what to buy")
    return parts


def _check_filled(empty: list[Part], source: str, options: TableOptions) -> None:
    if empty:
        name = empty[0].name.lower()
        units = f"groups in {options.split_by!r}" if options.split_by else "labelled rows of each class"
        raise InputError(
            f"{source} has too few {units} to set any aside for {name}. "
            f"Add more, or give a file with --{name}."
        )


def _labelled_rows(table: Table | Chunks, schema: Schema) -> Rows:
    if isinstance(table, Chunks):
        rows, count = large.labelled_sample(table, schema)
        if count > len(rows):
            message = f"{table.source} has {count:,} labelled rows. A random {len(rows):,} of them are used."
            warnings.warn(message, InputWarning, stacklevel=3)
    else:
        rows = read_rows(table, schema, labelled=True)
        if (rows.labels != NO_LABEL).any():
            Unlabelled().add(table, rows.labels).warn("which are left out")
        rows = rows.take(rows.labels != NO_LABEL)
    if not len(rows):
        raise InputError(
            f"{table.source} has no labels to measure against. Fill in {schema.options.target!r}."
        )
    return rows

"""The two passes over a streamed table: a survey of what it holds, then the reading of its rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Int32

from ol_jax.data import roles
from ol_jax.data.cells import GAP, UNKNOWN, Column
from ol_jax.data.chunk_split import Pass
from ol_jax.data.chunks import joined, prefetched
from ol_jax.data.features import read_rows
from ol_jax.data.labels import Unlabelled, find_classes, read_labels
from ol_jax.data.samples import Sample
from ol_jax.data.schema import NO_LABEL, Rows, Schema, TableOptions
from ol_jax.data.split import Part
from ol_jax.data.store import Store
from ol_jax.data.table import Table


@dataclass(frozen=True)
class Survey:
    training: Table
    """A sample of the training rows."""
    classes: tuple[str, ...]
    labels: dict[str, int]
    """For each value of the target. A chunk alone cannot tell whether 'none' is a class or a gap."""

    def read_labels(self, target: Column) -> Int32[np.ndarray, " rows"]:
        indices = target.indices(list(self.labels))
        target.refuse(indices == UNKNOWN, "was not there a moment ago. Train once the file is complete.")
        labels = np.array(list(self.labels.values()), np.int32)
        return np.where(indices == GAP, NO_LABEL, labels[indices])


def survey(chunks: Pass, options: TableOptions, columns: int) -> Survey:
    name, sample = options.target or "", Sample(columns, joined)
    counts: Counter[str] = Counter()
    for table, parts in prefetched(chunks):
        sample.add(table, np.flatnonzero(parts == Part.TRAIN))
        if not options.is_regression:
            codes, levels = roles.column(table, name, options).distinct()
            for level, count in zip(levels, np.bincount(codes).tolist(), strict=True):
                counts[level] += count
    training = sample.taken()
    if options.is_regression:
        return Survey(training, (), {})
    target = Column(Table.from_arrays(training.source, {name: np.array(list(counts), object)}), name)
    values = Counter({value: counts[value] for value in target.counts()})
    classes = find_classes(target, options.positive, values)
    labels = zip(counts, read_labels(target, classes, options.positive).tolist(), strict=True)
    return Survey(training, classes, {value: label for value, label in labels if value in values})


def spill(chunks: Pass, schema: Schema, found: Survey) -> tuple[Store, dict[Part, Rows]]:
    """All training rows on disk, and a sample of each part."""
    options, features = schema.options, len(schema.features)
    samples = {part: Sample(features, Rows.concatenate) for part in Part if part != Part.UNUSED}
    unlabelled, reader = Unlabelled(), ChunkReader(schema, labelled=bool(schema.scale))

    def training() -> Iterator[Rows]:
        for table, parts in prefetched(chunks):
            rows = replace(reader(table), groups=None)
            if not schema.scale:
                target = roles.column(table, options.target or "", options)
                rows = replace(rows, labels=found.read_labels(target))
            unlabelled.add(table, labels := rows.labels)
            fate = np.where(parts == Part.TRAIN, Part.TRAIN, Part.UNUSED) if options.split_by else Part.TRAIN
            parts = np.where(labels == NO_LABEL, fate, parts)
            for part, sample in samples.items():
                sample.add(rows, np.flatnonzero(parts == part), labels)
            yield rows.take(parts == Part.TRAIN)

    store = Store.of(training(), len(schema.classes), features)
    unlabelled.warn("which only help to learn what to buy")
    return store, {part: sample.taken() for part, sample in samples.items()}


def labelled_sample(chunks: Iterable[Table], schema: Schema) -> tuple[Rows, int]:
    """A sample of the rows that have a label, and how many those are."""
    sample = Sample(len(schema.features), Rows.concatenate)
    unlabelled, reader = Unlabelled(), ChunkReader(schema, labelled=True)
    for table in prefetched(iter(chunks)):
        rows = reader(table)
        unlabelled.add(table, rows.labels)
        sample.add(rows, np.flatnonzero(rows.labels != NO_LABEL), rows.labels)
    if sample.offered:
        unlabelled.warn("which are left out")
    return sample.taken(), sample.offered


class ChunkReader:
    """Reads the chunks of one table in turn, so that ids count on and no warning is repeated."""

    def __init__(self, schema: Schema, *, labelled: bool) -> None:
        self._schema, self._labelled, self._first = schema, labelled, 1
        self._warned: set[str] = set()

    def __call__(self, table: Table) -> Rows:
        rows = read_rows(table, self._schema, labelled=self._labelled, first=self._first, warned=self._warned)
        self._first += len(rows)
        return rows

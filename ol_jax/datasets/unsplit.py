"""A table that is read whole, and may have no target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from ol_jax.data import roles
from ol_jax.data.chunks import Chunks, Reservoir, chunks_of
from ol_jax.data.features import find_features, read_rows
from ol_jax.data.identifiers import without_identifiers
from ol_jax.data.labels import find_classes
from ol_jax.data.names import match
from ol_jax.data.schema import Rows, Schema, TableOptions
from ol_jax.data.table import Table
from ol_jax.datasets.loading import NO_FLAGS, open_tables, read_tables
from ol_jax.datasets.named import open_source
from ol_jax.errors import warn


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

"""A table of a stream's rows. Its cells are read only once there is a schema to read them by."""

import warnings
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow.compute as pc
from jaxtyping import Bool

from ol_jax.data import roles
from ol_jax.data.cells import GAP, Column, level
from ol_jax.data.features import read_cells
from ol_jax.data.names import loose
from ol_jax.data.schema import UNSEEN, Schema
from ol_jax.data.spelling import BLANKS, GAPS
from ol_jax.data.table import Table
from ol_jax.errors import InputError, InputWarning
from ol_jax.inference.model import Cells
from ol_jax.online.stream.terms import StreamConfig


class StreamRows:
    """`ids` are empty where a row has none, and `labels` None."""

    def __init__(
        self, terms: StreamConfig, table: Table, ids: Sequence[str], labels: Sequence[str | None]
    ) -> None:
        self.ids, self.labels, self._terms = ids, labels, terms
        self._table = table.respelled(terms.names)
        if absent := [name for name in terms.names if name not in self._table.columns]:
            raise table.lacks(absent[0], "a feature of the stream")
        self._schema: Schema | None = None
        self._cells, self._first = np.empty((0, len(terms.names)), np.float32), 0

    @classmethod
    def of_file(cls, terms: StreamConfig, table: Table) -> "StreamRows":
        """With the ids and labels in columns of the table. The target may be absent."""
        options = terms.options
        table = table.respelled([*terms.names, *roles.set_aside(options)])
        ids = [""] * len(table)
        if options.id:
            ids = Column(table, table.find(options.id, "named by --id")).text().to_pylist()
        if options.target not in table.columns:
            return cls(terms, table, ids, [None] * len(table))
        target = roles.column(table, options.target, options)
        if options.is_regression:
            return cls(terms, table, ids, number_labels(target))
        gaps, positive = {*map(level, target.missing)}, {loose(level(value)) for value in options.positive}

        def label(text: str) -> str | None:
            value = level(text, table.decimal)
            if value in gaps or value.lower() in (BLANKS if target.is_declared else GAPS):
                return None
            return terms.classes[loose(value) in positive] if positive else value

        return cls(terms, table, ids, [*map(label, target.text().to_pylist())])

    @cached_property
    def is_blank(self) -> Bool[np.ndarray, " rows"]:
        """Whether a row has nothing written under any feature, which makes it a label on its own."""
        return np.all([pc.equal(column.text(), "").to_numpy(False) for column in self._columns], axis=0)

    def cells(self, schema: Schema | None, row: int, most: int) -> Cells:
        """Those of `row` and a few more. With no schema, only whether each is a gap."""
        if schema is None:
            return self._gaps[row : row + most]
        if not self._first <= row < self._first + len(self._cells):
            self._schema, self._first = schema, row
            self._cells = self._read(schema, row, len(self._table))
        return self._cells[row - self._first :][:most]

    def check(self, schema: Schema | None) -> None:
        """Raise now for any row that `cells` would raise for later."""
        row = 0
        while row < len(self._table):
            row += len(self.cells(schema, row, len(self._table)))

    def text(self, row: int, features: Sequence[int]) -> dict[int, float | str | None]:
        return {feature: self._text[feature][row] for feature in features}

    def unseen(self, row: int, features: Sequence[int]) -> list[int]:
        assert self._schema is not None
        cells, described = self._cells[row - self._first], self._schema.features

        def is_lost(at: int) -> bool:
            if described[at].unread:
                return bool(np.isnan(cells[at]) and not np.isnan(self._gaps[row, at]))
            return described[at].categories is not None and cells[at] == UNSEEN

        return [*filter(is_lost, features)]

    def tell_unseen(self, row: int, feature: int) -> str:
        assert self._schema is not None
        problem = "is new. It, and any more, are read as one unseen category."
        if self._schema.features[feature].unread:
            problem = (
                "is read as a gap, as is all text in a column that the warm-up never bought. Raise --warm-up."
            )
        return str(
            self._table.fault(row, self._terms.names[feature], f"{self._text[feature][row]!r} {problem}")
        )

    def _read(self, schema: Schema, start: int, stop: int) -> Cells:
        """As many rows as can be read. The first one's fault is raised."""
        table = self._table.part(start, stop)
        try:
            with warnings.catch_warnings(action="ignore", category=InputWarning):
                columns = (
                    (roles.column(table, each.name, self._terms.options), each) for each in schema.features
                )
                return np.stack([read_cells(*pair) for pair in columns], axis=1)
        except InputError:
            if stop - start == 1:
                raise
        return self._read(schema, start, (start + stop) // 2)

    @cached_property
    def _columns(self) -> list[Column]:
        return [roles.column(self._table, name, self._terms.options) for name in self._terms.names]

    @cached_property
    def _text(self) -> list[list[str]]:
        return [column.text().to_pylist() for column in self._columns]

    @cached_property
    def _gaps(self) -> Cells:
        levels = ([*column.counts()] if column.is_declared else [] for column in self._columns)
        gaps = np.stack(
            [column.indices(own) == GAP for column, own in zip(self._columns, levels, strict=True)], axis=1
        )
        return np.where(gaps, np.nan, 0).astype(np.float32)


def number_labels(target: Column) -> list[str | None]:
    """A stream keeps every label as text."""
    values = target.doubles(None if target.is_numeric() else target.time())
    return [None if np.isnan(value) else repr(value) for value in values.tolist()]

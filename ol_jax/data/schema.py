"""What a model knows of its table, and the table's rows as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Bool, Float, Float32, Int, Int32, Shaped
from pydantic import ConfigDict, with_config

from ol_jax.core.task import NO_LABEL as NO_LABEL
from ol_jax.data.names import match
from ol_jax.data.scale import Scale
from ol_jax.data.spelling import Time, Writing, written
from ol_jax.errors import InputError

UNSEEN = -1
"""The cell of a category that the training rows did not have, or had too seldom to be kept."""


@dataclass(frozen=True)
class Feature:
    """One column that can be bought: a number, or one of `categories`."""

    name: str
    categories: tuple[str, ...] | None = None
    time: Time | None = None
    """Dates and durations are numbers of seconds."""
    origin: int = 0
    """Is taken off each value, so that large ones that lie close together stay apart in float32."""
    unread: bool = False
    """A stream never bought it, so its type is unknown, and whatever is not a number is a gap."""
    writing: Writing = field(default=Writing(), compare=False, repr=False)
    """How its numbers were written in training, by which all later text is read. The cells mean the same."""

    def spelled(self, cell: np.float32) -> float | str | None:
        """The value that reads as this cell. A gap, and a category that is `UNSEEN`, give None."""
        if np.isnan(cell) or (self.categories is not None and cell == UNSEEN):
            return None
        if self.categories is not None:
            return self.categories[int(cell)]
        if self.time:
            return written(self.origin + float(cell), self.time)
        if self.writing.unit == "%":
            return f"{(self.origin + Decimal(str(cell))) * 100:.10f}".rstrip("0").rstrip(".") + "%"
        if self.origin:  # As text, it keeps digits that a float would lose.
            return f"{(self.origin + Decimal(str(cell))).normalize():f}"
        return float(str(cell))  # By way of text, so that 0.1 does not come back as 0.10000000149.


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class TableOptions:
    """How to read a raw table. Each field is the command-line flag of the same name."""

    target: str | None = None
    names: tuple[str, ...] = ()
    """The columns of a file that has no header."""
    drop: tuple[str, ...] = ()
    id: str | None = None
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """Codes that stand for a gap, each as `COL=VALUE`."""
    positive: tuple[str, ...] = ()
    """The target values that make the positive class of a two-class problem."""
    split_by: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    task: Literal["classification", "regression"] | None = None
    by: tuple[str, ...] = ()
    """The columns whose subgroups are scored."""
    split: str | None = None
    """`random`, `id`, `time`, `time=COL` or `id,time`. By default the table tells."""
    as_feature: tuple[str, ...] = ()
    """Columns that are features, although they look like row numbers or identifiers."""
    header_rows: int | None = None

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"


@dataclass(frozen=True)
class Schema:
    """All that is needed to read new rows as the training rows were read."""

    features: tuple[Feature, ...]
    classes: tuple[str, ...]
    options: TableOptions
    scale: Scale | None = None
    """In regression, the ranges that `classes` name."""
    target: Writing | None = field(default=None, compare=False)
    """In regression, how the target was written in training."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @property
    def is_category(self) -> Bool[np.ndarray, " features"]:
        return np.array([feature.categories is not None for feature in self.features])

    @property
    def categories(self) -> frozenset[str]:
        """Of all features together."""
        return frozenset(value for feature in self.features for value in feature.categories or ())

    @property
    def by_others(self) -> list[str]:
        """The columns of `--by` that are not features."""
        features = match(self.options.by, self.names)
        return [name for name in self.options.by if name not in features]

    def index_of(self, label: str) -> int:
        """Of a class or, for the text of a number, of its range."""
        return (
            int(self.scale.labels(np.array([float(label)]))[0]) if self.scale else self.classes.index(label)
        )

    def require_classes(self, by: str, remedy: str = "Leave it out.") -> None:
        if self.scale:
            raise InputError(f"{by} needs classes, and this model predicts a number. {remedy}")


@dataclass(frozen=True)
class Rows:
    """Samples, with their features in the schema's order."""

    cells: Float32[np.ndarray, "rows features"]
    """A number, the index of a category or `UNSEEN`; NaN for a gap."""
    labels: Int32[np.ndarray, " rows"]
    """The index of a class, or `NO_LABEL`."""
    ids: Shaped[np.ndarray, " rows"]
    """Text: the id column, or else the row's number among the data rows of its file, from 1."""
    groups: Shaped[np.ndarray, " rows"] | None = None
    """Text: the column of `--split-by`, such as a query, where the table has it."""
    values: Float[np.ndarray, " rows"] | None = None
    """In regression, the target itself, whose range the label gives; NaN for a gap. See `Scale.origin`."""
    subgroups: Shaped[np.ndarray, "rows columns"] | None = None
    """Text: the columns of `Schema.by_others`."""

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, index: np.ndarray | slice | list[int]) -> Self:
        fields: list[Any] = [None if own is None else own[index] for own in vars(self).values()]
        return type(self)(*fields)

    def class_sizes(self, classes: int) -> Int[np.ndarray, " classes"]:
        return np.bincount(self.labels[self.labels != NO_LABEL], minlength=classes)

    def sample(self, most: int) -> Self:
        """All the rows or, if there are more than `most`, that many: always the same ones, in order."""
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self))[:most]))

    @property
    def past(self) -> Float32[np.ndarray, "rows features"]:
        """The cells of enough training rows to tell what is usual."""
        return self.sample(5000).cells

    def sample_groups(self, most: int) -> Self:
        """As `sample`, but about `most` rows in whole groups."""
        if self.groups is None:
            return self.sample(most)
        names, sizes = np.unique(self.groups, return_counts=True)
        order = np.random.default_rng(0).permutation(len(names))
        return self.take(np.isin(self.groups, names[order[np.cumsum(sizes[order]) - sizes[order] < most]]))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """A field that some of the `parts` lack is left out."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        fields: list[Any] = [
            None if any(own is None for own in each) else np.concatenate(each) for each in columns
        ]
        return cls(*fields)

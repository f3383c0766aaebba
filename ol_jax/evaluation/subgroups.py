"""Score, recall and cost for each subgroup of the rows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ol_jax.data import roles
from ol_jax.data.cells import Column
from ol_jax.data.features import find_feature, read_cells
from ol_jax.data.levels import Levels, levels_of
from ol_jax.data.names import did_you_mean, match
from ol_jax.data.schema import Rows, Schema
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.evaluation import curves, metrics
from ol_jax.evaluation.comparison import Comparison
from ol_jax.evaluation.metrics import Estimate
from ol_jax.inference.trace import Trace


@dataclass(frozen=True)
class Subgroup:
    column: str
    level: str
    rows: int
    score: Estimate | None
    """The headline, unless these rows cannot give it."""
    recall: Estimate | None
    """Of the rarest class, if these rows have any of it."""
    cost: Estimate


def grouped(schema: Schema, rows: Rows, names: Sequence[str]) -> dict[str, Levels]:
    """By features, or by other columns that were kept with the rows."""
    others = {} if rows.subgroups is None else dict(zip(schema.by_others, rows.subgroups.T, strict=True))
    if schema.options.split_by and rows.groups is not None:
        others.setdefault(schema.options.split_by, rows.groups)
    spelling, levels = match(names, [*schema.names, *others]), {}
    for name in names:
        if name not in spelling:
            hint = did_you_mean(name, schema.names) or " Give the table as DATA, or name it when training."
            raise InputError(f"These rows have no column {name!r} (named by --by).{hint}")
        if (own := spelling[name]) in others:
            table = Table.from_arrays("The rows", {own: others[own].astype(object)})
            levels[own] = levels_in(roles.column(table, own, schema.options))
        else:
            levels[own] = levels_of(schema.features[at := schema.names.index(own)], rows.cells[:, at])
    return levels


def levels_in(column: Column) -> Levels:
    with warnings.catch_warnings(action="ignore"):  # They are about columns to learn from.
        feature = find_feature(column, column.name in column.table.categorical)
        return levels_of(feature, read_cells(column, feature))


def subgroups(comparison: Comparison, trace: Trace, by: Mapping[str, Levels]) -> tuple[Subgroup, ...]:
    model, rows = comparison.model, comparison.rows

    def one(column: str, level: str, own: np.ndarray) -> Subgroup:
        labels, part = rows.labels[own], trace.take(own)
        is_right, cost = part.prediction == labels, metrics.mean_of(part.cost)
        score: Estimate | None
        if model.schema.scale:
            members = rows.take(own)
            truth, errors = np.float64(members.values), model.errors(part, members)
            score = curves.share_of_variance((truth - truth.mean()) ** 2 - errors, members)
        elif comparison.by_auroc:
            score = metrics.auroc_estimate(part, labels)
        else:
            score = (
                metrics.balanced_accuracy(is_right, labels)
                if comparison.balanced
                else metrics.proportion(is_right)
            )
        hits = is_right[labels == comparison.outcome]
        recall = metrics.proportion(hits) if len(hits) and not model.schema.scale else None
        return Subgroup(column, level, len(labels), score, recall, cost.within(0, np.inf))

    return tuple(
        one(column, name, places == place)
        for column, (places, names) in by.items()
        for place, name in enumerate(names)
    )

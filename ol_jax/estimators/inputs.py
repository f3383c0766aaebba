"""From what `fit` is given to a data set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Float, Int
from scipy.sparse import issparse
from sklearn.utils.validation import check_array

from ol_jax.data import roles
from ol_jax.data.dataset import Dataset
from ol_jax.data.features import find_features, plain_cells, read_rows
from ol_jax.data.labels import find_scale, read_numbers, warn_if_gaps_predict_label
from ol_jax.data.prices import PriceList
from ol_jax.data.roles import without_identifiers
from ol_jax.data.scale import strata
from ol_jax.data.schema import NO_LABEL, Rows, Schema, TableOptions
from ol_jax.data.split import HELD_OUT_SHARE, Part, describe, split_rows
from ol_jax.data.table import Table, check_shape, is_readable
from ol_jax.data.ties import find_ties, joined
from ol_jax.errors import InputError, warn
from ol_jax.io.frames import Frame, as_table, column_of, frame_of, unmasked
from ol_jax.io.labels import (
    Labels,
    class_names,
    classes_in,
    declares_classes,
    label_column,
    number_column,
    read_labels,
)

# `sample_weight` as copies of rows, which every method can learn from. A row's copies are one group.

Weights = Float[np.ndarray, " rows"]
Index = Int[np.ndarray, " taken"]

MAX_COPIES, USUAL_COPIES = 10, 3
"""Whole weights are exact counts up to the first mean. Any others are scaled to the second."""
MIN_ORIGINALS = 1 / HELD_OUT_SHARE
"""With fewer, none could be held out."""


def checked_weights(sample_weight: Any, rows: int) -> Weights:
    given = 1.0 if sample_weight is None else sample_weight
    try:
        weights = np.full(rows, given, float) if np.isscalar(given) else column_of(given).astype(float)
    except (TypeError, ValueError):
        raise InputError("sample_weight holds things that are not numbers. Give one for each row.") from None
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has the shape {weights.shape}. Give one for each of {rows:,} rows.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample_weight has a gap, or a negative or infinite weight. Give numbers from 0 up.")
    if not weights.any():
        raise InputError("Every sample weight is zero. Give some rows a weight.")
    return weights


def drawn_rows(table: Table, y: np.ndarray | None, weights: Weights, seed: int, merge: bool = True) -> Index:
    """Each row as often as its weight says, and at least one row of each label.

    With `merge`, rows that were copied beforehand count as one row with their weights added. Otherwise the
    copies of a training row would be held out to validate on.
    """
    rows = np.flatnonzero(weights)
    labels = np.zeros(len(rows), int) if y is None else pd.factorize(y[rows])[0]
    weights, table = weights[rows], table if len(rows) == len(table) else table.take(rows)
    if merge and (originals := _originals(table, labels, np.ptp(weights) > 0)) is not None:
        firsts = np.unique(originals, return_index=True)[1]
        rows, labels, weights = rows[firsts], labels[firsts], np.bincount(originals, weights)
    if not np.ptp(weights):
        return rows
    if (weights % 1).any() or weights.mean() > MAX_COPIES:
        weights = weights * USUAL_COPIES / weights.mean()
    # Systematic resampling: each count is its weight, rounded up or down.
    counts = np.diff(np.floor(np.cumsum(weights) + np.random.default_rng(seed).random()), prepend=0).astype(
        int
    )
    lost = ~np.isin(labels, labels[counts > 0])
    if len(np.unique(labels)) < len(labels) / 2:  # Numbers to predict are no classes.
        counts[np.flatnonzero(lost)[np.unique(labels[lost], return_index=True)[1]]] = 1
    return np.repeat(rows, counts)


def _originals(table: Table, labels: Index, even_if_none: bool) -> Index | None:
    """For each row, the number of its original. The order of the rows does not change these.

    Rows of codes and counts are often equal by chance. They are taken for copies only if a column of
    measurements tells all other rows apart.
    """
    measured = (cells for cells in table.columns.values() if pa.types.is_floating(cells.type))
    if (finest := max(measured, key=lambda cells: len(cells.unique()), default=None)) is None:
        return None
    _, firsts, originals = np.unique(finest.to_numpy(False), return_index=True, return_inverse=True)
    if len(firsts) < MIN_ORIGINALS or (len(firsts) == len(table) and not even_if_none):
        return None
    twins = firsts[originals]
    are_alike = (cells.equals(cells.take(twins)) for cells in table.columns.values() if is_readable(cells))
    return originals if np.array_equal(labels, labels[twins]) and all(are_alike) else None


# Tables, labels and groups as rows.

FEW_ROWS = 200


def checked(X: Any) -> Frame | np.ndarray:
    """A data frame, or else an array of rows or of images, checked by scikit-learn."""
    if (frame := frame_of(X)) is not None:
        return frame
    if issparse(X):
        check_shape("X", X.shape[0], X.shape[-1])
        X = X.toarray()
    if isinstance(X, list | tuple) and np.array(X[:1]).dtype.kind in "USO":
        X = np.array(X, object)  # Or numbers and gaps beside text would become text.
    array = check_array(
        unmasked(X) if np.ma.isMA(X) else X, dtype=None, ensure_all_finite=False, allow_nd=True
    )
    if array.ndim > 4:
        raise InputError(
            f"X has {array.ndim} dimensions. Images have the shape (n, height, width[, channels])."
        )
    return array


def table_options(table: Table, y: Any, categorical: Sequence[str], regression: bool = False) -> TableOptions:
    """The target's name lets the commands read files for a saved model."""
    target = str(getattr(y, "name", None) or "y")
    while target in table.columns:
        target += "_"
    categories = tuple(dict.fromkeys([*categorical, *table.categorical]))
    return TableOptions(target=target, categorical=categories, task="regression" if regression else None)


def rows_of(table: Table, schema: Schema, y: Any = None, is_training: bool = False) -> Rows:
    rows = read_rows(table, schema, labelled=False, is_training=is_training)
    if y is None:
        return rows
    column = label_column(y, len(rows))
    if not schema.scale:
        return replace(rows, labels=read_labels(column, schema.classes))
    values = read_numbers(number_column(column), schema.scale, schema.target)
    return replace(rows, labels=schema.scale.labels(values), values=values)


def new_rows(X: Frame | np.ndarray, names: Sequence[str], schema: Schema) -> Rows:
    """As `rows_of` its table. Making one takes far longer than a few rows of plain values take to predict."""
    is_few = isinstance(X, pd.DataFrame | np.ndarray) and X.ndim == 2 and 0 < len(X) <= FEW_ROWS
    if not (is_few and len({*names}) == len(names) == X.shape[1] and {*names} >= {*schema.names}):
        return rows_of(as_table(X, names), schema)
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, copy=False)
    columns = dict(zip(names, frame.to_numpy(object).T.tolist(), strict=True))
    plain = [plain_cells(schema, place, columns[name]) for place, name in enumerate(schema.names)]
    cells = np.array([own or [0.0] * len(X) for own in plain], np.float32).T.copy()
    others = [place for place, own in enumerate(plain) if own is None]
    done = {name for name, own in zip(schema.names, plain, strict=True) if own}
    places = [place for place, name in enumerate(names) if name not in done]
    if not others and not (schema.options.id and places):
        return Rows(cells, np.full(len(X), NO_LABEL, np.int32), np.arange(1, len(X) + 1).astype(str))
    table = as_table(frame.iloc[:, places], [names[place] for place in places])
    rows = rows_of(table, replace(schema, features=tuple(schema.features[place] for place in others)))
    cells[:, others] = rows.cells
    return replace(rows, cells=cells)


def dataset_of(
    table: Table,
    y: Any,
    options: TableOptions,
    prices: PriceList,
    seed: int,
    groups: Any = None,
    validation: tuple[Table, Any] | None = None,
    sample_weight: Any = None,
    known: Schema | None = None,
) -> tuple[Dataset, np.ndarray]:
    """With no test rows, and the classes in their own type. 15% is held out, or else `validation`.

    The rows are read by the `known` schema of a trained model, or else by one that is found from them.
    """
    is_declared, y, scale, writing = declares_classes(y), label_column(y, len(table)), None, None
    if not known:
        options = without_identifiers(table, options)
        names = roles.feature_names(options, table)
        prices = PriceList.for_features(names, prices.listed, options.drop) if options.drop else prices
    drawn = drawn_rows(table, y, checked_weights(sample_weight, len(y)), seed, merge=groups is None)
    originals, copies = pd.factorize(drawn)
    units = originals if groups is None else _group_numbers(groups, len(y))[drawn]
    ties = find_ties([table], options, (known.options if known else options).drop)
    ties = replace(
        ties,
        groups=units if ties.groups is None else joined([units, ties.groups[drawn]]),
        grouped_by=ties.grouped_by + ("groups",) * (groups is not None),
        moments=None if ties.moments is None else ties.moments[drawn],
    )
    if options.is_regression:
        labels = strata(read_numbers(number_column(y[drawn])))
    else:
        classes = np.array(known.classes, object) if known else classes_in(y[drawn], is_declared)
        labels = read_labels(y[drawn], class_names(classes))
    held_out = [Part.VALIDATION] if validation is None else []
    parts = split_rows(ties, labels, held_out, seed)
    if options.is_regression:
        target = number_column(y[drawn[parts == Part.TRAIN]])
        scale, writing = (known and known.scale) or find_scale(target), target.settled()
        classes = np.array(scale.names, object)
    training = pd.unique(drawn[parts == Part.TRAIN])
    schema = known or Schema(
        find_features(table.take(training), names, options), class_names(classes), options, scale, writing
    )
    is_whole = np.array_equal(drawn, np.arange(len(table)))
    rows = rows_of(table if is_whole else table.take(copies), schema, y[copies], not known)
    rows = rows if is_whole else replace(rows, ids=(copies + 1).astype(str)).take(originals)
    train, judge = rows.take(parts == Part.TRAIN), rows.take(parts == Part.VALIDATION)
    warn_if_gaps_predict_label(train, schema, "X")
    if validation is not None:
        judge = rows_of(validation[0], schema, validation[1])
    if not (judge.labels != NO_LABEL).any():
        warn("No labelled row could be held out, so the training rows serve to validate too.")
        judge = train
    is_plain = ties.moments is None and len(np.unique(np.asarray(ties.groups))) == len(drawn)
    is_shuffled = is_plain and validation is None and judge is not train
    judge, how = judge.take(judge.labels != NO_LABEL), describe(ties, held_out)
    return Dataset(schema, prices, train, judge, rows.take([]), split=how, is_shuffled=is_shuffled), classes


def _group_numbers(groups: Any, rows: int) -> Labels:
    numbers = pd.factorize(column_of(groups).ravel())[0]
    if len(numbers) != rows or (numbers < 0).any():
        raise InputError(f"groups needs a value for each of the {rows:,} rows.")
    return numbers

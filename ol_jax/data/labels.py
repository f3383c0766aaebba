"""From the target column to classes and labels, and a check that gaps do not give them away."""

from collections import Counter
from dataclasses import replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int, Int32

from ol_jax.data.cells import GAP, UNKNOWN, Column, in_order, leave_out, level
from ol_jax.data.names import listing, lookalikes, loose, match
from ol_jax.data.scale import Scale, fit_scale
from ol_jax.data.schema import NO_LABEL, Rows, Schema
from ol_jax.data.spelling import Time, Writing
from ol_jax.data.table import Table
from ol_jax.errors import InputError, either, warn

# From the target column to classes and labels. No other module looks at the target's values.

MAX_CLASSES = 1000
MANY_NUMBERS = 20
NOT_CLASSES = (
    "look like measurements or identifiers, not classes. To predict a number, add --task regression. "
    "Or else group them into classes, or check --target."
)


def find_classes(
    target: Column, positive: tuple[str, ...], counts: Counter[str] | None = None
) -> tuple[str, ...]:
    """With the `counts` of its levels, `target` need hold each only once."""
    counts = target.counts() if counts is None else counts
    place = target.place
    values = in_order(counts)
    if len(values) < 2:
        found = f"every label is {values[0]!r}" if values else "no row has a label"
        raise InputError(f"{place}: {found}. Learning needs at least two classes; check --target.")
    if positive:
        return _two_classes(values, positive, place)
    if _looks_continuous(counts, target.is_numeric()):
        found = f"{len(values):,} different values in {counts.total():,} rows ({listing(values, 4)})"
        raise InputError(f"{place}: {found} {NOT_CLASSES}")
    if len(values) > MANY_NUMBERS and target.is_numeric():
        warn(
            f"{place}: its {len(values):,} numbers are taken as classes. For a number, add --task regression."
        )
    warn_of_lookalikes(values, place)
    return values


def warn_of_lookalikes(classes: tuple[str, ...], place: str) -> None:
    if alike := lookalikes(classes):
        warn(f"{place}: {listing(alike)} are taken as different classes. Spell them alike if they are not.")


def read_labels(
    target: Column, classes: tuple[str, ...], positive: tuple[str, ...]
) -> Int32[np.ndarray, " rows"]:
    if positive:
        indices = target.indices([*map(level, positive)])
        is_gap = target.indices(list(target.counts())) == GAP
        return np.where(is_gap, NO_LABEL, indices >= 0).astype(np.int32)
    indices = target.indices(classes)
    target.refuse(
        indices == UNKNOWN, f"is not a class of the training rows ({listing(classes)}). Correct or remove it."
    )
    return np.where(indices == GAP, NO_LABEL, indices).astype(np.int32)


def find_scale(target: Column) -> Scale:
    """`target` holds the training rows only."""
    time = _time_of(target)
    origin = target.origin(time)
    values = target.doubles(time) if origin else target.numbers(time)
    return replace(fit_scale(values, target.place), origin=origin, time=time)


def read_numbers(
    target: Column, scale: Scale | None = None, writing: Writing | None = None
) -> Float[np.ndarray, " rows"]:
    """As the `scale` takes them or, before there is one, as the column's own would."""
    target = replace(target, writing=writing)
    time = scale.time if scale else _time_of(target)
    origin = scale.origin if scale else target.origin(time)
    return target.doubles(time) if origin else target.numbers(time)


def _time_of(target: Column) -> Time | None:
    if target.is_numeric():
        return None
    if time := target.time():
        return time
    if target.has_units():
        return None
    raise InputError(
        f"{target.place} holds text ({listing(target.counts(), 4)}), and regression needs numbers. "
        + either("Check --target, or leave out --task.", "For classes, use OpportunisticClassifier.")
    )


class Unlabelled:
    """Counts the rows of a table that have no label, chunk by chunk."""

    def __init__(self) -> None:
        self._count, self._source, self._first = 0, "", ""

    def add(self, table: Table, labels: Int32[np.ndarray, " rows"]) -> Self:
        if len(rows := np.flatnonzero(labels == NO_LABEL)) and not self._count:
            self._source, self._first = table.source, table.place(rows[0])
        self._count += len(rows)
        return self

    def warn(self, fate: str) -> None:
        if self._count:
            warn(
                f"{self._source} has rows with no label, {fate}: {self._count:,}, the first on {self._first}."
            )


def _two_classes(values: tuple[str, ...], positive: tuple[str, ...], place: str) -> tuple[str, str]:
    wanted = [*map(level, positive)]
    found = match(wanted, values)
    negative = [value for value in values if loose(value) not in map(loose, wanted)]
    if not found or not negative:
        raise InputError(
            f"{place}: --positive {listing(positive)} takes in {'every' if found else 'no'} row. "
            f"Give some, but not all, of {listing(values)}."
        )
    if absent := [value for value in wanted if value not in found]:
        warn(f"{place}: no row has the value {listing(absent)} named by --positive.")
    return (negative[0], found[wanted[0]]) if len(negative) == len(wanted) == 1 else ("negative", "positive")


def _looks_continuous(counts: Counter[str], numeric: bool) -> bool:
    fractional = numeric and any("." in value for value in counts)
    seldom_repeated = counts.total() < 5 * len(counts)
    return len(counts) > (10 if fractional else 20 if seldom_repeated else MAX_CLASSES)


# Gaps that give the label away, as when a test was ordered only for those who seemed ill.

MIN_CLASS_ROWS, LEAK_DIFFERENCE = 20, 0.5
"""Between two such classes' shares of gaps: the gap alone then tells them apart three times in four."""
MAX_ROWS, MAX_COLUMNS, MIN_AUROC = 10_000, 200, 0.6


def warn_if_gaps_predict_label(train: Rows, schema: Schema, source: str) -> None:
    gaps = np.isnan(train.cells)
    members = {name: train.labels == label for label, name in enumerate(schema.classes)}
    kind = "the range" if schema.scale else "class"
    classes = [name for name, rows in members.items() if rows.sum() >= MIN_CLASS_ROWS]
    if len(classes) < 2 or not gaps.any():
        return
    shares = np.stack([gaps[members[name]].mean(axis=0) for name in classes])
    feature = int(np.ptp(shares, axis=0).argmax())
    share = shares[:, feature]
    if np.ptp(share) >= LEAK_DIFFERENCE:
        warn(
            f"{source}: gaps alone predict the label. {schema.names[feature]!r} is empty in "
            f"{share.max():.0%} of the training rows of {kind} {classes[share.argmax()]!r}, and in "
            f"{share.min():.0%} of {kind} {classes[share.argmin()]!r}. Unless new samples will have such "
            f"gaps too, accuracy is overstated: find out why they differ, or {leave_out()}."
        )
    elif auroc := _telling_auroc(train.sample(MAX_ROWS), schema):
        unavailable = either("--gaps unavailable", "gaps='unavailable'")
        warn(
            f"{source}: gaps alone predict the label, with an AUROC of {auroc:.2f}. If a gap is a test that "
            "nobody ordered, the model learns who was tested, and its scores will not hold once it does the "
            f"ordering. With {unavailable}, an evaluation also gives an estimate that allows for that."
        )


def _telling_auroc(rows: Rows, schema: Schema) -> float | None:
    """Of the rarest class, or of the upper half of a number, if two standard errors above `MIN_AUROC`."""
    rows = rows.take(rows.labels != NO_LABEL)
    sizes = rows.class_sizes(len(schema.classes))
    rarest = np.where(sizes >= MIN_CLASS_ROWS, sizes, np.inf).argmin()
    outcomes = rows.labels > np.median(rows.labels) if schema.scale else rows.labels == rarest
    if (fewer := min(outcomes.sum(), (~outcomes).sum())) < MIN_CLASS_ROWS:
        return None
    gaps = np.isnan(rows.cells)
    varied: Int[np.ndarray, " columns"] = np.argsort(-gaps.var(0), kind="stable")[:MAX_COLUMNS]
    auroc = _held_out_auroc(gaps[:, varied], outcomes)
    return auroc if auroc - 2 / np.sqrt(12 * fewer) >= MIN_AUROC else None


def _held_out_auroc(gaps: Bool[np.ndarray, "rows columns"], outcomes: Bool[np.ndarray, " rows"]) -> float:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    folds, model = (
        StratifiedKFold(3, shuffle=True, random_state=0),
        LogisticRegression(solver="newton-cholesky"),
    )
    return float(cross_val_score(model, gaps.astype(float), outcomes, cv=folds, scoring="roc_auc").mean())

"""Gaps that give the label away, as when a test was ordered only for those who seemed ill."""

import numpy as np
from jaxtyping import Bool, Int

from ol_jax.data.cells import leave_out
from ol_jax.data.schema import NO_LABEL, Rows, Schema
from ol_jax.errors import either, warn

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

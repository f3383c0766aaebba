"""Noticing when the mere absence of a value gives the label away."""

import warnings

import numpy as np

from ol_jax.data.schema import Rows, Schema
from ol_jax.errors import InputWarning

MIN_CLASS_ROWS = 20
TELLING_DIFFERENCE = 0.5
"""Between two classes' shares of gaps: the gap alone then tells them apart three times in four."""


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
    if np.ptp(share) >= TELLING_DIFFERENCE:
        warnings.warn(
            f"{source}: gaps alone predict the label. {schema.names[feature]!r} is empty in "
            f"{share.max():.0%} of the training rows of {kind} {classes[share.argmax()]!r}, and in "
            f"{share.min():.0%} of {kind} {classes[share.argmin()]!r}. Unless new samples will have such "
            "gaps too, accuracy is overstated: find out why they differ, or --drop the column.",
            InputWarning,
            stacklevel=3,
        )

"""A trace as CSV."""

import csv
import re
from typing import TextIO

import numpy as np

from ol_jax.model.model import Model
from ol_jax.model.trace import Trace

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_predictions(file: TextIO, model: Model, trace: Trace) -> None:
    writer = csv.writer(file, lineterminator="\n")
    classes = [as_text(name) for name in model.schema.classes]
    writer.writerow(
        ["prediction", "certainty", "cost", "acquired", *(f"p_{name}" for name in model.schema.classes)]
    )
    for prediction, belief, cost, purchases in zip(
        trace.prediction, trace.belief.tolist(), trace.cost, trace.purchases, strict=True
    ):
        acquired = "|".join(
            name.replace("\\", "\\\\").replace("|", "\\|") for name in model.acquired(purchases)
        )
        chances = [f"{chance:.6g}" for chance in belief]
        money = np.format_float_positional(cost, trim="-")
        writer.writerow([classes[prediction], chances[prediction], money, as_text(acquired), *chances])


def as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name or a label as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text

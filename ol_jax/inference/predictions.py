"""A trace as CSV."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TextIO

import numpy as np
from jaxtyping import Bool, Float, Shaped

from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_predictions(
    file: TextIO, model: Model, traces: Iterable[tuple[Trace, Bool[np.ndarray, " rows"] | None]]
) -> None:
    """Each trace may come with flags for unusual rows. Nothing is written until the first has come."""
    for number, (trace, unusual) in enumerate(traces):
        columns = _columns(model, trace) | (
            {} if unusual is None else {"unusual": np.where(unusual, "1", "0")}
        )
        if not number:
            file.write(",".join(map(_quoted, columns)) + "\n")
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        file.write("\n".join(map(",".join, rows)) + "\n")


def _columns(model: Model, trace: Trace) -> dict[str, np.ndarray]:
    spending = {
        "cost": _spelled(trace.cost, money),
        "acquired": _spelled(
            trace.purchases, lambda purchases: _quoted(as_text(joined(model.acquired(purchases))))
        ),
    }
    if model.schema.scale:
        value, spread, low, high = _figures(np.array(model.forecast(trace.probs)), ".8g")
        return {"prediction": value, "certainty": spread, **spending, "low": low, "high": high}
    chances, classes = _figures(trace.probs.T, ".6g"), model.schema.classes
    return {
        "prediction": _spelled(trace.prediction, lambda label: _quoted(as_text(classes[label]))),
        "certainty": chances[trace.prediction, np.arange(len(trace.prediction))],
        **spending,
        **{f"p_{name}": column for name, column in zip(classes, chances, strict=True)},
    }


def _figures(columns: Float[np.ndarray, "columns rows"], form: str) -> Shaped[np.ndarray, "columns rows"]:
    return np.array([[format(number, form) for number in column] for column in columns.tolist()], object)


def _spelled(
    values: Shaped[np.ndarray, "rows ..."], spell: Callable[[Any], str]
) -> Shaped[np.ndarray, " rows"]:
    """Rows have much in common, and each distinct value is spelled only once."""
    keys = np.ascontiguousarray(values).view(f"V{values[0].nbytes}") if values.size else np.zeros(len(values))
    _, firsts, places = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return np.array([spell(value) for value in values[firsts]], object)[places]


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[,"\r\n]', cell) else cell


def joined(names: Iterable[str]) -> str:
    return "|".join(name.replace("\\", "\\\\").replace("|", "\\|") for name in names)


def money(amount: float) -> str:
    return np.format_float_positional(amount, trim="-")


def as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name or a label as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text

"""The table of predictions, as a data frame or as CSV."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TextIO

import numpy as np
import pandas as pd
from jaxtyping import Bool, Shaped

from ol_jax.errors import warn
from ol_jax.inference.model import Cells, Model
from ol_jax.inference.trace import Trace
from ol_jax.tabular import FORMULA

Columns = Mapping[str, Any]
"""Lists or arrays of one length. `acquired` and `set` hold tuples of names."""

_FORMULA = re.compile(FORMULA)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def prediction_columns(
    model: Model, trace: Trace, classes: Shaped[np.ndarray, " classes"] | None = None
) -> Columns:
    """`classes` are the labels to answer with. Default: their text."""
    acquired = cache(lambda row: tuple(model.acquired(np.frombuffer(row, trace.purchases.dtype))))
    spending = {"cost": trace.cost, "acquired": [acquired(row.tobytes()) for row in trace.purchases]}
    if trace.rounds is not None:
        spending["rounds"] = trace.rounds
    marks = {} if trace.unusual is None else {"unusual": trace.unusual}
    if model.schema.scale:
        value, spread, low, high = model.forecast_of(trace)
        return {"prediction": value, "certainty": spread, **spending, "low": low, "high": high, **marks}
    names = model.schema.classes
    labels = np.array(names, object) if classes is None else classes
    probs = {f"p_{name}": column for name, column in zip(names, trace.probs.T, strict=True)}
    guaranteed: dict[str, Any] = model.marks(trace)
    if "set" in guaranteed:
        guaranteed["set"] = [tuple(labels[own].tolist()) for own in guaranteed["set"]]
    return {
        "prediction": labels[trace.prediction],
        "certainty": trace.certainty,
        **spending,
        **probs,
        **guaranteed,
        **marks,
    }


def warn_if_far_out(model: Model, cells: Cells, known: Bool[np.ndarray, "rows features"]) -> None:
    """Says why rows are marked as unusual, and is the only mark where the answers are a bare array."""
    if (far := model.far_out(cells, known)).any():
        row, feature = np.argwhere(far)[0]
        described, count = model.schema.features[feature], far.any(1).sum()
        others = f", and {count - 1:,} more rows have such a value" * bool(count > 1)
        warn(
            f"{described.name!r} is {described.spelled(cells[row, feature])}, far outside what training saw"
            f"{others}. Check for a slip, another unit, or a code that needs --missing."
        )


def as_frame(columns: Columns, index: Any) -> pd.DataFrame:
    lists = {name: [*map(list, columns[name])] for name in ("acquired", "set") if name in columns}
    return pd.DataFrame({**columns, **lists}, index)


def csv_lines(columns: Columns, digits: int = 6) -> list[str]:
    """Without a header. Text stays text in a spreadsheet."""

    def spelled(name: str, cells: Sequence[Any]) -> Iterable[str]:
        cells = (
            (cells * 1 if name in ("unusual", "undecided") else cells).tolist()
            if isinstance(cells, np.ndarray)
            else cells
        )
        if name != "cost" and cells and isinstance(cells[0], float):
            return map(f"{{:.{digits}g}}".format, cells)
        return map(cache(_SPELLINGS.get(name, _text)), cells)

    rows = zip(*(spelled(name, cells) for name, cells in columns.items()), strict=True)
    return [",".join(row) + "\n" for row in rows]


def write_predictions(file: TextIO, model: Model, traces: Iterable[Trace]) -> None:
    """Nothing is written until the first trace has come."""
    for number, trace in enumerate(traces):
        columns = prediction_columns(model, trace)
        if not number:
            file.write(",".join(map(_quoted, columns)) + "\n")
        file.write("".join(csv_lines(columns, digits=model.schema.scale.digits if model.schema.scale else 6)))


def joined(names: Iterable[str]) -> str:
    return "|".join(name.replace("\\", "\\\\").replace("|", "\\|") for name in names)


def money(amount: float) -> str:
    return np.format_float_positional(amount, trim="-")


def as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name or a label as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _text(cell: object) -> str:
    return "" if cell is None else _quoted(as_text(str(cell)))


def _names(names: Iterable[str]) -> str:
    return _text(joined(names))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[,"\r\n]', cell) else cell


_SPELLINGS: dict[str, Callable[[Any], str]] = {"cost": money, "acquired": _names, "set": _names}

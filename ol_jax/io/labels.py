"""Labels of any type that Python has, as the text by which a model knows its classes, and back."""

from collections.abc import Callable, Collection, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from jaxtyping import Int32
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ol_jax.data.cells import UNKNOWN, Column, level
from ol_jax.data.names import listing
from ol_jax.data.schema import NO_LABEL
from ol_jax.data.spelling import BLANKS, GAPS, TRUTHS
from ol_jax.data.table import Table, text_of
from ol_jax.errors import InputError, warn
from ol_jax.io.frames import column_of

Labels = Int32[np.ndarray, " rows"]
LabelKind = str
"""A value of `_KINDS`, or "text". That of dates in a time zone is followed by a space and the zone."""
STRANGER = UNKNOWN - 1
"""A label that is none of the classes."""

_KINDS = {"integer": "int", "floating": "float", "boolean": "bool", "bytes": "bytes", "decimal": "decimal"}
_KINDS |= {"datetime64": "date", "datetime": "date", "timedelta64": "duration", "timedelta": "duration"}
_KINDS |= {"date": "day", "time": "time"}
_READERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "bytes": str.encode,
    "bool": lambda text: TRUTHS.get(text.lower(), text) == "1",
    "int": lambda text: int(TRUTHS.get(text.lower(), text)),
    "float": lambda text: float(TRUTHS.get(text.lower(), text)),
    "decimal": Decimal,
    "date": lambda text: pd.Timestamp(text).to_numpy(),
    "duration": lambda text: pd.Timedelta(text).to_numpy(),
    "day": date.fromisoformat,
    "time": time.fromisoformat,
}


def label_column(y: Any, rows: int) -> np.ndarray:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    y = column_or_1d(column_of(y), warn=True)
    if len(y) != rows:
        raise InputError(f"X has {rows:,} rows and y has {len(y):,} labels. Give one label for each row.")
    return y


def declares_classes(y: Any) -> bool:
    series = nw.from_native(y, allow_series=True, pass_through=True)
    kinds = nw.Categorical, nw.Enum
    return isinstance(y, pd.Categorical) or (isinstance(series, nw.Series) and series.dtype in kinds)


def classes_in(y: np.ndarray, is_declared: bool = False) -> np.ndarray:
    """The labels that occur, sorted, with each text as it is most often written.

    A gap is no label. Nor is a word for one, such as NA, unless the labels are declared as categories.
    """
    labels = y[~pd.isna(y)]
    if label_kind(labels) in ("text", "bytes"):
        labels = _commonest_spellings(labels, BLANKS if is_declared else GAPS)
    if labels.dtype == object:
        labels = pd.Series(labels, dtype=object).infer_objects().to_numpy()
    if not len(labels):
        raise InputError("Input y contains NaN or None throughout. Give some rows a label.")
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise InputError("Input y contains infinity or a value too large for a class. Correct it.")
    if labels.dtype.kind in "fc":
        check_classification_targets(labels)
    classes = pd.unique(labels).astype(labels.dtype)
    try:
        classes = np.sort(classes)
    except TypeError:  # Such as members of an Enum.
        classes = classes[np.argsort(class_names(classes))]
    if len({*class_names(classes)}) < len(classes):
        raise InputError(
            f"y has classes that are spelled alike: {listing(map(repr, classes))}. Give one type."
        )
    if len(classes) < 2:
        raise InputError(f"y has only one class, {class_name(classes[0])!r}. Learning needs at least two.")
    return classes


def _commonest_spellings(labels: np.ndarray, gaps: Collection[str]) -> np.ndarray:
    """Spaces around a text make no new class. The user's spelling is kept, so that predictions equal `y`."""
    codes, distinct = pd.factorize(labels)
    spellings = dict[tuple[str, bool], int]()
    for place in np.argsort(-np.bincount(codes), kind="stable"):
        if (text := class_name(label := distinct[place])).lower() not in gaps:
            spellings.setdefault((text, isinstance(label, str | bytes)), place)
        elif text.lower() not in BLANKS:
            warn(f"y has {text!r}, which is taken for no label. If it is a class, give y the dtype category.")
    return labels[np.isin(codes, [*spellings.values()])]


def class_names(classes: Sequence[Any] | np.ndarray) -> tuple[str, ...]:
    return tuple(map(class_name, classes))


def class_name(label: Any) -> str:
    return str(label_text(label, gaps=()))


def label_indices(y: np.ndarray, classes: Sequence[str]) -> Labels:
    """Each label's place among the `classes`, or `NO_LABEL`, or `STRANGER`. True and 1 are the same."""
    codes, labels = pd.factorize(y)
    places = {TRUTHS.get(name.lower(), name.strip()): place for place, name in enumerate(classes)}
    places |= {name: place for place, name in enumerate(classes)}

    def place_of(label: Any) -> int:
        if (name := class_name(label)) in places:
            return places[name]
        if (text := label_text(label)) is None:
            return NO_LABEL
        return places.get(text, places.get(TRUTHS.get(text.lower(), ""), STRANGER))

    return np.array([*map(place_of, labels), NO_LABEL], np.int32)[codes]


def read_labels(y: np.ndarray, classes: Sequence[str]) -> Labels:
    if (is_stranger := (labels := label_indices(y, classes)) == STRANGER).any():
        strangers = listing(class_names(pd.unique(y[is_stranger])))
        raise InputError(f"y has {strangers}, which is none of the classes {listing(classes)}.")
    return labels


def number_column(y: np.ndarray) -> Column:
    """The target of a regression, to be read as that of a file is."""
    if pd.isna(y).all():
        raise InputError("Input y contains NaN or None throughout. Give some rows a value.")
    if y.dtype.kind == "f" and (np.abs(y) > np.finfo(np.float32).max).any():
        raise InputError("Input y contains infinity or a value too large for a 32-bit float. Correct it.")
    return Column(Table.from_frame("The target", pd.DataFrame({"y": y * 1 if y.dtype == bool else y})), "y")


def label_text(label: Any, gaps: Collection[str] = GAPS) -> str | None:
    """As a file would spell it, or None for a gap."""
    if isinstance(label, str | bytes):
        return None if (text := str(text_of(label)).strip()).lower() in gaps else text
    if pd.isna(label) is True or label is pd.NaT:
        return None
    return text_of(label) if label_kind([label]).startswith(("date", "duration")) else level(str(label))


def label_kind(labels: Sequence[Any] | np.ndarray) -> LabelKind:
    kind = _KINDS.get(pd.api.types.infer_dtype(labels, skipna=True), "text")
    if kind == "date" and (zone := getattr(next(each for each in labels if pd.notna(each)), "tzinfo", None)):
        return f"date {getattr(zone, 'key', None) or getattr(zone, 'zone', '')}"
    return kind


def kind_of_text(classes: Sequence[str]) -> LabelKind:
    """Whole numbers and truth values are what pandas would make of them in a file."""
    if all(text.lower() in TRUTHS for text in classes):
        return "bool"
    is_whole = (text.removeprefix("-").isdecimal() and str(int(text)) == text for text in classes)
    return "int" if all(is_whole) else "text"


def typed_label(text: str | None, kind: LabelKind) -> Any:
    kind, has_zone, zone = kind.partition(" ")
    if text is None or not has_zone:
        return None if text is None else _READERS[kind](text)
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)  # The text has its offset.

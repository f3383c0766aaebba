"""Reading SVMlight: `label qid:7 3:0.5 12:1 # comment`, where an index that is left out has the value 0."""

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ol_jax.data.table import Table, check_shape
from ol_jax.errors import InputError, warn
from ol_jax.io.files import Request

Line = tuple[int, str]

_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_START = re.compile(
    rf"(?:\s*+(?:#[^\r\n]*+|{_NUMBER}[ \t]*+(?=[\r\n#])))*+"  # Comments, and rows that are all zeros.
    rf"\s*+(?:(?:{_NUMBER}(?:,\d+)*|\w+)[ \t]+)?"  # The label.
    rf"(?:(?:qid|\d+):{_NUMBER}(?:[ \t]+|(?=[\r\n#])|$))++(?:[\r\n#]|$|\d+:)"
)


def is_svmlight(text: str) -> bool:
    return bool(_START.match(text))


def read_svmlight(text: str, request: Request) -> Table:
    """Index i is the column `xi`, whether the file counts from 0 or from 1."""
    bare = (line.partition("#")[0].strip() for line in text.split("\n"))
    lines = [(number, line) for number, line in enumerate(bare, start=1) if line]
    matrix, labels, queries = _load(lines, request.source)
    check_shape(request.source, len(lines), matrix.shape[1] - 1)
    columns = {request.label_name: pa.array(labels, from_pandas=True)}
    if len(queries) == len(lines):
        columns["qid"] = pa.array(queries)
    elif len(queries):
        number = next(number for number, line in lines if "qid:" not in line)
        raise InputError(f"{request.source}, line {number}: there is no qid. Give one on every line or none.")

    lowest, highest = int(matrix.indices.min(initial=1)), int(matrix.indices.max(initial=0))
    names = (_given_names if request.options.names else _numbered_names)(lowest, highest, request)
    check_shape(request.source, len(lines), len(names))
    matrix.resize(len(lines), max(names, default=0) + 1)
    dense = matrix.toarray(order="F")
    columns |= {name: pa.array(dense[:, index], from_pandas=True) for index, name in names.items()}
    return Table(request.source, columns, np.array([number for number, _ in lines]), label=request.label_name)


def _load(lines: Sequence[Line], source: str) -> Any:
    """The sparse matrix, the labels and the query ids."""
    from sklearn.datasets import load_svmlight_file

    try:
        file = io.BytesIO("\n".join(line for _, line in lines).encode())
        return load_svmlight_file(file, dtype=np.float32, zero_based=True, query_id=True)
    except (ValueError, OverflowError) as error:
        if len(lines) > 1:  # scikit-learn does not say which line is at fault, so halve until one is left.
            _load(lines[: len(lines) // 2], source)
            _load(lines[len(lines) // 2 :], source)
        raise InputError(
            f"{source}, line {lines[0][0]}: this is not a row of an SVMlight file ({error}). Write a "
            "number for the label (any, if it is unknown), then index:value with rising indices, "
            "as in '1 3:0.5 7:2'."
        ) from None


def _numbered_names(lowest: int, highest: int, request: Request) -> dict[int, str]:
    if not (trained := request.trained_indices):
        return {index: f"x{index}" for index in range(lowest, highest + 1)}
    first, last = min(*trained, 1), max(trained)
    if lowest < first or (lowest > first and highest == last + 1):
        raise InputError(
            f"{request.source} seems to count its indices from {lowest}, but the training rows count from "
            f"{first}. Number both alike; if both count from 0, write 0:0 on a line of each."
        )
    if lowest > first:
        warn(f"{request.source} has no index 0, but is taken to count from 0 as the training rows do.")
    if highest > last:
        warn(f"{request.source}: indices above {last} are left out, since the training rows have none.")
    return {index: f"x{index}" for index in range(first, last + 1)}


def _given_names(lowest: int, highest: int, request: Request) -> dict[int, str]:
    names = [name for name in request.names_but_target if name != "qid"]
    if highest - lowest >= len(names) or len({*names, request.label_name}) <= len(names):
        raise InputError(
            f"{request.source} has indices from {lowest} to {highest}, but --names has {len(set(names))} "
            "different features. Give one name for each index, and one for the target."
        )
    if lowest and highest < len(names):
        raise InputError(
            f"{request.source} has neither index 0 nor index {len(names)}, so --names could start at 0 "
            f"or at 1. Write out the first or the last feature on one line, as 0:0 or {len(names)}:0."
        )
    return dict(enumerate(names, start=lowest))

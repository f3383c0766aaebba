"""Reading NumPy's files: a matrix or images `X` with labels `y`, or an array or a field for each column."""

import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ol_jax.data.images import flattened
from ol_jax.data.names import listing
from ol_jax.data.table import Cells, Table, cells_of, check_shape, text_of
from ol_jax.errors import InputError, warn
from ol_jax.io.files import Request, unless_damaged

NAME_LISTS = ("feature_names", "columns")
"""The arrays that may name the columns of a matrix."""


def read_arrays(content: bytes, request: Request) -> Table:
    """From an NPY or an NPZ file."""
    with unless_damaged(request.source, "a NumPy file"):
        try:
            stored = np.load(io.BytesIO(content), allow_pickle=False)
            if not isinstance(stored, np.ndarray) and {"format", "shape", "data"} <= stored.keys():
                from scipy.sparse import load_npz

                check_shape(request.source, *stored["shape"].tolist())
                stored = load_npz(io.BytesIO(content)).toarray()
            return _table({"X": stored} if isinstance(stored, np.ndarray) else dict(stored), request)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError(
                f"{request.source} holds Python objects, which could run code if they were loaded. "
                "Save each array with .astype(str) or .astype(float)."
            ) from None


def _table(stored: Mapping[str, np.ndarray], request: Request) -> Table:
    arrays = dict(_fields(stored))
    matrices = [name for name, array in arrays.items() if array.ndim > 1]
    if len(matrices) > 1 or any(array.ndim > 4 for array in arrays.values()):
        raise _misfit(arrays, request.source)
    if not matrices:
        columns = list(arrays.items())
    else:
        matrix = arrays.pop(matrices[0])
        own_names = next((arrays.pop(name) for name in NAME_LISTS if name in arrays), None)
        check_shape(request.source, len(matrix), math.prod(matrix.shape[1:]))
        if matrix.ndim > 2:
            matrix, pixels = flattened(matrix)
            own_names = np.array(pixels)
        columns = list(zip(_matrix_names(matrix.shape[1], own_names, request), matrix.T, strict=True))
        columns += _beside(len(matrix), arrays, request)
    if len({len(array) for _, array in columns}) != 1:
        raise _misfit(arrays, request.source)
    check_shape(request.source, len(columns[0][1]), len(columns))
    names, cells = [name for name, _ in columns], [_cells(array) for _, array in columns]
    label = request.label_name if {"x", "y"} <= {name.lower() for name in stored} else None
    return replace(Table.from_typed(request.source, names, cells, request.options.decimal), label=label)


def _fields(arrays: Mapping[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays, with structured ones taken apart, and without single values."""
    for name, array in arrays.items():
        if array.dtype.names:
            yield from _fields({field: array[field] for field in array.dtype.names})
        elif array.shape[1:] == (1,) and name.lower() != "x":
            yield name, array[:, 0]
        elif array.ndim:
            yield name, array


def _matrix_names(width: int, own: np.ndarray | None, request: Request) -> list[str]:
    if own is None and not request.options.names:
        if (trained := request.trained_indices) and width > max(trained) + 1:
            raise InputError(
                f"{request.source}: the matrix has {width:,} columns, more than the training rows had. "
                "Remove the others, or say which is which with --names."
            )
        return [f"x{index}" for index in range(width)]
    given = [request.options.names, request.names_but_target] if own is None else [own.tolist()]
    for names in given:
        if len(names) == width:
            return [text_of(name) for name in names]
    raise InputError(
        f"{request.source}: the matrix has {width:,} columns, but {'--names' if own is None else 'the file'} "
        f"gives {len(given[-1]):,} names for them. Give one for each."
    )


def _beside(rows: int, arrays: dict[str, np.ndarray], request: Request) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays that are further columns of a matrix."""
    source = request.source
    for name, array in arrays.items():
        is_label = name.lower() == "y"
        if len(array) == rows:
            yield request.label_name if is_label else name, array
        elif is_label:
            raise InputError(f"{source} has {len(array):,} labels for {rows:,} rows. Give each row one.")
        else:
            warn(f"{source}: {name!r} is left out: it has {len(array):,} values, not {rows:,}.")


def _cells(array: np.ndarray) -> Cells:
    import pandas as pd

    if array.dtype.kind in "SU":
        return array.tolist()
    return cells_of(pd.Series(array.astype(array.dtype.newbyteorder("="), copy=False)))


def _misfit(arrays: Mapping[str, np.ndarray], source: str) -> InputError:
    shapes = listing(f"{name} {array.shape}" for name, array in arrays.items())
    return InputError(
        f"{source}: its arrays ({shapes}) do not make one table. Save one array X of rows by features, "
        "or of images, with its labels y, or an array of one length for each column."
    )

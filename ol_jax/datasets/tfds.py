"""Data sets that tensorflow-datasets has prepared, read without TensorFlow. Only NHANES is prepared here."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock

from ol_jax.data.chunks import Chunks, chunk_rows, chunks_of, is_held
from ol_jax.data.names import listing
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Cells, Table, check_shape, decoded
from ol_jax.datasets import nhanes
from ol_jax.datasets.source import Source, cache_folder, data_folder
from ol_jax.errors import InputError
from ol_jax.io.files import unless_damaged

PREFIX, SPLIT_MARK = "tfds:", "@"
KIND = "a data set of tensorflow-datasets"
MIN_WIDTH = 64
"""An example is a dictionary, which weighs as much as this many cells."""

Key = tuple[str, ...]


def source(spec: str, data_dir: Path | None) -> Source:
    """`tfds:NAME` with its own splits, or `tfds:NAME@SPLIT` for one of them."""
    name, _, chosen = spec.removeprefix(PREFIX).partition(SPLIT_MARK)
    builder = _builder(name, data_dir)
    splits, keys = builder.info.splits, builder.info.supervised_keys
    if (main := chosen or "train") not in splits:
        raise InputError(
            f"{PREFIX}{name} has no split {main!r}. "
            f"Write {PREFIX}{name}@SPLIT with one of {listing(list(splits))}."
        )
    target = keys[1] if keys and isinstance(keys[1], str) else None

    def held_out(split: str) -> Table | Chunks | None:
        """A competition hides the labels of its test split, which is then of no use."""
        if chosen or split not in splits:
            return None
        table = _split(builder, name, split)
        labels = next(chunks_of(table)).columns.get(target or "")
        return None if labels is not None and set(labels.to_pylist()) == {""} else table

    table = _split(builder, name, main)
    if builder.name == "nhanes" and target == nhanes.TARGET:
        return Source(table, TableOptions(target=target, id=nhanes.RESPONDENT), prices=nhanes.prices())
    return Source(table, TableOptions(target=target), held_out("test"), validation=held_out("validation"))


def _builder(name: str, data_dir: Path | None) -> Any:
    try:
        from tensorflow_datasets.core import read_only_builder, registered
    except ImportError:
        raise InputError(
            f"{PREFIX}{name} needs tensorflow-datasets. Install it with the `tfds` extra."
        ) from None
    given = data_folder(data_dir)
    remedy = f"Prepare it with `tfds build {name} --file_format=array_record`"
    ours = re.fullmatch(r"nhanes(?:/(diabetes|diabetes_paper))?(:1\.0\.0)?", name)
    if ours:
        name = f"nhanes/{ours[1] or 'diabetes'}"

    def folders() -> Iterator[str | None]:
        yield from [str(given), None] if given else [None]
        if ours:
            yield str(_prepared_nhanes(name.partition("/")[2], data_dir))

    for folder in folders():
        with unless_damaged(PREFIX + name, KIND):
            try:
                builder = read_only_builder.builder_from_files(name, data_dir=folder)
            except registered.DatasetNotFoundError:
                continue
        if getattr(builder.info.file_format, "value", "tfrecord") == "tfrecord":
            raise InputError(f"{PREFIX}{name} is stored as TFRecords, which need TensorFlow. {remedy}.")
        return builder
    if name.startswith("nhanes"):
        remedy = f"Write {PREFIX}nhanes/diabetes or {PREFIX}nhanes/diabetes_paper"
    raise InputError(
        f"There is no prepared data set {PREFIX}{name}. {remedy}, or name its folder with --data-dir."
    )


def _prepared_nhanes(task: str, data_dir: Path | None) -> Path:
    """The cache's folder of prepared sets, with this task in it."""
    from ol_jax.data.nhanes_tfds import prepare

    folder = cache_folder() / "tfds"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"), redirect_stdout(sys.stderr):
            prepare(task, folder, data_dir)
    except OSError as error:
        raise InputError(
            f"{PREFIX}nhanes cannot be prepared ({error}). Set XDG_CACHE_HOME to a folder with room."
        ) from None
    return folder


def _split(builder: Any, name: str, split: str) -> Table | Chunks:
    place, leaves = f"{PREFIX}{name}{SPLIT_MARK}{split}", dict(_leaves((), builder.info.features))
    width = sum(math.prod(feature.shape) if _is_fixed(feature) else 1 for feature in leaves.values())
    check_shape(place, 1, width)
    with unless_damaged(place, KIND):
        examples = builder.as_data_source(split)
        if not len(examples):
            raise InputError(f"{place} is empty. Choose another split.")
    chunks = Chunks(place, partial(_tables, place, leaves, examples, chunk_rows(max(width, MIN_WIDTH))))
    return Table.concatenate(list(chunks)) if is_held(len(examples), width) else chunks


def _tables(place: str, leaves: dict[Key, Any], examples: Any, size: int) -> Iterator[Table]:
    categorical = tuple("/".join(key) for key, feature in leaves.items() if _is_class(feature))
    for start in range(0, len(examples), size):
        columns: dict[str, Cells] = {}
        with unless_damaged(place, KIND):
            batch = examples.__getitems__(list(range(start, min(start + size, len(examples)))))
            for key, feature in leaves.items():
                columns |= _columns("/".join(key), feature, [reduce(getitem, key, one) for one in batch])
        table = Table.from_typed(place, list(columns), list(columns.values()), ".")
        yield replace(table, lines=table.lines + start, categorical=categorical)


def _leaves(key: Key, feature: Any) -> Iterator[tuple[Key, Any]]:
    if type(feature).__name__ == "FeaturesDict":
        for name in sorted(feature.keys()):
            yield from _leaves((*key, name), feature[name])
    else:
        yield key, feature


def _columns(name: str, feature: Any, values: list[Any]) -> dict[str, Cells]:
    """A column for each element of a tensor. A pixel runs from 0 to 1."""
    if not _is_fixed(feature):
        return {name: pa.nulls(len(values), pa.list_(pa.null()))}  # Refused, unless it is dropped.
    if _is_class(feature):
        return {name: pa.array([*feature.names, ""]).take(np.array(values) % (len(feature.names) + 1))}
    if not feature.shape:
        return {name: decoded(pa.array([np.asarray(value).item() for value in values]))}
    cells = np.stack(values)
    if type(feature).__name__ == "Image":
        cells = cells[..., 0] if cells.shape[-1] == 1 else cells
        cells = cells / np.float32(np.iinfo(cells.dtype).max) if cells.dtype.kind == "u" else cells
    names = ("_".join(map(str, (name, *index))) for index in np.ndindex(cells.shape[1:]))
    return dict(zip(names, map(decoded, map(pa.array, cells.reshape(len(cells), -1).T)), strict=True))


def _is_fixed(feature: Any) -> bool:
    return isinstance(feature.shape, tuple) and None not in feature.shape


def _is_class(feature: Any) -> bool:
    return type(feature).__name__ == "ClassLabel" and bool(feature.names)

"""Named arrays on disk, with a checksum."""

import hashlib
import os
import zipfile
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import jax
import numpy as np

from ol_jax.errors import InputError
from ol_jax.files import PARTIAL, naming, remove

Tree = TypeVar("Tree")
Arrays = dict[str, np.ndarray]

FILE, CHECKSUM = "arrays.npz", "sha256"
UNIONS = (Union, UnionType)
STORED_AS = {"p_network": "predictor", "q_network": "valuer"}
"""An array is named by its path in a pytree. The formats fix these names, whatever Python calls them."""


class DamagedArrays(Exception):
    """What was read is not what was saved."""


def flatten(tree: Any) -> Arrays:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def unflatten(arrays: Arrays, like: Tree) -> Tree:
    """A tree with the structure, shapes and types of `like`."""

    def fill(path: jax.tree_util.KeyPath, expected: jax.Array) -> jax.Array:
        found = arrays.get(_name(path))
        if found is None or (found.shape, found.dtype) != (expected.shape, expected.dtype):
            raise DamagedArrays(f"{_name(path)} does not fit the settings")
        return jax.device_put(found)

    return jax.tree.map_with_path(fill, like)


def rebuilt(kind: type[Tree], arrays: Arrays, name: str) -> Tree:
    """A tree of named tuples, by their annotations. A part that may be None is so if it has no arrays."""
    parts: dict[str, Any] = {}
    for field, annotation in get_type_hints(kind).items():
        own = f"{name}-{field}"
        part, *others = get_args(annotation) if get_origin(annotation) in UNIONS else [annotation]
        if NoneType in others and not any(key == own or key.startswith(f"{own}-") for key in arrays):
            parts[field] = None
        else:
            parts[field] = (
                rebuilt(part, arrays, own) if hasattr(part, "_fields") else jax.device_put(arrays[own])
            )
    return kind(**parts)


def save_arrays(folder: Path, arrays: Arrays) -> None:
    """`folder` appears only once it has been read back whole."""
    draft = folder.with_name(f".{folder.name}{PARTIAL}")
    try:
        with naming(folder):
            draft.mkdir(parents=True, exist_ok=True)
        with naming(folder), (draft / FILE).open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays, **{CHECKSUM: np.array(_digest(arrays))})
            file.flush()
            os.fsync(file.fileno())
        load_arrays(draft)
        draft.rename(folder)
    except DamagedArrays as error:
        raise InputError(
            f"{folder} was not saved, since {error} when it is read back. Check the disk."
        ) from None
    finally:
        remove(draft)


def load_arrays(folder: Path) -> Arrays:
    try:
        arrays, digest = _read(folder)
    except (EOFError, FileNotFoundError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise DamagedArrays("its files cannot be read") from error
    if _digest(arrays) != digest:
        raise DamagedArrays("its checksum does not match")
    return arrays


def _read(folder: Path) -> tuple[Arrays, str]:
    if (folder / "state").is_dir():
        from ol_jax.storage.format1 import read_checkpoint

        return read_checkpoint(folder)
    with (folder / FILE).open("rb") as file:
        arrays = dict(np.load(file, allow_pickle=False))
    return arrays, str(arrays.pop(CHECKSUM))


def _name(path: jax.tree_util.KeyPath) -> str:
    # Flax's own name for the array inside a parameter stays out of the format.
    keys = jax.tree_util.keystr(path, simple=True, separator="-").removesuffix("-value").split("-")
    return "-".join(STORED_AS.get(key, key) for key in keys)


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()

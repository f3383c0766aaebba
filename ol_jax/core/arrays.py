"""A pytree as named arrays, and back. An array is named by its path in the tree, joined by hyphens."""

from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import jax
import numpy as np

Tree = TypeVar("Tree")
Arrays = dict[str, Any]

UNIONS = (Union, UnionType)


class DamagedArrays(Exception):
    """What was read is not what was saved."""


def named(tree: Any) -> Arrays:
    """The leaves, wherever they live. A random key becomes its data."""
    return {
        _name(path): jax.random.key_data(leaf) if is_key(leaf) else leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def flatten(tree: Any) -> Arrays:
    """The leaves as NumPy arrays."""
    return {name: np.asarray(leaf) for name, leaf in named(tree).items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Those of one branch, named from there."""
    start = len(prefix) + 1
    return {name[start:]: array for name, array in arrays.items() if f"{name}-".startswith(f"{prefix}-")}


def filled(blank: Tree, arrays: Arrays, exact: bool = True) -> Tree:
    """A tree with the structure of `blank`, and if `exact` its shapes and types, that holds the `arrays`."""

    def fill(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        if (found := arrays.get(_name(path))) is not None and is_key(leaf):
            return jax.random.wrap_key_data(found)
        is_array = hasattr(leaf, "shape")
        if found is None or (exact and is_array and (found.shape, found.dtype) != (leaf.shape, leaf.dtype)):
            raise DamagedArrays(f"{_name(path)} does not fit the settings")
        return found

    return jax.tree.map_with_path(fill, blank)


def rebuilt(kind: Any, arrays: Arrays) -> Any:
    """A tree of named tuples and dataclasses, by their annotations.

    A part that may be None is so if it has no arrays. A class with `from_arrays` builds itself.
    """
    if hasattr(kind, "from_arrays"):
        return kind.from_arrays(arrays)
    if "" in arrays or not (hasattr(kind, "_fields") or is_dataclass(kind)):
        return arrays[""]
    parts: dict[str, Any] = {}
    for field, annotation in get_type_hints(kind).items():
        own = under(field, arrays)
        part, *others = get_args(annotation) if get_origin(annotation) in UNIONS else [annotation]
        if not own and NoneType not in others:
            raise DamagedArrays(f"it has no {field}")
        parts[field] = rebuilt(part, own) if own else None
    return kind(**parts)


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def _name(path: jax.tree_util.KeyPath) -> str:
    # Flax's own name for the array inside a parameter stays out of the format.
    is_parameter = len(path) > 1 and path[-1] == jax.tree_util.GetAttrKey("value")
    return jax.tree_util.keystr(path[:-1] if is_parameter else path, simple=True, separator="-")

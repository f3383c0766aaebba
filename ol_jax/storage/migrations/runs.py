"""Runs of formats 1 and 2, and what other files hold of their models, in the terms of the present format."""

import hashlib
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ol_jax.core.arrays import Arrays, DamagedArrays
from ol_jax.inference.model import Model, digest
from ol_jax.methods.layers import Layers

DELETED_SETTINGS = ("trials", "planner_updates")
"""A model that was trained with them keeps its members and its planner."""


def is_old(folder: Path) -> bool:
    """Of a model's or a checkpoint's folder."""
    return (folder / "arrays.npz").exists() or (folder / "state" / "_METADATA").exists()


def read(folder: Path) -> Arrays:
    try:
        arrays, checksum = _read_ocdbt(folder) if (folder / "state").is_dir() else _read_npz(folder)
    except (EOFError, FileNotFoundError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise DamagedArrays("its files cannot be read") from error
    content = hashlib.sha256()
    for name in sorted(arrays):
        content.update(name.encode() + arrays[name].tobytes())
    if content.hexdigest() != checksum:
        raise DamagedArrays("its checksum does not match")
    return renamed(arrays)


def renamed(arrays: Arrays) -> Arrays:
    """P and Q had other names, and stood outside `model`. Other dense layers were held transposed."""
    present = {}
    for name, array in arrays.items():
        if re.search(r"-(first|second|last)-weights$", name):
            name, array = (
                name.removesuffix("weights") + "kernel",
                np.ascontiguousarray(array.swapaxes(-1, -2)),
            )
        name = re.sub(r"-predictor-(?=first-|rest-)", "-p_network-", name).replace("-valuer-", "-q_network-")
        present[f"model-{name}" if name.startswith(("members-", "bank-")) else name] = array
    return present


def checkpoint(arrays: Arrays, folds: int, inputs: int) -> Arrays:
    """Only `opportunistic` had any. The folds of its first trial go on.

    Format 1 did not round the number of `inputs` up. Those that are added are always 0.
    """
    present = {}
    for name, array in arrays.items():
        member, _, own = name.partition("-")
        if own.endswith(("p_network-first-kernel", "q_network-layers-0-kernel")):
            array = np.pad(array, [(0, max(inputs - len(array), 0)), (0, 0)])
        if int(member) < folds:
            present[f"members-{member}-state-{own}"] = array
            present |= {
                f"members-{member}-{key}-rounds": arrays["0-learning-round"] for key in ("step", "taken")
            }
    return present


def settings(stored: Mapping[str, Any] | None) -> Any:
    return stored and {key: value for key, value in stored.items() if key not in DELETED_SETTINGS}


def manifest(fields: dict[str, Any]) -> dict[str, Any]:
    """It named its method only if that was not `opportunistic`."""
    return {"method": "opportunistic"} | fields | {"settings": settings(fields["settings"])}


def config(fields: dict[str, Any]) -> dict[str, Any]:
    """Only a run's own, which has every setting. A file that the user wrote is taken at its word."""
    stored = fields.get("settings")
    if not (
        isinstance(stored, dict) and {*DELETED_SETTINGS, "target_rate", "predict_samples"} <= stored.keys()
    ):
        return fields
    return fields | {"method": "opportunistic", "settings": settings(stored)}


def fingerprint(model: Model) -> str:
    """As cases of format 2 hold it. Those of format 1 hold its first part."""

    def transposed(part: Any) -> Any:
        layers = (part.first, part.second, part.last) if isinstance(part, Layers) else ()
        return [(np.swapaxes(each.kernel.get_value(), -1, -2), each.bias) for each in layers] or part

    weights = getattr(model.value_model, "members", model.value_model)
    weights = jax.tree.map(transposed, weights, is_leaf=lambda part: isinstance(part, Layers))
    first = digest((model.prices.on_host.full, model.rule is not None, weights))
    return f"{first}-{digest((model.prices.on_host, model.planner))}"


def _read_npz(folder: Path) -> tuple[Arrays, str]:
    with (folder / "arrays.npz").open("rb") as file:
        arrays = dict(np.load(file, allow_pickle=False))
    return arrays, str(arrays.pop("sha256"))


def _read_ocdbt(folder: Path) -> tuple[Arrays, str]:
    """Format 1. Orbax's own reader takes a path for a glob pattern, so the files go through memory."""
    import tensorstore

    context, state = tensorstore.Context(), folder / "state"
    files = tensorstore.KvStore.open("memory://", context=context).result()
    for path in filter(Path.is_file, state.rglob("*")):
        files[path.relative_to(state).as_posix()] = path.read_bytes()
    layout = json.loads((state / "_METADATA").read_bytes())

    def read(name: str) -> np.ndarray:
        store = {"driver": "ocdbt", "base": "memory://", "path": name}
        spec = {"driver": "zarr3" if layout["use_zarr3"] else "zarr", "kvstore": store}
        return tensorstore.open(spec, context=context).result().read().result()

    names = [entry["key_metadata"][0]["key"] for entry in layout["tree_metadata"].values()]
    checksum = json.loads((folder / "_CHECKPOINT_METADATA").read_bytes())["custom_metadata"]["sha256"]
    return {name: read(name) for name in names}, checksum

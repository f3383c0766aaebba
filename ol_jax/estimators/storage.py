"""An estimator in a run folder or a pickle. Both hold its model in the versioned format."""

import io
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from ol_jax.data.dataset import Dataset, Pruned
from ol_jax.data.prices import Price
from ol_jax.data.schema import Rows, Schema
from ol_jax.estimators.serving import Serving
from ol_jax.inference.model import Model
from ol_jax.inference.user_code import user_code
from ol_jax.io.frames import LabelKind, kind_of_text, label_kind, typed_label
from ol_jax.online.stream.snapshot import read_snapshot, write_snapshot
from ol_jax.storage.folder import PARTS, RunFolder
from ol_jax.storage.packing import pack, unpack
from ol_jax.training import runs
from ol_jax.training.pruning import Pruning


@dataclass(frozen=True)
class EstimatorInfo:
    """What Python adds to a run: the type of its labels, whether its columns had names, and parameters."""

    labels: LabelKind
    named: bool = True
    parameters: dict[str, Any] = field(default_factory=dict)
    columns: tuple[str, ...] | None = None
    """Those that `fit` was given, of which a selection leaves the model only some."""
    prices: tuple[Price, ...] | None = None
    """For all of those."""

    @classmethod
    def of(cls, estimator: Any) -> Self:
        limits = {key: getattr(estimator, key) for key in estimator.LIMITS}
        parameters: dict[str, Any] = {key: float(limit) for key, limit in limits.items() if limit is not None}
        named = hasattr(estimator, "feature_names_in_")
        parameters |= {
            field.name: np.asarray(getattr(estimator, field.name)).item() for field in fields(Pruning)
        }
        info = cls(label_kind(estimator._classes), named, parameters | {"recipe": estimator.recipe})
        return replace(info, columns=estimator._columns, prices=estimator._prices)

    def classes(self, schema: Schema) -> np.ndarray:
        labels = [typed_label(text, self.labels) for text in schema.classes]
        return np.array(labels, object if self.labels == "text" else None)


def save(path: Path, serving: Serving, info: EstimatorInfo) -> None:
    run = RunFolder(path)
    runs.check_free(run, overwrite=True)
    with runs.claimed(run.path):
        runs.save(run, serving.model, serving.dataset, TypeAdapter(EstimatorInfo).dump_json(info, indent=1))


def read(path: Path) -> tuple[Model, Dataset | None, EstimatorInfo]:
    run = RunFolder(path)
    model = run.model()
    info = EstimatorInfo(kind_of_text(model.schema.classes))
    if run.estimator_file.exists():
        with run.reading(run.estimator_file):
            info = TypeAdapter(EstimatorInfo).validate_json(run.estimator_file.read_bytes())
    return model, run.dataset() if run.rows_file.exists() else None, info


def pickled(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's attributes, with arrays and bytes in place of our own classes."""
    if (process := state.get("_process")) is not None:
        write_snapshot(file := io.BytesIO(), process, {})
        state |= {"_process": file.getvalue(), "_serving": None}
    elif state.get("_serving") is not None:
        state["_serving"] = pack(state["_serving"].model)
    if (dataset := state.get("_dataset")) is not None:
        state["_dataset"] = [vars(getattr(dataset, part)) for part in PARTS]
        state["_pruned"] = vars(dataset.pruned)
    return state


def unpickled(state: dict[str, Any]) -> dict[str, Any]:
    if "_classes" not in state:
        return state
    settings = state["settings"] or {}
    code = user_code(state["reward"] or settings.get("reward"), state["stop"] or settings.get("stop"))
    process = None
    if state["_process"] is not None:
        process, _ = read_snapshot(io.BytesIO(state["_process"]), "The pickle", code)
    model = replace(unpack(state["_serving"]), rule=code.stop) if process is None else None
    dataset = None
    if state["_dataset"] is not None:
        trained = model or process.model  # type: ignore[union-attr]
        train, validation, test = (Rows(**part) for part in state["_dataset"])
        dataset = Dataset(
            trained.schema, trained.prices, train, validation, test, None, Pruned(**state.pop("_pruned"))
        )
    return state | {"_process": process, "_serving": model and Serving(model, dataset), "_dataset": dataset}

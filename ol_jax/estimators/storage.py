"""An estimator in a run folder or a pickle. Both hold its model in the versioned format."""

import io
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from pydantic import TypeAdapter

from ol_jax.data.dataset import Dataset, Pruned
from ol_jax.data.prices import Price
from ol_jax.data.schema import Rows, Schema
from ol_jax.data.table import text_of
from ol_jax.errors import InputError
from ol_jax.estimators.fitted import Serving
from ol_jax.files import replacing
from ol_jax.inference.model import Model
from ol_jax.inference.operating import Paced
from ol_jax.inference.user_code import user_code
from ol_jax.io.labels import LabelKind, kind_of_text, label_kind, typed_label
from ol_jax.methods.custom import Custom
from ol_jax.methods.function import FunctionMethod
from ol_jax.methods.protocol import Shape
from ol_jax.methods.registry import USUAL_RECIPE, find_method, method_of
from ol_jax.online.stream.snapshot import read_snapshot, write_snapshot
from ol_jax.storage.folder import RunFolder, shareable
from ol_jax.storage.packing import pack, unpack
from ol_jax.training import runs
from ol_jax.training.config import Config, read_config
from ol_jax.training.pruning import Pruning
from ol_jax.training.resolve import settings_for, shape_of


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
    paced: Paced | None = None
    column_labels: tuple[str, ...] | None = None
    """Of a data frame whose labels were not text."""
    spellings: tuple[str, ...] | None = None
    """The labels, if some of them had spaces around them, which the model's classes lack."""
    dtype: str | None = None
    """Of the array of labels."""

    @classmethod
    def of(cls, estimator: Any) -> Self:
        limits = estimator._limits({}).given()
        parameters = {key: own if key == "max_rounds" else float(own) for key, own in limits.items()}
        named = hasattr(estimator, "feature_names_in_")
        parameters |= {
            field.name: np.asarray(getattr(estimator, field.name)).item() for field in fields(Pruning)
        }
        info = cls(label_kind(estimator._classes), named, parameters | {"recipe": estimator.recipe})
        info = replace(info, columns=estimator._columns, column_labels=estimator._labels)
        served, prices, labels = estimator._served, estimator._listed_prices(), estimator._classes.tolist()
        if all(isinstance(label, str | bytes) for label in labels):
            spellings = tuple(map(text_of, labels))
            info = replace(info, spellings=None if spellings == served.model.schema.classes else spellings)
        return replace(info, prices=prices, paced=served.paced, dtype=estimator._classes.dtype.str)

    def to_json(self) -> bytes:
        return TypeAdapter(EstimatorInfo).dump_json(self, indent=1)

    def classes(self, schema: Schema) -> np.ndarray:
        labels = [typed_label(text, self.labels) for text in self.spellings or schema.classes]
        return np.array(labels, self.dtype or (object if self.labels == "text" else None))


def save(
    path: Path, serving: Serving, info: EstimatorInfo, rows: bool | None, own: frozenset[str], overwrite: bool
) -> str:
    """Write a run, and give its identity. One that is there must be among the `own`, or the very same."""
    run = RunFolder(path)
    runs.check_free(run, overwrite=True)
    with runs.claimed(run.path):
        there = run.identity() if runs.holds_run(run) else ""
        if rows is None:
            rows = there in own and run.rows_file.exists() and not serving.is_fresh and bool(serving.dataset)
        model, link = serving.stored if rows else serving.summarised, serving.link
        with runs.saving(run, model, info.parameters["recipe"]) as draft:
            write_info(draft, info)
            if rows and (serving.dataset or link):
                dataset = replace(serving.rows(), store=None)
                draft.write_table(dataset, link or Config().link(dataset), keep_rows=True)
            else:
                draft.write_pruned(shareable(serving.pruned, model.schema))
                if link is not None:
                    draft.write_link(link)
            identity = str(draft.identity())
            if there not in {"", identity, *own} and not overwrite:
                raise InputError(
                    f"{path} holds another model's run, which would be lost. Choose another folder, or give "
                    "overwrite=True."
                )
    return identity


def write_info(run: RunFolder, info: EstimatorInfo) -> None:
    with replacing(run.estimator_file) as file:
        file.write(info.to_json())


def read(run: RunFolder, step: int | None) -> tuple[Serving, EstimatorInfo]:
    model = run.model(step)
    info = EstimatorInfo(kind_of_text(model.schema.classes))
    if run.estimator_file.exists():
        with run.reading(run.estimator_file):
            info = TypeAdapter(EstimatorInfo).validate_json(run.estimator_file.read_bytes())
    dataset = run.dataset() if run.rows_file.exists() else None
    recipe = info.parameters.get("recipe") or (
        read_config(run.path).recipe if run.config_file.exists() else USUAL_RECIPE
    )
    found = {
        "method": method_of(model).name,
        "recipe": recipe,
        "settings": _overrides(model, dataset, recipe) or None,
    }
    link = run.link if run.table_file.exists() else None
    serving = Serving(
        model, dataset, info.paced, link=link if link and link.data else None, pruned=run.pruned
    )
    return serving, replace(info, parameters=info.parameters | found)


def _overrides(model: Model, dataset: Dataset | None, recipe: str) -> dict[str, Any]:
    """The settings that the method would not choose, less those that are parameters or name code."""
    stored, usual, method = asdict(model.settings), {}, method_of(model)
    if dataset or not method.recipes:
        shape = (
            shape_of(dataset)
            if dataset
            else Shape((1,) * len(model.schema.classes), len(model.schema.names), len(model.prices.actions))
        )
        usual = asdict(
            settings_for(method, shape, {key: stored[key] for key in stored.keys() & {"kernel"}}, recipe)
        )
    hidden = {"seed", "balance", "gaps", "stop", *(["reward"] * (":" in stored.get("reward", "")))}
    return {key: value for key, value in stored.items() if key not in hidden and value != usual.get(key)}


def pickled(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's attributes without any rows, and with arrays and bytes in place of our own classes.

    A value model of the user's is left for pickle itself.
    """
    if "_classes" not in state:
        return state
    model: Model | None = None
    if (process := state["_process"]) is not None:
        model = process.learner and process.learner.model
        write_snapshot(file := io.BytesIO(), process, {}, rows=False)
        state |= {"_process": file.getvalue(), "_serving": None}
    else:
        trained = state["_serving"]
        model, state["_paced"] = trained.summarised, trained.paced and asdict(trained.paced)
        state["_serving"] = pack(model)
        state["_pruned"] = vars(shareable(trained.pruned, model.schema))
    if model and (own := model.own_method) is not None:
        state["_own_method"] = own.fit if isinstance(own, FunctionMethod) else own
        state["_value_model"] = None if isinstance(own, Custom) else jax.device_get(model.value_model)
    return state | {"_dataset": None}


def unpickled(state: dict[str, Any]) -> dict[str, Any]:
    if "_classes" not in state:
        return state
    settings = state["settings"] or {}
    code = user_code(state["reward"] or settings.get("reward"), state["stop"] or settings.get("stop"))
    process, own, value_model = None, state.pop("_own_method", None), state.pop("_value_model", None)
    code = code._replace(method=own and find_method(own))
    if state["_process"] is not None:
        process, _ = read_snapshot(io.BytesIO(state["_process"]), "The pickle", code)
    model = state["_serving"]
    if isinstance(model, dict):
        model = replace(unpack(model, code.method, value_model), rule=code.stop)
    elif model is not None:  # Before pickles had a format, a model of the user's stood in them as it was.
        model = replace(model, own_method=find_method(state["method"]))
    paced = TypeAdapter(Paced | None).validate_python(state.pop("_paced", None))
    dataset, pruned = None, Pruned(**state.pop("_pruned", {}))
    if state["_dataset"] is not None:  # The pickles of earlier releases hold rows.
        trained = model or process.model  # type: ignore[union-attr]
        train, validation, test = (Rows(**part) for part in state["_dataset"])
        dataset = Dataset(trained.schema, trained.prices, train, validation, test, None, pruned)
    return (
        {"_fitted_to": (state["costs"], state["stop"])}
        | state
        | {
            "_process": process,
            "_serving": model and Serving(model, dataset, paced, pruned=pruned),
            "_dataset": dataset,
        }
    )

"""A model as JSON and named arrays, which is all that any file or pickle holds of it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import jax
import numpy as np
from pydantic import TypeAdapter

from ol_jax.core.arrays import Arrays, DamagedArrays, flatten, rebuilt, under
from ol_jax.core.averaged import Averaged
from ol_jax.core.calibration import Calibration
from ol_jax.core.encoder import Encoder
from ol_jax.core.extent import Extent, Trend
from ol_jax.core.guarantee import Tallies
from ol_jax.core.value_model import ValueModel, params_of
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Schema
from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.inference.policy import Planner, PlannerNetwork
from ol_jax.inference.summary import Summary
from ol_jax.methods.protocol import Method, Stored
from ol_jax.methods.registry import METHODS, is_own, method_of, stored_method
from ol_jax.storage.migrations import runs as old

FORMAT = 3
"""Of run folders, and of a model inside any other file."""
ON_HOST = {"extent": Extent, "trend": Trend, "summary": Summary, "tallies": Tallies}
"""Parts of a model that it may lack."""


class Refused(InputError):
    """The file is whole, but cannot be opened as things stand."""


@dataclass(frozen=True)
class _Table:
    schema: Schema
    prices: PriceList


@dataclass(frozen=True)
class Manifest:
    method: Method
    settings: Any
    schema: Schema
    prices: PriceList
    kind: str | None = None
    """For a method of the user's, the name of the value model's class."""
    format: int = FORMAT

    @classmethod
    def of(cls, model: Model) -> Self:
        one = model.value_model.folds[0] if isinstance(model.value_model, Averaged) else model.value_model
        kind = type(one).__name__ if model.own_method else None
        return cls(method_of(model), model.settings, model.schema, model.prices, kind)

    def to_json(self) -> bytes:
        fields = {"format": FORMAT, "method": self.method.name, **({"kind": self.kind} if self.kind else {})}
        fields["settings"] = json.loads(_adapter(self.method.settings).dump_json(self.settings))
        fields |= json.loads(
            _adapter(_Table).dump_json(_Table(self.schema, self.prices), exclude_defaults=True)
        )
        return json.dumps(fields, indent=1, ensure_ascii=False).encode()

    @classmethod
    def from_json(cls, text: bytes, source: str, own: Method | None = None) -> Self:
        """A method of the user's must be given again, as `own`. A file's word never makes us import it."""
        fields = json.loads(text)
        if (version := fields["format"]) > FORMAT:
            raise Refused(f"{source} has format {version}, from a later ol_jax than this. Upgrade ol_jax.")
        fields = old.manifest(fields) if version < FORMAT else fields
        if ":" not in (name := fields["method"]) and name not in METHODS:
            raise Refused(f"{source} has the method {name!r}, from a later ol_jax than this. Upgrade ol_jax.")
        if own is not None and own.name != name and not (":" in name and is_own(own)):
            raise Refused(f"{source} has the method {name}, not {own.name}.")
        try:
            method = own or stored_method(name, (), source)
        except InputError as error:
            raise Refused(str(error)) from None
        table = _adapter(_Table).validate_json(text)
        settings = _adapter(method.settings).validate_json(json.dumps(fields["settings"]))
        return cls(method, settings, table.schema, table.prices, fields.get("kind"), version)


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def arrays_of(model: Model) -> Arrays:
    planner = model.planner and model.planner._replace(encoder=None)  # type: ignore[arg-type]
    parts = {"encoder": model.encoder, "calibration": model.calibration, "planner": planner}
    parts |= {name: getattr(model, name) for name in ON_HOST}
    return flatten(parts | {"model": params_of(model.value_model)})


def model_from(manifest: Manifest, arrays: Arrays, value_model: ValueModel | None = None) -> Model:
    """With the `value_model` that the arrays hold, unless one is given."""
    method, schema, prices, settings = manifest.method, manifest.schema, manifest.prices, manifest.settings
    encoder, calibration = (
        rebuilt(Encoder, under("encoder", arrays)),
        rebuilt(Calibration, under("calibration", arrays)),
    )
    if (len(calibration.class_weights), encoder.feature.max() + 1) != (
        len(schema.classes),
        len(schema.features),
    ):
        raise DamagedArrays("its arrays do not fit the features and classes")

    def restored(name: str) -> ValueModel:
        try:
            return method.restore(
                Stored(under(name, arrays), schema, prices, settings, encoder, manifest.kind)
            )
        except InputError as error:
            raise Refused(str(error)) from None

    if value_model is None and under("model-folds-0", arrays):
        value_model = Averaged.of(restored(f"model-folds-{fold}") for fold in range(settings.folds))
    value_model = restored("model") if value_model is None else value_model
    planner = None
    if own := under("planner", arrays):
        planner = Planner(
            rebuilt(PlannerNetwork, under("network", own)), own["levels"], own["ceiling"], encoder
        )
    model = Model(schema, prices, settings, *jax.device_put((encoder, value_model, calibration, planner)))
    found = {name: rebuilt(kind, own) for name, kind in ON_HOST.items() if (own := under(name, arrays))}
    return replace(model, **found, own_method=method if is_own(method) else None)


def pack(model: Model) -> Arrays:
    """With the manifest as one more array."""
    manifest = np.frombuffer(Manifest.of(model).to_json(), np.uint8)
    return arrays_of(model) | flatten({"manifest": manifest, "errors": model.own_error_costs})


def upgraded(arrays: Arrays) -> Arrays:
    """Those of `pack` and any beside them, in the present format."""
    return old.renamed(arrays) if json.loads(arrays["manifest"].tobytes())["format"] < FORMAT else arrays


def unpack(arrays: Arrays, own: Method | None = None, value_model: ValueModel | None = None) -> Model:
    manifest = Manifest.from_json(arrays["manifest"].tobytes(), "The model", own)
    return replace(model_from(manifest, upgraded(arrays), value_model), own_error_costs=arrays.get("errors"))

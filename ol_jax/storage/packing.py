"""A model as JSON and named arrays, which is all that any file or pickle holds of it."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from pydantic import TypeAdapter

from ol_jax.core.calibration import Calibration
from ol_jax.core.encoder import Encoder
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Schema
from ol_jax.errors import InputError
from ol_jax.inference.model import Model, agent_of, new_agent
from ol_jax.methods.lookahead import Planner, PlannerNetwork
from ol_jax.methods.opportunistic.agent import Agent, blank_networks
from ol_jax.methods.opportunistic.dropout import kept_units
from ol_jax.methods.opportunistic.ensemble import Ensemble, stack
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.storage.arrays import Arrays, flatten, unflatten

FORMAT = 2
"""Of run folders. The manifest is as in format 1, and so are the arrays' names."""


class TooNew(InputError):
    pass


@dataclass(frozen=True)
class Manifest:
    format: int
    settings: OpportunisticSettings
    schema: Schema
    prices: PriceList

    def to_json(self) -> bytes:
        return TypeAdapter(Manifest).dump_json(self, indent=1, exclude_defaults=True)

    @staticmethod
    def from_json(text: bytes, source: str) -> "Manifest":
        if (version := json.loads(text)["format"]) > FORMAT:
            raise TooNew(f"{source} has format {version}, from a later ol_jax than this. Upgrade ol_jax.")
        return TypeAdapter(Manifest).validate_json(text)


def arrays_of(model: Model) -> Arrays:
    if not isinstance(ensemble := model.value_model, Ensemble):
        raise InputError(
            "A run folder holds no code, so it cannot hold a value model of your own. Pickle it."
        )
    parts = {"encoder": model.encoder, "members": ensemble.members, "bank": ensemble.bank}
    planner = model.planner and model.planner._replace(encoder=None)  # type: ignore[arg-type]
    return flatten(parts | {"calibration": model.calibration, "planner": planner})


def model_from(manifest: Manifest, arrays: Arrays) -> Model:
    settings, schema, prices = manifest.settings, manifest.schema, manifest.prices
    encoder = Encoder(*(jax.device_put(arrays[f"encoder-{name}"]) for name in Encoder._fields))
    agent = new_agent(schema, prices, settings, encoder)
    parts = unflatten(arrays, _learned_parts(agent, arrays))
    ensemble = Ensemble.of(agent, parts["members"], parts["bank"])
    planner = Planner(**parts["planner"], encoder=encoder) if "planner" in parts else None
    return Model(schema, prices, settings, encoder, ensemble, parts["calibration"], planner)


def pack(model: Model) -> Arrays:
    """With the manifest as one more array."""
    arrays, manifest = (
        arrays_of(model),
        Manifest(1, agent_of(model).settings, model.schema, model.prices).to_json(),
    )
    return arrays | flatten({"manifest": np.frombuffer(manifest, np.uint8), "errors": model.own_error_costs})


def unpack(arrays: Arrays) -> Model:
    model = model_from(Manifest.from_json(arrays["manifest"].tobytes(), "The model"), arrays)
    return replace(model, own_error_costs=arrays.get("errors"))


def _learned_parts(agent: Agent, arrays: Arrays) -> dict[str, Any]:
    """Blanks of the shapes that a model's arrays must have. Only their counts are taken from the file."""
    settings, floats = agent.settings, partial(np.zeros, dtype=np.float32)
    kept = [kept_units(width, settings.dropout) for width in settings.p_widths]
    parts = {
        "members": stack([blank_networks(agent)] * len(arrays["members-valuer-head"])),
        "bank": tuple(np.zeros((settings.predict_samples, units), np.int32) for units in kept),
        "calibration": Calibration(floats(agent.task.outputs), floats(len(arrays["calibration-sharpness"]))),
    }
    if (levels := arrays.get("planner-levels")) is not None:
        network = PlannerNetwork(agent.encoder.inputs, agent.prices.actions, len(levels))
        parts["planner"] = {"network": network, "levels": levels, "ceiling": floats(())}
    return parts

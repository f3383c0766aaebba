"""The function that is exported, its StableHLO form, and the manifest that says how to drive it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.backend import compiling_for
from ol_jax.core.env import State, make_state
from ol_jax.core.guarantee import Guarantee
from ol_jax.core.prices import Prices, actions_with_any, features_of
from ol_jax.core.ranges import COVERAGE, forecast
from ol_jax.core.rollout import Round
from ol_jax.core.task import Probs
from ol_jax.data.schema import Feature, TableOptions
from ol_jax.data.spelling import NUMBER_GAPS
from ol_jax.inference.model import Model
from ol_jax.inference.operating import OperatingPoint
from ol_jax.inference.policy import PolicyParams, advice
from ol_jax.io.labels import class_name
from ol_jax.limits import GUARANTEES, STOPPING, Limits

# The function that is exported: from what is known of one sample to its next purchase and its prediction.

Arrays = dict[str, Array]
Shapes = dict[str, jax.ShapeDtypeStruct]


class Inputs(NamedTuple):
    cells: Float[Array, " features"]
    known: Bool[Array, " features"]
    """What is at hand without a purchase. Free and bought features count as known in any case."""
    bought: Bool[Array, " actions"]
    unavailable: Bool[Array, " actions"]
    spent: Int[Array, ""]
    budget: Int[Array, ""]
    least_worth: Float[Array, ""]
    confidence: Float[Array, ""] | None = None
    width: Float[Array, ""] | None = None
    """Regression takes this in place of a confidence."""
    ordered: Bool[Array, " actions"] | None = None
    rounds_left: Int[Array, ""] | None = None
    """These two only under a limit on the rounds."""


def input_shapes(model: Model) -> Shapes:
    features, actions = (len(model.schema.features),), (len(model.prices.actions),)
    in_rounds = {
        "ordered": jax.ShapeDtypeStruct(actions, bool),
        "rounds_left": jax.ShapeDtypeStruct((), jnp.int32),
    }
    return {
        "cells": jax.ShapeDtypeStruct(features, jnp.float32),
        "known": jax.ShapeDtypeStruct(features, bool),
        "bought": jax.ShapeDtypeStruct(actions, bool),
        "unavailable": jax.ShapeDtypeStruct(actions, bool),
        "spent": jax.ShapeDtypeStruct((), jnp.int32),
        "budget": jax.ShapeDtypeStruct((), jnp.int32),
        "least_worth": jax.ShapeDtypeStruct((), jnp.float32),
        "width" if model.schema.scale else "confidence": jax.ShapeDtypeStruct((), jnp.float32),
        **(in_rounds if model.limits.max_rounds else {}),
    }


def exported(model: Model) -> PolicyParams:
    return replace(model.params, guarantee=model.guarantee)


def step(params: PolicyParams, arrays: Arrays) -> Arrays:
    """Inputs and outputs are plain dictionaries, since a reader of the file has none of our types."""
    inputs = Inputs(**arrays)
    state = _state(params.env.prices, inputs)
    given = {name: own for name, own in arrays.items() if name in STOPPING}
    params = replace(params, limits=params.limits | given)
    round = None if inputs.ordered is None else Round(inputs.ordered, inputs.rounds_left)
    with compiling_for("cpu"):  # The file is then the same, whichever machine writes it.
        advised = advice(params, state, inputs.least_worth, round)
    return {
        "action": advised.action,
        "asking": state.asking,
        **_answer(params, state, advised.probs),
        "probabilities": advised.probs,
        "scores": advised.scores,
        "values": advised.gains,
    }


def _answer(params: PolicyParams, state: State, probs: Probs) -> Arrays:
    guarantee = params.guarantee or Guarantee()
    if params.ranges is not None:
        level = COVERAGE if guarantee.level is None else guarantee.level
        shift = params.trend.shift(state.cells, state.known) if params.trend else None
        value, spread, low, high = forecast(
            params.ranges, params.calibration.class_weights, probs, level, shift
        )
        return {"certainty": spread, "prediction": value, "low": low, "high": high}
    costs = params.error_costs if guarantee.decision_costs is None else guarantee.decision_costs
    prediction = jnp.argmin(probs @ costs)
    return {"certainty": probs[prediction], "prediction": prediction} | guarantee.marks(
        probs, probs[prediction]
    )


def _state(prices: Prices, inputs: Inputs) -> State:
    """A value that was already known is off sale, but unlocks no discount."""
    owned = inputs.bought | (prices.full == 0)
    known = inputs.known | features_of(prices, owned)
    offered = actions_with_any(prices, ~known) & ~inputs.unavailable
    step = jnp.sum(inputs.bought, dtype=jnp.int32)
    return make_state(
        prices, inputs.cells, owned, offered, known=known, budget=inputs.budget, spent=inputs.spent, step=step
    )


# A function of one sample as a `jax.export` file, for any number of rows.

PLATFORMS = ("cpu", "cuda", "tpu")
FRAMES = "jax_traceback_in_locations_limit"


def to_stablehlo(function: Callable[[Arrays], Arrays], inputs: Shapes) -> bytes:
    return serialized(jax.vmap(function), for_any_rows(inputs))


def for_any_rows(inputs: Shapes) -> Shapes:
    rows = jax.export.symbolic_shape("rows")
    return {name: jax.ShapeDtypeStruct((*rows, *one.shape), one.dtype) for name, one in inputs.items()}


def serialized(function: Callable[..., Arrays], *arguments: Any, vjp_order: int = 0) -> bytes:
    """With a `vjp_order` of 1, the file also holds the function's gradient."""
    # The gradient is traced last, outside any context that the function itself opens.
    with jax.default_matmul_precision("float32"), compiling_for("cpu"), _without_source_paths():
        exported = jax.export.export(jax.jit(function), platforms=PLATFORMS)(*arguments)
        return bytes(exported.serialize(vjp_order))


@contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX would note where each operation was written, and so this machine's folders."""
    frames = getattr(jax.config, FRAMES)
    jax.config.update(FRAMES, 0)
    try:
        yield
    finally:
        jax.config.update(FRAMES, frames)


# What a program needs to know to drive an exported model, as JSON.

Json = dict[str, Any]

VERSION = 1
NEVER_CERTAIN, NEVER_NARROW = 2.0, -1.0
LARGEST = float(np.finfo(np.float32).max)
"""Stands for an infinite threshold, which JSON cannot spell."""
MIX_RULE = (
    "A sample takes this least_worth if the 8-byte BLAKE2b digest of its id in UTF-8, "
    "read as a big-endian integer and divided by 2^64, is below share."
)


def manifest(point: OperatingPoint, format: str, inputs: Shapes, outputs: Shapes) -> Json:
    model, limits, threshold = point.model, point.limits, point.threshold
    mix = {
        "least_worth": min(threshold.high_cost, LARGEST),
        "share": threshold.high_cost_share,
        "rule": MIX_RULE,
    }
    confidence = model.limits.confidence
    sure_enough = {"confidence": NEVER_CERTAIN if confidence is None else float(confidence)}
    if scale := model.schema.scale:
        sure_enough = {"width": NEVER_NARROW if limits.width is None else float(limits.width)}
    return {
        "version": VERSION,
        "format": format,
        "jax": jax.__version__,
        **({"edges": scale.edges, "origin": scale.origin} if scale else {"classes": model.schema.classes}),
        "features": [_feature(feature, model.schema.options) for feature in model.schema.features],
        "usual": [_usual(model, feature) for feature in range(len(model.schema.features))],
        "actions": _actions(model),
        "unit": model.prices.money(1),
        "gaps": model.settings.gaps,
        "empty": sorted(NUMBER_GAPS | {"nat"}),
        "limits": {
            "budget": model.prices.budget(limits.budget),
            "least_worth": min(threshold.low_cost, LARGEST),
            **sure_enough,
            **({"rounds_left": model.limits.max_rounds} if limits.max_rounds else {}),
        },
        "mix": mix if threshold.high_cost_share else None,
        **({"guarantees": _guarantees(limits)} if model.guarantee else {}),
        "inputs": _tensors(inputs),
        "outputs": _tensors(outputs),
    }


def _guarantees(limits: Limits) -> Json:
    recalls = {class_name(name): floor for name, floor in (limits.min_recall or {}).items()}
    return (
        limits.given(*GUARANTEES)
        | ({"min_recall": recalls} if recalls else {})
        | {"assurance": limits.assured}
    )


def _feature(feature: Feature, options: TableOptions) -> Json:
    prefix = f"{feature.name}="
    codes = [rule.removeprefix(prefix) for rule in options.missing if rule.startswith(prefix)]
    return {
        "name": feature.name,
        "categories": feature.categories,
        "missing": list(map(_as_number, codes)) if feature.categories is None else codes,
        **({"time": "duration" if feature.time == "duration" else "date"} if feature.time else {}),
        **({"origin": feature.origin} if feature.origin else {}),
    }


def _usual(model: Model, feature: int) -> list[float] | None:
    bounds = [float(each[feature]) for each in model.extent or ()]
    return bounds if bounds and np.isfinite(bounds).all() else None


def _as_number(code: str) -> float | str:
    with suppress(ValueError):
        if math.isfinite(number := float(code.replace(",", "."))):
            return number
    return code


def _actions(model: Model) -> list[Json]:
    prices = model.prices.on_host
    return [
        {
            "name": terms.bundle or terms.feature,
            "features": model.prices.columns[action].tolist(),
            "price": int(prices.full[action]),
            "discounted": int(prices.discounted[action]),
            "group": terms.group,
            "required": terms.required,
            **({"requires": np.flatnonzero(prices.requires[action]).tolist()} if terms.requires else {}),
        }
        for action, terms in enumerate(model.prices.terms)
    ]


def _tensors(shapes: Shapes) -> Json:
    return {name: {"type": one.dtype.name, "shape": ["rows", *one.shape]} for name, one in shapes.items()}

"""The function that is exported: from what is known of one sample to its next purchase and its prediction."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.backend import compiling_for
from ol_jax.core.env import State, make_state
from ol_jax.core.prices import Prices, actions_with_any, features_of
from ol_jax.core.ranges import forecast
from ol_jax.core.rounds import Round
from ol_jax.core.task import Probs
from ol_jax.inference.model import Model
from ol_jax.inference.policy import PolicyParams, advice
from ol_jax.limits import STOPPING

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
    if params.ranges is not None:
        shift = params.trend.shift(state.cells, state.known) if params.trend else None
        value, spread, low, high = forecast(
            params.ranges, params.calibration.class_weights, probs, shift=shift
        )
        return {"certainty": spread, "prediction": value, "low": low, "high": high}
    prediction = jnp.argmin(probs @ params.error_costs)
    return {"certainty": probs[prediction], "prediction": prediction}


def _state(prices: Prices, inputs: Inputs) -> State:
    """A value that was already known is off sale, but unlocks no discount."""
    owned = inputs.bought | (prices.full == 0)
    known = inputs.known | features_of(prices, owned)
    offered = actions_with_any(prices, ~known) & ~inputs.unavailable
    step = jnp.sum(inputs.bought, dtype=jnp.int32)
    return make_state(
        prices, inputs.cells, owned, offered, known=known, budget=inputs.budget, spent=inputs.spent, step=step
    )

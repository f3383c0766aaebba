"""The function that is exported: from what is known of one sample to its next purchase and its prediction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.backend import compiling_for
from ol_jax.core.env import State
from ol_jax.core.prices import Prices, asking_prices
from ol_jax.core.ranges import forecast
from ol_jax.core.stopping import StopRule
from ol_jax.core.task import Probs
from ol_jax.inference.model import Model
from ol_jax.inference.policy import Engine, Limits, advice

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


def input_shapes(model: Model) -> Shapes:
    features, actions = (len(model.schema.features),), (len(model.prices.actions),)
    return {
        "cells": jax.ShapeDtypeStruct(features, jnp.float32),
        "known": jax.ShapeDtypeStruct(features, bool),
        "bought": jax.ShapeDtypeStruct(actions, bool),
        "unavailable": jax.ShapeDtypeStruct(actions, bool),
        "spent": jax.ShapeDtypeStruct((), jnp.int32),
        "budget": jax.ShapeDtypeStruct((), jnp.int32),
        "least_worth": jax.ShapeDtypeStruct((), jnp.float32),
        "width" if model.schema.scale else "confidence": jax.ShapeDtypeStruct((), jnp.float32),
    }


def step(engine: Engine, rule: StopRule | None, arrays: Arrays) -> Arrays:
    """Inputs and outputs are plain dictionaries, since a reader of the file has none of our types."""
    inputs = Inputs(**arrays)
    state = _state(engine.agent.prices, inputs)
    engine = engine._replace(width=inputs.width)
    with compiling_for("cpu"):  # The file is then the same, whichever machine writes it.
        advised = advice(engine, state, Limits(inputs.budget, inputs.least_worth, inputs.confidence), rule)
    return {
        "action": advised.action,
        "asking": state.asking,
        **_answer(engine, advised.probs),
        "probabilities": advised.probs,
        "scores": advised.scores,
        "values": advised.values,
    }


def _answer(engine: Engine, probs: Probs) -> Arrays:
    if engine.ranges is not None:
        value, spread, low, high = forecast(engine.ranges, engine.calibration.class_weights, probs)
        return {"certainty": spread, "prediction": value, "low": low, "high": high}
    prediction = jnp.argmin(probs @ engine.error_costs)
    return {"certainty": probs[prediction], "prediction": prediction}


def _state(prices: Prices, inputs: Inputs) -> State:
    """A value that was already known is off sale, but unlocks no discount."""
    owned = inputs.bought | (prices.full == 0)
    known = inputs.known | owned[prices.action_of]
    has_news = jnp.zeros(prices.actions, bool).at[prices.action_of].max(~known)
    return State(
        cells=jnp.where(known, inputs.cells, jnp.nan),
        known=known,
        on_sale=has_news & ~inputs.unavailable,
        asking=asking_prices(prices, owned),
        spent=inputs.spent,
        budget=inputs.budget,
        step=jnp.sum(inputs.bought, dtype=jnp.int32),
    )

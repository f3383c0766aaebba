"""From a table's schema and prices to what the pure learner takes."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, PRNGKeyArray

from ol_jax.core.encoder import Encoder
from ol_jax.core.settings import Settings
from ol_jax.core.task import Classification, Regression
from ol_jax.core.value_model import entropy
from ol_jax.data.encoding import inputs_of_actions
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Schema
from ol_jax.errors import InputError
from ol_jax.inference.model import Model, env_params
from ol_jax.inference.user_code import UserCode, check, require
from ol_jax.methods.opportunistic.agent import Agent
from ol_jax.methods.opportunistic.certainty import Bank, kept_units
from ol_jax.methods.opportunistic.ensemble import Ensemble
from ol_jax.methods.opportunistic.learner import Learner
from ol_jax.methods.opportunistic.rewards import REWARDS, Reward
from ol_jax.methods.opportunistic.settings import OpportunisticSettings


def new_agent(schema: Schema, prices: PriceList, settings: Settings, encoder: Encoder) -> Agent:
    if not isinstance(settings, OpportunisticSettings):
        raise InputError("This needs the networks P and Q. Train with the method 'opportunistic'.")
    # A reward of the user's is only named here. All that predicting needs of it is the bound, the entropy.
    reward = REWARDS["kl" if ":" in settings.reward else settings.reward]
    task = (Regression if schema.scale else Classification)(len(schema.classes))
    settings = replace(settings, seed=settings.seed % 2**31)  # On the device, it is an int32.
    return Agent(settings, env_params(prices.disjoint, settings), encoder, reward, task)


def agent_of(model: Model) -> Agent:
    return new_agent(model.schema, model.prices, model.settings, model.encoder)


def ensemble_of(model: Model) -> Ensemble:
    assert isinstance(model.value_model, Ensemble)
    return model.value_model


def learner_of(
    agent: Agent, code: UserCode, class_weights: Float[Any, " classes"], budget: int, key: PRNGKeyArray
) -> Learner:
    """One that learns with the user's functions. The `budget` is in units of money."""
    require(code, agent.settings.reward, agent.settings.stop)
    check(code, agent.prices, agent.task.outputs)
    reward = Reward(Partial(code.reward), Partial(entropy)) if code.reward else agent.reward
    agent = replace(agent, reward=reward, rule=code.stop, class_weights=class_weights if code.stop else None)
    return Learner(
        agent, inputs_of_actions(agent.encoder, agent.prices), jax.device_put(np.int32(budget)), key
    )


def draw_masks(settings: OpportunisticSettings, samples: int) -> Bank:
    """The fixed dropout masks of a saved model. NumPy draws them, which compiles nothing."""
    rng = np.random.default_rng([settings.seed, 1])
    orders = (np.argsort(rng.random((samples, width))).astype(np.int32) for width in settings.p_widths)
    return jax.device_put(tuple(order[:, : kept_units(order.shape[1], settings.dropout)] for order in orders))

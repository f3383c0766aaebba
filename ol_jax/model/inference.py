"""The compiled side of a trained model. Each function takes one tile of rows."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.agent import Agent, score, values
from ol_jax.core.certainty import Narrowed, certainty, narrow, softmax_certainty
from ol_jax.core.dropout import Bank
from ol_jax.core.encoder import encode
from ol_jax.core.env import State
from ol_jax.core.episode import Episode, Stop, never, play_episode
from ol_jax.core.networks import Networks
from ol_jax.core.policy import Scores
from ol_jax.core.stopping import any_of, when_certain, when_not_worth


class Engine(NamedTuple):
    """All of a model that the device needs."""

    agent: Agent
    networks: Networks
    narrowed: Narrowed | None
    class_weights: Float[Array, " classes"]


class Limits(NamedTuple):
    """When to stop buying for one row."""

    budget: Int[Array, ""]
    least_worth: Float[Array, ""]
    confidence: Float[Array, ""] | None
    """Absent unless it is wanted, since it takes MC dropout after every purchase."""


@jax.jit
def new_engine(
    agent: Agent, networks: Networks, bank: Bank, class_weights: Float[Array, " classes"]
) -> Engine:
    narrowed = narrow(networks.predictor, bank) if agent.settings.certainty == "dropout" else None
    return Engine(agent, networks, narrowed, class_weights)


@jax.jit
def believe(
    engine: Engine, cells: Float[Array, "rows features"], known: Bool[Array, "rows features"]
) -> Float[Array, "rows classes"]:
    """The probability of each class given the known cells, with the tilt of class weights taken out."""
    agent, predictor = engine.agent, engine.networks.predictor
    first = jax.vmap(predictor.first)(jax.vmap(encode, (None, 0, 0))(agent.encoder, cells, known))
    if engine.narrowed is None:
        beliefs = softmax_certainty(agent.task, predictor, first)
    else:
        beliefs = certainty(agent.task, engine.narrowed, first)
    beliefs /= engine.class_weights[None]
    return beliefs / beliefs.sum(1, keepdims=True)


@jax.jit
def decide(engine: Engine, beliefs: Float[Array, "*rows classes"]) -> Int[Array, "*rows"]:
    return jnp.argmax(beliefs * jnp.broadcast_to(engine.class_weights, beliefs.shape), axis=-1)


@partial(jax.jit, static_argnames="stop")
def buy(
    engine: Engine,
    cells: Float[Array, "rows features"],
    limits: Limits,
    priorities: Float[Array, "rows actions"] | None = None,
    stop: Stop = never,
) -> Episode:
    """Play each row with the learned policy or, given `priorities`, in a fixed order, highest first."""
    agent = engine.agent

    def certainty_in(state: State) -> Float[Array, ""]:
        belief = believe(engine, state.cells[None], state.known[None])[0]
        return belief[decide(engine, belief)]

    def episode(sample: Float[Array, " features"], limits: Limits, priority: Scores | None) -> Episode:
        def policy(state: State) -> Scores:
            return (
                score(agent, state, values(agent, engine.networks, state)) if priority is None else priority
            )

        rules = [stop, when_not_worth(limits.least_worth)]
        if limits.confidence is not None:
            rules.append(when_certain(certainty_in, limits.confidence))
        return play_episode(agent.market, policy, sample, limits.budget, stop=any_of(*rules))

    return jax.vmap(episode)(cells, limits, priorities)

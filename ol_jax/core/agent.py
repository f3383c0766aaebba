"""The networks put to work: what they believe in a state, and what they would buy there."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from ol_jax.core.encoder import Encoder, encode
from ol_jax.core.env import Market, State
from ol_jax.core.networks import Networks, Predictor, Valuer
from ol_jax.core.policy import Policy, Scores, leaves_enough, per_cost
from ol_jax.core.rewards import Reward
from ol_jax.core.settings import Settings
from ol_jax.core.task import Belief, Task


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Agent:
    """All that stays fixed while the networks learn."""

    settings: Settings
    market: Market
    encoder: Encoder
    task: Task = field(metadata={"static": True})
    reward: Reward = field(metadata={"static": True})


def new_networks(agent: Agent, key: PRNGKeyArray) -> Networks:
    settings, inputs, rngs = agent.settings, agent.encoder.inputs, nnx.Rngs(key)
    shared: Sequence[int] = settings.p_widths if settings.shared else ()
    return Networks(
        Predictor(inputs, settings.p_widths, agent.task.outputs, rngs),
        Valuer(inputs, settings.q_widths, shared, agent.market.prices.actions, rngs),
    )


def as_values(agent: Agent, raw: Float[Array, "*actions"], belief: Belief) -> Float[Array, "*actions"]:
    """Q's values from its raw outputs. A bounded Q says what share of the possible gain an action brings."""
    if not agent.settings.bounded:
        return raw
    assert agent.reward.bound is not None
    return jax.nn.sigmoid(raw) * agent.reward.bound(belief)


def values(agent: Agent, networks: Networks, state: State) -> Scores:
    """Q for each action: its expected gain or, with a discount, its discounted sum of gains per cost."""
    inputs = encode(agent.encoder, state.cells, state.known)
    outputs, activations = networks.predictor(networks.predictor.first(inputs))
    raw = networks.valuer(networks.valuer.summarise(inputs, activations))
    return as_values(agent, raw, agent.task.belief(outputs))


def score(agent: Agent, state: State, values: Scores) -> Scores:
    """Value per cost. Without a discount the division happens here, so prices can change after training."""
    if agent.settings.bootstrap:
        return values
    worth = per_cost(agent.market.prices, values, state.asking)
    if agent.settings.reserve:
        return jnp.where(leaves_enough(agent.market, state, values), worth, -jnp.inf)
    return worth


def greedy(agent: Agent, networks: Networks) -> Policy:
    return lambda state: score(agent, state, values(agent, networks, state))

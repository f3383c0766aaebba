"""The networks put to work: what they believe in a state, and what they would buy there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from ol_jax.core.encoder import Encoder, encode
from ol_jax.core.env import Market, State
from ol_jax.core.networks import Networks, Predictor, Units, Valuer, initialised
from ol_jax.core.policy import Policy, Scores, value_per_cost
from ol_jax.core.rewards import Reward
from ol_jax.core.settings import Settings
from ol_jax.core.stopping import StopRule
from ol_jax.core.task import Belief, Outputs, Task


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Agent:
    """All that stays fixed while the networks learn."""

    settings: Settings
    market: Market
    encoder: Encoder
    reward: Reward
    task: Task = field(metadata={"static": True})
    rule: StopRule | None = field(default=None, metadata={"static": True})
    """Ends training episodes early."""


def new_networks(agent: Agent, key: PRNGKeyArray) -> Networks:
    return initialised(blank_networks(agent), key)


def blank_networks(agent: Agent) -> Networks:
    settings, inputs = agent.settings, agent.encoder.inputs
    shared: Sequence[int] = settings.p_widths if settings.shared else ()
    return Networks(
        Predictor(inputs, settings.p_widths, agent.task.outputs),
        Valuer(inputs, settings.q_widths, shared, agent.market.prices.actions),
    )


class Outlook(NamedTuple):
    """What the networks make of a state."""

    belief: Belief
    values: Scores
    """Q for each action: its expected gain or, with a discount, its discounted sum of gains per cost."""


def outlook(agent: Agent, networks: Networks, state: State, masks: Sequence[Units] | None = None) -> Outlook:
    inputs = encode(agent.encoder, state.cells, state.known)
    outputs, activations = networks.predictor(networks.predictor.first(inputs), masks)
    return outlook_from(agent, outputs, networks.valuer(networks.valuer.summarise(inputs, activations)))


def outlook_from(agent: Agent, outputs: Outputs, raw: Scores) -> Outlook:
    """From what P and Q put out."""
    belief = agent.task.belief(outputs)
    return Outlook(belief, jax.nn.sigmoid(raw) * bound(agent, belief) if agent.settings.bounded else raw)


def bound(agent: Agent, belief: Belief) -> Float[Array, ""]:
    """The most that can be gained. A bounded Q says what share of it an action brings."""
    assert agent.reward.bound is not None
    return agent.reward.bound(belief)


def score(agent: Agent, state: State, values: Scores) -> Scores:
    """Value per cost. Without a discount the division happens here, so prices can change after training."""
    if agent.settings.bootstrap:
        return values
    return value_per_cost(agent.market.prices, state, values, agent.settings.overhead)


def greedy(agent: Agent, networks: Networks) -> Policy:
    return lambda state: score(agent, state, outlook(agent, networks, state).values)

"""The networks put to work: what they predict in a state, and what they would buy there."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from ol_jax.core.encoder import Encoder, encode
from ol_jax.core.env import EnvParams, State
from ol_jax.core.policy import Policy, Scores, gain_per_cost
from ol_jax.core.prices import Prices
from ol_jax.core.stopping import StopRule
from ol_jax.core.task import Outputs, Probs, Task
from ol_jax.core.value_model import Output
from ol_jax.methods.opportunistic.networks import Networks, PNetwork, QNetwork, Units, initialised
from ol_jax.methods.opportunistic.rewards import Reward
from ol_jax.methods.opportunistic.settings import OpportunisticSettings


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Agent:
    """All that stays fixed while the networks learn."""

    settings: OpportunisticSettings
    env_params: EnvParams
    encoder: Encoder
    reward: Reward
    task: Task = field(metadata={"static": True})
    rule: StopRule | None = field(default=None, metadata={"static": True})
    """Ends training episodes early."""
    class_weights: Float[Array, " classes"] | None = None
    """Those of training, which the rule's probabilities must not carry."""

    @property
    def prices(self) -> Prices:
        return self.env_params.prices


def new_networks(agent: Agent, key: PRNGKeyArray) -> Networks:
    return initialised(blank_networks(agent), key)


def blank_networks(agent: Agent) -> Networks:
    settings, inputs = agent.settings, agent.encoder.inputs
    shared: Sequence[int] = settings.p_widths if settings.shared else ()
    return Networks(
        PNetwork(inputs, settings.p_widths, agent.task.outputs),
        QNetwork(inputs, settings.q_widths, shared, agent.prices.actions),
    )


def output(agent: Agent, networks: Networks, state: State, masks: Sequence[Units] | None = None) -> Output:
    """P's probabilities, and Q: each action's gain or, with bootstrapping, its discounted return."""
    return output_from(agent, *networks(encode(agent.encoder, state.cells, state.known), masks))


def output_from(agent: Agent, outputs: Outputs, raw: Scores) -> Output:
    """From what P and Q put out."""
    probs = agent.task.probs(outputs)
    return Output(probs, jax.nn.sigmoid(raw) * bound(agent, probs) if agent.settings.bounded else raw)


def bound(agent: Agent, probs: Probs) -> Float[Array, ""]:
    """The most that can be gained. A bounded Q says what share of it an action brings."""
    assert agent.reward.bound is not None
    return agent.reward.bound(probs)


def score(agent: Agent, state: State, gains: Scores) -> Scores:
    """Gain per cost. Without bootstrapping the division happens here, so prices can change after training."""
    if agent.settings.bootstrap:
        return gains
    return gain_per_cost(agent.prices, state, gains, agent.settings.overhead)


def greedy(agent: Agent, networks: Networks) -> Policy:
    return lambda state: score(agent, state, output(agent, networks, state).gains)

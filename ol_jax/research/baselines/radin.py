"""RADIN (Contardo, Denoyer and Artières, ICONIP 2016): a recurrent network that buys features in blocks.

At each of a few steps, an attention layer weighs every action from 0 to 1, and a GRU reads the inputs under
those weights. The loss charges for the weights, and a row pays in full for each one that is not 0.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float

from ol_jax.core.backend import Program
from ol_jax.core.encoder import encode
from ol_jax.core.env import offered
from ol_jax.core.stage import Given, Metrics, Stage
from ol_jax.core.task import Outputs
from ol_jax.data.schema import Rows
from ol_jax.evaluation.comparison import Comparison, Variant
from ol_jax.inference.batches import map_rows
from ol_jax.inference.trace import Trace
from ol_jax.methods.opportunistic.agent import Agent
from ol_jax.methods.opportunistic.building import agent_of
from ol_jax.research.baselines.trade_offs import Leg, Scalar, draw, new_places, sweep

BLOCKS, UNITS = 3, 64
UPDATES, BATCH, LEARNING_RATE, WEIGHT_DECAY = 30_000, 128, 5e-3, 0.05
NOISE = 0.5
"""The most that training adds to an input that is read. Without it, tiny weights serve as whole ones."""


class Radin(nnx.Module):
    def __init__(self, agent: Agent, rngs: nnx.Rngs) -> None:
        half_open = nnx.initializers.constant(0.5)
        self.attention = nnx.Linear(UNITS, agent.prices.actions, bias_init=half_open, rngs=rngs)
        self.reader = nnx.Linear(agent.encoder.inputs, UNITS, rngs=rngs)
        self.cell = nnx.GRUCell(UNITS, UNITS, rngs=rngs)
        self.head = nnx.Linear(UNITS, agent.task.outputs, rngs=rngs)

    def __call__(
        self, agent: Agent, sample: Float[Array, " features"], noise: Float[Array, "blocks inputs"]
    ) -> tuple[Outputs, Float[Array, " actions"]]:
        """The outputs, and each action's weights summed over the steps."""
        prices, state = agent.prices, jnp.zeros(UNITS)
        inputs = encode(agent.encoder, sample, jnp.ones(len(sample), bool))
        on_sale, total = offered(agent.env_params, sample), jnp.zeros(prices.actions)
        for block in range(BLOCKS):
            weights = jnp.where(on_sale, jnp.clip(self.attention(state), 0, 1), prices.full == 0)
            own = weights[prices.action_of[agent.encoder.feature]]
            state, _ = self.cell(state, jax.nn.relu(self.reader(inputs * own + noise[block] * (own > 0))))
            total += weights
        return self.head(state), total


def radin(comparison: Comparison) -> list[Variant]:
    agent = agent_of(comparison.model)

    def run(network: Radin, rows: Rows) -> Trace:
        probs, read = map_rows(partial(_predict, agent, network), rows.cells)
        return comparison.trace(rows, read, comparison.unweighted(probs))

    # A weight that has reached 0 gets no gradient, so the charge must rise.
    networks = sweep(comparison, Stage("radin", _init, _step, UPDATES), comparison.effort.grid(3e-4, 1, 32))
    return [comparison.variant(partial(run, network)) for _, network in networks]


class Training(NamedTuple):
    network: Radin
    moments: optax.OptState
    kept: Radin


def _init(given: Given) -> Training:
    network = Radin(given.constants.agent, nnx.Rngs(given.key))
    return Training(network, optax.adamw(jnp.float32(0)).init(network), new_places(given, network))


def _step(given: Given, state: Training) -> tuple[Training, Metrics]:
    (agent, _, costs, _), leg = given.constants, Leg.of(given)
    batch = draw(given, BATCH)
    noise = NOISE * (2 * given.noise.fold(2).uniform((BATCH, BLOCKS, agent.encoder.inputs)) - 1)

    def loss(network: Radin) -> Scalar:
        outputs, weights = jax.vmap(partial(network, agent))(batch.cells, noise)
        return jnp.mean(jax.vmap(agent.task.loss)(outputs, batch.labels) + leg.trade_off * weights @ costs)

    optimiser = optax.adamw(LEARNING_RATE * leg.cooling, weight_decay=WEIGHT_DECAY)
    changes, moments = optimiser.update(jax.grad(loss)(state.network), state.moments, state.network)
    network = optax.apply_updates(state.network, changes)
    return Training(network, moments, leg.keep(state.kept, network)), {}


@Program
def _predict(
    agent: Agent, network: Radin, cells: Float[Array, "rows features"]
) -> tuple[Float[Array, "rows classes"], Bool[Array, "rows features"]]:
    outputs, weights = jax.vmap(
        lambda sample: network(agent, sample, jnp.zeros((BLOCKS, agent.encoder.inputs)))
    )(cells)
    return jax.vmap(agent.task.probs)(outputs), weights[:, agent.prices.action_of] > 0

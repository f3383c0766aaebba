"""RL-Based (Janisch, Pevný and Lisý, AAAI 2019), on the networks of the model beside it.

Deep Q-learning: a purchase is rewarded with minus its cost times a trade-off, and stopping with 1 if the
prediction is right. The value of stopping is P's probability of its best class. Q has the duelling form, and
gives what each purchase adds to that value, before its own cost. Nothing can add more than the chance of an
error, so Q is a multiple of that chance, and its targets are cut off there.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ol_jax.core.backend import Program
from ol_jax.core.encoder import encode
from ol_jax.core.env import State, affordable
from ol_jax.core.policy import Scores, as_cost, epsilon_greedy
from ol_jax.core.prices import NO_LIMIT
from ol_jax.core.rollout import NO_ACTION, Episode, rollout
from ol_jax.core.stage import Given, Metrics, Stage
from ol_jax.core.stopping import any_of, at_random, when_not_worth
from ol_jax.core.task import Outputs
from ol_jax.data.schema import Rows
from ol_jax.evaluation.comparison import Comparison, Variant
from ol_jax.inference.batches import map_rows
from ol_jax.inference.trace import Purchases, Trace
from ol_jax.methods.opportunistic.agent import Agent, new_networks
from ol_jax.methods.opportunistic.building import agent_of
from ol_jax.methods.opportunistic.networks import Networks
from ol_jax.methods.opportunistic.replay import Experience, Replay, add, empty_replay, remember, state_after
from ol_jax.research.baselines.trade_offs import Leg, Scalar, draw, new_places, sweep

ROUNDS, ENVS, UPDATES, BATCH, REPLAY_ROUNDS = 1600, 128, 24, 256, 32
WEIGHT_DECAY, TARGET_RATE = 0.5, 0.02
RATE_BY_WIDTH = 0.15
"""The learning rate is this over the first layer's width. A higher one leaves a wide Q mostly noise."""
WARM_UP, EXPLORATION, EPSILON = 0.05, 0.2, 0.05
DISCOUNT = 0.7
"""Its authors have none. But a wasted purchase then loses only its price, which is less than Q's error."""
MAX_PURCHASES = 64


class Duelling(NamedTuple):
    networks: Networks
    value: Float[Array, " units"]
    """From Q's last hidden layer to the part of the value that all purchases share."""


class Training(NamedTuple):
    networks: Duelling
    target: Duelling
    moments: optax.OptState
    replay: Replay
    kept: Duelling


def rl_based(comparison: Comparison) -> list[Variant]:
    model, agent = comparison.model, agent_of(comparison.model)

    def run(networks: Duelling, trade_off: float, budget: int, rows: Rows) -> Trace:
        predict = partial(_predict, agent, networks, trade_off, np.int32(budget))
        purchases, paid, probs = map_rows(predict, rows.cells)
        return model.trace_of(Purchases(purchases, paid).trimmed(), comparison.unweighted(probs))

    stage, grid, variants = (
        Stage("rl_based", _init, _round, ROUNDS),
        comparison.effort.grid(0.2, 3e-4, 16),
        [],
    )
    # Down, so that long episodes build on short ones, and up again, so that those too get a trained network.
    for trade_off, networks in sweep(comparison, stage, grid[::2] + grid[1::2][::-1]):
        variants.append(free := comparison.variant(partial(run, networks, trade_off, NO_LIMIT)))
        binding = (budget for budget in comparison.budgets if budget < free.validation.cost.max())
        for budget in map(model.prices.budget, binding):
            variants.append(comparison.variant(partial(run, networks, trade_off, budget)))
    return variants


def _outputs(agent: Agent, duelling: Duelling, state: State) -> tuple[Outputs, Scores]:
    (networks, value), inputs = duelling, encode(agent.encoder, state.cells, state.known)
    outputs, activations = networks.p_network(networks.p_network.first(inputs))
    summary = networks.q_network.summarise(inputs, activations)
    doubt = jax.lax.stop_gradient(1 - agent.task.probs(outputs).max())
    return outputs, doubt * (summary @ value + networks.q_network(summary))


def _advantages(agent: Agent, networks: Duelling, trade_off: Scalar, state: State) -> Scores:
    """Of each purchase over stopping."""
    return _outputs(agent, networks, state)[1] - trade_off * as_cost(agent.prices, state.asking)


def _play(
    agent: Agent,
    networks: Duelling,
    trade_off: Scalar,
    epsilon: Scalar,
    key: PRNGKeyArray,
    sample: Float[Array, " features"],
    budget: Int[Array, ""] | int = NO_LIMIT,
) -> Episode:
    actions, (policy_key, stop_key) = agent.prices.actions, jax.random.split(key)
    steps = min(actions, MAX_PURCHASES)
    policy = epsilon_greedy(policy_key, partial(_advantages, agent, networks, trade_off), epsilon, actions)
    stop = any_of(when_not_worth(0.0), at_random(stop_key, epsilon, actions))
    return rollout(agent.env_params, policy, sample, budget, stop=stop, steps=steps)


def _remember(agent: Agent, episode: Episode, label: Int[Array, ""]) -> Experience:
    return remember(agent.env_params, episode, episode.final.cells, jnp.zeros(0), label)


def _init(given: Given) -> Training:
    agent, key = given.constants.agent, given.key
    plain, zero = new_networks(agent, key), jnp.float32(0)
    networks = Duelling(plain, jnp.zeros(plain.q_network.head[...].shape[1]))
    sample = jnp.zeros(len(agent.prices.action_of))
    like = jax.eval_shape(
        lambda: _remember(agent, _play(agent, networks, zero, zero, key, sample), jnp.int32(0))
    )
    replay = empty_replay(like, REPLAY_ROUNDS * ENVS)
    return Training(networks, networks, optax.adamw(zero).init(networks), replay, new_places(given, networks))


def _round(given: Given, training: Training) -> tuple[Training, Metrics]:
    agent, leg = given.constants.agent, Leg.of(given)
    trade_off, done = leg.trade_off, jnp.float32(given.step) / jnp.float32(given.steps)
    batch, (play_key, replay_key) = draw(given, ENVS), jax.random.split(given.key)
    epsilon = EPSILON ** jnp.clip((done - WARM_UP) / EXPLORATION, 0, 1)
    play = partial(_play, agent, training.target, trade_off, epsilon)
    episodes = jax.vmap(play)(jax.random.split(play_key, ENVS), batch.cells)
    replay = add(training.replay, jax.vmap(partial(_remember, agent))(episodes, batch.labels))
    optimiser = optax.adamw(
        leg.cooling * RATE_BY_WIDTH / agent.settings.p_widths[0], weight_decay=WEIGHT_DECAY
    )

    def update(now: Training, noise: Float[Array, "batch 2"]) -> tuple[Training, None]:
        def loss(networks: Duelling) -> Scalar:
            return jax.vmap(partial(_loss, agent, networks, now.target, trade_off, replay))(noise).mean()

        changes, moments = optimiser.update(jax.grad(loss)(now.networks), now.moments, now.networks)
        networks = optax.apply_updates(now.networks, changes)
        target = optax.incremental_update(networks, now.target, TARGET_RATE)
        return now._replace(networks=networks, target=target, moments=moments), None

    noise = jax.random.uniform(replay_key, (UPDATES, BATCH, 2))
    training = jax.lax.scan(update, training, noise)[0]
    return training._replace(replay=replay, kept=leg.keep(training.kept, training.target)), {}


def _loss(
    agent: Agent,
    networks: Duelling,
    target: Duelling,
    trade_off: Scalar,
    replay: Replay,
    noise: Float[Array, " 2"],
) -> Scalar:
    """P's log loss in a replayed state and, if a purchase followed, Q's error against double Q-learning."""
    experience = jax.tree.map(lambda leaf: leaf[jnp.int32(noise[0] * replay.size)], replay.episodes)
    step = jnp.int32(noise[1] * (experience.length + 1))
    action = jnp.where(step < experience.length, experience.purchases[step], NO_ACTION)
    before, after = (state_after(agent.env_params, experience, step + ahead) for ahead in (0, 1))
    outputs, values = _outputs(agent, networks, before)

    def stopping(state: State) -> Scalar:
        return agent.task.probs(_outputs(agent, target, state)[0]).max()

    own = _advantages(agent, jax.lax.stop_gradient(networks), trade_off, after)
    own = jnp.where(affordable(agent.env_params, after), own, -jnp.inf)
    going_on = jnp.sum(
        _advantages(agent, target, trade_off, after) * jax.nn.one_hot(jnp.argmax(own), len(own))
    )
    worth = jnp.minimum(stopping(after) + jnp.where(own.max() > 0, DISCOUNT * going_on, 0), 1) - stopping(
        before
    )
    error = jnp.sum(values * jax.nn.one_hot(action, len(values))) - worth
    return agent.task.loss(outputs, experience.label) + jnp.where(action == NO_ACTION, 0, error**2)


@Program
def _predict(
    agent: Agent,
    networks: Duelling,
    trade_off: Scalar,
    budget: Int[Array, ""],
    cells: Float[Array, "rows features"],
) -> tuple[Int[Array, "rows steps"], Int[Array, "rows steps"], Float[Array, "rows classes"]]:
    def row(sample: Float[Array, " features"]) -> tuple[Array, Array, Array]:
        episode = _play(agent, networks, trade_off, jnp.float32(0), jax.random.key(0), sample, budget)
        return episode.purchases, episode.paid, agent.task.probs(_outputs(agent, networks, episode.final)[0])

    return jax.vmap(row)(cells)

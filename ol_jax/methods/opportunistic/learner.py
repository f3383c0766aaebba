"""Algorithm 1 over many samples at once: `play`, `admit` and `update`, and a round made of the three."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ol_jax.core.backend import matmul_precision
from ol_jax.core.calibration import unweighted
from ol_jax.core.env import State, offered, reset
from ol_jax.core.policy import Scores, effective_price, explores, per_cost
from ol_jax.core.rollout import Episode, Stop, rollout
from ol_jax.core.stopping import any_of, by_rule
from ol_jax.core.task import Label, Probs
from ol_jax.core.tiles import map_devices, take
from ol_jax.methods.opportunistic.agent import Agent, new_networks, output
from ol_jax.methods.opportunistic.certainty import Bank, as_masks, draw_bank
from ol_jax.methods.opportunistic.gains import InputsOf, episode_gains
from ol_jax.methods.opportunistic.joint import acting_values
from ol_jax.methods.opportunistic.losses import Losses
from ol_jax.methods.opportunistic.networks import Networks
from ol_jax.methods.opportunistic.replay import Replay, add, draw_minibatches, empty_replay, remember
from ol_jax.methods.opportunistic.update import Weights, descend

STREAMS = INIT, PLAY, BANK, UPDATE = range(4)
"""Streams of random numbers. Each is folded with a global count, so no key is carried from round to round."""


class Learner(NamedTuple):
    agent: Agent
    inputs_of: InputsOf
    budget: Int[Array, ""]
    """For each training episode, in units of money."""
    key: PRNGKeyArray


class LearnerState(NamedTuple):
    networks: Networks
    target: Networks
    """A moving average of `networks`. It chooses the actions, and is the model that is saved."""
    optimiser: optax.OptState
    replay: Replay
    round: Int[Array, ""]


class RoundInfo(NamedTuple):
    losses: Losses
    purchases: Int[Array, ""]
    epsilon: Float[Array, ""]


def init(learner: Learner, sample: Float[Array, " features"], label: Label) -> LearnerState:
    """The state before any learning. `sample` and `label` lend only their shapes and types."""
    agent, settings = learner.agent, learner.agent.settings
    networks = new_networks(agent, _key(learner, INIT, 0))

    steps = jnp.zeros(settings.horizon, jnp.int32)
    blank = Episode(steps, steps, reset(agent.env_params, sample, 0))
    like = jax.eval_shape(remember, agent.env_params, blank, sample, jnp.float32(steps), label)
    replay = empty_replay(like, settings.replay_rounds * settings.envs)
    optimiser = optax.adamw(settings.learning_rate).init(networks)
    return LearnerState(networks, jax.tree.map(jnp.copy, networks), optimiser, replay, jnp.int32(0))


def bank_of_round(learner: Learner, round: Int[Array, ""]) -> Bank:
    """The dropout masks that a round's `play`, `admit` and `update` share."""
    settings = learner.agent.settings
    return draw_bank(_key(learner, BANK, round), settings.p_widths, settings.dropout, settings.samples)


@jax.named_scope("play")
def play(
    learner: Learner,
    state: LearnerState,
    bank: Bank,
    samples: Float[Array, "envs features"],
    numbers: Int[Array, " envs"],
) -> Episode:
    """One ε-greedy episode for each sample, under frozen weights. `numbers` counts all episodes."""
    with matmul_precision(learner.agent.settings.precision):
        return map_devices(_play, (learner, state.target, state.round, bank), (samples, numbers))


def _play(
    learner: Learner,
    target: Networks,
    round: Int[Array, ""],
    bank: Bank,
    samples: Float[Array, "envs features"],
    numbers: Int[Array, " envs"],
) -> Episode:
    agent, settings = learner.agent, learner.agent.settings
    actions, chance = agent.prices.actions, settings.epsilon_at(round)
    all_masks, values = as_masks(bank, settings.p_widths), acting_values(agent, target)

    def probs(now: State) -> Probs:
        weighted = output(agent, target, now).probs
        return weighted if agent.class_weights is None else unweighted(weighted, agent.class_weights)

    def episode(sample: Float[Array, " features"], number: Int[Array, ""]) -> Episode:
        def policy(now: State) -> Scores:
            row = (number + settings.envs * now.step) % settings.samples
            masks = [take(layer, row) for layer in all_masks] if settings.q_reads_dropout else None
            # Only the order matters here, so money need not be counted in mean prices as `score` does.
            gains = values(now, masks)
            return gains if settings.bootstrap else per_cost(gains, effective_price(now, settings.overhead))

        coins, priority, stop_coins = jax.random.uniform(_key(learner, PLAY, number), (3, actions))
        # As `stopping.at_random`, but for all steps at once: each takes one action off sale.
        gives_up = (
            stop_coins * jnp.float32(1 + jnp.sum(offered(agent.env_params, sample)) - jnp.arange(actions))
            < chance
        )
        stops: list[Stop] = [lambda now, score: gives_up[now.step]] if settings.random_stops else []
        if agent.rule is not None:
            stops.append(by_rule(agent.rule, probs))
        exploring = explores(policy, coins < chance, priority)
        return rollout(
            agent.env_params, exploring, sample, learner.budget, stop=any_of(*stops), steps=settings.horizon
        )

    return jax.vmap(episode)(samples, numbers)


def admit(
    learner: Learner,
    state: LearnerState,
    bank: Bank,
    episodes: Episode,
    labels: Label,
    whole_rows: Float[Array, "envs features"] | None = None,
) -> LearnerState:
    """Reward finished episodes, whose labels have come or never will, and store them for replay."""
    agent = learner.agent
    shared = agent, learner.inputs_of, state.networks.p_network, bank
    with matmul_precision(agent.settings.precision):
        gains = map_devices(episode_gains, shared, (episodes, labels))
    cells = episodes.final.cells if whole_rows is None else whole_rows
    if whole_rows is None and agent.settings.reads_whole_rows:
        # With nothing else on offer, random masks only thin out what was bought, and no candidate is scored.
        episodes = episodes._replace(
            final=episodes.final._replace(on_sale=jnp.zeros_like(episodes.final.on_sale))
        )
    experiences = jax.vmap(remember, (None, 0, 0, 0, 0))(agent.env_params, episodes, cells, gains, labels)
    return state._replace(replay=add(state.replay, experiences))


@jax.named_scope("update")
def update(learner: Learner, state: LearnerState, bank: Bank) -> tuple[LearnerState, Losses]:
    """A round's gradient steps on P and Q, each followed by a soft update of the target."""
    agent, weights = learner.agent, Weights(state.networks, state.target, state.optimiser)
    minibatches = draw_minibatches(agent, state.replay, _key(learner, UPDATE, state.round))
    with matmul_precision(agent.settings.precision):
        weights, losses = descend(
            agent, learner.inputs_of, weights, state.replay, minibatches, bank, state.round
        )
    return state._replace(**weights._asdict()), losses


def train_round(
    learner: Learner,
    state: LearnerState,
    samples: Float[Array, "envs features"],
    labels: Label,
) -> tuple[LearnerState, RoundInfo]:
    """One round of Algorithm 1, for a batch of samples in place of one: play, reward, store and update.

    It is a pure function. Jit it with `state` donated, and `vmap` it to train seeds side by side.

    Args:
        learner: the networks' shapes, the optimiser and the settings, from `new_learner`.
        state: the weights, their targets, the replay memory and the number of the round.
        samples: the rows to play, one for each of the settings' `envs`.
        labels: their classes, or -1 where there is none.

    Returns:
        The next state, and the round's losses, purchases and ε.
    """
    settings = learner.agent.settings
    chex.assert_shape(samples, (settings.envs, len(learner.agent.prices.action_of)))
    chex.assert_equal_shape_prefix([samples, labels], 1)
    numbers = state.round * settings.envs + jnp.arange(settings.envs)
    bank = bank_of_round(learner, state.round)
    # Lines 2 to 14 and 18: buy ε-greedily until the budget is spent, or a rule says stop.
    episodes = play(learner, state, bank, samples, numbers)
    # Lines 15 and 16: reward each purchase by the change in certainty, and push it to the replay memory.
    state = admit(learner, state, bank, episodes, labels, samples if settings.reads_whole_rows else None)
    # Lines 21 and 22: update P, Q and the target network on minibatches from the replay memory.
    state, parts = update(learner, state, bank)
    info = RoundInfo(parts, episodes.final.step.sum(), settings.epsilon_at(state.round))
    return state._replace(round=state.round + 1), info


def _key(learner: Learner, stream: int, number: Int[ArrayLike, ""]) -> PRNGKeyArray:
    return jax.random.fold_in(learner.key, jnp.uint32(number) * len(STREAMS) + stream)

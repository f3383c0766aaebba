"""Replay memory on the device, and the rows of a round's updates that are drawn from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8, UInt32

from ol_jax.core.env import EnvParams, State, make_state
from ol_jax.core.prices import segment_any
from ol_jax.core.rollout import NO_ACTION, Episode
from ol_jax.core.task import Label
from ol_jax.core.tiles import take
from ol_jax.methods.opportunistic.agent import Agent
from ol_jax.methods.unknown import WITHHELD_SHARE

# Replay memory on the device. It holds episodes, from which any of their states can be rebuilt.

NEVER = 2**31 - 1


class Experience(NamedTuple):
    cells: Float[Array, " features"]
    known_after: Int[Array, " features"]
    """The number of purchases after which each feature was known: 0 if it was free, or `NEVER`."""
    offered: Bool[Array, " actions"]
    purchases: Int[Array, " steps"]
    paid: Int[Array, " steps"]
    gains: Float[Array, " steps"]
    length: Int[Array, ""]
    budget: Int[Array, ""]
    label: Label


class Replay(NamedTuple):
    episodes: Experience
    """Each field has a leading axis of the memory's capacity."""
    added: Int[Array, ""]

    @property
    def capacity(self) -> int:
        return len(self.episodes.length)

    @property
    def size(self) -> Int[Array, ""]:
        return jnp.minimum(self.added, self.capacity)


def remember(
    params: EnvParams,
    episode: Episode,
    cells: Float[Array, " features"],
    gains: Float[Array, " steps"],
    label: Label,
) -> Experience:
    prices, final = params.prices, episode.final
    slots = jnp.where(episode.purchases == NO_ACTION, prices.actions, episode.purchases)
    counts = jnp.arange(1, len(slots) + 1, dtype=jnp.int32)
    owned_after = jnp.where(prices.full == 0, 0, NEVER).at[slots].set(counts, mode="drop")
    return Experience(
        cells=cells,
        known_after=owned_after[prices.action_of],
        offered=final.offered.at[slots].set(True, mode="drop"),
        purchases=episode.purchases,
        paid=episode.paid,
        gains=gains,
        length=final.step,
        budget=final.budget,
        label=label,
    )


def state_after(params: EnvParams, experience: Experience, step: Int[Array, ""]) -> State:
    """The state in which the episode stood after `step` purchases."""
    prices, known = params.prices, experience.known_after <= step
    owned = segment_any(known, prices.action_of, prices.actions)
    spent = jnp.sum(jnp.where(jnp.arange(len(experience.paid)) < step, experience.paid, 0))
    return make_state(
        prices, experience.cells, owned, experience.offered, budget=experience.budget, spent=spent, step=step
    )


def empty_replay(like: Experience, capacity: int) -> Replay:
    return Replay(
        jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), like), jnp.int32(0)
    )


def add(replay: Replay, episodes: Experience) -> Replay:
    """Store a batch of episodes over the oldest ones."""
    count = len(episodes.length)
    slots = (replay.added + jnp.arange(count)) % replay.capacity
    stored = jax.tree.map(
        lambda old, new: old.at[slots].set(new, unique_indices=True), replay.episodes, episodes
    )
    # Once the memory is full only the remainder matters, and an endless stream must not overflow the count.
    added = replay.added + count
    return Replay(stored, jnp.where(added >= 2 * replay.capacity, added - replay.capacity, added))


# The rows of a round's updates, drawn from the replay memory.


class Transition(NamedTuple):
    """A state in the replay memory, without its cells."""

    slot: Int[Array, ""]
    step: Int[Array, ""]
    label: Label
    weight: Float[Array, ""]
    """Its share of P's loss, which is 0 with no label."""
    action: Int[Array, ""]
    """The action taken from this state, or `NO_ACTION` if it teaches only P."""
    target: Float[Array, ""]
    """What Q should say of that action."""


class Minibatch(NamedTuple):
    """One update's `batch` states that were played, followed by `masked` stored rows under random masks."""

    transitions: Transition
    first_episode: Int[Array, ""]
    """The transitions come from consecutive episodes of the round's shuffle, starting here."""
    shown: Bool[Array, "actions masked"]
    first_mask: Int[Array, ""]
    """The transitions take consecutive dropout masks from the bank, starting here."""
    candidates: Int[Array, " chosen"]
    """The whole batch tries the same actions, which makes their first-layer terms one product."""


class Shuffled(NamedTuple):
    """The wide parts of the replay memory, in a random order that repeats as often as a round needs."""

    cells: Float[Array, "features episodes"]
    known_after: Int[Array, "features episodes"]
    offered: Bool[Array, "actions episodes"]


class Minibatches(NamedTuple):
    shuffled: Shuffled
    each: Minibatch
    """Every field has a leading axis of updates."""


class Cells(NamedTuple):
    values: Float[Array, "features batch"]
    known: Bool[Array, "features batch"]
    offered: Bool[Array, "actions batch"]


def draw_minibatches(agent: Agent, replay: Replay, key: PRNGKeyArray) -> Minibatches:
    """All of a round's, from one draw of random bits. They go through a shuffle of the episodes in turn."""
    settings, actions, episodes = agent.settings, agent.prices.actions, replay.episodes
    rows, coins, updates = settings.batch + settings.masked, actions * settings.masked, settings.updates
    words = rows + 1 + actions + -(-coins // 4)
    for_order, for_updates = jnp.split(
        jax.random.bits(key, (replay.capacity + updates * words,), jnp.uint32), [replay.capacity]
    )
    order = jnp.argsort(jnp.where(jnp.arange(replay.capacity) < replay.size, _share(for_order), 1.0))
    slots = take(order, jnp.arange(min(replay.capacity, updates * rows) + rows) % replay.size)
    lengths, labels = take(episodes.length, slots), take(episodes.label, slots)
    is_played = jnp.arange(rows) < settings.batch

    def minibatch(number: Int[Array, ""], bits: UInt32[Array, " words"]) -> Minibatch:
        for_rows, for_mask, for_candidates, for_coins = jnp.split(bits, [rows, rows + 1, rows + 1 + actions])
        start = number * rows % replay.size
        slot, length, label = (
            jax.lax.dynamic_slice_in_dim(each, start, rows) for each in (slots, lengths, labels)
        )
        share = _share(for_rows)  # Where in its episode a played state lies, or how dense a random mask is.
        early = jnp.exp(settings.early_bias * jnp.log(share))  # Several times faster than a power.
        step = jnp.where(is_played, jnp.minimum(jnp.int32(early * jnp.float32(length + 1)), length), 0)
        taken = slot * settings.horizon + jnp.minimum(step, settings.horizon - 1)
        action = jnp.where(is_played & (step < length), take(episodes.purchases.ravel(), taken), NO_ACTION)
        labelled = jnp.float32(jax.vmap(agent.task.is_labelled)(label))
        weight = labelled / jnp.maximum(labelled.sum(), 1)
        return Minibatch(
            Transition(slot, step, label, weight, action, take(episodes.gains.ravel(), taken)),
            start,
            _shown(agent, share[settings.batch :], _bytes(for_coins)[:coins].reshape(actions, -1)),
            jnp.int32(for_mask[0] % settings.samples),
            jax.lax.top_k(_share(for_candidates), settings.candidates)[1],
        )

    return Minibatches(
        Shuffled(
            *(take(table, slots).T for table in (episodes.cells, episodes.known_after, episodes.offered))
        ),
        jax.vmap(minibatch)(jnp.arange(updates), for_updates.reshape(updates, words)),
    )


def cells_of(agent: Agent, shuffled: Shuffled, minibatch: Minibatch) -> Cells:
    steps, start = minibatch.transitions.step, minibatch.first_episode
    values, known_after, offered = (
        jax.lax.dynamic_slice_in_dim(table, start, len(steps), axis=1) for table in shuffled
    )
    known = known_after <= steps[None]
    if agent.settings.masked:
        shown = offered & jnp.pad(minibatch.shown, [(0, 0), (agent.settings.batch, 0)])
        # In a few masks the free features take their chance too, since a sample may come without them.
        may_lack = jnp.arange(len(steps)) >= (1 - WITHHELD_SHARE) * len(steps)
        is_free = (agent.prices.full == 0)[:, None]
        hidden = is_free & may_lack[None] & jnp.pad(~minibatch.shown, [(0, 0), (agent.settings.batch, 0)])
        known = known & ~take(hidden, agent.prices.action_of) | take(shown, agent.prices.action_of)
    return Cells(values, known, offered)


def _shown(
    agent: Agent, share: Float[Array, " masked"], coins: UInt8[Array, "actions masked"]
) -> Bool[Array, "actions masked"]:
    """A tenth of the masks are denser, up to whole rows, so that P is at home under any budget."""
    most = agent.settings.mask_density
    density = share * most + jnp.maximum(10 * share - 9, 0) * (1 - most)
    return jnp.float32(coins) + 0.5 < 256 * density[None]


def _share(bits: UInt32[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.float32(jnp.int32(bits >> 8)) / 2**24


def _bytes(bits: UInt32[Array, " words"]) -> UInt8[Array, " bytes"]:
    return jax.lax.bitcast_convert_type(bits, jnp.uint8).ravel()

"""Replay memory on the device. It holds episodes, from which any of their states can be rebuilt."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.env import EnvParams, State, make_state
from ol_jax.core.prices import segment_any
from ol_jax.core.rollout import NO_ACTION, Episode
from ol_jax.core.task import Label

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
        offered=final.on_sale.at[slots].set(True, mode="drop"),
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

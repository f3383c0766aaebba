"""The rows of one update, drawn from the replay memory."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from ol_jax.core.agent import Agent, greedy, outlook
from ol_jax.core.episode import NO_ACTION, choose
from ol_jax.core.networks import Networks
from ol_jax.core.policy import as_cost, per_cost
from ol_jax.core.replay import Experience, Replay, state_after
from ol_jax.core.settings import Settings
from ol_jax.core.task import Label


class Lesson(NamedTuple):
    cells: Float[Array, " features"]
    known: Bool[Array, " features"]
    offered: Bool[Array, " actions"]
    label: Label
    action: Int[Array, ""]
    """The action taken from this state, or `NO_ACTION` if it teaches only P."""
    target: Float[Array, ""]
    """What Q should say of that action."""


class Dice(NamedTuple):
    """The random numbers of one update. A round rolls them all at once, which is several times cheaper."""

    episode: Float[Array, " lessons"]
    step: Float[Array, " lessons"]
    """Where in its episode a played state lies, or how dense a random mask is."""
    first_mask: Int[Array, ""]
    """The lessons take consecutive dropout masks from the bank, starting here."""
    coins: UInt8[Array, "masked actions"]
    candidates: Int[Array, " chosen"]
    """The whole batch tries the same actions, which makes their first-layer terms one product."""


def roll(key: PRNGKeyArray, settings: Settings, actions: int) -> Dice:
    share_key, mask_key, coin_key, candidate_key = jax.random.split(key, 4)
    episode, step = jax.random.uniform(share_key, (2, settings.batch + settings.masked))
    first_mask = _below(jnp.int32(settings.samples), jax.random.uniform(mask_key))
    words = jax.random.bits(coin_key, (settings.masked, -(-actions // 4)), jnp.uint32)
    coins = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(settings.masked, 4 * words.shape[1])
    candidates = jax.lax.top_k(jax.random.uniform(candidate_key, (actions,)), settings.candidates)[1]
    return Dice(episode, step, first_mask, coins[:, :actions], candidates)


def draw_lessons(agent: Agent, networks: Networks, target: Networks, replay: Replay, dice: Dice) -> Lesson:
    """`batch` states that were played, followed by `masked` stored rows under random masks."""
    settings = agent.settings
    slots = _below(replay.size, dice.episode)

    def recall(slot: Int[Array, ""]) -> Experience:
        return jax.tree.map(lambda leaf: leaf.at[slot].get(mode="promise_in_bounds"), replay.episodes)

    def played(slot: Int[Array, ""], when: Float[Array, ""]) -> Lesson:
        experience = recall(slot)
        step = _below(experience.length + 1, when**settings.early_bias)
        action = jnp.where(step < experience.length, replay.episodes.purchases[slot, step], NO_ACTION)
        value = replay.episodes.gains[slot, step]
        if settings.bootstrap:
            value = per_cost(value, as_cost(agent.market.prices, experience.paid[step]))
            value += settings.discount * _value_ahead(agent, networks, target, experience, step + 1)
        known = experience.known_after <= step
        return Lesson(experience.cells, known, experience.offered, experience.label, action, value)

    def masked(slot: Int[Array, ""], draw: Float[Array, ""], coins: UInt8[Array, " actions"]) -> Lesson:
        experience = recall(slot)
        # A tenth of the masks are denser, up to whole rows, so that P is at home under any budget.
        density = jnp.interp(draw, jnp.array([0, 0.9, 1]), jnp.array([0, 0.9 * settings.mask_density, 1]))
        shown = experience.offered & (coins.astype(jnp.float32) + 0.5 < 256 * density)
        known = shown[agent.market.prices.action_of] | (experience.known_after == 0)
        no_action, no_value = jnp.int32(NO_ACTION), jnp.float32(0)
        return Lesson(experience.cells, known, experience.offered, experience.label, no_action, no_value)

    lessons = jax.vmap(played)(slots[: settings.batch], dice.step[: settings.batch])
    if not settings.masked:
        return lessons
    more = jax.vmap(masked)(slots[settings.batch :], dice.step[settings.batch :], dice.coins)
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), lessons, more)


def _value_ahead(
    agent: Agent, networks: Networks, target: Networks, experience: Experience, step: Int[Array, ""]
) -> Float[Array, ""]:
    """The target network's value of the policy's own next affordable action, or 0 if there is none."""
    state = state_after(agent.market, experience, step)
    action, _ = choose(agent.market, greedy(agent, networks), state)
    return jnp.where(action == NO_ACTION, 0.0, outlook(agent, target, state).values[action])


def _below(limit: Int[Array, ""], share: Float[Array, "*n"]) -> Int[Array, "*n"]:
    return jnp.minimum((share * limit.astype(jnp.float32)).astype(jnp.int32), limit - 1)

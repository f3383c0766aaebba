"""The gain of each purchase (equation 7's numerator), worked out after play, since acting needs none.

P's first layer is linear in its inputs, so a purchase adds a fixed term to it. The states along an episode,
or one step off it, then cost a few additions each in place of a whole product.
"""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from ol_jax.core.backend import map_stacked
from ol_jax.core.encoder import encode
from ol_jax.core.rollout import NO_ACTION, Episode
from ol_jax.core.task import Label
from ol_jax.core.tiles import map_tiles
from ol_jax.methods.layers import product
from ol_jax.methods.opportunistic.agent import Agent
from ol_jax.methods.opportunistic.certainty import Bank, softmax_certainty, tiling
from ol_jax.methods.opportunistic.kernels import dropout_certainty
from ol_jax.methods.opportunistic.networks import PNetwork, p_outputs

InputsOf = Int[Array, "actions widest"]
"""The network inputs that each action reveals, padded with the number of inputs."""


def first_layer_term(
    layer: nnx.Linear, inputs: Float[Array, "*rows inputs"], revealed: Int[Array, " widest"]
) -> Float[Array, "*rows units"]:
    """What an action, given by the inputs that it reveals, adds to a network's first layer."""
    weights = layer.kernel[...].at[revealed].get(mode="fill", fill_value=0)
    return inputs.at[..., revealed].get(mode="clip") @ weights


def path_firsts(
    agent: Agent, inputs_of: InputsOf, p_network: PNetwork, episode: Episode
) -> Float[Array, "states units"]:
    """The outputs of P's first layer at the start of an episode, and after each of its steps."""
    prices, final = agent.prices, episode.final
    start = p_network.first(encode(agent.encoder, final.cells, prices.full[prices.action_of] == 0))
    inputs = encode(agent.encoder, final.cells, final.known)
    terms = jax.vmap(partial(first_layer_term, p_network.first, inputs))(inputs_of[episode.purchases])
    terms = jnp.where((episode.purchases == NO_ACTION)[:, None], 0, terms)
    return jnp.cumsum(jnp.concatenate([start[None], terms]), axis=0)


def episode_gains(
    agent: Agent, inputs_of: InputsOf, p_network: PNetwork, bank: Bank, episodes: Episode, labels: Label
) -> Float[Array, "episodes steps"]:
    """The gains along a batch of episodes. Each state is evaluated once, under one bank of masks."""
    settings = agent.settings
    if settings.certainty == "dropout":
        estimate = dropout_certainty(agent.task, p_network, bank, settings.precision, settings.kernel)
    else:
        estimate = partial(softmax_certainty, agent.task, p_network)

    def gains(
        episode: Episode, probs: Float[Array, "states outputs"], label: Label
    ) -> Float[Array, " steps"]:
        gained = jax.vmap(agent.reward.gain, (0, 0, None))(probs[:-1], probs[1:], label)
        return jnp.where(episode.purchases == NO_ACTION, 0.0, gained)

    def tile(batch: tuple[Episode, Label]) -> Float[Array, "episodes steps"]:
        episodes, labels = batch
        paths = jax.vmap(partial(path_firsts, agent, inputs_of, p_network))(episodes)
        probs = estimate(paths.reshape(-1, paths.shape[-1]))
        return jax.vmap(gains)(episodes, probs.reshape(*paths.shape[:2], -1), labels)

    return map_tiles(tile, (episodes, labels), tiling().path_states // (episodes.purchases.shape[1] + 1))


def candidate_gains(
    agent: Agent,
    p_network: PNetwork,
    first: Float[Array, "units states"],
    before: Float[Array, "outputs states"],
    cells: Float[Array, "features states"],
    labels: Label,
    revealed: Int[Array, "chosen widest"],
) -> Float[Array, "chosen states"]:
    """What each of some actions would gain from each of a batch of states. This reads unbought cells."""

    def gains(revealed: Int[Array, " widest"]) -> Float[Array, " states"]:
        own = jax.tree.map(lambda leaf: leaf.at[revealed].get(mode="clip"), agent.encoder)
        inputs = encode(own, cells, jnp.ones(cells.shape, bool))
        weights = p_network.first.kernel[...].at[revealed].get(mode="fill", fill_value=0)
        after = jax.vmap(agent.task.probs, 1, 1)(p_outputs(p_network, first + product(weights, inputs))[0])
        return jax.vmap(agent.reward.gain, (1, 1, 0))(before, after, labels)

    return map_stacked(gains, revealed)

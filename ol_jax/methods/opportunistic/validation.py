"""How well a pair of networks buys and predicts on rows that it has not learned from."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ol_jax.core.backend import matmul_precision
from ol_jax.core.rollout import rollout
from ol_jax.methods.opportunistic.agent import greedy
from ol_jax.methods.opportunistic.certainty import softmax_certainty
from ol_jax.methods.opportunistic.gains import path_firsts
from ol_jax.methods.opportunistic.learner import Learner
from ol_jax.methods.opportunistic.networks import Networks


def path_losses(
    learner: Learner, networks: Networks, cells: Float[Array, "rows features"], labels: Int[Array, " rows"]
) -> Float[Array, " rows"]:
    """The log loss along each row's greedy episode. Purchase t counts 1/t, so each doubling counts alike."""
    agent, steps = learner.agent, learner.agent.settings.horizon
    shares = 1 / jnp.arange(1.0, steps + 1)

    def row(sample: Float[Array, " features"], label: Int[Array, ""]) -> Float[Array, ""]:
        episode = rollout(agent.env_params, greedy(agent, networks), sample, learner.budget, steps=steps)
        firsts = path_firsts(agent, learner.inputs_of, networks.p_network, episode)[1:]
        chances = softmax_certainty(agent.task, networks.p_network, firsts)[:, label]
        # The 1e-4 bounds a row's loss, and must not take a sure and right answer's below 0.
        return jnp.average(-jnp.log(jnp.minimum(chances + 1e-4, 1)), weights=shares)

    with matmul_precision(agent.settings.precision):
        return jax.vmap(row)(cells, labels)

"""The losses of P and Q on a minibatch (section 3.2): cross-entropy, and (Q(s, a) - target)².

The target is the purchase's gain or, with a discount factor, `q_target`.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ol_jax.core.encoder import encode
from ol_jax.core.env import State
from ol_jax.core.rollout import NO_ACTION, choose
from ol_jax.core.task import Probs
from ol_jax.methods.layers import Activations, Kernel, affine, product
from ol_jax.methods.opportunistic.agent import Agent, bound, greedy, output
from ol_jax.methods.opportunistic.gains import InputsOf, candidate_gains
from ol_jax.methods.opportunistic.joint import JointLayer, joint_outputs, picked
from ol_jax.methods.opportunistic.networks import Networks, p_outputs, q_head, q_summary
from ol_jax.methods.opportunistic.replay import Cells, Minibatch, Transition

MIN_LOGIT = -10.0


class Losses(NamedTuple):
    """Of a whole minibatch, or each transition's part of that."""

    p: Float[Array, "*batch"]
    q: Float[Array, "*batch"]


def q_target(
    agent: Agent, networks: Networks, target: Networks, reward: Float[Array, ""], next_state: State
) -> Float[Array, ""]:
    """The value that Q is regressed on for one transition, as in double Q-learning.

        r + gamma · Q_target(s', argmax Q(s', ·))

    Args:
        agent: the terms of sale and the settings, which hold gamma.
        networks: those being trained. They choose the next action.
        target: their slow copy, which values that action.
        reward: r, the gain of the purchase.
        next_state: s'. If nothing can be bought in it, the target is r.
    """
    next_action, _ = choose(agent.env_params, greedy(agent, networks), next_state)
    next_value = output(agent, target, next_state).gains[next_action]
    return reward + agent.settings.gamma * jnp.where(next_action == NO_ACTION, 0.0, next_value)


def losses(
    agent: Agent,
    inputs_of: InputsOf,
    networks: Networks,
    minibatch: Minibatch,
    cells: Cells,
    masks: Sequence[Activations],
) -> Losses:
    """P learns from transitions with a label; Q from those with an action, and from the candidates."""
    settings, transitions, candidates = agent.settings, minibatch.transitions, minibatch.candidates
    inputs = encode(agent.encoder, cells.values, cells.known)
    first = affine(networks.p_network.first, inputs)
    outputs, dropped = p_outputs(networks.p_network, first, masks)
    p_loss = _p_loss(agent, outputs, transitions)

    # Rows under a random mask took no action, so without candidates they have nothing to teach Q.
    rows = settings.batch + (settings.masked if settings.candidates else 0)
    transitions, inputs, first, dropped = jax.tree.map(
        lambda leaf: leaf[..., :rows], (transitions, inputs, first, dropped)
    )
    frozen, first = jax.lax.stop_gradient((networks.p_network, first))
    outputs, activations = p_outputs(frozen, first)
    probs = jax.vmap(agent.task.probs, 1, 1)(outputs)
    summary = q_summary(networks.q_network, inputs, dropped if settings.q_reads_dropout else activations)
    error = jax.vmap(partial(_error, agent), -1, -1)

    kernel, bias = q_head(networks.q_network, transitions.action)
    q_loss = error(jnp.sum(kernel * summary, axis=0) + bias, transitions.target, probs)
    q_loss = jnp.where(transitions.action == NO_ACTION, 0, q_loss)
    if settings.candidates:
        revealed = inputs_of[candidates]
        gains = candidate_gains(agent, frozen, first, probs, cells.values, transitions.label, revealed)
        on_sale = cells.offered[candidates] & ~cells.known[agent.encoder.feature[revealed[:, 0]]]
        kernel, bias = q_head(networks.q_network, candidates)
        q_loss += jnp.sum(error(product(kernel, summary) + bias[:, None], gains, probs), 0, where=on_sale)
    return Losses(p_loss, q_loss / (rows * (1 + settings.candidates)))


def joint_losses(
    agent: Agent,
    layers: Sequence[JointLayer],
    minibatch: Minibatch,
    cells: Cells,
    masks: Sequence[Activations],
) -> Losses:
    """`losses` for the paper's own form, in which one pass gives all that both need."""
    transitions = minibatch.transitions
    outputs, values = joint_outputs(agent, layers, encode(agent.encoder, cells.values, cells.known), masks)
    errors = jnp.where(
        transitions.action == NO_ACTION, 0, picked(values, transitions.action) - transitions.target
    )
    return Losses(_p_loss(agent, outputs, transitions), errors**2 / agent.settings.batch)


def lasso(kernel: Kernel) -> Float[Array, ""]:
    """The summed norms of each input's weights, which pushes a useless input's to zero together."""
    return jnp.sum(jnp.sqrt(jnp.sum(kernel**2, axis=1) + 1e-8))


def _p_loss(
    agent: Agent, outputs: Float[Array, "outputs batch"], transitions: Transition
) -> Float[Array, " batch"]:
    return transitions.weight * jax.vmap(agent.task.loss, (1, 0))(outputs, transitions.label)


def _error(
    agent: Agent, raw: Float[Array, "*actions"], target: Float[Array, "*actions"], probs: Probs
) -> Float[Array, "*actions"]:
    """A loss whose gradient in Q's raw output is its value less the target, so that it learns the mean."""
    if not agent.settings.bounded:
        return (raw - target) ** 2
    # Squared error would stall in the sigmoid's flat tail, which is where late purchases are told apart.
    # No share is below 0, so purchases that do harm on average would drive `raw` down for ever.
    pushed = jnp.where(target < 0, jnp.maximum(raw, MIN_LOGIT), raw)
    return bound(agent, probs) * jax.nn.softplus(raw) - target * pushed

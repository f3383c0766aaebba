"""A round's gradient steps on P and Q, each followed by a soft update of the target.

The weights, their target and each of Adam's moments are one flat vector for as long as the round lasts, so
all that follows a gradient is a single kernel.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from ol_jax.core.backend import platform
from ol_jax.core.policy import as_cost, per_cost
from ol_jax.core.tiles import spread, take
from ol_jax.methods.opportunistic.agent import Agent
from ol_jax.methods.opportunistic.certainty import Bank, consecutive_masks
from ol_jax.methods.opportunistic.gains import InputsOf
from ol_jax.methods.opportunistic.joint import joined, p_first_kernel
from ol_jax.methods.opportunistic.losses import Losses, joint_losses, lasso, losses, q_target
from ol_jax.methods.opportunistic.networks import Networks
from ol_jax.methods.opportunistic.replay import (
    Minibatch,
    Minibatches,
    Replay,
    Transition,
    cells_of,
    state_after,
)
from ol_jax.methods.opportunistic.settings import OpportunisticSettings

Flat = Float[Array, " weights"]


class Weights(NamedTuple):
    """Within a round, a flat vector stands in for each `Networks`."""

    networks: Any
    target: Any
    optimiser: optax.OptState


def descend(
    agent: Agent,
    inputs_of: InputsOf,
    weights: Weights,
    replay: Replay,
    minibatches: Minibatches,
    bank: Bank,
    round: Int[Array, ""],
) -> tuple[Weights, Losses]:
    """One step for each minibatch. The losses are their means."""
    settings, is_joint = agent.settings, _is_joint(agent.settings)
    optimiser = optax.adamw(settings.learning_rate_at(round), weight_decay=settings.weight_decay)
    q_weight = settings.teaches_q(round).astype(jnp.float32)
    masks_from = consecutive_masks(bank, settings.p_widths, settings.batch + settings.masked)
    flatten, as_layers, as_networks = _flattening(weights.networks, is_joint)

    def total(layers: Any, *batch: Any) -> tuple[Float[Array, ""], Losses]:
        if is_joint:
            parts, first = joint_losses(agent, layers, *batch), p_first_kernel(layers, settings)
        else:
            parts, first = losses(agent, inputs_of, layers, *batch), layers.p_network.first.kernel[...]
        return parts.p.sum() + q_weight * parts.q.sum() + settings.sparsity * lasso(first), parts

    def step(carry: tuple[Weights, Losses], minibatch: Minibatch) -> tuple[tuple[Weights, Losses], None]:
        (flat, target, moments), sums = carry
        transitions = spread(minibatch.transitions)
        if settings.bootstrap:
            transitions = jax.vmap(
                partial(_bootstrapped, agent, as_networks(flat), as_networks(target), replay)
            )(transitions)
        minibatch = minibatch._replace(transitions=transitions)
        batch = minibatch, cells_of(agent, minibatches.shuffled, minibatch), masks_from(minibatch.first_mask)
        gradients, parts = jax.grad(total, has_aux=True)(as_layers(flat), *batch)
        changes, moments = optimiser.update(ravel_pytree(gradients)[0], moments, flat)
        flat = optax.apply_updates(flat, changes)
        target = optax.incremental_update(flat, target, settings.target_rate)
        return (Weights(flat, target, moments), jax.tree.map(jnp.add, sums, parts)), None

    rows = settings.batch + settings.masked
    zeros = Losses(jnp.zeros(rows), jnp.zeros(rows if settings.candidates else settings.batch))
    start = jax.tree.map(
        lambda part: flatten(part) if _is_networks(part) else part, weights, is_leaf=_is_networks
    )
    (end, sums), _ = jax.lax.scan(step, (start, zeros), minibatches.each)
    weights = jax.tree.map(lambda leaf: as_networks(leaf) if leaf.ndim else leaf, end)
    return weights, jax.tree.map(lambda leaf: leaf.sum() / settings.updates, sums)


def _bootstrapped(
    agent: Agent, networks: Networks, target: Networks, replay: Replay, transition: Transition
) -> Transition:
    experience = jax.tree.map(lambda leaf: take(leaf, transition.slot), replay.episodes)
    reward = per_cost(transition.target, as_cost(agent.prices, experience.paid[transition.step]))
    next_state = state_after(agent.env_params, experience, transition.step + 1)
    return transition._replace(target=q_target(agent, networks, target, reward, next_state))


def _is_joint(settings: OpportunisticSettings) -> bool:
    """On a CPU, the joint network's zeros cost more than its fewer products save."""
    one_pass = (
        settings.shared and settings.q_reads_dropout and not (settings.bounded or settings.reads_whole_rows)
    )
    return one_pass and platform() != "cpu"


def _flattening(
    like: Networks, is_joint: bool
) -> tuple[Callable[[Networks], Flat], Callable[[Flat], Any], Callable[[Flat], Networks]]:
    """From networks to a flat vector; and from that to layers, and back to networks."""

    def arranged(networks: Networks) -> Any:
        return joined(networks) if is_joint else networks

    def flatten(networks: Networks) -> Flat:
        return ravel_pytree(arranged(networks))[0]

    # Flattening only moves weights about and adds zeros, so its transpose undoes it.
    unflatten = jax.linear_transpose(flatten, like)
    return flatten, ravel_pytree(arranged(like))[1], lambda flat: unflatten(flat)[0]


def _is_networks(node: Any) -> bool:
    return isinstance(node, Networks)

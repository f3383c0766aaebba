"""Several pairs of networks that answer as one. Their parameters are stacked on a leading axis."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp

from ol_jax.core.agent import Agent, Outlook, outlook
from ol_jax.core.env import State
from ol_jax.core.networks import Networks

Member = TypeVar("Member")
Answer = TypeVar("Answer")


def stack(members: Sequence[Member]) -> Member:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)


def mean_over(members: Member, ask: Callable[[Member], Answer]) -> Answer:
    """One member after another, since a CPU multiplies plain matrices faster than stacks of them."""
    return jax.tree.map(lambda leaf: leaf.mean(0), jax.lax.map(ask, members))


def joint_outlook(agent: Agent, members: Networks, state: State) -> Outlook:
    return mean_over(members, lambda networks: outlook(agent, networks, state))

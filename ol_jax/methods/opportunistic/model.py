"""Several pairs of networks that answer as one. Their parameters are stacked on a leading axis."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np

from ol_jax.core.backend import map_stacked
from ol_jax.core.env import State
from ol_jax.methods.opportunistic.agent import Agent, Output, output
from ol_jax.methods.opportunistic.networks import Networks

Member = TypeVar("Member")
Answer = TypeVar("Answer")


def stack(members: Sequence[Member]) -> Member:
    """On the host, which compiles nothing."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *members)


def mean_over(members: Member, ask: Callable[[Member], Answer]) -> Answer:
    return jax.tree.map(lambda leaf: leaf.mean(0), map_stacked(ask, members))


def joint_outlook(agent: Agent, members: Networks, state: State) -> Output:
    return mean_over(members, lambda networks: output(agent, networks, state))

"""The paper's `ValueModel`: one or more pairs of P and Q that answer as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float

from ol_jax.core.backend import Program, map_stacked
from ol_jax.core.encoder import Encoder, encode
from ol_jax.core.env import State
from ol_jax.core.settings import static
from ol_jax.core.task import Probs, Task
from ol_jax.core.value_model import Gains, GainUnit, Output, entropy
from ol_jax.methods.opportunistic.agent import Agent
from ol_jax.methods.opportunistic.certainty import Bank, Narrowed, certainty, narrow, softmax_certainty
from ol_jax.methods.opportunistic.networks import Networks
from ol_jax.methods.unknown import Readable

Member = TypeVar("Member")
Result = TypeVar("Result")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ensemble:
    encoder: Encoder
    members: Networks
    """Their parameters are stacked on a leading axis."""
    bank: Bank
    """The fixed dropout masks that make predictions repeatable."""
    narrowed: Narrowed | None
    """Each member's P under each mask, unless predictions take no dropout."""
    task: Task = static()
    gain_unit: GainUnit = static()

    buys_parts = True

    @classmethod
    def of(cls, agent: Agent, members: Networks, bank: Bank) -> Self:
        settings = agent.settings
        narrowed = _narrow_members(members, bank) if settings.certainty == "dropout" else None
        unit: GainUnit = "nats" if settings.bounded else "per_cost" if settings.bootstrap else "other"
        return cls(agent.encoder, members, bank, narrowed, agent.task, unit)

    def with_members(self, members: Networks) -> Self:
        """For use inside a compiled program."""
        return replace(self, members=members, narrowed=self.narrowed and narrow_members(members, self.bank))

    @property
    def params(self) -> dict[str, Any]:
        """The arrays from which `narrowed` is derived."""
        return {"members": self.members, "bank": self.bank}

    def with_params(self, params: dict[str, Any]) -> Self:
        """For use inside a compiled program."""
        return replace(self, bank=params["bank"]).with_members(params["members"])

    def probs(self, state: State) -> Probs:
        """Certainty (equation 6), or P's plain softmax."""
        inputs = self._inputs(state)

        def probs(member: tuple[Networks, Narrowed | None]) -> Probs:
            networks, narrowed = member
            first = networks.p_network.first(inputs)[None]
            if narrowed is None:
                return softmax_certainty(self.task, networks.p_network, first)[0]
            return certainty(self.task, narrowed, first)[0]

        return mean_over((self.members, self.narrowed), probs)

    def gains(self, state: State) -> Gains:
        return self.output(state).gains

    def output(self, state: State) -> Output:
        """One pass without dropout. A bounded Q gives each gain as a share of the entropy."""
        inputs = self._inputs(state)

        def output(networks: Networks) -> Output:
            outputs, raw = networks(inputs)
            probs = self.task.probs(outputs)
            return Output(probs, jax.nn.sigmoid(raw) * entropy(probs) if self.gain_unit == "nats" else raw)

        return mean_over(self.members, output)

    def _inputs(self, state: State) -> Float[Array, " inputs"]:
        """What a gap means is in the encoder, by `blind_to_new_gaps`."""
        readable = Readable.of(self.encoder, len(state.known))._replace(gap=True)
        return encode(self.encoder, state.cells, state.known & readable(state.cells))


def narrow_members(members: Networks, bank: Bank) -> Narrowed:
    return jax.vmap(lambda networks: narrow(networks.p_network, bank))(members)


_narrow_members = Program(narrow_members)


def stack(members: Sequence[Member]) -> Member:
    """On the host, which compiles nothing."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *members)


def mean_over(members: Member, function: Callable[[Member], Result]) -> Result:
    return jax.tree.map(lambda leaf: leaf.mean(0), map_stacked(function, members))

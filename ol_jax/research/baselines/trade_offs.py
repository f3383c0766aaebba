"""The baselines that train a network on a trade-off between accuracy and cost, as one `Stage` each.

One network goes through all the trade-offs in turn, and is kept as it stands at the end of each such *leg*.
A network for each would learn the same from the start, and leave time for too few to draw a curve.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ol_jax.core.settings import Settings
from ol_jax.core.stage import Batch, Given, Stage
from ol_jax.evaluation.comparison import Comparison
from ol_jax.methods.opportunistic.agent import Agent
from ol_jax.methods.opportunistic.building import agent_of
from ol_jax.methods.protocol import DEFAULTS, Method, Problem
from ol_jax.training.driver import Options, train
from ol_jax.training.fits import Fit

Scalar = Float[Array, ""]

FIRST_SHARE = 0.25
"""The first trade-off begins from nothing, so it has this share of the legs again."""


class Constants(NamedTuple):
    """Those of a baseline's stage."""

    agent: Agent
    trade_offs: Float[Any, " legs"]
    costs: Float[Any, " actions"]
    cumulative: Float[Any, " classes+1"]
    """As in `DeviceRows`, by the class weights of the model that the baseline is compared with."""


@dataclass(frozen=True)
class _OneStage(Method):
    stage: Stage

    def stages(self, problem: Problem) -> list[Stage]:
        return [self.stage]


class Leg(NamedTuple):
    """Where a step lies."""

    number: Int[Array, ""]
    trade_off: Scalar
    cooling: Scalar
    """The factor on the learning rate, which falls from 1 to 0 in each leg."""

    @staticmethod
    def of(given: Given) -> "Leg":
        steps = given.steps // len(given.constants.trade_offs)
        number, done = given.step // steps, jnp.float32(given.step % steps) / jnp.float32(steps)
        return Leg(number, given.constants.trade_offs[number], (1 + jnp.cos(jnp.pi * done)) / 2)

    def keep(self, kept: Any, network: Any) -> Any:
        """Every step writes over its leg's place, which so ends with the network at the leg's end."""
        return jax.tree.map(lambda places, leaf: places.at[self.number].set(leaf), kept, network)


def sweep(comparison: Comparison, stage: Stage, trade_offs: Sequence[float]) -> list[tuple[float, Any]]:
    """Train the stage on the trade-offs in this order, and give each with its network.

    The stage's state has a field `kept`, which `new_places` begins and `Leg.keep` fills.
    """
    dataset, agent = (
        replace(comparison.dataset, train=comparison.train, store=None),
        agent_of(comparison.model),
    )
    totals = np.bincount(
        dataset.train.labels, comparison.weights(dataset.train), len(dataset.class_sizes) + 1
    )
    shared = np.float32(comparison.action_costs), np.float32(totals.cumsum() / totals.cumsum()[-1])
    legs = [trade_offs[0]] * round(FIRST_SHARE * len(trade_offs)) + [*trade_offs]
    stage = stage._replace(
        steps=len(legs) * max(round(stage.steps * comparison.effort.updates / len(legs)), 1),
        finish=_kept,
        constants=Constants(agent, np.array(legs, np.float32), *shared),
        rows=0,
    )
    fit = Fit(dataset, _OneStage(stage), replace(Settings(**DEFAULTS), seed=comparison.seed))
    # Of several hosts, only the leader scores baselines, so the others' devices must be left alone.
    train([fit], Options(devices=jax.local_devices()[:1], finishes=False))
    kept = fit.members[0].fitted[stage.name]
    return [(trade_off, jax.tree.map(itemgetter(leg), kept)) for leg, trade_off in enumerate(legs)]


def draw(given: Given, count: int) -> Batch:
    return given.train._replace(cumulative=given.constants.cumulative).draw(given.noise, count)


def new_places(given: Given, network: Any) -> Any:
    legs = len(given.constants.trade_offs)
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (legs, *leaf.shape)), network)


def _kept(given: Given, state: Any) -> Any:
    return state.kept

"""The compiled side of a trained model. Each function takes one tile of rows."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ol_jax.core.agent import Agent, Outlook, bound, score
from ol_jax.core.calibration import Calibration, calibrated, untilted
from ol_jax.core.certainty import Narrowed, certainty, narrow, softmax_certainty
from ol_jax.core.dropout import Bank
from ol_jax.core.encoder import encode
from ol_jax.core.ensemble import joint_outlook, mean_over
from ol_jax.core.env import State, affordable
from ol_jax.core.episode import Episode, Stop, never, play_episode
from ol_jax.core.networks import Networks
from ol_jax.core.planner import Planner, plan_worth, wasteful
from ol_jax.core.policy import Scores, as_cost
from ol_jax.core.stopping import any_of, when_certain, when_not_worth


class Engine(NamedTuple):
    """All of a model that the device needs."""

    agent: Agent
    members: Networks
    narrowed: Narrowed | None
    calibration: Calibration
    error_costs: Float[ArrayLike, "truth prediction"]
    planner: Planner | None


class Limits(NamedTuple):
    """When to stop buying for one row."""

    budget: Int[Array, ""]
    least_worth: Float[Array, ""]
    """The least value per cost worth paying for; 0 for no such limit."""
    confidence: Float[Array, ""] | None
    """Absent unless it is wanted, since it takes a certainty after every purchase."""


@jax.jit
def narrow_members(members: Networks, bank: Bank) -> Narrowed:
    return jax.vmap(lambda networks: narrow(networks.predictor, bank))(members)


@jax.jit
def believe(
    engine: Engine, cells: Float[Array, "rows features"], known: Bool[Array, "rows features"]
) -> Float[Array, "rows classes"]:
    """The probability of each class, given the known cells."""
    agent = engine.agent
    inputs = jax.vmap(encode, (None, 0, 0))(agent.encoder, cells, known)

    def beliefs(member: tuple[Networks, Narrowed | None]) -> Float[Array, "rows classes"]:
        networks, narrowed = member
        first = jax.vmap(networks.predictor.first)(inputs)
        if narrowed is None:
            return softmax_certainty(agent.task, networks.predictor, first)
        return certainty(agent.task, narrowed, first)

    joint = mean_over((engine.members, engine.narrowed), beliefs)
    return jax.vmap(calibrated, (None, 0, 0))(engine.calibration, joint, known)


def budget_scores(engine: Engine, state: State, outlook: Outlook) -> Scores:
    """Value per cost, among the actions that keep the best plan within reach."""
    scores = score(engine.agent, state, outlook.values)
    if engine.planner is None:
        return scores
    return jnp.where(wasteful(engine.agent, engine.planner, state, outlook), -jnp.inf, scores)


def net_scores(engine: Engine, state: State, outlook: Outlook, least_worth: Float[Array, ""]) -> Scores:
    """What each action should bring, less its cost at `least_worth`. Below 0, it is not worth buying.

    Taking the largest, not the best ratio, puts a dear test that will be bought anyway before the cheap ones
    that it would make needless.
    """
    agent, stakes = engine.agent, _stakes(engine, outlook)
    costs = 1.0 if agent.settings.bootstrap else as_cost(agent.market.prices, state.asking)
    net = stakes * outlook.values - least_worth * costs
    if engine.planner is None:
        return net
    one_pays = jnp.any(affordable(agent.market, state) & (net >= 0))
    return jnp.where(one_pays, net, stakes * plan_worth(agent, engine.planner, state, outlook) - least_worth)


def _stakes(engine: Engine, outlook: Outlook) -> Float[Array, ""]:
    """Turns gain into the cost of errors, as if removing a share of the doubt removed as much risk."""
    agent = engine.agent
    if not agent.settings.stakes:
        return jnp.float32(1)
    risk = jnp.min(untilted(engine.calibration, outlook.belief) @ engine.error_costs)
    return risk / jnp.maximum(bound(agent, outlook.belief), 1e-9) if agent.settings.bounded else risk


@partial(jax.jit, static_argnames="stop")
def buy(
    engine: Engine,
    cells: Float[Array, "rows features"],
    limits: Limits,
    priorities: Float[Array, "rows actions"] | None = None,
    stop: Stop = never,
) -> tuple[Int[Array, "rows steps"], Int[Array, "rows steps"]]:
    """What each row buys and pays, under the learned policy or in the order of its `priorities`."""
    agent = engine.agent

    def certainty_in(state: State) -> Float[Array, ""]:
        belief = believe(engine, state.cells[None], state.known[None])[0]
        return belief[jnp.argmin(belief @ engine.error_costs)]

    def episode(sample: Float[Array, " features"], limits: Limits, priority: Scores | None) -> Episode:
        thrifty = limits.least_worth > 0

        def learned(state: State) -> Scores:
            outlook = joint_outlook(agent, engine.members, state)
            net = net_scores(engine, state, outlook, limits.least_worth)
            return jnp.where(thrifty, net, budget_scores(engine, state, outlook))

        rules = [stop, when_not_worth(jnp.where(thrifty, 0.0, -jnp.inf))]
        if limits.confidence is not None:
            rules.append(when_certain(certainty_in, limits.confidence))
        policy = learned if priority is None else lambda state: priority
        return play_episode(agent.market, policy, sample, limits.budget, stop=any_of(*rules))

    episodes = jax.vmap(episode)(cells, limits, priorities)
    return episodes.purchases, episodes.paid

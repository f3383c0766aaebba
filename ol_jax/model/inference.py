"""The compiled side of a trained model. Each function takes one tile of rows."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ol_jax.core.agent import Agent, Outlook, bound, score
from ol_jax.core.backend import Program
from ol_jax.core.calibration import Calibration, calibrated, untilted
from ol_jax.core.certainty import Narrowed, certainty, narrow, softmax_certainty
from ol_jax.core.dropout import Bank
from ol_jax.core.encoder import encode
from ol_jax.core.ensemble import joint_outlook, mean_over
from ol_jax.core.env import State, affordable
from ol_jax.core.episode import Episode, Stop, decide, play_episode, ranked
from ol_jax.core.networks import Networks
from ol_jax.core.planner import Planner, plan_worth, wasteful
from ol_jax.core.policy import Policy, Scores, as_cost
from ol_jax.core.ranges import Ranges
from ol_jax.core.stopping import StopRule, any_of, by_rule, when_certain, when_narrow, when_not_worth
from ol_jax.core.task import Belief


class Engine(NamedTuple):
    """All of a model that the device needs."""

    agent: Agent
    members: Networks
    narrowed: Narrowed | None
    calibration: Calibration
    error_costs: Float[ArrayLike, "truth prediction"]
    planner: Planner | None
    ranges: Ranges | None = None
    width: Float[ArrayLike, ""] | None = None
    """These two are for regression."""


class Limits(NamedTuple):
    """When to stop buying for one row."""

    budget: Int[Array, ""]
    least_worth: Float[Array, ""] | None
    """The least value per cost worth paying for. For no such limit, 0 or, which compiles sooner, None."""
    confidence: Float[Array, ""] | None
    """Absent unless it is wanted, since it takes a certainty after every purchase."""


def narrow_members(members: Networks, bank: Bank) -> Narrowed:
    return jax.vmap(lambda networks: narrow(networks.predictor, bank))(members)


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


believe_rows = Program(believe)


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


def conduct(engine: Engine, limits: Limits, rule: StopRule | None = None) -> tuple[Policy, Stop]:
    """How a model buys for one row. Tables, live cases, streams and exports all follow this."""
    least_worth = limits.least_worth

    def policy(state: State) -> Scores:
        outlook = joint_outlook(engine.agent, engine.members, state)
        scores = budget_scores(engine, state, outlook)
        if least_worth is None:
            return scores
        return jnp.where(least_worth > 0, net_scores(engine, state, outlook, least_worth), scores)

    def certainty_in(state: State) -> Float[Array, ""]:
        belief = _belief_in(engine, state)
        return belief[jnp.argmin(belief @ engine.error_costs)]

    stops = [] if least_worth is None else [when_not_worth(jnp.where(least_worth > 0, 0.0, -jnp.inf))]
    if limits.confidence is not None:
        stops.append(when_certain(certainty_in, limits.confidence))
    if engine.ranges is not None and engine.width is not None:
        stops.append(when_narrow(engine.ranges, partial(_belief_in, engine), engine.width))
    if rule is not None:
        stops.append(by_rule(rule, partial(_belief_in, engine)))
    return policy, any_of(*stops)


@partial(Program, static_argnames="rule")
def buy(
    engine: Engine,
    cells: Float[Array, "rows features"],
    limits: Limits,
    priorities: Float[Array, "rows actions"] | None = None,
    rule: StopRule | None = None,
) -> tuple[Int[Array, "rows steps"], Int[Array, "rows steps"]]:
    """What each row buys and pays, under the learned policy or in the order of its `priorities`."""

    def episode(sample: Float[Array, " features"], limits: Limits, priority: Scores | None) -> Episode:
        learned, stop = conduct(engine, limits, rule)
        policy = learned if priority is None else lambda state: priority
        return play_episode(engine.agent.market, policy, sample, limits.budget, stop=stop)

    episodes = jax.vmap(episode)(cells, limits, priorities)
    return episodes.purchases, episodes.paid


class Advice(NamedTuple):
    action: Int[Array, ""]
    """What to buy next, or `NO_ACTION` to stop."""
    scores: Scores
    """How the actions rank: -∞ for one that cannot be bought, and ∞ for one that must be."""
    values: Scores
    """The gain that Q expects of each action."""
    belief: Belief


def advice(engine: Engine, state: State, limits: Limits, rule: StopRule | None = None) -> Advice:
    """One step of `buy`, for a sample whose cells come from outside."""
    market = engine.agent.market
    policy, stop = conduct(engine, limits, rule)
    return Advice(
        decide(market, policy, stop, state),
        ranked(market, policy, state),
        joint_outlook(engine.agent, engine.members, state).values,
        _belief_in(engine, state),
    )


@partial(Program, static_argnames="rule")
def advise(engine: Engine, states: State, limits: Limits, rule: StopRule | None = None) -> Advice:
    return jax.vmap(partial(advice, engine, rule=rule))(states, limits)


def _belief_in(engine: Engine, state: State) -> Belief:
    return believe(engine, state.cells[None], state.known[None])[0]

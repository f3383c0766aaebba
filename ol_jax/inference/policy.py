"""The compiled side of a trained model. Each function takes one tile of rows."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ol_jax.core.backend import Program
from ol_jax.core.calibration import Calibration, calibrated, unweighted
from ol_jax.core.encoder import encode
from ol_jax.core.env import State, affordable
from ol_jax.core.policy import Policy, Scores, as_cost
from ol_jax.core.ranges import Ranges
from ol_jax.core.rollout import Episode, Stop, decide, ranked, rollout
from ol_jax.core.stopping import StopRule, any_of, by_rule, when_certain, when_narrow, when_not_worth
from ol_jax.core.task import Probs
from ol_jax.methods.lookahead import Planner, plan_gain_per_cost, wasteful
from ol_jax.methods.opportunistic.agent import Agent, Output, bound, score
from ol_jax.methods.opportunistic.certainty import Narrowed, certainty, narrow, softmax_certainty
from ol_jax.methods.opportunistic.dropout import Bank
from ol_jax.methods.opportunistic.model import joint_outlook, mean_over
from ol_jax.methods.opportunistic.networks import Networks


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
    min_gain_per_cost: Float[Array, ""] | None
    """The least value per cost worth paying for. For no such limit, 0 or, which compiles sooner, None."""
    confidence: Float[Array, ""] | None
    """Absent unless it is wanted, since it takes a certainty after every purchase."""


def narrow_members(members: Networks, bank: Bank) -> Narrowed:
    return jax.vmap(lambda networks: narrow(networks.p_network, bank))(members)


def probs(
    engine: Engine, cells: Float[Array, "rows features"], known: Bool[Array, "rows features"]
) -> Float[Array, "rows classes"]:
    """The probability of each class, given the known cells."""
    agent = engine.agent
    inputs = jax.vmap(encode, (None, 0, 0))(agent.encoder, cells, known)

    def beliefs(member: tuple[Networks, Narrowed | None]) -> Float[Array, "rows classes"]:
        networks, narrowed = member
        first = jax.vmap(networks.p_network.first)(inputs)
        if narrowed is None:
            return softmax_certainty(agent.task, networks.p_network, first)
        return certainty(agent.task, narrowed, first)

    joint = mean_over((engine.members, engine.narrowed), beliefs)
    return jax.vmap(calibrated, (None, 0, 0))(engine.calibration, joint, known)


believe_rows = Program(probs)


def budget_scores(engine: Engine, state: State, output: Output) -> Scores:
    """Value per cost, among the actions that keep the best plan within reach."""
    scores = score(engine.agent, state, output.values)
    if engine.planner is None:
        return scores
    return jnp.where(wasteful(engine.agent, engine.planner, state, output), -jnp.inf, scores)


def net_scores(engine: Engine, state: State, output: Output, min_gain_per_cost: Float[Array, ""]) -> Scores:
    """What each action should bring, less its cost at `min_gain_per_cost`. Below 0, it is not worth buying.

    Taking the largest, not the best ratio, puts a dear test that will be bought anyway before the cheap ones
    that it would make needless.
    """
    agent, stakes = engine.agent, _stakes(engine, output)
    costs = 1.0 if agent.settings.bootstrap else as_cost(agent.prices, state.asking)
    net = stakes * output.values - min_gain_per_cost * costs
    if engine.planner is None:
        return net
    one_pays = jnp.any(affordable(agent.env_params, state) & (net >= 0))
    return jnp.where(
        one_pays, net, stakes * plan_gain_per_cost(agent, engine.planner, state, output) - min_gain_per_cost
    )


def _stakes(engine: Engine, output: Output) -> Float[Array, ""]:
    """Turns gain into the cost of errors, as if removing a share of the doubt removed as much risk."""
    agent = engine.agent
    if not agent.settings.stakes:
        return jnp.float32(1)
    risk = jnp.min(unweighted(engine.calibration, output.probs) @ engine.error_costs)
    return risk / jnp.maximum(bound(agent, output.probs), 1e-9) if agent.settings.bounded else risk


def make_policy(engine: Engine, limits: Limits, rule: StopRule | None = None) -> tuple[Policy, Stop]:
    """How a model buys for one row. Tables, live cases, streams and exports all follow this."""
    min_gain_per_cost = limits.min_gain_per_cost

    def policy(state: State) -> Scores:
        output = joint_outlook(engine.agent, engine.members, state)
        scores = budget_scores(engine, state, output)
        if min_gain_per_cost is None:
            return scores
        return jnp.where(min_gain_per_cost > 0, net_scores(engine, state, output, min_gain_per_cost), scores)

    def certainty_in(state: State) -> Float[Array, ""]:
        probs = _belief_in(engine, state)
        return probs[jnp.argmin(probs @ engine.error_costs)]

    stops = (
        [] if min_gain_per_cost is None else [when_not_worth(jnp.where(min_gain_per_cost > 0, 0.0, -jnp.inf))]
    )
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
        learned, stop = make_policy(engine, limits, rule)
        policy = learned if priority is None else lambda state: priority
        return rollout(engine.agent.env_params, policy, sample, limits.budget, stop=stop)

    episodes = jax.vmap(episode)(cells, limits, priorities)
    return episodes.purchases, episodes.paid


class Advice(NamedTuple):
    action: Int[Array, ""]
    """What to buy next, or `NO_ACTION` to stop."""
    scores: Scores
    """How the actions rank: -∞ for one that cannot be bought, and ∞ for one that must be."""
    values: Scores
    """The gain that Q expects of each action."""
    probs: Probs


def advice(engine: Engine, state: State, limits: Limits, rule: StopRule | None = None) -> Advice:
    """One step of `buy`, for a sample whose cells come from outside."""
    params = engine.agent.env_params
    policy, stop = make_policy(engine, limits, rule)
    return Advice(
        decide(params, policy, stop, state),
        ranked(params, policy, state),
        joint_outlook(engine.agent, engine.members, state).values,
        _belief_in(engine, state),
    )


@partial(Program, static_argnames="rule")
def advise(engine: Engine, states: State, limits: Limits, rule: StopRule | None = None) -> Advice:
    return jax.vmap(partial(advice, engine, rule=rule))(states, limits)


def _belief_in(engine: Engine, state: State) -> Probs:
    return probs(engine, state.cells[None], state.known[None])[0]

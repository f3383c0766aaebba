"""From a `ValueModel` to purchases. Tables, live cases, streams and exports all follow `make_policy`."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ol_jax.core.calibration import Calibration, calibrated, unweighted
from ol_jax.core.env import EnvParams, State, affordable, state_knowing
from ol_jax.core.extent import Trend
from ol_jax.core.policy import Policy, Scores, as_cost, gain_per_cost, per_cost
from ol_jax.core.ranges import Ranges, margin
from ol_jax.core.rollout import Episode, Stop, decide, ranked, rollout
from ol_jax.core.rounds import Round, awaiting, decide_in_round, rollout_in_rounds
from ol_jax.core.settings import static
from ol_jax.core.stopping import StopRule, any_of, by_rule, when_certain, when_narrow, when_not_worth
from ol_jax.core.task import Probs
from ol_jax.core.value_model import Gains, Output, ValueModel, entropy, gain_unit, output_of
from ol_jax.inference.planner import Planner, plan_gain_per_cost, wasteful

Scalar = Float[Array, ""]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PolicyParams:
    """All of a model that the device needs. A part that is None is not compiled."""

    env: EnvParams
    value_model: ValueModel
    calibration: Calibration
    error_costs: Float[ArrayLike, "truth prediction"]
    overhead: Float[ArrayLike, ""]
    planner: Planner | None
    ranges: Ranges | None
    limits: dict[str, Float[ArrayLike, ""]]
    """Those of `Limits` that end an episode, if they are set."""
    stakes: bool = static()
    rule: StopRule | None = static()
    trend: Trend | None = None


def probs(params: PolicyParams, state: State) -> Probs:
    """The calibrated probability of each class."""
    return calibrated(params.calibration, params.value_model.probs(state), state.known)


def budget_scores(params: PolicyParams, state: State, output: Output) -> Scores:
    """Gain per cost (equation 7), among the actions that keep the best plan within reach."""
    scores = output.gains
    if gain_unit(params.value_model) != "per_cost":
        scores = gain_per_cost(params.env.prices, state, scores, params.overhead)
    if params.planner is None:
        return scores
    return jnp.where(wasteful(params.env, params.planner, state, output), -jnp.inf, scores)


def net_scores(params: PolicyParams, state: State, output: Output, min_gain_per_cost: Scalar) -> Scores:
    """Each action's gain less λ times its cost. Below 0, it is not worth buying.

    Taking the largest, not the best ratio, puts a dear test that will be bought anyway before the cheap ones
    that it would make needless.
    """
    stakes = _stakes(params, output.probs)
    costs = 1.0 if gain_unit(params.value_model) == "per_cost" else as_cost(params.env.prices, state.asking)
    net = stakes * output.gains - min_gain_per_cost * costs
    if params.planner is None:
        return net
    planned = stakes * plan_gain_per_cost(params.env, params.planner, state, output) - min_gain_per_cost
    return jnp.where(jnp.any(affordable(params.env, state) & (net >= 0)), net, planned)


def _stakes(params: PolicyParams, probs: Probs) -> Scalar:
    """Turns gain into the cost of errors, as if removing a share of the entropy removed as much risk."""
    if not params.stakes:
        return jnp.float32(1)
    risk = jnp.min(unweighted(probs, params.calibration.class_weights) @ params.error_costs)
    return risk / jnp.maximum(entropy(probs), 1e-9) if gain_unit(params.value_model) == "nats" else risk


def make_policy(params: PolicyParams, min_gain_per_cost: Scalar | None = None) -> tuple[Policy, Stop]:
    """What to buy for one sample, and when to stop. A `min_gain_per_cost` (λ) of 0 or None stops nothing."""
    limits = params.limits

    def policy(state: State) -> Scores:
        output = output_of(params.value_model, state)
        scores = budget_scores(params, state, output)
        if min_gain_per_cost is None:
            return scores
        return jnp.where(min_gain_per_cost > 0, net_scores(params, state, output, min_gain_per_cost), scores)

    def confidence(state: State) -> Scalar:
        own = probs(params, state)
        return own[jnp.argmin(own @ params.error_costs)]

    def is_narrow(state: State, score: Scalar) -> Bool[Array, ""]:
        assert params.ranges is not None
        wider = 2 * margin(params.trend.shift(state.cells, state.known)) if params.trend else 0
        return when_narrow(params.ranges, partial(probs, params), limits["width"] - wider)(state, score)

    stops = []
    if min_gain_per_cost is not None:
        stops.append(when_not_worth(jnp.where(min_gain_per_cost > 0, 0.0, -jnp.inf)))
    if "confidence" in limits:
        stops.append(when_certain(confidence, limits["confidence"]))
    if "width" in limits:
        stops.append(is_narrow)
    if params.rule is not None:
        stops.append(by_rule(params.rule, partial(probs, params)))
    return policy, any_of(*stops)


class Advice(NamedTuple):
    action: Int[Array, ""]
    """What to buy next, or `NO_ACTION` to stop."""
    scores: Scores
    """How the actions rank: -∞ for one that cannot be bought, and ∞ for one that must be."""
    gains: Gains
    probs: Probs
    asking: Int[Array, " actions"]
    """What each action would add to the cost, at the most."""
    saving: Scalar
    """The cost of errors that the `action` is expected to save, for each mean price that it costs."""


def advice(
    params: PolicyParams, state: State, min_gain_per_cost: Scalar, round: Round | None = None
) -> Advice:
    """One step of `buy`, for a sample whose cells come from outside."""
    policy, stop = make_policy(params, min_gain_per_cost)
    action = next_action(params.env, policy, stop, state, round)
    state = state if round is None else awaiting(params.env.prices, state, round.ordered)
    output, scores = output_of(params.value_model, state), ranked(params.env, policy, state)
    saving = _stakes(params, output.probs) * output.gains[action]
    if gain_unit(params.value_model) != "per_cost":
        saving = per_cost(saving, as_cost(params.env.prices, state.asking[action]))
    return Advice(action, scores, output.gains, probs(params, state), state.asking, saving)


def next_action(
    params: EnvParams, policy: Policy, stop: Stop, state: State, round: Round | None
) -> Int[Array, ""]:
    if round is None:
        return decide(params, policy, stop, state)
    return decide_in_round(params, policy, stop, state, round)


def episode_of(
    params: EnvParams, policy: Policy, stop: Stop, sample: Array, budget: Array, max_rounds: ArrayLike | None
) -> tuple[Episode, Int[Array, ""] | None]:
    """With how often the sample waited, if that is limited."""
    if max_rounds is None:
        return rollout(params, policy, sample, budget, stop=stop), None
    return rollout_in_rounds(params, policy, sample, budget, jnp.int32(max_rounds), stop)


def probs_of_rows(
    params: PolicyParams, cells: Float[Array, "rows features"], known: Bool[Array, "rows features"]
) -> Float[Array, "rows classes"]:
    states = jax.vmap(partial(state_knowing, params.env.prices))(cells, known)
    return jax.vmap(partial(probs, params))(states)

"""From a `ValueModel` to purchases. Tables, live cases, streams and exports all follow `make_policy`."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ol_jax.core import env
from ol_jax.core.calibration import Calibration, calibrated, unweighted
from ol_jax.core.encoder import Encoder, encode
from ol_jax.core.env import EnvParams, State, affordable, state_knowing
from ol_jax.core.extent import Trend
from ol_jax.core.guarantee import Guarantee
from ol_jax.core.policy import Policy, Scores, as_cost, per_cost
from ol_jax.core.prerequisites import planned, planned_per_cost
from ol_jax.core.ranges import Ranges, margin
from ol_jax.core.rollout import (
    Episode,
    Round,
    Stop,
    awaiting,
    decide,
    decide_in_round,
    ranked,
    rollout,
    rollout_in_rounds,
)
from ol_jax.core.settings import static
from ol_jax.core.stopping import StopRule, any_of, by_rule, when_certain, when_narrow, when_not_worth
from ol_jax.core.task import Probs
from ol_jax.core.value_model import Gains, Output, ValueModel, entropy, gain_unit, output_of, own_stop

# The planner that some stored runs of `tuned` hold. Nothing trains one, but they must answer as before.
#
# A value model knows what the next purchase gains. The planner knows what can still be gained after it with
# the money left. It is rough, so it is heeded only where the difference is clear.

MARGIN = 0.08
"""A clear difference, as a share of all that there is to gain."""

Ahead = Float[Array, "actions levels"]
"""What can still be gained after each action, with each level of money left."""


class Dense(NamedTuple):
    bias: Float[Any, " fan_out"]
    kernel: Float[Any, "fan_in fan_out"]

    def __call__(self, inputs: Float[Array, " fan_in"]) -> Float[Array, " fan_out"]:
        return inputs @ self.kernel + self.bias


class PlannerNetwork(NamedTuple):
    """Two heads on one body: the gain to be had from a state, and its change by each action."""

    change: Dense
    first: Dense
    now: Dense
    second: Dense


class Planner(NamedTuple):
    network: PlannerNetwork
    levels: Int[Array, " levels"]
    """The amounts of money, rising from 0, for which there are estimates."""
    ceiling: Float[Array, ""]
    """The most that there can be to gain."""
    encoder: Encoder


def look_ahead(planner: Planner, state: State) -> Ahead:
    """The network gives logits of a share of the ceiling. With no money there is nothing to gain."""
    network, inputs = planner.network, encode(planner.encoder, state.cells, state.known)
    summary = jax.nn.relu(network.second(jax.nn.relu(network.first(inputs))))
    logits = network.now(summary)[None] + network.change(summary).reshape(-1, len(planner.levels))
    return jnp.where((planner.levels > 0)[None], planner.ceiling * jax.nn.sigmoid(logits), 0)


def plan_values(params: EnvParams, planner: Planner, state: State, output: Output, ahead: Ahead) -> Scores:
    """What each action and the best use of the money left after it gain together; 0 if it is out of reach."""
    level = jnp.maximum(jnp.sum(_within_reach(planner, state), axis=1) - 1, 0)
    total = output.gains + jnp.take_along_axis(ahead, level[:, None], axis=1)[:, 0]
    return jnp.where(env.affordable(params, state), jnp.minimum(total, entropy(output.probs)), 0)


def wasteful(params: EnvParams, planner: Planner, state: State, output: Output) -> Bool[Array, " actions"]:
    """The actions after which clearly less can be gained with this budget."""
    totals = plan_values(params, planner, state, output, look_ahead(planner, state))
    return totals < jnp.max(totals) - MARGIN * planner.ceiling


def plan_gain_per_cost(params: EnvParams, planner: Planner, state: State, output: Output) -> Scores:
    """The best gain per cost of a plan that begins with each action, counting only what is clearly there."""
    totals = output.gains[:, None] + look_ahead(planner, state)
    clear = jnp.minimum(totals, entropy(output.probs)) - MARGIN * planner.ceiling
    costs = as_cost(params.prices, state.asking[:, None] + planner.levels[None])
    return jnp.max(clear / jnp.maximum(costs, 1e-9), axis=1, where=_within_reach(planner, state), initial=0)


def _within_reach(planner: Planner, state: State) -> Bool[Array, "actions levels"]:
    return planner.levels[None] <= (state.remaining - state.asking)[:, None]


# The policy of every model.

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
    guarantee: Guarantee | None = None
    """Only in an export. Elsewhere the host applies it, so that it needs no program of its own."""


def probs(params: PolicyParams, state: State) -> Probs:
    """The calibrated probability of each class."""
    return calibrated(params.calibration, params.value_model.probs(state), state.known)


def budget_scores(params: PolicyParams, state: State, output: Output) -> Scores:
    """Gain per cost (equation 7), among the actions that keep the best plan within reach."""
    scores = output.gains
    if gain_unit(params.value_model) != "per_cost":
        scores = planned_per_cost(params.env.prices, state, scores, params.overhead)
    if params.planner is None:
        return scores
    return jnp.where(wasteful(params.env, params.planner, state, output), -jnp.inf, scores)


def net_scores(params: PolicyParams, state: State, output: Output, min_gain_per_cost: Scalar) -> Scores:
    """Each action's gain less λ times its cost. Below 0, it is not worth buying.

    Taking the largest, not the best ratio, puts a dear test that will be bought anyway before the cheap ones
    that it would make needless.
    """
    stakes = _stakes(params, output.probs)

    def after_paying(state: State, gains: Gains) -> Scores:
        return stakes * gains - min_gain_per_cost * as_cost(params.env.prices, state.asking)

    if gain_unit(params.value_model) == "per_cost":
        net = stakes * output.gains - min_gain_per_cost
    else:
        net = planned(params.env.prices, state, output.gains, after_paying)
    if params.planner is None:
        return net
    ahead = stakes * plan_gain_per_cost(params.env, params.planner, state, output) - min_gain_per_cost
    return jnp.where(jnp.any(affordable(params.env, state) & (net >= 0)), net, ahead)


def _stakes(params: PolicyParams, probs: Probs) -> Scalar:
    """The expected cost of errors for each nat of entropy, by which a gain is turned into money.

    It assumes that removing a share of the entropy removes the same share of that cost.
    """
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
    if (is_over := own_stop(params.value_model)) is not None:
        stops.append(lambda state, score: is_over(state))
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

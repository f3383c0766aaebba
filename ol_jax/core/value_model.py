"""The interface between a method and everything else: class probabilities and gains, from a state."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ol_jax.core.env import State
from ol_jax.core.task import Probs

Gains = Float[Array, " actions"]
GainUnit = Literal["nats", "per_cost", "other"]


class ValueModel(Protocol):
    """What a method learns. It is a pytree of arrays, and its functions are written for one sample.

    Policies, stopping, calibration, live cases, evaluation and export need nothing else. These members are
    optional:

    - `gain_unit`: "nats" if a gain is a fall in the entropy of `probs`, which lets the policy weigh it
      against the cost of errors; "per_cost" if it is already divided by the price.
    - `output(state)`: both results as an `Output`, where one pass gives them sooner than two.
    - `reads_budget`: true if its gains depend on the budget. Otherwise, at one price for everything, a curve
      over many budgets is read from one run.
    - `reads_prices`: true if "per_cost" gains take their prices from the state, which may then change.
    - `buys_parts`: true if it was trained on `dataset.disjoint`, and so values the parts of bundles that
      overlap. `ByParts` then serves it.
    - `without_plans()`: the model without what holds only for its training prices, and whether it had any.
    - `fixed_orders`: the orders of purchase that its method has tried, for the baseline of the best one.
    - `order_under(budget)`: the priorities by which it buys under this many units, if those do not depend on
      what it sees, and otherwise None.
    - `follower()`: a `Follower`, which a batch then buys by.
    - `stops(state)`: whether to buy no more, whatever the limits allow. Such a model is a whole procedure,
      so no trend is added to its numbers, and it may have `error_costs` of its own to decide by.

    Example:
        >>> class Prior(NamedTuple):
        ...     shares: Array
        ...     importances: Array
        ...
        ...     def probs(self, state):
        ...         return self.shares
        ...
        ...     def gains(self, state):
        ...         return self.importances
    """

    def probs(self, state: State) -> Probs:
        """The probability of each class or, in regression, of each range of the target."""

    def gains(self, state: State) -> Gains:
        """What each action is expected to gain, before its price is counted."""


class Follower(Protocol):
    """A quicker form of a value model, which carries work over from each state of an episode to the next.

    It follows several samples at once, one in each lane. A lane begins a new sample at a `step` of 0.
    """

    def start(self, lanes: int) -> Any:
        """The memo, before any state has been seen."""

    def follow(self, memo: Any, states: State) -> tuple[Any, Any]:
        """The memo after the lanes' next states, and estimates that have a leading axis of lanes."""

    def given(self, estimates: Any) -> ValueModel:
        """A model that answers for one lane's state, from its estimates, as the value model would."""


class Output(NamedTuple):
    """A model's gains in one state, with the probabilities from which they were estimated."""

    probs: Probs
    gains: Gains


def output_of(model: ValueModel, state: State) -> Output:
    return model.output(state) if hasattr(model, "output") else Output(model.probs(state), model.gains(state))


def gain_unit(model: ValueModel) -> GainUnit:
    return getattr(model, "gain_unit", "other")


def own_stop(model: ValueModel) -> Callable[[State], Bool[Array, ""]] | None:
    return getattr(model, "stops", None)


def without_plans(model: ValueModel) -> tuple[ValueModel, bool]:
    return model.without_plans() if hasattr(model, "without_plans") else (model, False)


def entropy(probs: Probs) -> Float[Array, ""]:
    """In nats. No purchase can be expected to gain more information than this."""
    return -jnp.sum(probs * safe_log(probs))


def safe_log(probs: Probs) -> Probs:
    return jnp.log(jnp.maximum(probs, 1e-7))


def params_of(value_model: ValueModel) -> Any:
    """The pytree that determines a model: itself or, if it also holds derived arrays, its `params`."""
    own: Any = value_model
    return own.params if hasattr(own, "with_params") else own


def with_params(value_model: ValueModel, params: Any) -> ValueModel:
    """The model with other values for what `params_of` gave. It works inside a compiled program."""
    return value_model.with_params(params) if hasattr(value_model, "with_params") else params

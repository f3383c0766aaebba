"""The value model of the methods `auto` and `mixture`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ol_jax.core.bins import ordered
from ol_jax.core.calibration import knot_shares
from ol_jax.core.encoder import Encoder
from ol_jax.core.env import State
from ol_jax.core.task import Probs
from ol_jax.core.value_model import Follower, Gains, GainUnit, Output, entropy
from ol_jax.methods.auto.forest import Forest
from ol_jax.methods.auto.network import Network
from ol_jax.methods.auto.plans import Plans
from ol_jax.methods.mixture import Mixture
from ol_jax.methods.unknown import as_read

LogProbs = Float[Array, " classes"]

KNOTS = 5
SUREST = 1e-5
"""No member of a pool can rule a class out more firmly than this."""


class Pool(NamedTuple):
    """A logarithmic opinion pool. Its weights change with the number of known features.

    They need not sum to 1, so they are a temperature too.
    """

    weights: Float[Any, "knots members"]
    bias: Float[Any, "knots classes"]

    @staticmethod
    def equal(members: int, classes: int) -> "Pool":
        return Pool(
            np.full((KNOTS, members), 1 / members, np.float32), np.zeros((KNOTS, classes), np.float32)
        )

    def __call__(self, members: Float[Array, "members classes"], state: State) -> LogProbs:
        shares = knot_shares(state.known, len(self.weights))
        return jax.nn.log_softmax(shares @ self.weights @ members + shares @ self.bias)


class Pooled(NamedTuple):
    """The mixture and the network estimate the gains. The slower forest joins them only to predict."""

    mixture: Mixture
    pool: Pool
    network: Network | None = None
    plans: Plans | None = None
    forest: Forest | None = None
    forest_pool: Pool | None = None
    gain_scales: Float[Any, " actions"] | None = None
    rows: Float[Any, ""] | None = None
    """How many it has learned from, against which a stream's new ones are weighed."""
    encoder: Encoder | None = None
    """Says which cells can be read, where there is no network to say so."""

    @property
    def gain_unit(self) -> GainUnit:
        return "nats"

    @property
    def reads_budget(self) -> bool:
        return self.plans is not None and len(np.unique(self.plans.chosen)) > 1

    @property
    def fixed_orders(self) -> list[Float[np.ndarray, " actions"]]:
        """The priorities of the plans that ignore what they see."""
        orders = map(self.plans.order, range(len(self.plans.ranks))) if self.plans else ()
        return [order for order in orders if order is not None]

    def order_under(self, budget: int) -> Float[np.ndarray, " actions"] | None:
        if (plans := self.plans) is None:
            return None
        return plans.order(int(np.asarray(plans.chosen)[np.sum(budget >= np.asarray(plans.limits))]))

    def follower(self) -> Follower | None:
        from ol_jax.methods.auto.running import Running

        return Running.trimmed(self) if self.mixture.parts is None else None

    def without_plans(self) -> tuple["Pooled", bool]:
        return self._replace(plans=None), self.plans is not None and bool(np.any(self.plans.chosen))

    def read(self, state: State) -> State:
        encoder = self.network.encoder if self.network else self.encoder
        return state if encoder is None else as_read(encoder, state)

    def opinions(self, state: State) -> Float[Array, "members classes"]:
        members = [self.mixture.posterior(state)[0]]
        if self.network is not None:
            members.append(self.network.log_probs(state.cells, state.known))
        return jnp.concatenate([softened(member)[None] for member in members])

    def forest_opinion(self, state: State) -> Float[Array, " outputs"]:
        """The log probability of each class or, in regression, the standardised target."""
        assert self.forest is not None
        outputs = self.forest.outputs(ordered(self.mixture.bins, state.cells), state.known)
        return forest_log_probs(outputs) if self.mixture.values is None else outputs

    def probs(self, state: State) -> Probs:
        read = self.read(state)
        return self.with_forest(self.pool(self.opinions(read), read), read)

    def with_forest(self, pooled: LogProbs, state: State) -> Probs:
        values = self.mixture.values
        if self.forest_pool is None:
            return jnp.exp(pooled)
        if values is None:
            return jnp.exp(
                self.forest_pool(jnp.concatenate([pooled[None], self.forest_opinion(state)[None]]), state)
            )
        share = knot_shares(state.known, len(self.forest_pool.weights)) @ self.forest_pool.weights[:, 1]
        probs = jnp.exp(pooled)
        return shifted(probs, values, share * (self.forest_opinion(state)[0] - probs @ values))

    def gains(self, state: State) -> Gains:
        return self.output(state).gains

    def output(self, state: State) -> Output:
        read = self.read(state)
        probs = jnp.exp(self.pool(self.opinions(read), read))
        gains = self.mixture.gains_in(state, probs, self.mixture.posterior(read)[1])
        node = self.plans and self.plans.node(self.mixture.bins, read.cells, read.known)
        return self.with_plans(Output(probs, gains), state, node)

    def with_plans(self, greedy: Output, state: State, node: Int[Array, ""] | None) -> Output:
        probs, gains = greedy
        gains = gains if self.gain_scales is None else gains * self.gain_scales
        if self.plans is None or node is None:
            return Output(probs, gains)
        return Output(probs, self.plans.gains(state, node, gains, entropy(probs)))


def forest_log_probs(outputs: Float[Array, " outputs"]) -> LogProbs:
    """For two classes, a forest gives only the logit of the second."""
    return softened(jax.nn.log_softmax(outputs if len(outputs) > 1 else outputs * jnp.arange(2)))


def softened(log_probs: LogProbs) -> LogProbs:
    return jnp.log(jnp.exp(log_probs) + SUREST)


def shifted(probs: Probs, values: Float[Array, " classes"], by: Float[Array, ""]) -> Probs:
    """The distribution moved along `values`. What lands between two is shared so as to keep its mean."""
    passed = jnp.clip(
        (values[:, None] + by - values[:-1]) / jnp.maximum(values[1:] - values[:-1], 1e-12), 0, 1
    )
    beyond = probs @ passed
    return jnp.maximum(jnp.concatenate([jnp.ones(1), beyond]) - jnp.concatenate([beyond, jnp.zeros(1)]), 0)

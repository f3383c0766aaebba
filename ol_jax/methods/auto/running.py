"""A pooled model that follows many samples through their episodes, and does little work for each purchase.

The mixture's log weights and the network's first layer are sums, with a term for each known feature. So a
purchase adds one term to each, where `Pooled` would multiply by all of the evidence and weights again.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.bins import NO_BIN, Bins, binned
from ol_jax.core.encoder import Encoder, encode
from ol_jax.core.env import State
from ol_jax.core.task import Probs
from ol_jax.core.tiles import take
from ol_jax.core.value_model import Gains, GainUnit, Output
from ol_jax.methods.auto.plans import Tree
from ol_jax.methods.auto.pooled import Pooled, softened
from ol_jax.methods.layers import bias_of
from ol_jax.methods.mixture import posterior_of
from ol_jax.methods.unknown import Readable


class Sums(NamedTuple):
    counted: Bool[Array, "lanes features"]
    evidence: Float[Array, "lanes classes*components"]
    first_layer: Float[Array, "lanes units"] | None


class Estimates(NamedTuple):
    """Of one state or, with a leading axis, of each lane's."""

    known: Bool[Array, " features"]
    """What the model can read."""
    pooled: Float[Array, " classes"]
    """The log probabilities, before the forest has its say."""
    gains: Gains
    node: Int[Array, ""] | None


class Estimated(NamedTuple):
    """A value model for the one state that it has `Estimates` of."""

    model: Pooled
    estimates: Estimates

    @property
    def gain_unit(self) -> GainUnit:
        return self.model.gain_unit

    def probs(self, state: State) -> Probs:
        return self.model.with_forest(self.estimates.pooled, state._replace(known=self.estimates.known))

    def gains(self, state: State) -> Gains:
        return self.output(state).gains

    def output(self, state: State) -> Output:
        _, pooled, gains, node = self.estimates
        return self.model.with_plans(Output(jnp.exp(pooled), gains), state, node)


class Running(NamedTuple):
    """The `Follower` of a `Pooled` model."""

    model: Pooled
    readable: Readable | None
    evidence: Float[Any, "features*bins+1 classes*components"]
    """The last row, of zeros, is for a cell that tells nothing."""
    inputs: Encoder | None
    weights: Float[Any, "features widest units"] | None
    """The network's inputs for each feature, and their rows of its first layer, padded with zeros."""
    splits: Int[Any, " splits"] | None
    """The features that the plans' tree reads. Here that tree has no other columns."""

    @staticmethod
    def of(model: Pooled) -> "Running":
        model = jax.device_get(model)
        classes, components, features, _ = model.mixture.evidence.shape
        evidence = np.pad(model.mixture.evidence.reshape(classes * components, -1).T, [(0, 1), (0, 0)])
        encoder, inputs, weights, splits = model.encoder, None, None, None
        if model.network is not None:
            encoder, kernel = model.network.encoder, model.network.layers.first.kernel[...]
            order, counts = np.argsort(encoder.feature, kind="stable"), np.bincount(encoder.feature)
            is_input, places = (
                np.arange(counts.max()) < counts[:, None],
                np.zeros((features, counts.max()), int),
            )
            places[is_input] = order
            inputs = jax.tree.map(lambda field: field[places], encoder._replace(feature=0 * encoder.feature))
            weights = np.where(is_input[..., None], kernel[places], 0)
        plans = model.plans if model.plans is not None and model.plans.chosen.any() else None
        if plans is not None:
            is_reached = (plans.tree.low < plans.tree.high).all(1)
            nodes = np.flatnonzero(is_reached).max() + 1
            splits = np.union1d(np.nonzero(plans.tree.reads[is_reached])[1], [0]).astype(np.int32)
            plans = plans._replace(tree=Tree(*(each[:nodes, splits] for each in plans.tree)))
        model = model._replace(mixture=model.mixture._replace(evidence=None), plans=plans)
        return Running(model, encoder and Readable.of(encoder, features), evidence, inputs, weights, splits)

    def start(self, lanes: int) -> Sums:
        return Sums(
            jnp.zeros((lanes, len(self.model.mixture.bins.cuts)), bool),
            jnp.zeros((lanes, self.evidence.shape[1])),
            None if self.weights is None else jnp.zeros((lanes, self.weights.shape[2])),
        )

    def follow(self, sums: Sums, states: State) -> tuple[Sums, Estimates]:
        known = states.known if self.readable is None else states.known & self.readable(states.cells)
        sums = jax.tree.map(lambda own: jnp.where(states.step[:, None] == 0, jnp.zeros_like(own), own), sums)
        sums = jax.lax.while_loop(
            lambda own: jnp.any(known & ~own.counted),
            lambda own: jax.vmap(self._with_one_more)(own, states.cells, known),
            sums,
        )
        return sums, self._estimates(sums, states._replace(known=known))

    def given(self, estimates: Estimates) -> Estimated:
        return Estimated(self.model, estimates)

    def _with_one_more(
        self, sums: Sums, cells: Float[Array, " features"], known: Bool[Array, " features"]
    ) -> Sums:
        bins, is_new = self.model.mixture.bins, known & ~sums.counted
        feature = jnp.max(is_new * jnp.arange(len(known)))
        cell, counts = take(cells, feature[None]), take(is_new, feature[None])
        code = binned(_of(bins, feature[None]), cell)[0]
        evidence = self.evidence[jnp.where(counts[0] & (code != NO_BIN), feature * bins.width + code, -1)]
        first_layer = sums.first_layer
        if first_layer is not None and self.weights is not None:
            inputs = encode(jax.tree.map(lambda field: take(field, feature), self.inputs), cell, counts)
            first_layer += inputs @ take(self.weights, feature)
        counted = sums.counted | (counts & (jnp.arange(len(known)) == feature))
        return Sums(counted, sums.evidence + evidence, first_layer)

    def _estimates(self, sums: Sums, read: State) -> Estimates:
        """The classes lead in the mixture's arrays, so that each has one plain matrix product."""
        model, log_weights = self.model, self.model.mixture.log_weights
        evidence = sums.evidence.reshape(-1, *log_weights.shape).swapaxes(0, 1)
        log_probs, components = posterior_of(log_weights[:, None] + evidence)
        members = [log_probs.T]
        if model.network is not None and sums.first_layer is not None:
            first = sums.first_layer + bias_of(model.network.layers.first)[None]
            members.append(jax.vmap(model.network.after_first_layer)(first))
        pooled = jax.vmap(model.pool.__call__)(softened(jnp.stack(members, 1)), read)
        gains, node = model.mixture.gains_given(jnp.exp(pooled).T, components).T, None
        if model.plans is not None and self.splits is not None:
            bins, node_of = _of(model.mixture.bins, self.splits), jax.vmap(model.plans.node, (None, 0, 0))
            node = node_of(bins, read.cells[:, self.splits], read.known[:, self.splits])
        return Estimates(read.known, pooled, gains, node)


def _of(bins: Bins, features: Int[Array, " some"]) -> Bins:
    return jax.tree.map(lambda field: take(field, features), bins._replace(ranks=None))._replace(
        ranks=bins.ranks
    )

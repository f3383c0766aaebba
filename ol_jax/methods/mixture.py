"""A latent-class model: each class is a mixture of components, in which the binned features are independent.

The joint distribution of the class and any one feature is then one matrix product, so the mutual information
of every feature with the label is exact, and there is no Q to learn.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ol_jax.core.encoder import Bins, binned
from ol_jax.core.env import State
from ol_jax.core.overlap import Parts
from ol_jax.core.task import Probs
from ol_jax.core.tiles import sum_devices
from ol_jax.core.value_model import Gains, GainUnit, entropy, safe_log
from ol_jax.data.scale import HANDFUL

Table = Float[Any, "classes components features bins"]

TINY = 1e-12
NEVER = -1e30
"""The log weight of a component that has no rows."""
AWAITED_RESULTS, FEW_CLASSES = 16, 4
"""The results drawn for what is on order, and the most classes that are summed without a matrix product."""
PAST_ROWS = 5000
"""What a trained mixture knows weighs as much as this many new rows, where nothing better is known."""
BLURRED_ROWS = 30
"""A component of this many rows takes half of its histogram from a blurred copy; a larger one takes less."""


class Mixture(NamedTuple):
    """A `ValueModel` in which each class y has components k, within which the features are independent.

        p(y, k | x) ∝ π(y, k) · Πⱼ θ(y, k, j, xⱼ)        over the known features j
        gain(i) = I(y; xᵢ | x)                           in nats

    `log_weights` is log π, and `table` is θ.
    """

    bins: Bins
    log_weights: Float[Any, "classes components"]
    table: Table
    """The probability of each bin in each component."""
    evidence: Table
    """The logarithm of `table` over the bin's overall probability: what seeing it adds to a log weight."""
    bundles: Float[Any, "classes components bundles outcomes"] | None
    """A bundle has too many outcomes to list, so this is `table` for a sample of them."""
    source: Int[Any, " actions"]
    """Each action's place among the features, which the bundles follow. With `parts`, each part's."""
    values: Float[Any, " classes"] | None
    """In regression, the standardised mean of each range of the target."""
    parts: Parts | None = None

    @property
    def gain_unit(self) -> GainUnit:
        return "nats"

    def with_components(self, index: Any) -> "Mixture":
        """Only those at this index into the classes and the components."""
        names = "log_weights", "table", "evidence", "bundles"
        return self._replace(
            **{name: own[index] for name in names if (own := getattr(self, name)) is not None}
        )

    def seen(self, state: State) -> Float[Array, "features bins"]:
        return one_hot(binned(self.bins, state.cells), self.bins.width) * state.known[:, None]

    def posterior(self, state: State) -> tuple[Float[Array, " classes"], Float[Array, "classes components"]]:
        """The log probability of each class, and the probability of each component given its class."""
        return posterior_of(self.log_weights + jnp.tensordot(self.evidence, self.seen(state), 2))

    def probs(self, state: State) -> Probs:
        return jnp.exp(self.posterior(state)[0])

    def gains(self, state: State) -> Gains:
        log_probs, components = self.posterior(state)
        return self.gains_in(state, jnp.exp(log_probs), components)

    def gains_in(self, state: State, probs: Probs, components: Float[Array, "classes components"]) -> Gains:
        """The probabilities of the classes may come from a better predictor than this.

        While results are awaited, a gain is the mean over some results that they may have.
        """
        unknown = True if self.parts is None else self.parts.unknown(state)
        if state.awaited is None:
            return self.gains_given(probs, components, unknown)
        joint = probs[:, None] * components
        seen = self._drawn(joint) * state.awaited[:, None]
        logits = jnp.log(joint + 1e-30) + jnp.einsum("ckfb,nfb->nck", self.evidence, seen)
        later = jax.nn.softmax(jax.nn.logsumexp(logits, 2)), jax.nn.softmax(logits, 2)
        return jax.vmap(self.gains_given, (0, 0, None))(*later, unknown).mean(0)

    def _drawn(self, joint: Float[Array, "classes components"]) -> Float[Array, "draws features bins"]:
        """Rows of bins, by the same Latin hypercube for every sample."""
        *_, features, bins = self.table.shape
        steps = np.tile(
            (np.arange(AWAITED_RESULTS, dtype=np.float32) + 0.5) / AWAITED_RESULTS, (features + 1, 1)
        )
        levels = np.random.default_rng(0).permuted(steps, axis=1).T
        components = jnp.sum(jnp.cumsum(joint.ravel())[:-1] < levels[:, :1], axis=1)
        tables = jnp.asarray(self.table).reshape(-1, features, bins)[components]
        return one_hot(jnp.sum(jnp.cumsum(tables, 2)[..., :-1] < levels[:, 1:, None], axis=2), bins)

    def gains_given(
        self,
        probs: Float[Array, "classes *rows"],
        components: Float[Array, "classes *rows components"],
        unknown: Bool[Any, " #parts"] = True,
    ) -> Float[Array, "actions *rows"]:
        """For one sample or, if no bundles overlap, for several."""

        def gains(table: Table) -> Float[Array, "*rows features"]:
            likelihood = jnp.einsum("c...k,ckm->c...m", components, table.reshape(*table.shape[:2], -1))
            terms = (
                information(probs, likelihood)
                if self.values is None
                else explained(probs, likelihood, self.values)
            )
            terms = terms.reshape(*probs.shape[1:], *table.shape[2:])
            return terms.sum(-1) if terms.ndim == 2 else terms @ _ones(terms.shape[-1])

        tables = [self.table] if self.bundles is None else [self.table, self.bundles]
        own = jnp.maximum(jnp.concatenate([*map(gains, tables)], -1), 0).T
        own = own if self.bundles is None else own[self.source]  # With no bundle, each feature is an action.
        return own if self.parts is None else self.parts.joined(own * unknown, entropy(probs))


def one_hot(codes: Int[Array, "*shape"], bins: int) -> Float[Array, "*shape bins"]:
    return (codes[..., None] == jnp.arange(bins)).astype(jnp.float32)


def posterior_of(
    logits: Float[Array, "classes *rows components"],
) -> tuple[Float[Array, "classes *rows"], Float[Array, "classes *rows components"]]:
    top = logits.max(-1, keepdims=True)
    odds = jnp.exp(logits - top)
    total = odds.sum(-1, keepdims=True)
    return jax.nn.log_softmax((top + jnp.log(total))[..., 0], 0), odds / total


def information(
    probs: Float[Array, "classes *rows"], likelihood: Float[Array, "classes *rows outcomes"]
) -> Float[Array, "*rows outcomes"]:
    """Each outcome's term of I(y; x) = Σ p(y) p(x | y) log(p(x | y) / p(x)).

    With r = p(x | y) / p(x), r log r - (r - 1) is summed in place of r log r. The total is the same, but no
    term is negative, so rounding cannot decide among the tiny gains of a sample that is nearly certain.
    """
    chances = _over_classes(probs[..., None] * likelihood) + TINY
    ratios = (likelihood + TINY) / chances[None]
    return chances * _over_classes(probs[..., None] * (ratios * jnp.log(ratios) - (ratios - 1)))


def explained(
    probs: Float[Array, "classes *rows"],
    likelihood: Float[Array, "classes *rows outcomes"],
    values: Float[Array, " classes"],
) -> Float[Array, "*rows outcomes"]:
    """Each outcome's term of the share of the target's variance that is explained, times the entropy."""
    errors = (values - (probs.T @ values)[..., None]).T
    shifts, chances = (_over_classes(each[..., None] * likelihood) for each in (probs * errors, probs))
    doubt = -jnp.sum(probs * safe_log(probs), 0)
    return shifts**2 / (chances + TINY) * (doubt / (jnp.sum(probs * errors**2, 0) + TINY))[..., None]


def _over_classes(terms: Float[Array, "classes *rows outcomes"]) -> Float[Array, "*rows outcomes"]:
    if terms.ndim == 2:
        return terms.sum(0)
    if len(terms) <= FEW_CLASSES:
        return reduce(jnp.add, terms)
    return jnp.tensordot(_ones(len(terms)), terms, 1)


def _ones(count: int) -> Float[Array, " count"]:
    """To sum by. XLA would take a plain sum's logarithms one at a time on a CPU, and not as vectors."""
    return jax.lax.optimization_barrier(jnp.ones(count))


class Tiles(NamedTuple):
    """Binned rows, in tiles of one class each. Padding has a weight of 0, and fills the last tile."""

    codes: Int[Any, "tiles rows features"]
    weights: Float[Any, "tiles rows"]
    label: Int[Any, " tiles"]


class Smoothing(NamedTuple):
    marginal: Float[Any, "features bins"]
    """One row's worth of this is added to every component."""
    blur: Float[Any, "features bins bins"]
    """Spreads a count to the bins next to it."""
    telling: Bool[Any, " features"]
    """Any other feature has its `marginal` in every component, and so is no evidence."""


class Components(NamedTuple):
    sizes: Float[Any, "classes components"]
    table: Table


def evidence_of(table: Table, marginal: Float[Array, "features bins"]) -> Table:
    return jnp.log((table + TINY) / (marginal + TINY))


def maximise(counts: Table, smoothing: Smoothing) -> Table:
    """The M-step: from the weighted counts of each bin to its probability."""
    rows = counts.sum(-1, keepdims=True)
    blurred = jnp.sum(counts[..., None] * smoothing.blur, -2)
    share = BLURRED_ROWS / (BLURRED_ROWS + rows)
    table = (counts + share * (blurred - counts) + smoothing.marginal) / (rows + 1)
    return jnp.where(smoothing.telling[:, None], table, smoothing.marginal)


def expect(components: Components, tiles: Tiles, smoothing: Smoothing) -> tuple[Array, Table]:
    """The E-step: each row is shared among the components of its class, and counted there."""
    classes, size, _, bins = components.table.shape
    evidence = evidence_of(components.table, smoothing.marginal).reshape(classes, size, -1)
    log_weights = jnp.where(components.sizes > 0, jnp.log(components.sizes), NEVER)

    sizes, counts = sum_devices(partial(_counts, bins), (log_weights, evidence), (tiles,))
    return sizes, counts.reshape(components.table.shape)


def _counts(
    bins: int,
    log_weights: Float[Array, "classes components"],
    evidence: Float[Array, "classes components entries"],
    tiles: Tiles,
) -> tuple[Float[Array, "classes components"], Float[Array, "classes components entries"]]:
    def count(totals: tuple[Array, Array], tile: Tiles) -> tuple[tuple[Array, Array], None]:
        seen = one_hot(tile.codes, bins).reshape(len(tile.codes), -1)
        logits = log_weights[tile.label, :, None] + evidence[tile.label] @ seen.T
        shares = tile.weights * jax.nn.softmax(logits, 0)
        return (
            totals[0].at[tile.label].add(shares.sum(1)),
            totals[1].at[tile.label].add(shares @ seen),
        ), None

    return jax.lax.scan(count, (jnp.zeros_like(log_weights), jnp.zeros_like(evidence)), tiles)[0]


def fit_components(
    first: Int[Array, "classes components features"],
    is_used: Bool[Array, "classes components"],
    tiles: Tiles,
    smoothing: Smoothing,
    steps: int,
) -> Components:
    """EM, from components that each hold one of the `first` rows. Fewer components need no new program.

    A component of under a handful of rows would be those rows. Such ones hand their rows to the others, the
    smallest first. One that is left at the end, as in a class of so few, keeps only its size.
    """

    def step(number: Array, fitted: tuple[Array, Table]) -> tuple[Array, Table]:
        sizes, counts = fitted
        least = HANDFUL * jnp.minimum(jnp.float32(number) / (steps - 2), 1)
        stays = sizes >= jnp.minimum(sizes.max(1, keepdims=True), least)
        return expect(Components(jnp.where(stays, sizes, 0), maximise(counts, smoothing)), tiles, smoothing)

    start = is_used.astype(jnp.float32), one_hot(first, smoothing.marginal.shape[1])
    sizes, counts = jax.lax.fori_loop(0, steps, step, start)
    return Components(sizes, maximise(jnp.where(sizes[..., None, None] < HANDFUL, 0, counts), smoothing))


def counted(
    mixture: Mixture,
    states: State,
    labels: Int[Array, " rows"],
    class_weights: Float[Array, " classes"],
    memory: Float[Array, ""],
) -> Mixture:
    """A step of online EM (Cappé and Moulines, 2009), in which the past weighs as much as `memory` rows."""
    classes = one_hot(labels, len(class_weights)) * class_weights[None]
    shares = classes[:, :, None] * jax.vmap(mixture.posterior)(states)[1]
    counts = jnp.einsum("rck,rfb->ckfb", shares, jax.vmap(mixture.seen)(states))
    return with_counts(mixture, shares.sum(0), counts, memory)


def with_counts(
    mixture: Mixture, rows: Float[Array, "classes components"], counts: Table, memory: Float[ArrayLike, ""]
) -> Mixture:
    """The M-step of online EM, from the new `rows` of each component and their `counts` in each bin."""
    sizes = memory * jnp.exp(mixture.log_weights)
    past = sizes[:, :, None, None] + HANDFUL  # So that no component becomes its newest row.
    table = (past * mixture.table + counts) / (past + counts.sum(-1, keepdims=True))
    sizes += rows
    return mixture._replace(
        log_weights=jnp.where(sizes > 0, jnp.log(sizes / sizes.sum()), NEVER),
        table=table,
        evidence=mixture.evidence + evidence_of(table, mixture.table),
    )

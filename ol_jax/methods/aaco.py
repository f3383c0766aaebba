"""AACO: the approximate acquisition conditioned oracle (Valancius et al., ICML 2024).

The training rows nearest to a sample stand in for what it has not bought. The set of purchases that would
serve them best, for its price, is the plan, and its most useful member is bought.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.encoder import encode
from ol_jax.core.env import State
from ol_jax.core.settings import Factor, Size
from ol_jax.core.stage import Given, Stage
from ol_jax.core.task import Probs
from ol_jax.core.tiles import map_tiles, take
from ol_jax.core.value_model import Gains
from ol_jax.methods.epochs import Descended, EpochMethod, EpochSettings
from ol_jax.methods.masked import Mlp, cross_entropy, inputs_of, logits_in, mask_of
from ol_jax.methods.protocol import Fitted, Problem
from ol_jax.methods.unknown import as_read

Sets = Bool[Array, "sets actions"]

SETS_A_TILE = 8
LARGEST_SET = 32
LEAST_GAIN = 1e-6
FIRST_ROWS = 1000
"""The first purchase is chosen on this many training rows."""


@dataclass(frozen=True, kw_only=True)
class AacoSettings(EpochSettings):
    neighbours: Size = 5
    sets: Size = 1000
    alpha: Factor = 0.05
    max_rows: Size = 20_000


class Aaco(NamedTuple):
    predictor: Mlp
    cells: Float[Any, "rows features"]
    labels: Int[Any, " rows"]
    sets: Bool[Any, "sets actions"]
    """The empty set, each action alone, and then larger ones."""
    neighbours: Int[Any, " neighbours"]
    """Only their number counts, which a compiled program must take from a shape."""
    class_weights: Float[Any, " classes"]
    first_gains: Float[Any, " actions"]
    """Over many training rows. With nothing known, no row is nearer than another."""
    alpha: Float[Any, ""]
    mean_price: Float[Any, ""]

    @property
    def buys_parts(self) -> bool:
        return True

    def probs(self, state: State) -> Probs:
        return jax.nn.softmax(logits_in(self.predictor, state))

    def gains(self, state: State) -> Gains:
        """The chosen action has the plan's gain per cost, so the threshold `alpha` is the authors' stop."""
        state = as_read(self.predictor.encoder, state)
        costs, added = jnp.float32(state.asking) / self.mean_price, self.sets & state.on_sale[None]
        losses = self.losses(self._nearest(state), mask_of(self.predictor.action_of, state), added)
        falls, prices = losses[0] - losses, jnp.float32(added) @ costs
        plan = jnp.argmax(jnp.where(added.any(1), falls - self.alpha * prices, -jnp.inf))
        alone = falls[1 : len(costs) + 1]
        is_chosen = jnp.arange(len(costs)) == jnp.argmax(jnp.where(added[plan], alone, -jnp.inf))
        # The others follow far behind, in case the budget rules the chosen one out.
        behind = LEAST_GAIN / 2 * jax.nn.sigmoid(alone)
        rate = jnp.maximum(falls[plan] / jnp.maximum(prices[plan], 1e-9), LEAST_GAIN)
        return jnp.where(state.known.any(), costs * jnp.where(is_chosen, rate, behind), self.first_gains)

    def losses(
        self, rows: Int[Array, " neighbours"], mask: Float[Array, " actions"], added: Sets
    ) -> Float[Array, " sets"]:
        """The mean cross-entropy of these training rows under the mask, with each set added to it."""
        cells, labels = take(self.cells, rows), take(self.labels, rows)
        weights = take(self.class_weights, labels)

        def of_tile(sets: Sets) -> Float[Array, " sets"]:
            masks = jnp.maximum(mask[None], sets)[:, None]
            return cross_entropy(self.predictor(cells[None], masks), labels) @ (weights / weights.sum())

        return map_tiles(of_tile, added, SETS_A_TILE)

    def _nearest(self, state: State) -> Int[Array, " neighbours"]:
        encoder = self.predictor.encoder
        inputs, own = inputs_of(encoder, self.cells), encode(encoder, state.cells, state.known)
        distances = inputs**2 @ jnp.float32(take(state.known, encoder.feature)) - 2 * inputs @ own
        return jax.lax.top_k(-distances, len(self.neighbours))[1]


class AacoMethod(EpochMethod):
    """Only its predictor is trained."""

    name = "aaco"
    settings = AacoSettings
    model_type = Aaco
    is_its_rows = True

    def stages(self, problem: Problem) -> list[Stage]:
        first = Stage(
            "first_gains", _first_gains, needs=("predictor",), constants=self._on_rows(problem), share=0
        )
        return [*super().stages(problem), first]

    def model(self, problem: Problem, fitted: Fitted) -> Aaco:
        model = self._on_rows(problem)._replace(predictor=super().model(problem, fitted).predictor)
        return model._replace(first_gains=fitted.get("first_gains", model.first_gains))

    def _on_rows(self, problem: Problem) -> Aaco:
        """With no predictor yet. A model that goes on keeps the rows that it had, as far as there is room."""
        prices, settings, rng = problem.dataset.prices.disjoint.on_host, problem.settings, problem.rng("rows")
        parts = [problem.taught, *([problem.start] if problem.start else [])]
        cells, labels = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("cells", "labels")
        )
        kept = rng.permutation(len(cells))[: settings.max_rows]  # Of rows equally near, the first is taken.
        return Aaco(
            None,  # type: ignore[arg-type]
            cells[kept],
            labels[kept],
            candidate_sets(rng, prices.actions, settings.sets),
            np.arange(min(settings.neighbours, len(kept)), dtype=np.int32),
            problem.class_weights,
            np.full(prices.actions, LEAST_GAIN, np.float32),
            np.float32(settings.alpha),
            np.float32(max(prices.full.mean(), 1e-6)),
        )


def _first_gains(given: Given, trained: Descended) -> Gains:
    """The fall in the loss from nothing to each action alone."""
    model: Aaco = given.constants._replace(predictor=trained.model)
    rows, actions = jnp.arange(min(len(model.labels), FIRST_ROWS)), model.sets.shape[1]
    losses = model.losses(rows, jnp.zeros(actions), model.sets[: actions + 1])
    return jnp.maximum(losses[0] - losses[1:], LEAST_GAIN)


def candidate_sets(rng: np.random.Generator, actions: int, count: int) -> Bool[np.ndarray, "sets actions"]:
    """All sets, if they are no more than `count`. Otherwise random ones, of every size alike."""
    if actions < 31 and 2**actions <= count:
        larger = np.arange(2**actions)[:, None] >> np.arange(actions) & 1 > 0
    else:
        sizes = rng.integers(2, min(actions, LARGEST_SET) + 1, (max(count - actions - 1, count // 2), 1))
        larger = rng.random((len(sizes), actions)).argsort(1) < sizes
    return np.concatenate([np.eye(actions + 1, actions, -1, bool), larger[larger.sum(1) > 1]])

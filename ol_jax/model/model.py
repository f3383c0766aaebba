"""A trained model: it buys features for rows of cells, and predicts from what it bought."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from ol_jax.core.agent import Agent
from ol_jax.core.calibration import Calibration
from ol_jax.core.dropout import Bank
from ol_jax.core.encoder import Encoder
from ol_jax.core.env import Market
from ol_jax.core.episode import NO_ACTION, Episode, Stop, never
from ol_jax.core.networks import Networks
from ol_jax.core.planner import Planner
from ol_jax.core.rewards import REWARDS
from ol_jax.core.settings import Settings
from ol_jax.core.task import Classification
from ol_jax.data.names import listing
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Schema
from ol_jax.errors import InputError, InputWarning
from ol_jax.model import inference
from ol_jax.model.trace import Trace

Cells = Float[np.ndarray, "rows features"]
Result = TypeVar("Result")

ROWS_A_TILE = 256
"""Every call runs on tiles of this one size, so that no row's result depends on how many came with it."""


def new_agent(schema: Schema, prices: PriceList, settings: Settings, encoder: Encoder) -> Agent:
    market = Market(prices.arrays(), sells_gaps=settings.gaps == "charged", overshoot=settings.overshoot)
    return Agent(settings, market, encoder, REWARDS[settings.reward], Classification(len(schema.classes)))


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    prices: PriceList
    settings: Settings
    encoder: Encoder
    members: Networks
    """One or more pairs of networks, stacked."""
    bank: Bank
    """The fixed dropout masks that make predictions repeatable."""
    calibration: Calibration
    planner: Planner | None = None
    own_error_costs: Float[np.ndarray, "truth prediction"] | None = None

    @cached_property
    def class_weights(self) -> Float[np.ndarray, " classes"]:
        return np.asarray(self.calibration.class_weights, np.float32)

    @cached_property
    def error_costs(self) -> Float[np.ndarray, "truth prediction"]:
        """What each mistake costs. Unless the user has said, it is the true class's weight."""
        if self.own_error_costs is not None:
            return self.own_error_costs.astype(np.float32)
        return self.class_weights[:, None] * (1 - np.eye(len(self.class_weights), dtype=np.float32))

    def run(
        self,
        cells: Cells,
        *,
        budget: float | None = None,
        confidence: float | None = None,
        least_worth: Float[ArrayLike, " #rows"] = 0.0,
        stop: Stop = never,
        priorities: Float[ArrayLike, "#rows actions"] | None = None,
    ) -> Trace:
        """Buy for each row until one of the limits is reached, then predict.

        Args:
            cells: the rows, with their features in the schema's order.
            budget: the most to spend on one row.
            confidence: stop once the predicted class is this probable.
            least_worth: stop once the best value per cost is below this.
            stop: a rule of your own, as in `ol_jax.core.stopping`.
            priorities: buy in this order, highest first, in place of the learned policy.
        """
        episodes = self.play(cells, budget, confidence, least_worth, stop, priorities)
        return self.cut(episodes, episodes.final.step)

    def run_budgets(
        self,
        cells: Cells,
        budgets: Sequence[float],
        priorities: Float[ArrayLike, "#rows actions"] | None = None,
    ) -> Iterator[Trace]:
        """`run` under each budget."""
        if (
            not budgets
            or not self.one_price
            or self.settings.overshoot
            or (self.planner and priorities is None)
        ):
            yield from (self.run(cells, budget=budget, priorities=priorities) for budget in budgets)
            return
        # At one price for everything, a smaller budget makes the same purchases and only stops sooner.
        episodes = self.play(cells, max(budgets), priorities=priorities)
        spent = np.cumsum(episodes.paid, axis=1, dtype=np.int32)
        for budget in budgets:
            yield self.cut(episodes, np.minimum((spent <= self._units(budget)).sum(1), episodes.final.step))

    def cut(self, episodes: Episode, steps: Int[ArrayLike, " rows"]) -> Trace:
        """The trace of episodes that stop after their first `steps` purchases."""
        kept = np.arange(np.max(steps)) < np.asarray(steps)[:, None]
        purchases = np.where(kept, episodes.purchases[:, : kept.shape[1]], NO_ACTION)
        belief = self.believe(episodes.final.cells, self.known(purchases))
        cost = self.prices.money(np.sum(episodes.paid[:, : kept.shape[1]], axis=1, where=kept))
        return Trace(purchases, cost, belief, self.decide(belief))

    def play(
        self,
        cells: Cells,
        budget: float | None = None,
        confidence: float | None = None,
        least_worth: Float[ArrayLike, " #rows"] = 0.0,
        stop: Stop = never,
        priorities: Float[ArrayLike, "#rows actions"] | None = None,
    ) -> Episode:
        """The buying half of `run`, with the price and score of every purchase."""
        if confidence is not None and not 0 <= confidence <= 1:
            raise InputError(f"A confidence of {confidence} is not a probability. Give a number from 0 to 1.")

        def each_row(value: Any, dtype: type, *shape: int) -> Any:
            return None if value is None else np.broadcast_to(np.asarray(value, dtype), (len(cells), *shape))

        limits = inference.Limits(
            each_row(self._units(budget), np.int32),
            each_row(least_worth, np.float32),
            each_row(confidence, np.float32),
        )
        priorities = each_row(priorities, np.float32, len(self.prices.actions))
        return _in_tiles(
            lambda *tile: inference.buy(self._engine, *tile, stop=stop), cells, limits, priorities
        )

    def believe(
        self, cells: Any, known: Bool[ArrayLike, "rows features"]
    ) -> Float[np.ndarray, "rows classes"]:
        """The probability of each class, given the `known` cells."""
        return np.asarray(_in_tiles(lambda *tile: inference.believe(self._engine, *tile), cells, known))

    def decide(self, belief: Float[np.ndarray, "*rows classes"]) -> Int[np.ndarray, "*rows"]:
        """The prediction with the least expected cost."""
        return np.argmin(belief.astype(np.float64) @ self.error_costs, axis=-1)

    def known(self, purchases: Int[np.ndarray, "rows steps"]) -> Bool[np.ndarray, "rows features"]:
        prices = jax.device_get(self._engine.agent.market.prices)
        owned = np.tile(
            np.append(prices.full == 0, False), (len(purchases), 1)
        )  # `NO_ACTION` marks the last.
        np.put_along_axis(owned, purchases, True, axis=1)
        return owned[:, prices.action_of]

    def acquired(self, purchases: Int[np.ndarray, " steps"]) -> list[str]:
        """The names of the features that one row of a trace bought, in order."""
        return [name for action in purchases[purchases != NO_ACTION] for name in self._actions[action]]

    def with_prices(self, prices: PriceList) -> Self:
        """The same networks under a new price list."""
        if prices == self.prices:
            return self
        if self.settings.bootstrap:
            raise InputError(
                "This model was trained with a discount, so it learned its prices. Train a new one."
            )
        if prices.actions != self.prices.actions:
            raise InputError(
                "The new prices bundle the features differently. Keep the bundles, or train again."
            )
        pairs = zip(self.prices.entries, prices.entries, strict=True)
        if unvalued := [new.feature for old, new in pairs if old.cost == 0 and new.cost > 0]:
            raise InputError(
                f"The model never learned the value of {listing(unvalued)}, which cost nothing in training. "
                "Keep the price at 0, or train again."
            )
        if self.planner:
            warnings.warn(
                "This model planned ahead for the prices it was trained on. Under new ones it looks only "
                "one purchase ahead; train again to restore that.",
                InputWarning,
                stacklevel=2,
            )
        return replace(self, prices=prices, planner=None)

    def with_error_costs(self, costs: Float[np.ndarray, "truth prediction"]) -> Self:
        """The same networks, predicting and buying so as to lower these costs."""
        return replace(self, own_error_costs=costs, settings=replace(self.settings, stakes=True))

    def _units(self, budget: float | None) -> int:
        units = self.prices.units(math.inf if budget is None else budget)
        if units < self.prices.units(self.prices.required):
            raise InputError(
                f"A budget of {budget:g} does not cover the required features, which cost "
                f"{self.prices.required:g}. Raise the budget."
            )
        return units

    @cached_property
    def one_price(self) -> bool:
        return (
            len({amount for price in self.prices.entries for amount in (price.cost, price.later_cost)}) == 1
        )

    @cached_property
    def _actions(self) -> tuple[tuple[str, ...], ...]:
        return self.prices.actions

    @cached_property
    def _engine(self) -> inference.Engine:
        agent = new_agent(self.schema, self.prices, self.settings, self.encoder)
        narrowed = (
            inference.narrow_members(self.members, self.bank)
            if self.settings.certainty == "dropout"
            else None
        )
        return jax.device_put(
            inference.Engine(agent, self.members, narrowed, self.calibration, self.error_costs, self.planner)
        )


def _in_tiles(function: Callable[..., Result], *arguments: Any) -> Result:
    rows = len(arguments[0])
    if not rows:
        raise InputError("There are no rows to predict.")
    results = []
    with jax.default_matmul_precision("float32"):
        for start in range(0, rows, ROWS_A_TILE):
            index = np.minimum(np.arange(start, start + ROWS_A_TILE), rows - 1)
            results.append(
                function(*jax.tree.map(lambda leaf, index=index: np.asarray(leaf)[index], arguments))
            )
    return jax.tree.map(lambda *tiles: np.concatenate(tiles)[:rows], *results)

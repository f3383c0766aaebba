"""A trained model: it buys features for rows of cells, and predicts from what it bought."""

import hashlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from ol_jax.core.backend import Program
from ol_jax.core.calibration import Calibration
from ol_jax.core.encoder import Encoder
from ol_jax.core.env import EnvParams
from ol_jax.core.ranges import COVERAGE, Forecast, forecast
from ol_jax.core.rollout import NO_ACTION
from ol_jax.core.stopping import StopRule
from ol_jax.core.task import Classification, Regression
from ol_jax.data.names import listing
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Rows, Schema
from ol_jax.errors import InputError, InputWarning
from ol_jax.inference import policy as inference
from ol_jax.inference.trace import Purchases, Trace
from ol_jax.methods.lookahead import Planner
from ol_jax.methods.opportunistic.agent import Agent
from ol_jax.methods.opportunistic.dropout import Bank
from ol_jax.methods.opportunistic.networks import Networks
from ol_jax.methods.opportunistic.rewards import REWARDS
from ol_jax.methods.opportunistic.settings import Settings

Cells = Float[np.ndarray, "rows features"]

ROWS_A_TILE = 256
"""Every call runs on tiles of this one size, so that no row's result depends on how many came with it."""

_narrow_members = Program(inference.narrow_members)


def new_agent(schema: Schema, prices: PriceList, settings: Settings, encoder: Encoder) -> Agent:
    params = EnvParams(prices.arrays(), sells_gaps=settings.gaps == "charged", overshoot=settings.overshoot)
    # A reward of the user's is only named here. All that predicting needs of it is the bound, the entropy.
    reward = REWARDS["kl" if ":" in settings.reward else settings.reward]
    task = (Regression if schema.scale else Classification)(len(schema.classes))
    return Agent(settings, params, encoder, reward, task)


def check_confidence(confidence: float | None) -> None:
    if confidence is not None and not 0 <= confidence <= 1:
        raise InputError(f"A confidence of {confidence} is not a probability. Give a number from 0 to 1.")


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
    rule: StopRule | None = None
    """A stopping rule of the user's, which holds beside any limit."""
    width: float | None = None
    """In regression, stop once the 90% interval is this narrow."""

    @cached_property
    def class_weights(self) -> Float[np.ndarray, " classes"]:
        return np.asarray(self.calibration.class_weights, np.float32)

    @cached_property
    def error_costs(self) -> Float[np.ndarray, "truth prediction"]:
        """What each mistake costs. Unless the user has said, it is the true class's weight.

        In regression that is multiplied by the squared error, as a share of the target's span.
        """
        if self.own_error_costs is not None:
            return self.own_error_costs.astype(np.float32)
        wrong = 1 - np.eye(len(self.class_weights))
        if scale := self.schema.scale:
            wrong = (np.subtract.outer(scale.means, scale.means) / (scale.highest - scale.lowest)) ** 2
        return self.class_weights[:, None] * wrong.astype(np.float32)

    @cached_property
    def fingerprint(self) -> str:
        """Tells models apart that would buy differently under the same limits and error costs."""
        digest = hashlib.sha256(self.prices.on_host.full.tobytes() + bytes([self.rule is not None]))
        for leaf in jax.tree.leaves(self.members):
            digest.update(np.asarray(leaf).tobytes())
        return digest.hexdigest()[:16]

    def run(
        self,
        cells: Cells,
        *,
        budget: float | None = None,
        confidence: float | None = None,
        min_gain_per_cost: Float[ArrayLike, " #rows"] = 0.0,
        priorities: Float[ArrayLike, "#rows actions"] | None = None,
    ) -> Trace:
        """Buy for each row until one of the limits is reached, then predict.

        Args:
            cells: the rows, with their features in the schema's order.
            budget: the most to spend on one row.
            confidence: stop once the predicted class is this probable.
            least_worth: stop once the best value per cost is below this, as `mean_cost.CostCurve` sets it.
            priorities: buy in this order, highest first, in place of the learned policy.
        """
        return self.trace(cells, self.buy(cells, budget, confidence, min_gain_per_cost, priorities))

    def run_budgets(
        self,
        cells: Cells,
        budgets: Sequence[float],
        priorities: Float[ArrayLike, "#rows actions"] | None = None,
    ) -> Iterator[Trace]:
        """`run` under each budget."""
        plans = self.planner is not None and priorities is None
        if not budgets or not self.prices.is_flat or plans or self.rule or self.settings.overshoot:
            yield from (self.run(cells, budget=budget, priorities=priorities) for budget in budgets)
            return
        # At one price for everything, a smaller budget makes the same purchases and only stops sooner.
        bought = self.buy(cells, max(budgets), priorities=priorities)
        yield from (self.trace(cells, bought.within(self.prices.budget(budget))) for budget in budgets)

    def trace(self, cells: Cells, bought: Purchases) -> Trace:
        """The predicting half of `run`."""
        probs = self.probs(cells, self.known(bought.purchases))
        return Trace(bought.purchases, self.prices.money(bought.paid.sum(1)), probs, self.decide(probs))

    def buy(
        self,
        cells: Cells,
        budget: float | None = None,
        confidence: float | None = None,
        min_gain_per_cost: Float[ArrayLike, " #rows"] = 0.0,
        priorities: Float[ArrayLike, "#rows actions"] | None = None,
    ) -> Purchases:
        """The buying half of `run`."""
        check_confidence(confidence)

        def each_row(value: Any, dtype: type, *shape: int) -> Any:
            return None if value is None else np.broadcast_to(np.asarray(value, dtype), (len(cells), *shape))

        limits = inference.Limits(
            each_row(self.prices.budget(budget), np.int32),
            each_row(
                min_gain_per_cost if np.ndim(min_gain_per_cost) or min_gain_per_cost else None, np.float32
            ),
            each_row(confidence, np.float32),
        )
        priorities = each_row(priorities, np.float32, len(self.prices.actions))
        tiles = in_tiles(partial(inference.buy, self.engine, rule=self.rule), cells, limits, priorities)
        return Purchases.concatenate([Purchases(*tile).trimmed() for tile in tiles])

    def probs(
        self, cells: Cells, known: Bool[np.ndarray, "rows features"]
    ) -> Float[np.ndarray, "rows classes"]:
        """The probability of each class, given the `known` cells."""
        return np.concatenate(list(in_tiles(partial(inference.believe_rows, self.engine), cells, known)))

    def decide(self, probs: Float[np.ndarray, "*rows classes"]) -> Int[np.ndarray, "*rows"]:
        """The prediction with the least expected cost."""
        return np.argmin(probs.astype(np.float64) @ self.error_costs, axis=-1)

    def forecast(self, probs: Float[np.ndarray, "*rows ranges"], coverage: float = COVERAGE) -> Forecast:
        """In regression: the prediction, its spread, and an interval."""
        assert self.schema.scale is not None
        return forecast(self.schema.scale.ranges, self.class_weights, probs.astype(np.float64), coverage)

    def errors(self, trace: Trace, rows: Rows) -> Float[np.ndarray, " rows"]:
        """1 for a wrong class, or the squared error of a number."""
        if self.schema.scale:
            return (self.forecast(trace.probs).value - rows.values) ** 2
        return (trace.prediction != rows.labels).astype(float)

    def log_loss(
        self, probs: Float[np.ndarray, "rows classes"], labels: Int[np.ndarray, " rows"]
    ) -> Float[np.ndarray, " rows"]:
        """As training counts it: with the class weights put back into the belief."""
        tilted = probs * self.class_weights
        return -np.log(tilted[np.arange(len(labels)), labels] / tilted.sum(1) + 1e-4)

    def known(self, purchases: Int[np.ndarray, "rows steps"]) -> Bool[np.ndarray, "rows features"]:
        prices = self.prices.on_host
        # `NO_ACTION`, being -1, marks a spare last column.
        owned = np.tile(np.append(prices.full == 0, False), (len(purchases), 1))
        np.put_along_axis(owned, purchases, True, axis=1)
        return owned[:, prices.action_of]

    def acquired(self, purchases: Int[np.ndarray, " steps"]) -> list[str]:
        """The names of the features that one row of a trace bought, in order."""
        return self.prices.features_of(purchases[purchases != NO_ACTION])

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

    def with_width(self, width: float | None) -> Self:
        if width is None:
            return self
        if not self.schema.scale:
            raise InputError(
                "A width is that of a number's interval, and this model predicts classes. Give a confidence."
            )
        if not 0 <= width < np.inf:
            raise InputError(
                f"No interval has a width of {width}. Give a number from 0 up, in the target's unit."
            )
        return replace(self, width=float(width))

    @cached_property
    def engine(self) -> inference.Engine:
        agent = new_agent(self.schema, self.prices, self.settings, self.encoder)
        samples_dropout = self.settings.certainty == "dropout"
        narrowed = _narrow_members(self.members, self.bank) if samples_dropout else None
        ranges = self.schema.scale.ranges if self.schema.scale else None
        engine = inference.Engine(
            agent,
            self.members,
            narrowed,
            self.calibration,
            self.error_costs,
            self.planner,
            ranges,
            self.width,
        )
        return jax.device_put(engine)


def in_tiles(function: Callable[..., Any], *arguments: Any, size: int = ROWS_A_TILE) -> Iterator[Any]:
    """The results of each tile of rows, on the host. The last tile is padded for the call."""
    rows = len(jax.tree.leaves(arguments)[0])
    if not rows:
        raise InputError("There are no rows to predict.")
    for start in range(0, rows, size):
        index = np.minimum(np.arange(start, start + size), rows - 1)
        result = function(*jax.tree.map(itemgetter(index), arguments))
        yield jax.tree.map(itemgetter(slice(rows - start)), jax.device_get(result))

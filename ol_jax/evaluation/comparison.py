"""The terms on which a baseline competes: the rows, the prices, the measure, the effort and the tuning."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy.special import softmax

from ol_jax.core.prices import actions_with_any
from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.dataset import Dataset, row_weights
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.evaluation.metrics import Ndcg, auroc, grades_of
from ol_jax.inference.budgets import default_budgets
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Purchases, Trace, padded

# Each baseline gets, for each limit, whichever of its variants does best on validation rows.

ROUNDING = 1e-9


@dataclass(frozen=True)
class Variant:
    """What one way of setting a baseline does on the validation rows, and on the rows under test."""

    validation: Trace
    test: Trace
    shorter: "Variant | None" = None
    """Where this one passes on its way, and can stop if the money runs out."""


class Tuner:
    """The variants must include one that buys only what it has to."""

    def __init__(
        self,
        variants: Sequence[Variant],
        error: Callable[[Trace], float],
        queries: Shaped[np.ndarray, " rows"] | None = None,
    ) -> None:
        """`error` judges a trace of the validation rows. Test rows of one of `queries` are never mixed."""
        self._variants, self._error = variants, error
        rows = len(variants[0].test.cost)
        units = np.arange(rows) if queries is None else np.unique(queries, return_inverse=True)[1]
        self._draws = (np.random.default_rng(0).permutation(units.max() + 1)[units] + 0.5) / (units.max() + 1)
        self._costs = np.array([variant.validation.cost.mean() for variant in variants])
        self._errors = np.array([error(variant.validation) for variant in variants])
        self._cheapest = min(variants, key=lambda each: (each.validation.cost.max(), error(each.validation)))

    def under_budget(self, budget: float) -> Trace:
        """A row stops at the last stage of a variant that it can afford."""

        def capped(variant: Variant, part: Callable[[Variant], Trace]) -> Trace:
            trace = part(variant)
            fits = trace.cost <= budget + ROUNDING
            if fits.all() or variant is self._cheapest:
                return trace
            return _either(fits, trace, capped(variant.shorter or self._cheapest, part))

        best = min(self._variants, key=lambda variant: self._error(capped(variant, attrgetter("validation"))))
        return capped(best, attrgetter("test"))

    def at_mean_cost(self, mean_cost: float) -> Trace:
        """The best variant, or random mix of two, that costs at most `mean_cost` on average."""
        cheap = np.flatnonzero(self._costs <= max(mean_cost, self._costs.min()) + ROUNDING)[:, None]
        costly = np.arange(len(self._costs))[None]
        extra = self._costs[costly] - self._costs[cheap]
        share = np.clip((mean_cost - self._costs[cheap]) / np.where(extra > 0, extra, np.inf), 0, 1)
        errors = self._errors[cheap] + share * (self._errors[costly] - self._errors[cheap])
        row, column = np.unravel_index(np.argmin(errors), errors.shape)
        first, second = self._variants[cheap[row, 0]].test, self._variants[int(column)].test
        return _either(self._draws < share[row, column], second, first)


def _either(choice: Bool[np.ndarray, " rows"], chosen: Trace, other: Trace) -> Trace:
    steps = max(chosen.purchases.shape[1], other.purchases.shape[1])
    purchases = (padded(trace.purchases, steps, NO_ACTION) for trace in (chosen, other))
    return Trace(
        purchases=np.where(choice[:, None], *purchases),
        cost=np.where(choice, chosen.cost, other.cost),
        probs=np.where(choice[:, None], chosen.probs, other.probs),
        prediction=np.where(choice, chosen.prediction, other.prediction),
        shift=None
        if chosen.shift is None or other.shift is None
        else np.where(choice, chosen.shift, other.shift),
    )


# The terms on which a baseline competes: the rows, the prices, the measure and the effort.

Priorities = Float[np.ndarray, "#rows actions"]
Read = Bool[np.ndarray, "rows features"]
Raw = Float[np.ndarray, "rows outputs"]
"""A baseline's own outputs: a grade or a z-score, or else the logits of a model with class weights."""

MAX_PREFIXES = 40


@dataclass(frozen=True)
class Effort:
    rows: int = 50_000
    """The most training rows."""
    trees: int = 300
    """The most rounds of boosting."""
    trade_offs: float = 1.0
    """The share of each method's grid of trade-offs that is tried."""
    updates: float = 1.0
    """The share of each network's updates that is made."""

    def tried(self, count: int) -> int:
        """Of this many trade-offs."""
        return max(round(count * self.trade_offs), 3)

    def grid(self, low: float, high: float, count: int) -> list[float]:
        return np.geomspace(low, high, self.tried(count)).tolist()


class Traces(NamedTuple):
    """What a policy does under each of some hard budgets, and at each of some mean costs."""

    by_budget: list[Trace]
    by_mean_cost: list[Trace]


@dataclass(frozen=True, eq=False)
class Comparison:
    """Baselines learn from `dataset` and are tested on `rows`. `model` lends its prices and decision rule."""

    model: Model
    dataset: Dataset
    rows: Rows
    budgets: Sequence[float] = ()
    mean_costs: Sequence[float] = ()
    ndcg_at: int | None = None
    """Rank within queries, and tune for NDCG at this cutoff, in place of the cost of errors."""
    effort: Effort = field(default_factory=Effort)
    seed: int = 0
    by_auroc: bool = False
    """Compare and tune by AUROC, in place of the cost of errors."""

    @cached_property
    def train(self) -> Rows:
        return self.dataset.train.take(self.dataset.train.labels != NO_LABEL).sample(self.effort.rows)

    @property
    def balanced(self) -> bool:
        """Whether the model was trained for balanced accuracy."""
        return self.model.settings.balance != "none" and not self.model.schema.scale

    @cached_property
    def outcome(self) -> int:
        """The rarest class among the rows or, of two that are about as common, the second."""
        sizes = self.rows.class_sizes(len(self.model.schema.classes))
        return (
            1
            if len(sizes) == 2 and sizes[1] < 1.5 * sizes[0]
            else int(np.where(sizes, sizes, np.inf).argmin())
        )

    @property
    def parts(self) -> tuple[Rows, Rows]:
        """In the order of a `Variant`'s traces."""
        return self.dataset.validation, self.rows

    @cached_property
    def ladder(self) -> list[float]:
        return sorted({*default_budgets(self.model.prices), *self.budgets, *self.mean_costs})

    @cached_property
    def action_costs(self) -> Float[np.ndarray, " actions"]:
        """In mean prices, with their prerequisites. What must be bought anyway is free."""
        prices = self.model.prices.on_host
        own = np.where(prices.required, 0, prices.full)
        return (own if prices.before is None else own + prices.before @ own) / max(prices.full.mean(), 1e-9)

    @cached_property
    def feature_costs(self) -> Float[np.ndarray, " features"]:
        """For methods that know no bundles: each feature has an equal part of its cheapest action's cost."""
        costs = np.full(len(self.model.prices.entries), np.inf)
        for cost, columns in zip(self.action_costs, self.model.prices.columns, strict=True):
            costs[columns] = np.minimum(costs[columns], cost / len(columns))
        return costs

    @cached_property
    def grades(self) -> Float[np.ndarray, " classes"]:
        return grades_of(self.model.schema.classes)

    def weights(self, rows: Rows) -> Float[np.ndarray, " rows"]:
        return row_weights(rows.labels, self.model.class_weights)

    def targets(self, rows: Rows) -> Float[np.ndarray, " rows"]:
        """What boosted trees are fitted to: a class, a grade, or a number as a z-score."""
        if rows.values is not None:
            return self._z_scores(rows.values)
        return self.grades[rows.labels] if self.ndcg_at else rows.labels

    def probs(self, raw: Raw) -> Float[np.ndarray, "rows classes"]:
        if scale := self.model.schema.scale:  # On the two ranges around the number, so that it is their mean.
            places = np.interp(raw, self._z_scores(scale.ranges.means), np.arange(len(scale.means)))
            return self.unweighted(np.maximum(1 - np.abs(places - np.arange(len(scale.means))), 0))
        if self.ndcg_at:  # A bell around the predicted grade, so that the expected gain rises with it.
            return softmax(-((self.grades - raw) ** 2) / 2, axis=1)
        logits = np.c_[np.zeros(len(raw)), raw] if raw.shape[1] == 1 else raw
        return self.unweighted(softmax(logits, axis=1))

    def unweighted(self, probs: Float[np.ndarray, "rows classes"]) -> Float[np.ndarray, "rows classes"]:
        odds = probs / self.model.class_weights
        return odds / odds.sum(1, keepdims=True)

    def doubt(self, raw: Raw) -> Float[np.ndarray, " rows"]:
        """Higher for rows that deserve more spending: those that may rank first, or are nearly tied."""
        if self.ndcg_at:
            return raw[:, 0]
        return -np.abs(raw[:, 0]) if raw.shape[1] == 1 else -np.diff(np.sort(raw, axis=1)[:, -2:])[:, 0]

    def trace(self, rows: Rows, read: Read, probs: Float[np.ndarray, "rows classes"]) -> Trace:
        """Of a method that has read these cells."""
        filled = ~np.isnan(rows.cells) | (self.model.settings.gaps == "charged")
        probs = probs.astype(np.float32)
        return Trace(*charge(self.model.prices, read, filled), probs, self.model.decide(probs))

    def variant(self, run: Callable[[Rows], Trace]) -> Variant:
        return Variant(run(self.dataset.validation), run(self.rows))

    def prefixes(self, model: Model, buy: Callable[[Rows], Purchases]) -> list[Variant]:
        """A variant for stopping after each number of purchases, where `model` then predicts."""
        bought, variants = [buy(part) for part in self.parts], list[Variant]()
        steps = max(own.paid.shape[1] for own in bought)
        counts = np.geomspace(1, steps, MAX_PREFIXES).round() if steps > MAX_PREFIXES else range(steps + 1)
        for count in sorted({0, *map(int, counts)}):
            if count >= self.model.prices.on_host.required.sum():
                pairs = zip(self.parts, bought, strict=True)
                validation, test = (model.trace(part.cells, own.first(count)) for part, own in pairs)
                variants.append(Variant(validation, test, variants[-1] if variants else None))
        return variants

    def tuned(self, variants: Sequence[Variant]) -> Traces:
        """For each limit, whichever of a method's variants does best on the validation rows."""
        tuner = Tuner([*variants, self._fallback], self._error, self.rows.groups if self.ndcg_at else None)
        return Traces([*map(tuner.under_budget, self.budgets)], [*map(tuner.at_mean_cost, self.mean_costs)])

    def _z_scores(self, values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        known = np.asarray(self.train.values, np.float64)
        return (values - known.mean()) / known.std()

    @cached_property
    def _error(self) -> Callable[[Trace], float]:
        validation = self.dataset.validation
        if self.ndcg_at:
            ndcg = Ndcg(validation, self.model.schema.classes, self.ndcg_at)
            return lambda trace: -float(ndcg(trace.probs).mean())
        if self.by_auroc:
            return lambda trace: -(auroc(trace, validation.labels) or 0)
        if self.model.schema.scale:
            return lambda trace: float(self.model.errors(trace, validation) @ self.weights(validation))
        return lambda trace: float(self.model.error_costs[validation.labels, trace.prediction].mean())

    @cached_property
    def _fallback(self) -> Variant:
        """Every method may fall back on buying only what it has to, and predicting the classes' shares."""
        shares = self.dataset.class_sizes / self.dataset.class_sizes.sum()
        return self.variant(
            lambda rows: self.trace(rows, np.zeros(rows.cells.shape, bool), np.tile(shares, (len(rows), 1)))
        )


def charge(
    price_list: PriceList, read: Read, filled: Read | bool = True
) -> tuple[Int[np.ndarray, "rows steps"], Float[np.ndarray, " rows"]]:
    """The purchases that reveal what each row read, and the least that they can cost.

    An action is for sale only if one of its cells is `filled`.
    """
    prices = price_list.on_host
    full, discounted, group, required = prices.full, prices.discounted, prices.group, prices.required
    read, filled = np.broadcast_arrays(read, filled)
    for_sale = actions_with_any(prices, filled)
    wanted = (
        _cheapest_covers(price_list, read & filled) if price_list.more else actions_with_any(prices, read)
    )
    bought = price_list.with_prerequisites((required | wanted) & for_sale)
    owned, bought = bought | (full == 0), bought & (full > 0)
    units = bought @ discounted.astype(np.float64)
    for members in (group == number for number in np.unique(group[group >= 0])):
        forgone = np.where(owned[:, members], (full - discounted)[members], math.inf).min(1)
        units += np.where(np.isfinite(forgone), forgone, 0)
    depths = 0 if prices.before is None else prices.before.sum(1)
    order = np.argsort(np.where(bought, depths, len(full)), axis=1, kind="stable")[:, : bought.sum(1).max()]
    purchases = np.where(np.take_along_axis(bought, order, axis=1), order, NO_ACTION)
    # Hundreds of variants are in memory at once, so this is the smallest type that holds every action.
    return purchases.astype(np.min_scalar_type(-len(full))), price_list.money(units)


def _cheapest_covers(prices: PriceList, read: Read) -> Bool[np.ndarray, "rows actions"]:
    needs, places = np.unique(actions_with_any(prices.disjoint.on_host, read), axis=0, return_inverse=True)
    return np.array([_cheapest_cover(prices, tuple(own)) for own in needs.tolist()])[places.ravel()]


@lru_cache(maxsize=10_000)
def _cheapest_cover(prices: PriceList, needed: tuple[bool, ...]) -> Bool[np.ndarray, " actions"]:
    """Of bundles that overlap, those that hold the `needed` parts for the least at full prices."""
    from scipy.optimize import milp

    assert prices.parts is not None
    costs = prices.on_host.full * ~prices.on_host.required
    covering = prices.parts.contains.T.astype(float), np.array(needed, float), np.inf
    return milp(costs, integrality=np.ones(len(costs)), bounds=(0, 1), constraints=covering).x > 0.5

"""One live sample: ask what to get next, hand in what came back, and read the prediction."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from ol_jax.core.prices import features_of, lacks_prerequisites
from ol_jax.core.ranges import Forecast
from ol_jax.data.features import read_values
from ol_jax.data.names import did_you_mean, listing, match
from ol_jax.data.schema import UNSEEN
from ol_jax.errors import InputError
from ol_jax.files import replacing
from ol_jax.folders import check_output
from ol_jax.inference.model import Budget, Cells, Model
from ol_jax.inference.operating import OperatingPoint
from ol_jax.inference.policy import Advice
from ol_jax.inference.predictions import warn_if_far_out
from ol_jax.online import saved
from ol_jax.online.explaining import (
    Explanation,
    Option,
    Result,
    likely_results,
    similar,
    watched_class,
    why_stopped,
)
from ol_jax.online.fetching import UNAVAILABLE, is_unavailable
from ol_jax.online.session import Ledger, Session, advisor_of, from_table
from ol_jax.preprocessing.anomaly.novelty import NoveltyDetector

FUTURES = 64
"""A panel is chosen by following this many training rows to their end."""
ONE = np.zeros(1, int)
"""The case's row in its ledger."""


class Case:
    """One live sample, made by a model's `start`.

    Args:
        classes: the labels to answer with, in the model's order. Default: their text.
        past: gives training rows or their stand-ins, which only `panel`, `explain` and `unusual` need.

    Example:
        >>> case = model.start({"age": 54, "sex": "f"}, budget=5)
        >>> while (name := case.next()) is not None:
        ...     case.observe(name, {"bmi": 31.0, "glucose": 7.5}[name])
        >>> case.acquired, float(case.cost)
        (['bmi'], 1.0)
    """

    def __init__(
        self,
        model: Model,
        budget: Budget = None,
        min_gain_per_cost: float = 0.0,
        id: str | None = None,
        classes: Sequence[Any] | None = None,
        past: Callable[[], Cells] | None = None,
    ) -> None:
        self.model, self.id, self._past = model, id, past
        self._min_gain_per_cost = min_gain_per_cost
        self._classes = model.schema.classes if classes is None else classes
        self._ledger = Ledger(
            model.prices, model.settings, model.prices.budgets(budget, 1), model.limits.max_rounds
        )
        self._session = Session(self._ledger, advisor_of(model, np.array([min_gain_per_cost])))
        self._unseen: dict[int, str] = {}
        self._advice: Advice | None = None

    @classmethod
    def at(
        cls,
        point: OperatingPoint,
        id: str | None,
        classes: Sequence[Any] | None = None,
        past: Callable[[], Cells] | None = None,
    ) -> "Case":
        """With no `id`, a mean cost takes the cheaper of its two thresholds."""
        threshold = point.threshold.for_rows(np.array([id]), mix=id is not None)[0]
        return cls(point.model, point.budget, threshold, id, classes, past)

    def next(self) -> str | None:
        """The feature to get now, or None when it is time to stop. It stays the same until it is observed."""
        if not self._ledger.due().any():
            self._session.order(ONE)
        return next(iter(self.awaited), None)

    def observe(self, name: str, value: Any) -> None:
        """Hand in a value, None for a result that came back empty, or `UNAVAILABLE`.

        Only what is awaited is charged. A second value for a feature corrects the first.
        """
        feature, ledger = self._feature(name), self._ledger
        if is_unavailable(value, self.model.schema.features[feature].categories):
            if ledger.answered[0, feature] and not ledger.unavailable[0, feature]:
                raise InputError(f"{name!r} already has a value, so it cannot be unavailable.")
            ledger.enter(ONE, feature, np.nan, True)
        else:
            cell = read_values(self.model.schema, feature, [value], "The case")[0]
            self._unseen.pop(feature, None)
            if cell == UNSEEN and self.model.schema.features[feature].categories is not None:
                self._unseen[feature] = str(value)
            ledger.enter(ONE, feature, cell)
            warn_if_far_out(self.model, ledger.cells, np.arange(len(ledger.cells[0]))[None] == feature)
        ledger.settle()
        self._advice = None

    def tell(self, known: Mapping[str, Any], unavailable: Iterable[str] = ()) -> None:
        """Hand in several values at once, by feature, and name the features that cannot be had."""
        for name, value in [*known.items(), *((name, UNAVAILABLE) for name in unavailable)]:
            self.observe(name, value)

    def options(self, most: int | None = 5) -> list[Option]:
        """What could be bought now, best first: the model's own choice, then the runners-up."""
        scores = np.asarray(self._advised().scores)
        return [
            self._option(action)
            for action in np.argsort(-scores, kind="stable")[:most]
            if scores[action] > -np.inf
        ]

    def explain(self, name: str | None = None) -> Explanation:
        """What each likely result of a purchase would do to the prediction, and why the case has stopped.

        Args:
            name: a feature or a bundle. Default: what is on order first, or else the model's choice.
        """
        options, ledger = self.options(None), self._ledger
        ordered = [action for action in self._ordered if not ledger.owned[0, action]]
        if name is None and not (ordered or options):
            return Explanation(None, [], None, self.probabilities, None, self.stopped)
        action = ordered[0] if name is None and ordered else self._action(name or options[0].name)
        if not ledger.on_sale(ONE)[0, action]:
            raise InputError(f"{name!r} is known or unavailable already.")
        cells, known = ledger.cells[0], ledger.holdings(ONE).known[0]
        likely = likely_results(
            self.model, self._past_rows(), cells, known, self.model.prices.columns[action]
        )
        results = [
            Result(
                feature,
                level,
                chance,
                self._answer(probs),
                dict(zip(self._classes, probs.tolist(), strict=True)),
            )
            for feature, level, chance, probs in likely
        ]
        taken = {self.model.prices.names[each] for each in (action, *ordered)}
        runner_up = next((option for option in options if option.name not in taken), None)
        probs = np.array([own for *_, own in likely])
        watched = None if self.model.schema.scale else self._classes[watched_class(self.model, probs)]
        return Explanation(
            self._option(action), results, runner_up, self.probabilities, watched, self.stopped
        )

    def order(self, *names: str) -> None:
        """Await these features or bundles in place of the request. With none, `next` chooses afresh."""
        ledger, actions = self._ledger, {self._action(name): name for name in names}
        actions = {action: name for action, name in actions.items() if not ledger.owned[0, action]}
        if settled := [name for action, name in actions.items() if not ledger.on_sale(ONE)[0, action]]:
            raise InputError(f"{listing(settled)} cannot be ordered, being known or unavailable already.")
        if locked := [name for action, name in actions.items() if self._locked[action]]:
            raise InputError(f"{listing(locked)} cannot be ordered until what it requires is known.")
        if not self._fits(actions):
            left = self.model.prices.money(ledger.budgets[0] - ledger.spent[0])
            raise InputError(f"The {left:g} left of the budget does not cover {listing(actions.values())}.")
        if actions and self.rounds == ledger.max_rounds:
            raise InputError(f"The case has had its {self.rounds} rounds, so nothing more can be ordered.")
        ledger.queue[:] = 0
        for action in actions:
            ledger.order(ONE, action)

    def panel(self, chance: float = 0.5) -> list[str]:
        """All the features to order now. Under `max_rounds`, that is the whole round.

        Otherwise it is the `next` and, if that is slow, the slow ones that are this likely to follow it.
        """
        ledger, slow = self._ledger, self.model.prices.is_delayed
        if self.next() is not None and not ledger.max_rounds and slow[self._ordered].tolist() == [True]:
            chances = self._chances_of_purchase()
            likely = (
                slow & ledger.on_sale(ONE)[0] & ~self._locked & (chances >= chance) & (ledger.queue[0] == 0)
            )
            for action in np.argsort(-chances, kind="stable").tolist():
                if likely[action] and self._fits([*self._ordered, action]):
                    ledger.order(ONE, action)
        return self.awaited

    @property
    def awaited(self) -> list[str]:
        """The features that are due: free ones, the rest of a bundle that is paid for, then the orders."""
        ledger, prices = self._ledger, self.model.prices
        paid_for = np.flatnonzero(features_of(prices.on_host, ledger.owned[0]))
        features = np.concatenate([paid_for, *(prices.columns[action] for action in self._ordered)])
        due = features[~ledger.answered[0, features]].tolist()
        return [self.model.schema.names[feature] for feature in dict.fromkeys(due)]

    @property
    def ordered(self) -> list[str]:
        """The bundles, and the features sold alone, that are on order."""
        return [self.model.prices.names[action] for action in self._ordered]

    @property
    def rounds(self) -> int:
        """How often it has waited for an order to come back."""
        return int(self._ledger.rounds[0])

    @property
    def prediction(self) -> Any:
        return self._answer(np.asarray(self._advised().probs))

    @property
    def probabilities(self) -> dict[Any, float]:
        """Of each class, or of each range of a number."""
        return dict(zip(self._classes, self._advised().probs.tolist(), strict=True))

    @property
    def certainty(self) -> float:
        """The probability of the predicted class, or the spread of a number: its standard deviation."""
        if self.model.schema.scale:
            return float(self._forecast(np.asarray(self._advised().probs)).spread)
        return self.probabilities[self.prediction]

    @property
    def interval(self) -> tuple[float, float]:
        """Of a number: the interval of the `coverage` that was asked for, or else the 90% one."""
        if not self.model.schema.scale:
            raise InputError("This model predicts classes, which have no interval. Read `probabilities`.")
        _, _, low, high = self._forecast(np.asarray(self._advised().probs))
        return float(low), float(high)

    @property
    def stopped(self) -> str | None:
        """Why it buys no more, in a sentence. None while it goes on."""
        if self._ledger.due().any():
            return None
        return why_stopped(
            self.model, jax.tree.map(lambda own: own[0], self._ledger.holdings(ONE)), self._advised()
        )

    @property
    def undecided(self) -> bool | None:
        """Under `max_error`: whether it is too uncertain for the guarantee to cover its prediction."""
        return bool(self._marks["undecided"]) if "undecided" in self._marks else None

    @property
    def set(self) -> list[Any] | None:
        """Under `coverage`: the classes that hold the truth that often, once the case has stopped."""
        return [*compress(self._classes, self._marks["set"])] if "set" in self._marks else None

    @property
    def _marks(self) -> dict[str, Any]:
        guarantee = None if self.model.schema.scale else self.model.guarantee
        return guarantee.marks(np.asarray(self._advised().probs), self.certainty) if guarantee else {}

    @property
    def unusual(self) -> bool:
        """Whether what is known so far is unlike the training rows."""
        return bool(self.far_out or self._metric.unusual(self._ledger.cells, self._known)[0])

    @property
    def far_out(self) -> list[str]:
        """The features whose values lie far outside the training range."""
        (features,) = np.nonzero(self.model.far_out(self._ledger.cells, self._known)[0])
        return [self.model.schema.names[feature] for feature in features]

    @property
    def cost(self) -> float:
        return self.model.prices.money(self._ledger.spent[0])

    @property
    def acquired(self) -> list[str]:
        """The features that were paid for, in order."""
        return self.model.acquired(self._ledger.purchases().purchases[0])

    def to_json(self) -> str:
        """The case as it stands, with its limits and values, for the estimator's `resume`."""
        return saved.dump(self.model, self.id, self._min_gain_per_cost, self._ledger, self._unseen)

    def save(self, path: Path | str) -> None:
        """Write `to_json` to a file, whole or not at all."""
        check_output(Path(path))
        with replacing(Path(path)) as file:
            file.write(self.to_json().encode())

    @classmethod
    def from_json(
        cls,
        text: str | bytes,
        model: Model,
        classes: Sequence[Any] | None = None,
        past: Callable[[], Cells] | None = None,
        source: str = "The saved case",
    ) -> "Case":
        record = saved.parse(text, source)
        model = saved.model_for(record, model, source)
        case = cls(model, record.budget, record.least_worth, record.id, classes, past)
        case.tell(record.values, record.unavailable)
        saved.restore_orders(record, case._ledger)
        if not (model.settings.overshoot or case._fits(case._ordered)):
            raise InputError(
                f"{source} awaits {listing(record.ordered)}, which its budget does not cover at these "
                "prices. Open it with the prices that it began with."
            )
        return case

    def __repr__(self) -> str:
        return (
            f"Case(prediction={self.prediction!r}, certainty={self.certainty:.3f}, cost={self.cost:g}, "
            f"acquired={self.acquired}, awaited={self.awaited})"
        )

    @cached_property
    def _metric(self) -> NoveltyDetector:
        return NoveltyDetector(self.model.schema, self._past_rows())

    def _past_rows(self) -> Cells:
        if self._past is None:
            raise InputError("This is worked out from training rows, and this model has none.")
        return self._past()

    def _advised(self) -> Advice:
        if self._advice is None:
            holding = self._ledger.holdings(ONE)
            probs: Any = self.model.probs(holding.cells, holding.known)
            self._advice = Advice(*(field[0] for field in self._session.advice()._replace(probs=probs)))
        return self._advice

    def _chances_of_purchase(self) -> Float[np.ndarray, " actions"]:
        """How often each action is bought when the case goes on as the training rows most like it."""
        ledger = self._ledger
        alike = similar(self.model, self._past_rows(), ledger.cells[0], ledger.holdings(ONE).known[0])[
            :FUTURES
        ]
        advisor = advisor_of(self.model, np.full(len(alike), self._min_gain_per_cost))
        futures = Session(ledger.repeated(0, len(alike)), advisor)
        futures.run(from_table(alike))
        return futures.ledger.owned.mean(0)

    def _answer(self, probs: Float[np.ndarray, " classes"]) -> Any:
        if self.model.schema.scale:
            return float(self._forecast(probs).value)
        return self._classes[int(self.model.decide(probs))]

    def _forecast(self, probs: Float[np.ndarray, " ranges"]) -> Forecast:
        shift = self.model.shift(self._ledger.cells, self._known)
        return self.model.forecast(probs, shift=None if shift is None else shift[0])

    @property
    def _known(self) -> Bool[np.ndarray, "1 features"]:
        return self._ledger.answered & ~self._ledger.unavailable

    @property
    def _locked(self) -> Bool[np.ndarray, " actions"]:
        prices, known = self.model.prices.on_host, self._ledger.holdings(ONE).known[0]
        return (
            np.zeros(prices.actions, bool) if prices.requires is None else lacks_prerequisites(prices, known)
        )

    def _option(self, action: int) -> Option:
        advice, prices = self._advised(), self.model.prices
        price = prices.money(np.asarray(advice.asking)[action])
        return Option(prices.actions[action], price, float(advice.gains[action]), prices.names[action])

    @property
    def _ordered(self) -> list[int]:
        return saved.ordered(self._ledger)

    def _fits(self, actions: Iterable[int]) -> bool:
        ledger, owned = self._ledger, self._ledger.owned[0]
        wanted = np.isin(np.arange(len(owned)), list(actions)) & ~owned
        return (
            not wanted.any()
            or self.model.prices.most_for(wanted, owned) <= ledger.budgets[0] - ledger.spent[0]
        )

    def _action(self, name: str) -> int:
        """A bundle, or else the cheapest way to a feature."""
        prices = self.model.prices
        if name in prices.names and (prices.more or name not in self.model.schema.names):
            return prices.names.index(name)
        sellers = prices.sellers[self._feature(name)]
        return int(sellers[prices.asking(self._ledger.owned[0])[sellers].argmin()])

    def _feature(self, name: str) -> int:
        names = self.model.schema.names
        spelled = name if name in names else match([str(name)], names).get(str(name))
        if spelled is None:
            hint = did_you_mean(str(name), names) or f" Its features are {listing(names)}."
            raise InputError(f"The model has no feature {name!r}.{hint}")
        return names.index(spelled)

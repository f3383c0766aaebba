"""One live sample: ask what to get next, hand in what came back, and read the prediction."""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from ol_jax.core.encoder import encode_rows
from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.features import read_values
from ol_jax.data.names import did_you_mean, listing, match
from ol_jax.data.schema import UNSEEN
from ol_jax.errors import InputError
from ol_jax.files import replacing
from ol_jax.folders import check_output
from ol_jax.inference.model import Cells, Model
from ol_jax.inference.policy import Advice
from ol_jax.online import saved
from ol_jax.online.session import Ledger, Session, advisor_of
from ol_jax.preprocessing.anomaly.novelty import NoveltyDetector

FUTURES = 64
"""A panel is chosen by following this many training rows to their end."""


class Unavailable(enum.Enum):
    UNAVAILABLE = "unavailable"


UNAVAILABLE = Unavailable.UNAVAILABLE
"""The answer for a feature that cannot be had. It costs nothing, and is not asked for again."""


@dataclass(frozen=True)
class Option:
    """Something that could be bought now."""

    features: tuple[str, ...]
    price: float
    value: float
    """The gain that is expected of it: by default, the fall in entropy in nats."""


class Case:
    """One live sample, made by a model's `start`.

    Args:
        classes: the labels to answer with, in the model's order. Default: their text.
        past: gives rows that the model was trained on, which only `panel` and `unusual` need.

    Example:
        >>> case = model.start({"age": 54}, budget=20)
        >>> while (name := case.next()) is not None:
        ...     case.observe(name, measure(name))
        >>> case.prediction, case.cost
    """

    def __init__(
        self,
        model: Model,
        budget: float | None = None,
        confidence: float | None = None,
        min_gain_per_cost: float = 0.0,
        id: str | None = None,
        classes: Sequence[Any] | None = None,
        past: Callable[[], Cells] | None = None,
    ) -> None:
        self.model, self.id, self._past = model, id, past
        self._confidence, self._min_gain_per_cost = confidence, min_gain_per_cost
        self._classes = model.schema.classes if classes is None else classes
        self._ledger = Ledger(model.prices, model.settings, budget)
        advisor = advisor_of(model, np.array([min_gain_per_cost]), confidence, tile=1)
        self._session = Session([self._ledger], advisor)
        self._unseen: dict[int, str] = {}
        self._advice: Advice | None = None

    def next(self) -> str | None:
        """The feature to get now, or None when it is time to stop. It stays the same until it is observed."""
        if not self._ledger.awaited() and (action := int(self._advised().action)) != NO_ACTION:
            self._ledger.ordered.append(action)
        return next(iter(self.awaited), None)

    def observe(self, name: str, value: Any) -> None:
        """Hand in a value, None for a result that came back empty, or `UNAVAILABLE`.

        Only what is awaited is charged. A second value for a feature corrects the first.
        """
        feature = self._feature(name)
        if is_unavailable(value, self.model.schema.features[feature].categories):
            if self._ledger.answered[feature] and not self._ledger.unavailable[feature]:
                raise InputError(f"{name!r} already has a value, so it cannot be unavailable.")
            self._ledger.enter(feature, None)
        else:
            cell = read_values(self.model.schema, feature, [value], "The case")[0]
            self._unseen.pop(feature, None)
            if cell == UNSEEN and self.model.schema.features[feature].categories is not None:
                self._unseen[feature] = str(value)
            self._ledger.enter(feature, cell)
        self._advice = None

    def tell(self, known: Mapping[str, Any], unavailable: Iterable[str] = ()) -> None:
        """`observe` several features."""
        for name, value in [*known.items(), *((name, UNAVAILABLE) for name in unavailable)]:
            self.observe(name, value)

    def options(self, most: int | None = 5) -> list[Option]:
        """What could be bought now, best first: the model's own choice, then the runners-up."""
        advice, prices = self._advised(), self.model.prices
        asking, scores = prices.asking(self._ledger.owned), np.asarray(advice.scores)
        return [
            Option(prices.actions[action], prices.money(asking[action]), float(advice.gains[action]))
            for action in np.argsort(-scores, kind="stable")[:most]
            if scores[action] > -np.inf
        ]

    def order(self, *names: str) -> None:
        """Await these in place of what was asked for. With no names, `next` chooses afresh."""
        action_of, ledger = self.model.prices.on_host.action_of, self._ledger
        actions = {int(action_of[self._feature(name)]): name for name in names}
        actions = {action: name for action, name in actions.items() if not ledger.owned[action]}
        if settled := [name for action, name in actions.items() if not ledger.on_sale[action]]:
            raise InputError(f"{listing(settled)} cannot be ordered, being known or unavailable already.")
        if not self._fits(actions):
            left = self.model.prices.money(ledger.budget - ledger.spent)
            raise InputError(f"The {left:g} left of the budget does not cover {listing(actions.values())}.")
        ledger.ordered = list(actions)

    def panel(self, chance: float = 0.5) -> list[str]:
        """As `next`, but if that result is slow, also the slow ones that are this likely to follow it."""
        ledger, prices = self._ledger, self.model.prices
        slow = np.zeros(len(prices.actions), bool)
        slow[prices.on_host.action_of[[price.delayed for price in prices.entries]]] = True
        if self.next() is not None and len(ledger.ordered) == 1 and slow[ledger.ordered[0]]:
            chances = self._chances_of_purchase()
            likely = slow & ledger.on_sale & (chances >= chance)
            for action in np.argsort(-chances, kind="stable").tolist():
                if likely[action] and action not in ledger.ordered and self._fits([*ledger.ordered, action]):
                    ledger.ordered.append(action)
        return self.awaited

    @property
    def awaited(self) -> list[str]:
        """The features that have been asked for and not yet observed."""
        return [self.model.schema.features[feature].name for feature in self._ledger.awaited()]

    @property
    def prediction(self) -> Any:
        probs = np.asarray(self._advised().probs)
        if self.model.schema.scale:
            return float(self.model.forecast(probs).value)
        return self._classes[int(self.model.decide(probs))]

    @property
    def probabilities(self) -> dict[Any, float]:
        """Of each class, or of each range of a number."""
        return dict(zip(self._classes, self._advised().probs.tolist(), strict=True))

    @property
    def certainty(self) -> float:
        """The probability of the predicted class, or the spread of a number: its standard deviation."""
        if self.model.schema.scale:
            return float(self.model.forecast(np.asarray(self._advised().probs)).spread)
        return self.probabilities[self.prediction]

    @property
    def interval(self) -> tuple[float, float]:
        """The 90% interval of a number."""
        if not self.model.schema.scale:
            raise InputError("This model predicts classes, which have no interval. Read `probabilities`.")
        _, _, low, high = self.model.forecast(np.asarray(self._advised().probs))
        return float(low), float(high)

    @property
    def unusual(self) -> bool:
        """Whether what is known so far is unlike the training rows."""
        known = self._ledger.answered & ~self._ledger.unavailable
        return bool(self._metric.unusual(self._ledger.cells[None], known[None])[0])

    @property
    def cost(self) -> float:
        return self.model.prices.money(self._ledger.spent)

    @property
    def acquired(self) -> list[str]:
        """The features that were paid for, in order."""
        return self.model.acquired(np.array(list(self._ledger.paid), int))

    def to_json(self) -> str:
        return saved.dump(
            self.model, self.id, self._confidence, self._min_gain_per_cost, self._ledger, self._unseen
        )

    def save(self, path: Path | str) -> None:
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
        case = cls(model, record.budget, record.confidence, record.least_worth, record.id, classes, past)
        case.tell(record.values, record.unavailable)
        saved.restore_orders(record, case._ledger)
        if not (model.settings.overshoot or case._fits(case._ledger.ordered)):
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
            self._advice = Advice(*(field[0] for field in self._session.advice()))
        return self._advice

    def _chances_of_purchase(self) -> Float[np.ndarray, " actions"]:
        """How often each action is bought when the case goes on as the training rows most like it."""
        ledger, past = self._ledger, self._past_rows()
        cells = np.vstack([ledger.cells, past])
        inputs = np.asarray(encode_rows(self.model.encoder, cells, ledger.state().known))
        alike = past[np.argsort(np.sum((inputs[1:] - inputs[0]) ** 2, axis=1), kind="stable")[:FUTURES]]
        advisor = advisor_of(self.model, np.full(len(alike), self._min_gain_per_cost), self._confidence)
        futures = Session([ledger.copy() for _ in alike], advisor)
        futures.run(lambda feature, positions: alike[positions, feature].tolist())
        return np.mean([future.owned for future in futures.ledgers], axis=0)

    def _fits(self, actions: Iterable[int]) -> bool:
        ledger = self._ledger
        wanted = np.isin(np.arange(len(ledger.owned)), list(actions)) & ~ledger.owned
        return (
            not wanted.any()
            or self.model.prices.most_for(wanted, ledger.owned) <= ledger.budget - ledger.spent
        )

    def _feature(self, name: str) -> int:
        names = self.model.schema.names
        spelled = name if name in names else match([str(name)], names).get(str(name))
        if spelled is None:
            hint = did_you_mean(str(name), names) or f" Its features are {listing(names)}."
            raise InputError(f"The model has no feature {name!r}.{hint}")
        return names.index(spelled)


def is_unavailable(value: Any, categories: tuple[str, ...] | None) -> bool:
    """The word counts too, unless it is one of the feature's own categories."""
    is_word = isinstance(value, str) and value.strip().lower() == UNAVAILABLE.value
    return value is UNAVAILABLE or (is_word and value.strip() not in (categories or ()))

"""Why a case asks for something, by what each likely result would do to its prediction, and why it stops."""

from dataclasses import dataclass
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ol_jax.core.encoder import encode_rows
from ol_jax.core.prices import NO_LIMIT
from ol_jax.core.ranges import COVERAGE
from ol_jax.core.rollout import NO_ACTION
from ol_jax.core.value_model import own_stop
from ol_jax.data.levels import levels_of
from ol_jax.inference.model import Cells, Model
from ol_jax.inference.policy import Advice
from ol_jax.online.session import Holding

MIN_SIMILAR, SIMILAR_SHARE = 64, 0.1


@dataclass(frozen=True)
class Option:
    """Something that could be bought now."""

    features: tuple[str, ...]
    price: float
    value: float
    """The gain that is expected of it: by default, the fall in entropy in nats."""
    name: str = ""
    """Its bundle's, or else its feature's."""


@dataclass(frozen=True)
class Result:
    """One way in which a purchase may turn out, and where the case would then stand."""

    feature: str
    level: str
    """A category, a range of values, or "(empty)"."""
    chance: float
    prediction: Any
    probabilities: dict[Any, float]


@dataclass(frozen=True)
class Explanation:
    """Why a case asks for a purchase: what each of its likely results would do to the prediction.

    `print` shows it as a few sentences. Of a case that has stopped, it first says why, and the `choice` is
    the purchase that was passed over, if there is any.
    """

    choice: Option | None
    results: list[Result]
    runner_up: Option | None
    now: dict[Any, float]
    """The probabilities before the purchase."""
    watched: Any
    """The class that is printed: the one that moves most or, of two, the rarer. None for a number."""
    stopped: str | None = None
    """Why the case has stopped, if it has."""

    def __str__(self) -> str:
        lines = [self.stopped] if self.stopped else []
        lines += [f"{_priced(self.choice)}. In similar training rows:"] if self.choice else []
        for result in self.results:
            lines.append(f"  {result.chance:4.0%}  {result.feature} {result.level}: {self._effect(result)}")
        return "\n".join([*lines, *([f"Runner-up: {_priced(self.runner_up)}."] if self.runner_up else [])])

    def _effect(self, result: Result) -> str:
        if (label := self.watched) is None:
            return f"predicts {result.prediction:.{self._digits}g}"
        change = f"P({label}) goes from {self.now[label]:.0%} to {result.probabilities[label]:.0%}"
        return f"predicts {result.prediction}; {change}"

    @property
    def _digits(self) -> int:
        """Enough to show how the predictions differ."""
        values = [result.prediction for result in self.results]
        return int(np.clip(3 + np.log10(np.abs(values).max() / (np.ptp(values) or np.inf) + 1), 4, 16))


def why_stopped(model: Model, holding: Holding, advice: Advice) -> str | None:
    """In a sentence, for one sample that has nothing on order. None if the `advice` is to buy."""
    if advice.action != NO_ACTION:
        return None
    prices, limits, state = model.prices, model.limits, holding.state(model.prices.on_host)
    probs, best = np.asarray(advice.probs), int(np.argmax(advice.scores))
    certainty = probs[np.argmin(probs @ model.error_costs)]
    if limits.confidence is not None and certainty >= limits.confidence:
        is_guaranteed = model.guarantee and model.guarantee.least_certainty is not None
        asked = "the guarantee needs" if is_guaranteed else "was asked for"
        return f"It stopped as it is {certainty:.1%} certain, past the {limits.confidence:.1%} that {asked}."
    if limits.width is not None:
        _, _, low, high = model.forecast(probs, COVERAGE)
        if high - low <= limits.width:
            return f"It stopped as its 90% interval is {high - low:.4g} wide, within {limits.width:g}."
    own = jax.device_get(model.value_model) if model.stops_itself else model.value_model
    stops = own_stop(own)
    if stops and stops(state._replace(budget=cast(Any, np.int32(NO_LIMIT)))):
        return "It stopped as its model asks for nothing more that can be had."
    if not state.on_sale.any():
        if state.offered.any():
            return (
                f"It stopped as {prices.names[state.offered.argmax()]} requires something that cannot be had."
            )
        return "It stopped as everything that can be had is known."
    if holding.round is not None and holding.round.left <= 0:
        return f"It stopped as it has had its {limits.max_rounds} round{'s' * (limits.max_rounds != 1)}."
    if stops and stops(state):
        wanted = int(np.argmax(own.gains(state)))
        return (
            f"It stopped as the {prices.money(max(state.remaining, 0)):g} left of its budget does not buy "
            f"what comes next: {prices.names[wanted]}, at {prices.money(state.asking[wanted]):g}."
        )
    if advice.scores[best] == -np.inf:
        cheapest = np.flatnonzero(state.on_sale)[state.asking[state.on_sale].argmin()]
        return (
            f"It stopped as the {prices.money(max(state.remaining, 0)):g} left of its budget buys nothing "
            f"more. The cheapest is {prices.names[cheapest]}, at {prices.money(state.asking[cheapest]):g}."
        )
    if model.rule is not None and model.rule(state, advice.probs):
        return "It stopped by your own stopping rule."
    return (
        "It stopped as no purchase is expected to be worth its price. The best is "
        f"{prices.names[best]}, at {prices.money(state.asking[best]):g}."
    )


def similar(
    model: Model, past: Cells, cells: Float[np.ndarray, " features"], known: Bool[np.ndarray, " features"]
) -> Cells:
    """The `past` rows, nearest first in the `known` cells. Ties fall at random, as a table may be sorted."""
    past = past[np.random.default_rng(0).permutation(len(past))]
    inputs = np.asarray(encode_rows(model.encoder, np.vstack([cells, past]), known))
    return past[np.argsort(np.sum((inputs[1:] - inputs[0]) ** 2, axis=1), kind="stable")]


def likely_results(
    model: Model,
    past: Cells,
    cells: Float[np.ndarray, " features"],
    known: Bool[np.ndarray, " features"],
    bought: Int[np.ndarray, " columns"],
) -> list[tuple[str, str, float, Float[np.ndarray, " classes"]]]:
    """Each one's feature, level, chance and mean probabilities. A bundle goes by its most telling feature."""
    alike = similar(model, past, cells, known)
    alike = alike[: max(MIN_SIMILAR, int(SIMILAR_SHARE * len(alike))) if known.any() else None]
    is_new = np.isin(np.arange(len(known)), bought) & ~known
    is_shown = known | (
        is_new & (model.settings.gaps == "charged" or ~np.isnan(alike[:, is_new]).all(1)[:, None])
    )
    probs = model.probs(np.where(known, cells, alike), np.broadcast_to(is_shown, alike.shape))

    def results(feature: int) -> list[tuple[str, str, float, Float[np.ndarray, " classes"]]]:
        described = model.schema.features[feature]
        places, names = levels_of(described, alike[:, feature])
        return [
            (described.name, name, float(np.mean(places == place)), probs[places == place].mean(0))
            for place, name in enumerate(names)
        ]

    candidates = map(results, np.flatnonzero(is_new).tolist())
    return max(candidates, key=lambda own: sum(chance * np.sum(mean**2) for *_, chance, mean in own))


def watched_class(model: Model, probs: Float[np.ndarray, "results classes"]) -> int:
    if probs.shape[1] > 2:
        return int(np.ptp(probs, axis=0).argmax())
    nothing = np.zeros((1, len(model.schema.features)), np.float32)
    return int(model.probs(nothing, nothing > 0).argmin())


def _priced(option: Option) -> str:
    return f"{option.name}, at {option.price:g}, is expected to gain {option.value:.3g}"

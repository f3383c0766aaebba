"""Finds a policy that keeps a bound on new rows, from counts on rows that chose nothing else.

An error and a recall are bounded by Learn then Test (Angelopoulos et al., 2021). Each threshold of a fixed
grid is tested by the binomial tail of its mistakes, in an order that was fixed beforehand, and the cheapest
that passes is taken. A coverage is met by split conformal prediction, on the probabilities where the policy
stops.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import bdtr

from ol_jax.core.guarantee import Guarantee, Tally
from ol_jax.data.schema import Rows
from ol_jax.errors import InputError, NoGuarantee, NoRows, warn
from ol_jax.inference import tallies
from ol_jax.inference.held_out import HeldOut
from ol_jax.inference.model import Model
from ol_jax.inference.tallies import CONFIDENCES, LEVELS, TILTS
from ol_jax.inference.trace import Trace
from ol_jax.io.costs import find_class
from ol_jax.io.labels import class_name
from ol_jax.limits import Limits

STARTS = (1 / 64, 1 / 8, 1 / 2, 1)
"""Testing for an error E begins anew where the doubt, 1 less the confidence, is each of these times E.

The surest thresholds decide too few rows to show anything, and a model may be overconfident. So a single
start would often fail at once.
"""
OTHERS_KEEP = 0.75
"""Under a floor on recall, other classes keep this share of the hits that buying everything gives them."""
MORE_ROWS = "Train on more rows, or give a larger --validation."


@dataclass(frozen=True)
class Certified:
    """A model that answers by its guarantee, and the policy for which that holds."""

    model: Model
    budget: float
    threshold: float


def certified(
    model: Model, limits: Limits, threshold: float, choosing: Callable[[], Rows], apart: Callable[[], HeldOut]
) -> Certified:
    """The policy under these limits that keeps what they ask for.

    Args:
        threshold: the least gain per cost that a mean cost or error costs have led to.
        choosing: gives rows that may choose anything, such as the stand-ins.
        apart: gives the rows that have chosen nothing. It is called only if the stored counts do not serve.
    """
    evidence, risk = _Evidence(model, limits, apart), 1 - limits.assured
    budget = math.inf if limits.budget is None or limits.budget >= model.prices.total else limits.budget
    if limits.budget is None and (limits.min_recall or limits.max_error is not None):
        budget = tallies.most_to_spend(model)
    guarantee = Guarantee()
    if limits.max_error is not None:
        if limits.coverage is not None:  # The confidence is chosen, so other rows must show the coverage.
            halves = [evidence.rows().take(slice(first, None, 2)) for first in (0, 1)]
            evidence = _Evidence(replace(model, tallies=None), limits, lambda: halves[0])
        counts = evidence.tally(budget, threshold, by_confidence=True)
        confidence = _least_confidence(counts, limits.max_error, risk)
        model = model.under(replace(model.limits, confidence=confidence))
        guarantee = Guarantee(least_certainty=np.float32(confidence))
        if limits.coverage is not None:
            counts = tallies.tally(model, halves[1], counts.budget, counts.threshold, False)
    elif limits.min_recall:
        floors = _floors(model, limits.min_recall)
        counts, costs = _with_recall(evidence, floors, risk, budget, choosing())
        guarantee = Guarantee(decision_costs=costs)
    else:
        counts = evidence.tally(budget, threshold)
    if limits.coverage is not None:
        guarantee = guarantee._replace(level=_least_level(counts, limits.coverage))
    return Certified(replace(model, guarantee=guarantee), float(counts.budget), float(counts.threshold))


@dataclass(frozen=True)
class _Evidence:
    """Counts on the rows that were kept apart: those that the model holds, or else new ones."""

    model: Model
    limits: Limits
    apart: Callable[[], HeldOut]

    def rows(self) -> HeldOut:
        held = self.apart()
        if not len(held.rows):
            raise NoGuarantee(f"This model had too few rows to keep any apart for a guarantee. {MORE_ROWS}")
        if not self.model.settings.keeps_rows_apart:
            warn(
                "This model kept no rows apart, so the guarantee rests on those that chose the model, and is "
                "only approximate. Train again to make it exact."
            )
        return held

    def tally(self, budget: float, threshold: float, by_confidence: bool = False) -> Tally:
        """With no rows, and no counts for this very policy, those of the dearest one within the limits."""
        prices, spent = (
            self.model.prices,
            math.inf if self.limits.mean_cost is None else self.limits.mean_cost,
        )
        stored = [own for own in tallies.stored(self.model) if own.decided[0] >= 0 or not by_confidence]
        for own in stored:
            if (prices.units(own.budget), own.threshold) == (prices.units(budget), threshold):
                return own
        try:
            return tallies.tally(self.model, self.rows(), budget, threshold, by_confidence)
        except NoRows as error:
            if not (within := [own for own in stored if own.budget <= budget and own.cost <= spent]):
                raise NoGuarantee(
                    f"The model holds no counts for a guarantee under these terms. {error}"
                ) from None
        best = max(within, key=lambda own: (own.cost, own.budget))
        warn(
            "The model holds no rows, and no counts for just these limits. The guarantee is for the nearest "
            f"policy within them, which spends {best.cost:.4g} on average. To use them in full, keep the "
            "rows."
        )
        return best


def _least_confidence(counts: Tally, bound: float, risk: float) -> float:
    """By the fallback procedure (Wiens, 2003): a test that passes hands its share of `risk` on."""
    decided, wrong, rows = counts.decided[::-1], counts.wrong[::-1], counts.sizes.sum()
    needed, doubts = _rows_needed(bound, risk), 1 - CONFIDENCES[::-1]
    starts = STARTS if rows >= 3 * needed else STARTS[2:3]
    shares = np.bincount(np.searchsorted(doubts[:-1], np.multiply(starts, bound)), minlength=len(doubts))
    level, passed = 0.0, None
    for place, p_value in enumerate(_p_values(wrong, decided, bound)):
        level += risk * shares[place] / len(starts)
        level, passed = (level, place) if 0 < level >= p_value else (0.0, passed)
    if passed is not None:
        return float(CONFIDENCES[::-1][passed])
    asked = f"An error of at most {bound:g} cannot be guaranteed with an assurance of {1 - risk:g}."
    if rows < needed:
        raise NoGuarantee(
            f"{asked} That takes at least {needed:,} rows that are kept apart, and there are {rows:,}. "
            f"{MORE_ROWS}"
        )
    best = np.argmin(np.where(decided > 0, _p_values(wrong, decided, bound), np.inf))
    raise NoGuarantee(
        f"{asked} It takes at least {needed:,} decided rows, and more if any are wrong. Of the {rows:,} "
        f"that were kept apart, at best {decided[best]:,} were decided, and {wrong[best]:,} of those "
        "wrongly. Allow a larger error or budget, or train on more rows."
    )


def _with_recall(
    evidence: _Evidence, floors: Float[np.ndarray, " classes"], risk: float, budget: float, choosing: Rows
) -> tuple[Tally, Float[np.ndarray, "truth prediction"]]:
    """The `choosing` rows settle what is bought. Those kept apart settle how readily a class is named."""
    model, protected = evidence.model, np.flatnonzero(floors).tolist()
    known = tallies.stored(model)
    sizes = known[0].sizes if known else evidence.rows().rows.class_sizes(len(floors))
    targets = np.zeros(len(floors))
    for label in protected:
        if sizes[label] < (needed := _rows_needed(1 - floors[label], risk)):
            raise NoGuarantee(
                f"A recall of {floors[label]:g} for {model.schema.classes[label]!r} cannot be guaranteed "
                f"with an assurance of {1 - risk:g}. That takes at least {needed:,} rows of the class that "
                f"are kept apart, and there are {sizes[label]:,}. Ask for less, or train on more rows."
            )
        misses = np.arange(sizes[label] + 1)
        targets[label] = (
            1 - misses[_p_values(misses, sizes[label], 1 - floors[label]) <= risk].max() / sizes[label]
        )

    threshold, costs = _cheapest_with(model, targets, budget, choosing)
    if len(protected) == 1:
        counts, costs = evidence.tally(budget, threshold), model.error_costs
        hits = counts.found[protected]
    else:
        held = evidence.rows()
        counts = tallies.tally(model, held, budget, threshold, False)
        hits = tallies.found(costs, tallies.played(model, held, budget, threshold), held.rows, protected)
    own = sizes[protected, None]
    passes = _p_values(own - hits, own, 1 - floors[protected, None]).max(0) <= risk
    if not (count := np.cumprod(passes[::-1]).sum()):
        raise NoGuarantee(
            "However readily these classes are named, the rows that were kept apart do not show that recall. "
            "Ask for less, or allow a larger budget."
        )
    return counts, (costs * np.where(floors > 0, TILTS[-count], 1)[:, None]).astype(np.float32)


def _cheapest_with(
    model: Model, recalls: Float[np.ndarray, " classes"], budget: float, rows: Rows
) -> tuple[float, Float[np.ndarray, "truth prediction"]]:
    """The threshold that buys least and still serves the other classes, and error costs that suit it.

    Calling nearly everyone ill has perfect recall at no cost, and is of no use. The costs are scaled so that
    the protected class that needs least help gets none.
    """
    others = recalls[rows.labels] == 0

    def tried(threshold: float) -> tuple[int, bool, Float[np.ndarray, " classes"]]:
        prediction, tilts = _tilted(
            model, model.run(rows.cells, budget=budget, min_gain_per_cost=threshold), rows, recalls
        )
        return np.sum(prediction == rows.labels, where=others), np.ptp(prediction) > 0, tilts

    most, differ, tilts = tried(0.0)
    if not differ:
        raise NoGuarantee(
            "No way of running this model reaches that recall, short of giving everyone the same answer. Ask "
            "for less, or allow a larger budget."
        )
    chosen = 0.0
    for threshold in tallies.thresholds(model):
        hits, differ, own = tried(threshold)
        if differ and hits >= OTHERS_KEEP * most:
            chosen, tilts = threshold, own
            break
    return chosen, model.error_costs * np.where(recalls > 0, tilts / tilts[recalls > 0].min(), 1)[:, None]


def _tilted(
    model: Model, trace: Trace, rows: Rows, recalls: Float[np.ndarray, " classes"]
) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " classes"]]:
    """The predictions once each class has been made dear enough to miss, and by how much."""
    tilts, sizes = np.ones(len(recalls)), rows.class_sizes(len(recalls))
    for _ in TILTS:
        prediction = np.argmin(trace.probs @ (model.error_costs * tilts[:, None]), 1)
        is_short: Bool[np.ndarray, " classes"] = (
            np.bincount(rows.labels, prediction == rows.labels, len(sizes)) < recalls * sizes - 1e-9
        )
        if not is_short.any():
            break
        tilts = np.where(is_short, tilts * TILTS[1], tilts)
    return prediction, tilts


def _floors(model: Model, recalls: Mapping[Any, float]) -> Float[np.ndarray, " classes"]:
    floors = np.zeros(len(model.schema.classes))
    for given, floor in recalls.items():
        label = find_class(class_name(given), model.schema.classes, "--min-recall")
        if not 0 < floor < 1:
            raise InputError(
                f"A recall of {floor:g} for {model.schema.classes[label]!r} cannot be guaranteed. Give a "
                "number between 0 and 1."
            )
        floors[label] = floor
    return floors


def _least_level(counts: Tally, coverage: float) -> np.float32:
    """A new row's truth is as likely to rank anywhere among the n rows', so ⌈(n + 1) C⌉ must be held."""
    rows = int(counts.sizes.sum())
    if (needed := math.ceil((rows + 1) * coverage - 1e-9)) <= counts.covered[-1]:
        return LEVELS[np.argmax(counts.covered >= needed)]
    missed = rows - int(counts.covered[-1])  # A number may lie beyond all that training saw.
    least = math.ceil((coverage + missed) / (1 - coverage) - 1e-9)
    raise NoGuarantee(
        f"A coverage of {coverage:g} cannot be guaranteed. That takes at least {least:,} rows that are kept "
        f"apart, and there are {rows:,}. {MORE_ROWS}"
    )


def _p_values(mistakes: Any, rows: Any, bound: Any) -> Float[np.ndarray, "*shape"]:
    """The chance of so few mistakes, if their true rate were as high as the `bound`."""
    return bdtr(np.asarray(mistakes, int), np.asarray(rows, int), bound)


def _rows_needed(bound: float, risk: float) -> int:
    """Even with no mistake at all."""
    return math.ceil(math.log(risk) / math.log1p(-bound))

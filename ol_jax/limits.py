"""The limits on what a sample buys. The estimators' arguments and the commands' flags are made from these."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

from ol_jax.errors import InputError, NoGuarantee


def _limit(help: str, metavar: str, *, stops: bool = False) -> Any:
    """A limit that `stops` is a number that `make_policy` reads. The others decide how much is spent."""
    return field(default=None, metadata={"help": help, "metavar": metavar, "stops": stops})


@dataclass(frozen=True, kw_only=True)
class Limits:
    """When to stop buying. One trained model serves any limits, and None sets no limit.

    Each is a keyword of the estimators' methods, and a flag of the commands: `mean_cost` is `--mean-cost`.
    Amounts are in the money of the price list.

    Attributes:
        budget: the most to spend on one sample. It is never exceeded.
        mean_cost: what to spend on average. Samples that are hard to tell get more.
        total_budget: the most to spend on all the rows of one call together.
        min_recall: for some classes, a recall to guarantee. The least is spent that does so.
        max_error: an error to guarantee among the rows that are decided. The rest are marked `undecided`.
        coverage: how often a `set` of classes, or a number's interval, is to hold the truth.
        assurance: the probability with which `min_recall` or `max_error` holds. Default: 0.9.
        confidence: stop once the predicted class is this probable.
        width: stop once the 90% interval of a number is this narrow, in the target's unit.
        max_rounds: order features in sets, and wait for results at most this often.

    Example:
        >>> float(model.trace(X, budget=5, confidence=0.9).cost.max()) <= 5
        True
    """

    budget: float | None = _limit("The most to spend on a sample.", "B")
    mean_cost: float | None = _limit("What to spend on average.", "C")
    total_budget: float | None = _limit("The most to spend on all rows together.", "B")
    min_recall: Mapping[Any, float] | None = _limit("Spend the least that guarantees this recall.", "CLASS=R")
    max_error: float | None = _limit("Guarantee this error among the rows that are decided.", "E")
    coverage: float | None = _limit("Give a set or an interval that holds the truth this often.", "C")
    assurance: float | None = _limit("How probably a guarantee holds. Default: 0.9.", "A")
    confidence: float | None = _limit("Stop once this certain.", "P", stops=True)
    width: float | None = _limit("Stop once a number's 90% interval is this narrow.", "W", stops=True)
    max_rounds: int | None = _limit("Order in sets, and wait at most this often.", "N", stops=True)

    def __post_init__(self) -> None:
        confidence, width, rounds = self.confidence, self.width, self.max_rounds
        if confidence is not None and not 0 <= confidence <= 1:
            raise InputError(f"A confidence of {confidence} is not a probability. Give a number from 0 to 1.")
        if width is not None and not 0 <= width < math.inf:
            raise InputError(f"No interval has a width of {width}. Give a number from 0 up.")
        if rounds is not None and not (isinstance(rounds, Integral) and 1 <= rounds < 2**31):
            raise InputError(f"There cannot be at most {rounds!r} rounds. Give a whole number from 1 up.")
        for name, share in self.given("max_error", "coverage", "assurance").items():
            if not 0 < share < 1:
                raise InputError(f"{_flag(name)} cannot be {share}. Give a number between 0 and 1.")
        for names in RIVALS:
            if len(rivals := [*map(_flag, self.given(*names))]) > 1:
                raise InputError(
                    f"{rivals[0]} and {rivals[1]} each decide how much to spend. Give one of them."
                )
        if self.total_budget is not None and self.guarantees:
            raise NoGuarantee("Under --total-budget rows depend on each other, so nothing can be guaranteed.")

    def check_task(self, is_regression: bool) -> None:
        """Refuse a limit that is for classes on a number, and the reverse."""
        if is_regression and self.confidence is not None:
            raise InputError(
                "A confidence is for classes, and this model predicts a number. Give its interval a width."
            )
        if is_regression and (names := [*self.given("min_recall", "max_error")]):
            raise InputError(
                f"{_flag(names[0])} needs classes, and this model predicts a number. Leave it out."
            )
        if not is_regression and self.width is not None:
            raise InputError(
                "A width is that of a number's interval, and this model predicts classes. Give a confidence."
            )

    def given(self, *names: str) -> dict[str, Any]:
        """The limits that are set, among these or among all. NumPy's numbers become Python's."""
        values = {name: own for name in names or NAMES if (own := getattr(self, name)) is not None}
        values = {name: own for name, own in values.items() if not isinstance(own, Mapping) or own}
        return {name: own.item() if hasattr(own, "item") else own for name, own in values.items()}

    @property
    def stopping(self) -> "Limits":
        """Those that end an episode, and so hold at every point of a curve over budgets."""
        return Limits(**self.given(*STOPPING))

    @property
    def guarantees(self) -> bool:
        return bool(self.given(*GUARANTEES))

    @property
    def assured(self) -> float:
        return 0.9 if self.assurance is None else float(self.assurance)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


NAMES = tuple(each.name for each in fields(Limits))
STOPPING = tuple(each.name for each in fields(Limits) if each.metadata["stops"])
OF_A_STREAM = ("budget", "mean_cost", *STOPPING)
"""The others need a whole batch, or a model that stays as it is."""
GUARANTEES = ("min_recall", "max_error", "coverage")
OF_A_SAMPLE = (*OF_A_STREAM, *GUARANTEES, "assurance")
"""All but the one that ties the rows of a batch together."""
RIVALS = ("min_recall", "mean_cost", "total_budget"), ("min_recall", "max_error"), ("max_error", "confidence")
NO_LIMITS = Limits()

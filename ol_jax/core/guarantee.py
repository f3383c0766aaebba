"""What a guarantee changes in a model's answers, and the counts that a stored model rests one on."""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int, UInt8


class Guarantee(NamedTuple):
    """The thresholds that `inference.guarantees` has found. A part that was not asked for is None."""

    decision_costs: Float[Any, "truth prediction"] | None = None
    """For a floor on recall: the costs by which a class is predicted. They do not change what is bought."""
    least_certainty: Float[Any, ""] | None = None
    """For a bound on the error: a row that ends less certain than this is undecided."""
    level: Float[Any, ""] | None = None
    """For a coverage: the level of a number's interval, or 1 less the least probability in a set."""

    def marks(
        self, probs: Float[Any, "*rows classes"], certainty: Float[Any, "*rows"]
    ) -> dict[str, Bool[Any, "..."]]:
        """Of classes: which rows are `undecided`, and which classes are in each `set`."""
        undecided = {} if self.least_certainty is None else {"undecided": certainty < self.least_certainty}
        return undecided | ({} if self.level is None else {"set": 1 - probs <= self.level})


class Tally(NamedTuple):
    """How one policy fared on the rows that were kept apart or, with a leading axis, how several did."""

    budget: Float[Any, "*policies"]
    threshold: Float[Any, "*policies"]
    """The policy: its budget, which may be infinite, and its least gain per cost."""
    cost: Float[Any, "*policies"]
    sizes: Int[Any, "*policies classes"]
    covered: Int[Any, "*policies levels"]
    """The rows whose truth is in the set or the interval of each level."""
    found: Int[Any, "*policies classes tilts"]
    """The rows of each class that are predicted as such, as missing that class is made dearer."""
    decided: Int[Any, "*policies confidences"]
    wrong: Int[Any, "*policies confidences"]
    """The rows that reach each confidence on their way, and those that are wrong there. -1 if not counted."""


class Tallies(NamedTuple):
    model: UInt8[Any, " characters"]
    """The fingerprint of the model that was counted. They say nothing of any other."""
    policies: Tally

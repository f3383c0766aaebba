"""The latest samples, held until their labels come, and the running totals."""

from collections import OrderedDict
from dataclasses import dataclass, field

RECENT = 1000
"""Recent figures are moving averages that reach about this many samples back."""


@dataclass(slots=True)
class HeldSample:
    """A sample that has been answered. It has no cell that was not paid for."""

    number: int
    values: dict[int, float | str | None]
    """By feature: cells or, during the warm-up, text. None is a gap."""
    purchases: list[int]
    cost: float
    prediction: str | None
    certainty: float
    cues: list[list[float]] | None = None
    """What `Recency` saw, kept until it has learned from the label."""
    label: str | None = None


@dataclass
class Memory:
    """Every part is bounded, so an endless stream needs no more room than a short one."""

    held: OrderedDict[str, HeldSample] = field(default_factory=OrderedDict)
    early: OrderedDict[str, str] = field(default_factory=OrderedDict)
    """Labels whose samples have not come, or are forgotten."""
    withheld: OrderedDict[str, tuple[int, str]] = field(default_factory=OrderedDict)
    """Labels under `label_delay`, each with the number of samples at which it is due."""
    ready: list[HeldSample] = field(default_factory=list)
    """Labelled, and waiting for enough others to be learned from together."""

    def forget(self, most: int) -> None:
        for part in (self.held, self.early):
            if len(part) > most:
                part.popitem(last=False)


@dataclass
class Tally:
    samples: int = 0
    spent: float = 0.0
    labelled: int = 0
    correct: int = 0
    recent_cost: float = 0.0
    recent_accuracy: float = 0.0
    repeated_samples: int = 0
    repeated_labels: int = 0
    conflicting_labels: int = 0
    """Repeats that differ from the first label, which stands."""
    unmatched_labels: int = 0
    drifts: int = 0

    @property
    def accuracy(self) -> float | None:
        """Over the samples whose labels have come. Each was predicted before its label was seen."""
        return self.correct / self.labelled if self.labelled else None

    @property
    def mean_cost(self) -> float:
        return self.spent / max(self.samples, 1)

    def count_sample(self, cost: float) -> None:
        self.samples += 1
        self.spent += cost
        self.recent_cost += (cost - self.recent_cost) / min(self.samples, RECENT)

    def count_label(self, correct: bool) -> None:
        self.labelled += 1
        self.correct += correct
        self.recent_accuracy += (correct - self.recent_accuracy) / min(self.labelled, RECENT)

"""The latest samples, held until their labels come, and the running totals."""

import hashlib
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Self

RECENT = 1000
"""Recent figures are moving averages that reach about this many samples back."""
HASHED = "\0"
"""Begins the hash that stands for an id or a label."""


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
    interval: tuple[float, float] | None = None
    """Of a number. Its prediction and label are text too, and its certainty is its spread."""

    def is_right(self, label: str, is_number: bool) -> bool:
        """A number is, if it lies within the interval."""
        if not is_number:
            return self.prediction == label
        return self.interval is not None and self.interval[0] <= float(label) <= self.interval[1]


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

    def key(self, id: str) -> str:
        """What the sample is filed under: its id or, once the memory has been `without_ids`, its hash."""
        return own if (own := hashed(id)) in self.held or own in self.early else id

    def forget(self, most: int) -> None:
        for part in (self.held, self.early):
            if len(part) > most:
                part.popitem(last=False)

    def without_rows(self, labels_may_come: bool) -> Self:
        """With cells only where a label that is yet to come will need them.

        Of the other samples it keeps the answers and a hash of the label, by which repeats are known.
        """

        def bare(id: str, sample: HeldSample) -> HeldSample:
            if sample.label is None and (labels_may_come or id in self.withheld):
                return sample
            return replace(sample, values={}, cues=None, label=sample.label and hashed(sample.label, id))

        held = OrderedDict((id, bare(id, sample)) for id, sample in self.held.items())
        return replace(self, held=held, ready=[])

    def without_ids(self) -> Self:
        return replace(
            self,
            held=OrderedDict((hashed(id), sample) for id, sample in self.held.items()),
            early=OrderedDict((hashed(id), label) for id, label in self.early.items()),
            withheld=OrderedDict((hashed(id), due) for id, due in self.withheld.items()),
        )


def hashed(text: str, id: str | None = None) -> str:
    """A label is hashed with its sample's `id`, or equal labels would show as such."""
    if text.startswith(HASHED):
        return text
    return HASHED + hashlib.blake2b(repr((text, id and hashed(id))).encode(), digest_size=12).hexdigest()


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
    numbers: int = 0
    squared_error: float = 0.0
    """These two count the numbers that were predicted, and whose values have come."""

    @property
    def accuracy(self) -> float | None:
        """Over the samples whose labels have come. Each was predicted before its label was seen.

        Of numbers, it is the share that lay within their 90% intervals.
        """
        return self.correct / self.labelled if self.labelled else None

    @property
    def rmse(self) -> float | None:
        return (self.squared_error / self.numbers) ** 0.5 if self.numbers else None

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

"""What a stream adjusts as it goes: its exploring, its spending, and the tilt of the latest labels."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Float

from ol_jax.inference.operating import Threshold

# What a stream adjusts as it goes: how often it buys at random, and how much gain it asks of a purchase.

FAST, SLOW = 100, 2000
"""The labels over which the recent and the usual error rates are averaged."""
SIGMAS = 4.0
ON_DRIFT = 0.3
HALF_LIFE = 200
"""In labels, since exploring teaches nothing without them."""
REPAY_WITHIN = 200
"""Samples, over which spending above the mean cost is made good."""
MAX_OCTAVES = 20


@dataclass
class Exploration:
    """ε has a floor, and rises after drift, which an EWMA chart on the errors finds (Ross et al., 2012)."""

    boost: float = 0.0
    recent: float = 0.0
    usual: float = 0.0
    labels: int = 0
    """Since the last drift."""

    def epsilon(self, floor: float) -> float:
        return max(floor, self.boost)

    def drifted(self, wrong: bool) -> bool:
        """Count one outcome, and say whether the error rate has now risen beyond chance."""
        self.labels += 1
        self.boost *= 0.5 ** (1 / HALF_LIFE)
        self.recent += (wrong - self.recent) / min(self.labels, FAST)
        self.usual += (wrong - self.usual) / min(self.labels, SLOW)
        variance = max(self.usual * (1 - self.usual), 1 / FAST) / (2 * FAST - 1)
        if self.recent <= self.usual + SIGMAS * math.sqrt(variance):
            return False
        self.boost, self.labels = max(self.boost, ON_DRIFT), 0
        return True


@dataclass
class Pacing:
    """Holds a mean cost while the networks change, by integral control of the log of `min_gain_per_cost`."""

    start: Threshold = field(default_factory=lambda: Threshold(0.02))
    octaves: float = 0.0
    samples: int = 0
    spent: float = 0.0
    """These two are the totals at the last adjustment."""
    settled: Threshold | None = None
    """What met the mean cost without exploring, when the stream last let go of its samples."""

    @property
    def threshold(self) -> Threshold:
        start, factor = self.start, 2**self.octaves
        return replace(start, low_cost=start.low_cost * factor, high_cost=start.high_cost * factor)

    def adjust(self, mean_cost: float, samples: int, spent: float) -> None:
        if (new := samples - self.samples) and mean_cost:
            debt = (spent - mean_cost * samples) / REPAY_WITHIN
            target = mean_cost - np.clip(debt, -mean_cost / 2, mean_cost / 2)
            excess = min((spent - self.spent) / new / target - 1, 1)
            self.octaves = float(
                np.clip(self.octaves + excess * min(new / 32, 0.5), -MAX_OCTAVES, MAX_OCTAVES)
            )
            self.samples, self.spent = samples, spent


# What the latest labels say of the next sample.
#
# Streams come in runs, and the networks are slow to follow them. A few weights, learned online, tilt each
# answer toward the labels of the samples just before it, and by how wrong the networks were about those.
# Where samples are independent, the weights stay near 0.

KEPT = 0.5 ** (1 / np.array([0.5, 4, 32, 256]))[:, None]
"""The share of a label's weight that is left one sample later, for four half-lives."""
RATE, FORGETTING = 0.15, 0.999

Probs = Float[np.ndarray, " classes"]
Cues = Float[np.ndarray, "cues classes"]
"""The networks' log probabilities, then the recent labels and the recent surprises at each half-life."""


@dataclass
class Recency:
    labels: Float[np.ndarray, "half_lives classes"]
    surprises: Float[np.ndarray, "half_lives classes"]
    weights: Float[np.ndarray, " cues"]
    squares: Float[np.ndarray, " cues"]

    @classmethod
    def new(cls, classes: int) -> Self:
        cues = 1 + 2 * len(KEPT)
        labels, surprises = np.zeros((2, len(KEPT), classes))
        return cls(labels, surprises, weights=np.eye(cues)[0], squares=np.ones(cues))

    def next_cues(self, probs: Probs) -> Cues:
        """Move on by one sample."""
        self.labels *= KEPT
        self.surprises *= KEPT
        mass = 0.1 + self.labels.sum(1, keepdims=True)
        return np.concatenate(
            [np.log(np.maximum(probs, 1e-6))[None], self.labels / mass, self.surprises / mass]
        )

    def probs(self, cues: Cues) -> Probs:
        logits = self.weights @ cues
        odds = np.exp(logits - logits.max())
        return odds / odds.sum()

    def learn(self, cues: Cues, label: int, age: int) -> None:
        """From the label of the sample that had these cues, `age` samples ago. The step is AdaGrad's."""
        truth = np.arange(cues.shape[1]) == label
        gradient = cues @ (self.probs(cues) - truth)
        self.squares = FORGETTING * self.squares + gradient**2 + (1 - FORGETTING)
        self.weights = self.weights - RATE * gradient / np.sqrt(self.squares)
        self.labels += KEPT**age * truth
        self.surprises += KEPT**age * (truth - np.exp(cues[0]))

"""What the latest labels say of the next sample.

Streams come in runs, and the networks are slow to follow them. A few weights, learned online, tilt each
answer toward the labels of the samples just before it, and by how wrong the networks were about those. Where
samples are independent, the weights stay near 0.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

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

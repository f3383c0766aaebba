"""What a policy did with some rows. Evaluation reads only traces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int

from ol_jax.core.rollout import NO_ACTION


@dataclass(frozen=True)
class Purchases:
    """The actions that each row took, in order, and the units of money that each one cost."""

    purchases: Int[np.ndarray, "rows steps"]
    paid: Int[np.ndarray, "rows steps"]
    rounds: Int[np.ndarray, " rows"] | None = None
    """Under a limit on them: how often each row waited."""

    def first(self, steps: int) -> "Purchases":
        return Purchases(self.purchases[:, :steps].copy(), self.paid[:, :steps].copy(), self.rounds)

    def trimmed(self) -> "Purchases":
        """Without the steps that no row reached."""
        return self.first(int((self.purchases != NO_ACTION).any(0).sum()))

    def within(self, units: int) -> "Purchases":
        """Each row's purchases, up to the first that passes this total."""
        kept = np.cumsum(self.paid, axis=1) <= units
        return Purchases(np.where(kept, self.purchases, NO_ACTION), self.paid * kept).trimmed()

    @staticmethod
    def concatenate(parts: Sequence["Purchases"]) -> "Purchases":
        steps = max(part.paid.shape[1] for part in parts)
        return Purchases(
            np.concatenate([padded(part.purchases, steps, NO_ACTION) for part in parts]),
            np.concatenate([padded(part.paid, steps, 0) for part in parts]),
            np.concatenate(rounds) if (rounds := [p.rounds for p in parts if p.rounds is not None]) else None,
        )


def padded(table: Int[np.ndarray, "rows some"], steps: int, filler: int) -> Int[np.ndarray, "rows steps"]:
    return np.pad(table, [(0, 0), (0, steps - table.shape[1])], constant_values=filler)


@dataclass(frozen=True)
class Trace:
    purchases: Int[np.ndarray, "rows steps"]
    """The actions in the order bought, then `NO_ACTION`."""
    cost: Float[np.ndarray, " rows"]
    probs: Float[np.ndarray, "rows classes"]
    prediction: Int[np.ndarray, " rows"]
    paid: Int[np.ndarray, "rows steps"] | None = None
    """The units of money for each purchase. A baseline that buys a set, in no order, has none."""
    rounds: Int[np.ndarray, " rows"] | None = None
    unusual: Bool[np.ndarray, " rows"] | None = None
    """Whether a known cell lies far outside the training range, if the model knows that range."""
    shift: Float[np.ndarray, " rows"] | None = None
    """In regression, what the trend adds for known cells beyond the training range."""

    def take(self, rows: np.ndarray | slice) -> "Trace":
        return Trace(**{name: None if own is None else own[rows] for name, own in vars(self).items()})  # type: ignore[arg-type]

    @staticmethod
    def concatenate(parts: Sequence["Trace"]) -> "Trace":
        bought = vars(Purchases.concatenate([part.bought for part in parts]))
        others = {name: [getattr(part, name) for part in parts] for name in vars(parts[0]).keys() - bought}
        joined = {name: np.concatenate(own) for name, own in others.items() if own[0] is not None}
        return Trace(**bought, **joined)

    def flagged(self, unusual: Bool[np.ndarray, " rows"]) -> "Trace":
        """With these rows marked as unusual too."""
        return replace(self, unusual=unusual if self.unusual is None else unusual | self.unusual)

    @property
    def bought(self) -> Purchases:
        assert self.paid is not None
        return Purchases(self.purchases, self.paid, self.rounds)

    @property
    def certainty(self) -> Float[np.ndarray, " rows"]:
        """The probability of the predicted class."""
        return np.take_along_axis(self.probs, self.prediction[:, None], axis=1)[:, 0]

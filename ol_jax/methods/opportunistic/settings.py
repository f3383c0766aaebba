"""The settings of the paper's method, grouped by the code that reads them. A recipe chooses them all."""

from dataclasses import dataclass
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from annotated_types import Ge, Le, Lt, MinLen
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.settings import Count, Factor, Rate, Settings, Share, Size, static

Widths = Annotated[tuple[Size, ...], MinLen(1)]
Kernel = Literal["xla", "bfloat16", "fused"]

RAMP = 0.03
"""The share of the rounds over which the cosine schedule rises."""


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """The inputs and the layers of P and Q."""

    bins: Count = static()
    cuts: Count = static()
    known_flags: bool = static()
    empty_flags: bool = static()
    p_widths: Widths = static()
    q_widths: Widths = static()
    shared: bool = static()
    dropout: Annotated[float, Ge(0), Lt(1)] = static()
    q_reads_dropout: bool = static()
    precision: Literal["float32", "bfloat16"] = static()


@dataclass(frozen=True, kw_only=True)
class RewardSettings:
    """Certainty (equation 6), the reward (equation 7), and what Q estimates."""

    certainty: Literal["dropout", "softmax"] = static()
    samples: Size = static()
    kernel: Kernel = static(default="xla")
    predict_samples: Size = static()
    reward: str = static()
    bounded: bool = static()
    bootstrap: bool = static()
    discount: Share

    @property
    def gamma(self) -> float:
        """The discount factor of the Q-update, whose key is `discount`."""
        return self.discount


@dataclass(frozen=True, kw_only=True)
class ScheduleSettings:
    """The episodes of a round, and what changes from round to round."""

    rounds: Size
    envs: Size = static()
    horizon: Size = static()
    warm_up: Share
    exploration: Share
    epsilon: Rate
    random_stops: bool = static()
    learning_rate: Rate
    schedule: Literal["constant", "steps", "cosine"] = static()

    def teaches_q(self, round: Int[Array, ""]) -> Bool[Array, ""]:
        """During the warm-up, purchases are random and only P learns."""
        return self._progress(round) >= self.warm_up

    def epsilon_at(self, round: Int[Array, ""]) -> Float[Array, ""]:
        """1 during the warm-up, then falling by a constant factor to its floor (line 2 of Algorithm 1)."""
        fallen = (self._progress(round) - self.warm_up) / jnp.maximum(self.exploration, 1e-9)
        return self.epsilon ** jnp.clip(fallen, 0, 1)

    def learning_rate_at(self, round: Int[Array, ""]) -> Float[Array, ""]:
        progress = self._progress(round)
        match self.schedule:
            case "constant":
                factor = jnp.float32(1)
            case "steps":
                factor = jnp.where(progress < 0.6, 1.0, jnp.where(progress < 0.8, 0.1, 0.01))
            case "cosine":
                factor = (
                    jnp.minimum(self._progress(round + 1) / RAMP, 1) * (1 + jnp.cos(jnp.pi * progress)) / 2
                )
        return self.learning_rate * factor

    def _progress(self, round: Int[Array, ""]) -> Float[Array, ""]:
        return jnp.float32(round) / jnp.float32(self.rounds)


@dataclass(frozen=True, kw_only=True)
class UpdateSettings:
    """The minibatches drawn from the replay memory, and the steps taken on them."""

    replay_rounds: Size = static()
    updates: Size = static()
    batch: Size = static()
    masked: Count = static()
    candidates: Count = static()
    mask_density: Rate
    early_bias: Annotated[float, Ge(1), Le(100)]
    weight_decay: Factor
    sparsity: Share
    target_rate: Rate

    @property
    def reads_whole_rows(self) -> bool:
        """Whether learning reads cells that were not bought, which only a stored table allows."""
        return self.masked > 0 or self.candidates > 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class OpportunisticSettings(UpdateSettings, ScheduleSettings, RewardSettings, NetworkSettings, Settings):
    """All of those, under flat keys, and how often the networks are judged on held-out rows."""

    checks: Annotated[int, Ge(0), Le(1000)] = static()

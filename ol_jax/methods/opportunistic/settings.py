"""Everything that a recipe decides. `docs/settings.md` says what each setting does.

Static settings fix shapes or the program. The others are traced: changing them compiles nothing, and a
batch of them can be vmapped over.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

import jax
from annotated_types import Ge, Gt, Le, Lt, MinLen

Count = Annotated[int, Ge(0), Lt(2**31)]
Size = Annotated[int, Ge(1), Lt(2**31)]
Share = Annotated[float, Ge(0), Le(1)]
Rate = Annotated[float, Gt(0), Le(1)]
Decay = Annotated[float, Ge(0), Le(100)]
Widths = Annotated[tuple[Size, ...], MinLen(1)]
Kernel = Literal["xla", "fused"]
Balance = Literal["none", "weights", "undersample", "smote"]


class Trial(NamedTuple):
    """Settings to try in place of the run's own."""

    reward: str
    sparsity: Share
    weight_decay: Decay


def static() -> Any:
    return field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Settings:
    # The market
    gaps: Literal["charged", "unavailable"] = static()
    overshoot: bool = static()
    overhead: Annotated[float, Ge(0), Le(100)]
    stakes: bool = static()
    budget: Annotated[float, Ge(0)] | None

    # Encoding
    bins: Count = static()
    cuts: Count = static()
    known_flags: bool = static()
    empty_flags: bool = static()

    # Networks
    p_widths: Widths = static()
    q_widths: Widths = static()
    shared: bool = static()
    dropout: Annotated[float, Ge(0), Lt(1)] = static()
    q_reads_dropout: bool = static()
    precision: Literal["float32", "bfloat16"] = static()

    # Reward
    certainty: Literal["dropout", "softmax"] = static()
    samples: Size = static()
    kernel: Kernel = field(default="xla", metadata={"static": True})
    predict_samples: Size = static()
    reward: str = static()
    bounded: bool = static()
    bootstrap: bool = static()
    discount: Share

    # Play
    seed: Count
    rounds: Size
    envs: Size = static()
    horizon: Size = static()
    balance: Balance = static()
    ratio: Annotated[float, Ge(1)] | None = None
    warm_up: Share
    exploration: Share
    epsilon: Rate
    random_stops: bool = static()
    stop: str | None = field(default=None, metadata={"static": True})

    # Updates
    replay_rounds: Size = static()
    updates: Size = static()
    batch: Size = static()
    masked: Count = static()
    candidates: Count = static()
    mask_density: Rate
    early_bias: Annotated[float, Ge(1), Le(100)]
    learning_rate: Rate
    schedule: Literal["constant", "steps", "cosine"] = static()
    weight_decay: Decay
    sparsity: Share
    target_rate: Rate

    # Choices made on held-out rows
    trials: tuple[Trial, ...] = static()
    folds: Annotated[int, Ge(1), Le(20)] = static()
    checks: Annotated[int, Ge(0), Le(1000)] = static()
    calibrate: bool = static()
    planner_updates: Count = static()

    @property
    def reads_whole_rows(self) -> bool:
        """Whether learning reads cells that were not bought, which only a stored table allows."""
        return self.masked > 0 or self.candidates > 0

"""The settings that every method has. `docs/training.md` says what each does.

Static settings fix shapes or the program. The others are traced: changing them compiles nothing, and a
batch of them can be vmapped over.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt

MAX_SEED = 2**32 - 1

Count = Annotated[int, Ge(0), Lt(2**31)]
Size = Annotated[int, Ge(1), Lt(2**31)]
Share = Annotated[float, Ge(0), Le(1)]
Rate = Annotated[float, Gt(0), Le(1)]
Factor = Annotated[float, Ge(0), Le(100)]
Balance = Literal["none", "weights", "undersample", "smote"]


def static(**options: Any) -> Any:
    return field(metadata={"static": True}, **options)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The terms of sale, the policy, the treatment of rare classes, and what the driver decides."""

    gaps: Literal["charged", "unavailable"] = static()
    overshoot: bool = static()
    overhead: Factor
    stakes: bool = static()
    budget: Annotated[float, Ge(0)] | None
    stop: str | None = static(default=None)
    balance: Balance = static()
    ratio: Annotated[float, Ge(1)] | None = None
    calibrate: bool = static()
    seed: Annotated[int, Ge(0), Le(MAX_SEED)]
    folds: Annotated[int, Ge(1), Le(20)] = static(default=1)
    cross_fit: bool = static(default=False)
    holdout: bool = static(default=False)
    stage_steps: tuple[tuple[str, Count], ...] | None = static(default=None)

    @property
    def keeps_rows_apart(self) -> bool:
        """Whether some labelled rows choose nothing, so that a guarantee can rest on them."""
        return self.holdout or self.cross_fit

"""The value models of several folds, as one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ol_jax.core.env import State
from ol_jax.core.task import Probs
from ol_jax.core.value_model import (
    Gains,
    GainUnit,
    Output,
    gain_unit,
    output_of,
    params_of,
    with_params,
    without_plans,
)


class Averaged(NamedTuple):
    """The mean of its members' probabilities, and of their gains. They are all of one method."""

    folds: tuple[Any, ...]

    @property
    def gain_unit(self) -> GainUnit:
        return gain_unit(self.folds[0])

    @property
    def reads_budget(self) -> bool:
        return any(getattr(each, "reads_budget", False) for each in self.folds)

    @property
    def reads_prices(self) -> bool:
        return getattr(self.folds[0], "reads_prices", False)

    @property
    def buys_parts(self) -> bool:
        return getattr(self.folds[0], "buys_parts", False)

    @property
    def params(self) -> Any:
        return {"folds": [*map(params_of, self.folds)]}

    def with_params(self, params: Any) -> "Averaged":
        return Averaged(tuple(map(with_params, self.folds, params["folds"])))

    def without_plans(self) -> tuple["Averaged", bool]:
        folds, had_plans = zip(*map(without_plans, self.folds), strict=True)
        return Averaged(folds), any(had_plans)

    def probs(self, state: State) -> Probs:
        return self._mean([each.probs(state) for each in self.folds])

    def gains(self, state: State) -> Gains:
        return self.output(state).gains

    def output(self, state: State) -> Output:
        return self._mean([output_of(each, state) for each in self.folds])

    @staticmethod
    def _mean(answers: list[Any]) -> Any:
        return jax.tree.map(lambda *each: jnp.stack(each).mean(0), *answers)

"""The value models of several folds, as one."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ol_jax.core.backend import map_stacked
from ol_jax.core.env import State
from ol_jax.core.task import Probs
from ol_jax.core.value_model import (
    Gains,
    GainUnit,
    Output,
    gain_unit,
    output_of,
    own_stop,
    params_of,
    with_params,
    without_plans,
)


class Averaged(NamedTuple):
    """The geometric mean of its members' probabilities, and the mean of their gains. All are of one method.

    An arithmetic mean would be less sharp than the members, on whose answers the model is calibrated.
    """

    folds: tuple[Any, ...]
    shares: Float[Any, " folds"]
    """Equal, except where one member answers alone. It then needs no program of its own."""

    @staticmethod
    def of(folds: Iterable[Any]) -> "Averaged":
        folds = tuple(folds)
        return Averaged(folds, np.full(len(folds), 1 / len(folds), np.float32))

    @property
    def members(self) -> list["Averaged"]:
        return [self._replace(shares=own) for own in np.eye(len(self.folds), dtype=np.float32)]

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
    def fixed_orders(self) -> list[Any]:
        return getattr(self.folds[0], "fixed_orders", [])

    @property
    def stops(self) -> Callable[[State], Bool[Array, ""]] | None:
        """Once every member that has a share would."""
        if own_stop(self.folds[0]) is None:
            return None
        return lambda state: jnp.all(jnp.stack([own.stops(state) for own in self.folds]) | (self.shares == 0))

    @property
    def params(self) -> Any:
        return {"folds": [*map(params_of, self.folds)]}

    def with_params(self, params: Any) -> "Averaged":
        return self._replace(folds=tuple(map(with_params, self.folds, params["folds"])))

    def without_plans(self) -> tuple["Averaged", bool]:
        folds, had_plans = zip(*map(without_plans, self.folds), strict=True)
        return self._replace(folds=folds), any(had_plans)

    def probs(self, state: State) -> Probs:
        return _pooled(self.shares, jnp.stack([each.probs(state) for each in self.folds]))

    def gains(self, state: State) -> Gains:
        return self.output(state).gains

    def output(self, state: State) -> Output:
        probs, gains = map(jnp.stack, zip(*(output_of(each, state) for each in self.folds), strict=True))
        return Output(_pooled(self.shares, probs), self.shares @ gains)

    def stacked(self) -> "Stacked | Averaged":
        """The same model, in a form that compiles one member for all, if their arrays are of one shape."""
        forms = {(jax.tree.structure(own), *map(np.shape, jax.tree.leaves(own))) for own in self.folds}
        if len(forms) > 1 or hasattr(self.folds[0], "with_params") or self.stops:
            return self
        return Stacked(jax.tree.map(lambda *each: np.stack(each), *self.folds), self.shares)


class Stacked(NamedTuple):
    """An `Averaged` whose members lie along a leading axis of their arrays."""

    folds: Any
    shares: Float[Any, " folds"]

    @property
    def gain_unit(self) -> GainUnit:
        return gain_unit(self.folds)

    def probs(self, state: State) -> Probs:
        return _pooled(self.shares, map_stacked(lambda own: own.probs(state), self.folds))

    def gains(self, state: State) -> Gains:
        return self.output(state).gains

    def output(self, state: State) -> Output:
        probs, gains = map_stacked(lambda own: output_of(own, state), self.folds)
        return Output(_pooled(self.shares, probs), self.shares @ gains)


def _pooled(shares: Float[Any, " folds"], probs: Float[Any, "folds classes"]) -> Probs:
    return jax.nn.softmax(shares @ jnp.log(probs + 1e-12))

"""A method that is a function `fit(key, data, settings)`: one stage, on the host."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from ol_jax.core.settings import Settings
from ol_jax.core.stage import Given, HostStage
from ol_jax.core.value_model import ValueModel
from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputError
from ol_jax.inference.user_code import name_of
from ol_jax.methods.protocol import Fitted, Method, Problem, Shape

FitFunction = Callable[[PRNGKeyArray, Dataset, Settings], ValueModel]


class FunctionMethod(Method):
    def __init__(self, fit: FitFunction) -> None:
        self.fit, self.name = fit, name_of(getattr(fit, "func", fit))

    @property
    def module(self) -> Any:
        return sys.modules.get(getattr(self.fit, "func", self.fit).__module__)

    def defaults(self, shape: Shape, given: Any, recipe: str, time_limit: float | None) -> dict[str, Any]:
        if time_limit is not None:
            raise InputError("A function cannot be cut short by a time limit. Watch the clock inside it.")
        if given.get("balance", "none") != "none":
            raise InputError(
                "A function is given its rows as they are. Leave balance out, and weigh them inside it."
            )
        return super().defaults(shape, given, recipe, time_limit)

    def stages(self, problem: Problem) -> list[HostStage]:
        def run(given: Given, go_on: Callable[[], bool]) -> ValueModel:
            data, settings = problem.dataset, problem.settings
            if settings.folds > 1:
                data = replace(data, train=problem.taught, validation=problem.validation)
            return self.fit(jax.random.key(settings.seed), data, settings)

        if problem.start is not None:
            raise InputError("A function cannot go on from a trained model. Fit it anew, on all the rows.")
        return [HostStage("fit", run)]

    def model(self, problem: Problem, fitted: Fitted) -> ValueModel:
        return fitted["fit"]

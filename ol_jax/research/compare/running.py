"""Fitting one method on one split, and running it on the test rows."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from ol_jax.data.dataset import Dataset
from ol_jax.data.names import did_you_mean
from ol_jax.errors import InputError
from ol_jax.evaluation.baselines.comparison import Comparison, Traces
from ol_jax.evaluation.study import learned_traces
from ol_jax.inference.model import Model
from ol_jax.inference.user_code import user_code
from ol_jax.methods.protocol import Method
from ol_jax.methods.registry import JUDGE, METHODS, RECIPES, USUAL_RECIPE, find_method, setting_names
from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.compare.terms import Terms
from ol_jax.training.clock import Clock
from ol_jax.training.driver import Options
from ol_jax.training.fitting import Brief, fit, fit_brief
from ol_jax.training.resolve import checked

ORDERS = ("random", "cheapest", "fixed")
"""The baselines that buy one action after another."""
THRESHOLD_ROWS = 2000


class Entry(NamedTuple):
    """A method in a comparison. A baseline has no `method`."""

    name: str
    method: Method | None
    recipe: str
    settings: dict[str, Any]


def entries(names: Sequence[str], settings: Mapping[str, Any], terms: Terms) -> list[Entry]:
    """A setting goes to every method that has it or, as `NAME.KEY`, to one."""
    if not names:
        raise InputError("There is nothing to compare. Give, say, --method auto gdfs dime.")
    found, unused = [], set(settings)
    for name in dict.fromkeys(names):
        method = _method(name, terms)
        keys = setting_names(method or Method())
        own = {key: key for key in settings if key in keys}
        own |= {key.removeprefix(f"{name}."): key for key in settings if key.startswith(f"{name}.")}
        unused -= {*own, *own.values()}
        chosen = {key: settings[given] for key, given in own.items()}
        checked(method or Method(), chosen)
        found.append(Entry(name, method, name if name in RECIPES else USUAL_RECIPE, chosen))
    if unused:
        raise InputError(f"None of these methods has the setting {min(unused)!r}. Leave it out.")
    return found


def _method(name: str, terms: Terms) -> Method | None:
    if ":" in name or name in METHODS or name in RECIPES:
        return find_method(RECIPES.get(name, name))
    if name not in BASELINES:
        known = list(dict.fromkeys([*METHODS, *RECIPES, *BASELINES]))
        hint = did_you_mean(name, known) or f" Choose from {', '.join(known)}, or give module:name."
        raise InputError(f"There is no method {name!r}.{hint}")
    if terms.protocol == "sefa" and name not in ORDERS:
        raise InputError(f"SEFA's protocol scores each purchase, and {name} buys in no order. Leave it out.")
    return None


class MethodRun(NamedTuple):
    traces: Traces
    model: Model | None
    """What predicts between purchases, if anything does."""
    fit_seconds: float
    buy_seconds: float


@dataclass(frozen=True)
class SplitRunner:
    terms: Terms
    number: int

    @cached_property
    def dataset(self) -> Dataset:
        return self.terms.split(self.number)

    @cached_property
    def shared(self) -> Model:
        """The predictor that judges every method's purchases."""
        return self._predictor({"balance": "weights"})

    def run(self, entry: Entry) -> MethodRun:
        terms, dataset, clock = self.terms, self.dataset, Clock.start(self.terms.time_limit)
        # With only hard budgets, a method need not learn to spend more than the largest.
        overrides: dict[str, Any] = (
            {"seed": self.number}
            | ({} if terms.mean_costs else {"budget": terms.budgets[-1]})
            | entry.settings
        )
        if entry.method is None:
            model = self._predictor(entry.settings)
            traces = BASELINES[entry.name].run(self._comparison(model, dataset))
            return MethodRun(
                traces, model if entry.name in ORDERS else None, time.monotonic() - clock.began, 0.0
            )
        code = user_code(overrides.get("reward"), overrides.get("stop"))
        brief = Brief(entry.method, entry.recipe, overrides, code, dataset.train.groups is not None)
        model = replace(fit_brief(dataset, brief, Options(clock))[0], rule=code.stop)
        fitted = time.monotonic()
        few = replace(dataset, validation=dataset.validation.sample(THRESHOLD_ROWS))
        traces = learned_traces(self._comparison(model, few))
        return MethodRun(traces, model, fitted - clock.began, time.monotonic() - fitted)

    def _comparison(self, model: Model, dataset: Dataset) -> Comparison:
        return Comparison(
            model.under(self.terms.stopping),
            dataset,
            dataset.test,
            self.terms.budgets,
            self.terms.mean_costs,
            seed=self.number,
        )

    def _predictor(self, settings: Mapping[str, Any]) -> Model:
        return fit(self.dataset, JUDGE, overrides={"seed": self.number, **settings})

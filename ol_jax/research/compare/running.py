"""Fitting one method on one split, running it on the test rows, and storing its episodes."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from jaxtyping import Int

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.dataset import Dataset
from ol_jax.data.names import did_you_mean
from ol_jax.errors import InputError
from ol_jax.evaluation.comparison import Comparison, Traces
from ol_jax.evaluation.study import learned_traces
from ol_jax.files import replacing
from ol_jax.inference.model import Model
from ol_jax.inference.trace import Trace
from ol_jax.inference.user_code import user_code
from ol_jax.methods.protocol import Method
from ol_jax.methods.registry import JUDGE, METHODS, RECIPES, USUAL_RECIPE, find_method, setting_names
from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.compare.terms import Terms
from ol_jax.training.driver import Options
from ol_jax.training.fitting import Brief, fit, fit_brief
from ol_jax.training.progress import Clock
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
        # A comparison asks for no guarantee, so all of its protocol's validation rows may choose.
        overrides: dict[str, Any] = (
            {"seed": self.number, "holdout": False}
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


# Episodes as a table with a row for each step, in AFABench's columns. All scores are read from these.

PREDICTORS = {"own": "builtin", "shared": "external"}
"""Ours, and AFABench's, words for them."""
STOP = 0


class Scored(NamedTuple):
    """Where the test rows stand under one limit, as one predictor sees them."""

    predictor: str
    limit_kind: str
    limit: float
    trace: Trace
    labels: Int[np.ndarray, " rows"]


def write_traces(path: Path, split: SplitRunner, outcome: MethodRun) -> None:
    terms, (by_budget, by_mean_cost) = split.terms, outcome.traces
    limits = [("budget", terms.budgets, by_budget), ("mean_cost", terms.mean_costs, by_mean_cost)]
    tables = [
        _steps(split, outcome.model, trace, kind, limit)
        for kind, amounts, traces in limits
        for limit, trace in zip(amounts, traces, strict=True)
    ]
    about = {
        "fit_seconds": outcome.fit_seconds,
        "buy_seconds": outcome.buy_seconds,
        "classes": split.dataset.schema.classes,
        "actions": split.dataset.prices.actions,
    }
    with replacing(path) as file:
        pq.write_table(pa.concat_tables(tables).replace_schema_metadata({"ol_jax": json.dumps(about)}), file)


def _steps(split: SplitRunner, own: Model | None, trace: Trace, kind: str, limit: float) -> pa.Table:
    """A row holds an action, and what stands after it. Each episode ends with a stop."""
    rows, prices = split.dataset.test, split.dataset.prices
    actions = np.pad(trace.purchases.astype(np.int32), [(0, 0), (0, 1)], constant_values=NO_ACTION)
    lengths = np.sum(actions != NO_ACTION, 1)
    episode, step = np.nonzero(np.arange(actions.shape[1]) <= lengths[:, None])
    stops = step == lengths[episode]

    def predicted(model: Model) -> np.ndarray:
        probs = np.zeros((len(step), trace.probs.shape[1]), np.float32)
        for number in range(lengths.max() + 1):
            going = episode[here := step == number]
            probs[here] = model.probs(rows.cells[going], prices.known(actions[going, : number + 1]))
        return probs

    builtin = np.where(stops[:, None], trace.probs[episode], predicted(own) if own else np.float32(0))
    external, blank = predicted(split.shared), ~stops & (own is None)
    spent = np.full(len(step), np.nan)
    if trace.paid is not None:
        spent = prices.money(np.cumsum(np.pad(trace.paid, [(0, 0), (0, 1)]), 1))[episode, step]
    decided = np.where(stops, trace.prediction[episode], (own or split.shared).decide(builtin))
    return pa.table(
        {
            "episode_id": episode,
            "step": step,
            "action_performed": actions[episode, step] + 1,
            "builtin_predicted_probabilities": _lists(builtin, blank),
            "external_predicted_probabilities": _lists(external, np.zeros_like(blank)),
            "true_class": rows.labels[episode],
            "accumulated_cost": pa.array(np.where(stops, trace.cost[episode], spent), from_pandas=True),
            "forced_stop": stops & ((kind == "budget") | np.asarray(prices.known(actions).all(1))[episode]),
            "builtin_predicted_class": pa.array(decided, mask=blank),
            "external_predicted_class": split.shared.decide(external),
            "limit_kind": pa.repeat(kind, len(step)),
            "limit": pa.repeat(float(limit), len(step)),
        }
    )


def _lists(probs: np.ndarray, blank: np.ndarray) -> pa.Array:
    offsets = np.append(0, np.cumsum(~blank * probs.shape[1])).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, probs[~blank].ravel(), mask=pa.array(blank))


def read_traces(path: Path, each_purchase: bool) -> tuple[dict[str, float], list[Scored]]:
    """The seconds, and the ends of the episodes: under each limit or else after `each_purchase`."""
    try:
        table = pq.read_table(pa.BufferReader(path.read_bytes()))
        about = json.loads(table.schema.metadata[b"ol_jax"])
    except (pa.ArrowException, OSError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Remove it, and the same command makes it again.") from None
    seconds = {key: about[key] for key in ("fit_seconds", "buy_seconds")}
    return seconds, [*(_after_each_purchase(table) if each_purchase else _under_each_limit(table))]


def _under_each_limit(table: pa.Table) -> Iterator[Scored]:
    ends = table.filter(pc.field("action_performed") == STOP)
    for kind, limit in dict.fromkeys(
        zip(ends["limit_kind"].to_pylist(), ends["limit"].to_pylist(), strict=True)
    ):
        yield from _scored(
            ends.filter((pc.field("limit_kind") == kind) & (pc.field("limit") == limit)), kind, limit
        )


def _after_each_purchase(table: pa.Table) -> Iterator[Scored]:
    """An episode that ended sooner stays where it stopped."""
    starts = np.flatnonzero(table["step"].to_numpy() == 0)
    stops = np.flatnonzero(table["action_performed"].to_numpy() == STOP)
    for count in range(1, int(table["limit"][0].as_py()) + 1):
        yield from _scored(table.take(np.minimum(starts + count - 1, stops)), "purchases", count)


def _scored(ends: pa.Table, kind: str, limit: float) -> Iterator[Scored]:
    for predictor, prefix in PREDICTORS.items():
        probs = pc.list_flatten(ends[f"{prefix}_predicted_probabilities"]).to_numpy().reshape(len(ends), -1)
        cost, prediction = ends["accumulated_cost"].to_numpy(), ends[f"{prefix}_predicted_class"].to_numpy()
        trace = Trace(np.zeros((len(ends), 0), int), cost, probs, prediction)
        yield Scored(predictor, kind, limit, trace, ends["true_class"].to_numpy())

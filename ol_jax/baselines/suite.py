"""The baselines by name, each tuned on validation rows."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from ol_jax.baselines.adapt import adapt_gbrt
from ol_jax.baselines.cegb import cegb, limited_to
from ol_jax.baselines.contest import Contest, Traces
from ol_jax.baselines.early_exit import early_exit
from ol_jax.baselines.exhaustive import exhaustive
from ol_jax.baselines.miser import greedy_miser
from ol_jax.baselines.orders import cheapest_first, greedy_order, random_order
from ol_jax.baselines.radin import radin
from ol_jax.baselines.rl_based import rl_based
from ol_jax.baselines.routed import cronus, cstc
from ol_jax.baselines.tuning import Variant
from ol_jax.data.names import did_you_mean
from ol_jax.data.schema import Rows, Schema
from ol_jax.errors import InputError
from ol_jax.model.model import Model

Order = Callable[[Rows], ArrayLike]
"""Orders predict with the model's own P, so that only the choice of purchases differs."""


class Baseline(NamedTuple):
    title: str
    run: Callable[[Contest], Traces]
    simplified: str = ""
    """How it departs most from its paper, short enough for a legend."""
    is_random: bool = False


def at_random(model: Model, seed: int = 0) -> Order:
    return lambda rows: random_order(len(rows), len(model.prices.actions), seed)


def _under_each_budget(contest: Contest, order: Order) -> list[Variant]:
    traces = (contest.model.run_budgets(part.cells, contest.ladder, order(part)) for part in contest.parts)
    return [Variant(*pair) for pair in zip(*traces, strict=True)]


def _as_it_comes(contest: Contest, order: Order) -> Traces:
    own = _under_each_budget(contest, order)
    return contest.tuned(own)._replace(
        by_budget=[own[contest.ladder.index(budget)].test for budget in contest.budgets]
    )


def _random(contest: Contest) -> Traces:
    return _as_it_comes(contest, at_random(contest.model, contest.seed))


def _cheapest(contest: Contest) -> Traces:
    return _as_it_comes(contest, lambda rows: cheapest_first(contest.model, contest.seed))


def _fixed(contest: Contest) -> Traces:
    return contest.tuned([variant for order in _fixed_orders(contest) for variant in order])


@lru_cache(maxsize=1)
def _fixed_orders(contest: Contest) -> list[list[Variant]]:
    powers = (1.0,) if contest.model.prices.is_flat else (0.0, 0.5, 1.0)
    orders = (greedy_order(contest.model, contest.dataset.train, power) for power in powers)
    return [_under_each_budget(contest, lambda rows, order=order: order) for order in orders]  # type: ignore[misc]


def _cegb(contest: Contest) -> Traces:
    affordable_sets = {
        tuple(contest.model.known(order[contest.ladder.index(budget)].validation.purchases).max(0))
        for budget in contest.budgets
        for order in _fixed_orders(contest)
    }
    boosters = cegb(contest)
    limited = [variant for own in sorted(affordable_sets) for variant in limited_to(contest, np.array(own))]
    return Traces(contest.tuned(boosters + limited).by_budget, contest.tuned(boosters).by_mean_cost)


def _tuned(variants: Callable[[Contest], list[Variant]]) -> Callable[[Contest], Traces]:
    return lambda contest: contest.tuned(variants(contest))


BASELINES = {
    "random": Baseline("random order", _random, is_random=True),
    "cheapest": Baseline("cheapest first", _cheapest, is_random=True),
    "fixed": Baseline("fixed order", _fixed),
    "cegb": Baseline("CEGB", _cegb),
    "radin": Baseline("RADIN", _tuned(radin), "noise added", True),
    "greedy-miser": Baseline("GreedyMiser", _tuned(greedy_miser), "LightGBM's trees"),
    "rl-based": Baseline("RL-Based", _tuned(rl_based), "one-step targets", True),
    "cstc": Baseline("CSTC", _tuned(cstc), "hard routing"),
    "cronus": Baseline("Cronus", _tuned(cronus), "hard routing"),
    "early-exit": Baseline("Early Exit", _tuned(early_exit), "one threshold"),
    "exhaustive": Baseline("Exhaustive", _tuned(exhaustive), "marginal values", True),
    "adapt-gbrt": Baseline("Adapt-GBRT", _tuned(adapt_gbrt), "boosted dear model"),
}
USUAL = ("random", "cheapest", "fixed", "cegb")
FOR_NUMBERS = (*USUAL, "greedy-miser")
"""The others are built around classes or ranks."""


def baseline_names(wanted: bool | str | Sequence[str], schema: Schema | None = None) -> list[str]:
    """True stands for the usual four, and "all" for all that suit the `schema`."""
    if isinstance(wanted, bool):
        return list(USUAL) if wanted else []
    names = [name.lower().replace("_", "-") for name in ([wanted] if isinstance(wanted, str) else wanted)]
    if unknown := [name for name in names if name not in (*BASELINES, "all")]:
        hint = did_you_mean(unknown[0], BASELINES) or f" Choose from {', '.join(BASELINES)}, or all."
        raise InputError(f"There is no baseline {unknown[0]!r}.{hint}")
    suited = FOR_NUMBERS if schema and schema.scale else BASELINES
    if schema and (unsuited := [name for name in names if name not in (*suited, "all")]):
        schema.require_classes(f"The baseline {unsuited[0]}", f"Choose from {', '.join(suited)}.")
    return [name for name in suited if name in names or "all" in names]


def run_baselines(contest: Contest, names: Sequence[str] = USUAL) -> dict[str, Traces]:
    return {BASELINES[name].title: BASELINES[name].run(contest) for name in names}

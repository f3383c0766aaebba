"""Every baseline by name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from ol_jax.data.names import did_you_mean
from ol_jax.data.schema import Schema
from ol_jax.errors import InputError
from ol_jax.evaluation.baselines import DEFAULT_BASELINES, Baseline
from ol_jax.evaluation.comparison import Comparison, Traces, Variant
from ol_jax.evaluation.study import learned_traces
from ol_jax.methods.registry import PUBLISHED
from ol_jax.research.baselines.adapt_gbrt import adapt_gbrt
from ol_jax.research.baselines.boosted import early_exit, greedy_miser
from ol_jax.research.baselines.exhaustive import exhaustive
from ol_jax.research.baselines.radin import radin
from ol_jax.research.baselines.rl_based import rl_based
from ol_jax.research.baselines.routed import CASCADE, TREE, routed
from ol_jax.training.fitting import by_method, fit


def _tuned(variants: Callable[[Comparison], Iterable[Variant]]) -> Callable[[Comparison], Traces]:
    return lambda comparison: comparison.tuned(list(variants(comparison)))


def _on_networks(variants: Callable[[Comparison], Iterable[Variant]]) -> Callable[[Comparison], Traces]:
    return _tuned(lambda comparison: variants(_with_networks(comparison)))


@lru_cache(maxsize=1)
def _with_networks(comparison: Comparison) -> Comparison:
    if comparison.model.prices.more or comparison.model.limits.max_rounds:
        raise InputError(
            "radin, rl-based and exhaustive know no rounds or overlapping bundles. Leave them out."
        )
    model = by_method("opportunistic", comparison.model, lambda: comparison.dataset, "A baseline")
    return replace(comparison, model=model)


def _trained(method: str, comparison: Comparison) -> Traces:
    """A method with its authors' settings, on the model's rows, prices and terms."""
    model = comparison.model
    terms = {key: getattr(model.settings, key) for key in ("gaps", "overshoot", "seed")}
    terms["balance"] = "none" if model.settings.balance == "none" else "weights"
    terms["budget"] = None if comparison.mean_costs else max(comparison.budgets)
    terms["holdout"] = False  # A baseline gives no guarantee, so all validation rows may choose it.
    trained = fit(replace(comparison.dataset, prices=model.prices, store=None), method, overrides=terms)
    if model.own_error_costs is not None:
        trained = trained.with_error_costs(model.own_error_costs)
    return learned_traces(replace(comparison, model=trained.under(model.limits)))


BASELINES = DEFAULT_BASELINES | {
    "radin": Baseline("RADIN", _on_networks(radin), "noise added", True),
    "greedy-miser": Baseline("GreedyMiser", _tuned(greedy_miser), "LightGBM's trees"),
    "rl-based": Baseline("RL-Based", _on_networks(rl_based), "discounted", True),
    "cstc": Baseline("CSTC", _tuned(partial(routed, TREE)), "hard routing"),
    "cronus": Baseline("Cronus", _tuned(partial(routed, CASCADE)), "hard routing"),
    "early-exit": Baseline("Early Exit", _tuned(early_exit), "one threshold"),
    "exhaustive": Baseline("Exhaustive", _on_networks(exhaustive), "marginal values", True),
    "adapt-gbrt": Baseline("Adapt-GBRT", _tuned(adapt_gbrt), "boosted dear model"),
    **{name: Baseline(name.upper(), partial(_trained, name), is_random=True) for name in PUBLISHED},
}
FOR_NUMBERS = (*DEFAULT_BASELINES, "greedy-miser", "gdfs", "dime", "aaco")
"""The others are built around classes or ranks."""


def find_baselines(wanted: bool | str | Sequence[str], schema: Schema | None = None) -> list[Baseline]:
    """Look baselines up by name.

    Args:
        wanted: names, True for the usual four, or "all" for all that suit the `schema`.
        schema: of the table. If its target is a number, baselines that need classes are refused.

    Returns:
        The baselines, in the order of `BASELINES`.

    Examples:
        >>> [baseline.title for baseline in find_baselines(["cstc", "rl_based"])]
        ['RL-Based', 'CSTC']
    """
    if isinstance(wanted, bool):
        return list(DEFAULT_BASELINES.values()) if wanted else []
    names = [name.lower().replace("_", "-") for name in ([wanted] if isinstance(wanted, str) else wanted)]
    if unknown := [name for name in names if name not in (*BASELINES, "all")]:
        hint = did_you_mean(unknown[0], BASELINES) or f" Choose from {', '.join(BASELINES)}, or all."
        raise InputError(f"There is no baseline {unknown[0]!r}.{hint}")
    suited = FOR_NUMBERS if schema and schema.scale else BASELINES
    if schema and (unsuited := [name for name in names if name not in (*suited, "all")]):
        schema.require_classes(f"The baseline {unsuited[0]}", f"Choose from {', '.join(suited)}.")
    return [BASELINES[name] for name in suited if name in names or "all" in names]

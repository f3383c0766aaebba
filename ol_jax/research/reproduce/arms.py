"""The runs of our own learner that the figures compare."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ol_jax.methods.opportunistic.recipes import TABLE_1
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.research.reproduce.problems import PaperProblem
from ol_jax.training.resolve import resolve, shape_of

BUDGET_SHARES = (25, 50, 75)


def paper(problem: PaperProblem, **changes: Any) -> OpportunisticSettings:
    net, shape = TABLE_1[problem.spec.net], shape_of(problem.dataset)
    given = {"p_widths": net.p_widths, "q_widths": net.q_widths, "balance": problem.spec.balance}
    given |= problem.cuts | changes
    envs = resolve("paper", shape, given | {"kernel": "xla"}).envs
    settings = resolve("paper", shape, given | {"rounds": math.ceil(problem.episodes / envs)})
    return replace(settings, updates=math.ceil(problem.replayed * settings.updates))


def tuned(problem: PaperProblem) -> OpportunisticSettings:
    shape, given = shape_of(problem.dataset), dict[str, Any](balance=problem.spec.balance)
    if problem.is_reduced:
        full = resolve("tuned", shape, given)
        rounds = math.ceil(full.rounds * problem.effort.updates)
        given |= {"rounds": rounds, "checks": 0}
    return resolve("tuned", shape, given)


def unshared(problem: PaperProblem) -> OpportunisticSettings:
    """Q alone, widened to as many parameters in each layer. The last also makes up for the head."""
    net, actions = TABLE_1[problem.spec.net], len(problem.dataset.prices.actions)
    joined = [own + other for own, other in zip(net.q_widths, net.p_widths, strict=True)]
    counts = [(fan_in + 1) * width for fan_in, width in zip(joined[:-1], net.q_widths[1:], strict=True)]
    widths = [net.q_widths[0]]
    for count in counts[:-1]:
        widths.append(round(count / (widths[-1] + 1)))
    widths.append(round((counts[-1] + joined[-1] * actions) / (widths[-1] + 1 + actions)))
    return paper(problem, shared=False, q_widths=tuple(widths))


def within(percent: int) -> Callable[[PaperProblem], OpportunisticSettings]:
    def settings(problem: PaperProblem) -> OpportunisticSettings:
        prices, budget = problem.dataset.prices, problem.dataset.prices.total * percent / 100
        # No episode can be longer, and the number of updates follows the horizon.
        most = np.sum(np.cumsum(np.sort(prices.on_host.discounted)) <= prices.units(budget))
        return paper(problem, budget=budget, horizon=max(int(most), 1))

    return settings


ARMS: dict[str, Callable[[PaperProblem], OpportunisticSettings]] = {
    "paper": paper,
    "tuned": tuned,
    "zeros": lambda problem: paper(problem, empty_flags=False),
    "softmax": lambda problem: paper(problem, certainty="softmax"),
    "unshared": unshared,
    **{f"budget-{percent}": within(percent) for percent in BUDGET_SHARES},
}

"""Plays the plans, and compares them under each budget by their loss on validation rows."""

from collections.abc import Callable, Iterable

import numpy as np
from jaxtyping import Float, Int

from ol_jax.data.schema import Rows
from ol_jax.inference import policy
from ol_jax.inference.model import Model, in_tiles
from ol_jax.inference.trace import Purchases
from ol_jax.methods.auto.pooled import Pooled
from ol_jax.training.auto.problem import Problem
from ol_jax.training.auto.states import Episodes, States

Ends = list[States]
"""Where the validation rows end under each budget."""
Losses = Float[np.ndarray, "plans budgets rows"]

GREEDY = 0
WORK = 1.1e11
LOGARITHM, STEP = 200, 400_000
"""What a logarithm costs, and the rest of a step, in the operations of a matrix product."""
MIN_ROWS, MAX_VALIDATION_ROWS, MAX_EPISODES_A_ROW = 512, 3072, 2
ERRORS, LEAST_LEAD = 2.0, 1e-3
"""A clear lead is this many standard errors, and this share of the loss."""


def _following(
    problem: Problem, model: Pooled, plan: int
) -> tuple[Model, Float[np.ndarray, " actions"] | None]:
    """A model that follows one plan under every budget and, if that is a fixed order, its priorities."""
    if (plans := model.plans) is None:
        return problem.model(model), None
    following = plans._replace(
        ranks=plans.ranks[[plan]], shares=plans.shares[[plan]], chosen=0 * plans.chosen
    )
    return problem.model(model._replace(plans=following)), plans.order(plan)


def _affordable_rows(problem: Problem, model: Pooled, budgets: Iterable[float]) -> int:
    """How many can be played under each of the `budgets`."""
    prices, table = problem.dataset.prices, model.mixture.table
    sums = np.cumsum(np.sort(prices.on_host.full))
    steps = sum(1 + np.searchsorted(sums, prices.units(budget)) for budget in budgets)
    operations = 4 * table.size + LOGARITHM * table[:, 0].size + STEP
    return int(WORK * problem.work / (steps * operations))


def validation_rows(problem: Problem, model: Pooled) -> Rows:
    played = problem.budgets[-1:] if problem.dataset.prices.is_flat else problem.budgets
    more = max(problem.settings.effort, 1) ** 0.5
    count = np.clip(_affordable_rows(problem, model, played) / more, MIN_ROWS, MAX_VALIDATION_ROWS * more)
    return problem.dataset.validation.sample(int(count))


def play(problem: Problem, model: Pooled, plan: int, share: float = 1.0) -> Episodes:
    """Episodes of training rows under all budgets, with this `share` of the work allowed."""
    rng, train, prices = problem.rng("play", plan), problem.train, problem.dataset.prices
    following, order = _following(problem, model, plan)
    count = MAX_EPISODES_A_ROW * min(len(train), int(20_000 * problem.work))
    if order is None:
        count = min(
            count,
            max(
                int(share * _affordable_rows(problem, model, problem.budgets)) * len(problem.budgets),
                MIN_ROWS,
            ),
        )
    index = np.resize(rng.permutation(len(train)), count)
    # In order, since a tile of rows takes as long as its longest episode.
    budgets = np.sort(rng.choice(np.array([*map(prices.units, problem.budgets)], np.int32), count))
    priorities = None if order is None else np.broadcast_to(order, (count, len(order)))
    tiles = in_tiles(
        lambda rows, *limits: policy.buy(following.params, train.cells[rows], *limits),
        index,
        budgets,
        None,
        priorities,
    )
    bought = Purchases.concatenate([Purchases(*tile).trimmed() for tile in tiles])
    return Episodes.of(index, bought.purchases, len(prices.actions))


def ends_of(problem: Problem, model: Pooled, plan: int, rows: Rows, budgets: int | None = None) -> Ends:
    """Under that many of the smallest `budgets`, or under all."""
    following, order = _following(problem, model, plan)
    return [
        States(rows, following.known(bought.purchases))
        for bought in following.buy_budgets(rows.cells, problem.budgets[:budgets], order)
    ]


def losses_of(
    problem: Problem, ends: Iterable[Ends], losses: Callable[[States], Float[np.ndarray, " rows"]]
) -> Losses:
    """A row that ends as it did under an earlier plan is not predicted again."""
    ends = list(ends)
    rows = ends[0][0].rows
    table = np.zeros((len(ends), len(ends[0]), len(rows)))
    for plan, budget in np.ndindex(table.shape[:2]):
        known, is_new = ends[plan][budget].known, np.ones(len(rows), bool)
        for earlier in range(plan):
            same = (ends[earlier][budget].known == known).all(1)
            table[plan, budget, same], is_new = table[earlier, budget, same], is_new & ~same
        if is_new.any():
            table[plan, budget, is_new] = losses(States(rows.take(is_new), known[is_new]))
    return table * problem.class_weights[rows.labels]


def choose(losses: Losses) -> Int[np.ndarray, " budgets+1"]:
    """A plan for each budget, and last the one that does best over all, which serves for any other limit.

    Each must lead clearly: over all the greedy plan, and under a budget the better of that and the last.
    """
    overall = clear_best(losses.mean(1), GREEDY)
    defaults = np.where(losses[overall].mean(1) < losses[GREEDY].mean(1), overall, GREEDY)
    return np.array([*map(clear_best, losses.swapaxes(0, 1), defaults), overall])


def clear_best(losses: Float[np.ndarray, "plans rows"], default: int) -> int:
    leads = losses[default] - losses
    is_clear = (
        leads.mean(1) > ERRORS * leads.std(1) / np.sqrt(leads.shape[1]) + LEAST_LEAD * losses[default].mean()
    )
    return int(np.argmax(leads.mean(1) * is_clear)) if is_clear.any() else int(default)

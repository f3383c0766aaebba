"""The steps of a fit. `docs/methods.md` gives the reasons."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from ol_jax.core.backend import Program
from ol_jax.core.value_model import Gains
from ol_jax.data.schema import Rows
from ol_jax.inference.model import Model
from ol_jax.methods.auto.forest import Forest
from ol_jax.methods.auto.plans import Plans
from ol_jax.methods.auto.pooled import Pooled
from ol_jax.methods.auto.settings import AutoSettings
from ol_jax.methods.mixture import Mixture
from ol_jax.training.auto.choosing import (
    GREEDY,
    MIN_ROWS,
    Ends,
    Losses,
    choose,
    ends_of,
    losses_of,
    play,
    validation_rows,
)
from ol_jax.training.auto.forests import Grower, affordable_rounds
from ol_jax.training.auto.gains import with_scaled_gains
from ol_jax.training.auto.mixtures import fit_mixture
from ol_jax.training.auto.networks import NetworkTrainer, network_losses
from ol_jax.training.auto.planning import only_greedy, propose
from ol_jax.training.auto.pooling import equal_pool, pooled_losses, with_pools
from ol_jax.training.auto.problem import Problem
from ol_jax.training.auto.rollouts import improved
from ol_jax.training.auto.states import Episodes, States, whole

FIRST_SHARE = 0.4
"""Of the network's rounds, before there are plans."""
FIRST_DEADLINE, PLANNING_DEADLINE, LAST_DEADLINE = 0.45, 0.55, 0.82
"""As shares of a time limit."""
NEAR = 0.05


def fit_pooled(problem: Problem) -> Model:
    """Under a time limit, the model's settings hold the counts reached, which repeat the fit without one."""
    problem.watcher.step("Fitting the mixture.")
    mixture, components, mixtures = fit_mixture(problem)
    reached: dict[str, Any] = {"components": components, "mixtures": mixtures}
    model = Pooled(mixture, equal_pool(1, problem.classes))
    if isinstance(settings := problem.settings, AutoSettings):
        model = _with_predictors(problem, settings, model, reached)
    else:
        ends = ends_of(problem, model, GREEDY, validation_rows(problem, model))
        model = with_pools(problem, model, _states(problem, ends))
    fitted = problem.model(model)
    return fitted if problem.clock.limit is None else replace(fitted, settings=replace(settings, **reached))


def _with_predictors(
    problem: Problem, settings: AutoSettings, model: Pooled, reached: dict[str, Any]
) -> Pooled:
    """LightGBM works on one core while the network trains on the other."""
    grower, gains = Grower(problem, model.mixture.bins), np.asarray(_first_gains(model.mixture))
    trees = affordable_rounds(problem) if settings.trees is None else settings.trees
    trainer, rows = NetworkTrainer(problem, settings.network_width), validation_rows(problem, model)
    pool = equal_pool(2, problem.classes)

    problem.watcher.step("Training the network.")
    with ThreadPoolExecutor(1) as beside:
        searching = beside.submit(grower.fixed_order, gains) if trees and settings.plans != "none" else None
        # The mixture plays alone, in a model of the shape that the plans will have, to share their program.
        alone = pool._replace(weights=np.broadcast_to(np.array([1, 0], np.float32), pool.weights.shape))
        model = model._replace(network=trainer.best, pool=alone, plans=only_greedy(problem))
        episodes = play(problem, model, GREEDY)
        states = _states(problem, ends_of(problem, model, GREEDY, rows.sample(max(len(rows) // 4, MIN_ROWS))))
        most = settings.first_rounds or int(FIRST_SHARE * trainer.affordable_rounds + 1)
        reached["first_rounds"] = trainer.train(episodes, states, most, FIRST_DEADLINE)
    model = model._replace(network=trainer.best, pool=pool)
    # At equal prices it is the rank of a gain that counts, more than its size.
    has_prices = problem.values is None and not problem.dataset.prices.is_flat
    if has_prices and settings.scale_gains is not False and problem.clock.before(PLANNING_DEADLINE):
        model = with_scaled_gains(problem, model, rows, settings.scale_gains)
    reached["scale_gains"] = model.gain_scales is not None
    if reached["scale_gains"]:
        episodes = play(problem, model, GREEDY)
    model = model._replace(plans=None)

    ends: dict[int, Ends] = {}
    if settings.plans != "none" and problem.clock.before(PLANNING_DEADLINE):
        problem.watcher.step("Trying fixed orders and looking ahead.")
        by_trees = searching.result() if searching else None
        plans = propose(problem, grower.bins, trainer.best, gains, by_trees, settings.plans == "all")
        model, ends, shares = _tried(problem, model, plans, rows)
        played = [episodes if plan == GREEDY else play(problem, model, plan, shares[plan]) for plan in shares]
        episodes = Episodes.mixed(played, [*shares.values()])
        states = States.concatenate([_states(problem, ends[plan]).share(shares[plan]) for plan in shares])
    else:
        reached["plans"] = "none"

    problem.watcher.step("Training the predictors on what the policy buys.")
    forest = _train_predictors(settings, trainer, grower, trees, episodes, states, reached)

    problem.watcher.step("Pooling and calibrating.")
    model = with_pools(problem, model._replace(network=trainer.best, forest=forest), states)
    if model.plans is None:
        return model
    losses = losses_of(problem, ends.values(), partial(pooled_losses, problem, jax.device_put(model)))
    tried, best = np.array([*ends], np.int32), choose(losses)
    # What pays only under the largest budget pays beyond it too. A mean cost may stop early, so it must not
    # do harm under the smaller ones.
    is_harmless = losses[best[-2]].mean() <= (1 + NEAR) * losses[GREEDY].mean()
    if is_harmless and _looks_ahead(model.plans, tried[best[-2]]):
        best[-1] = best[-2]
    return model._replace(plans=model.plans._replace(chosen=tried[best]))


def _looks_ahead(plans: Plans, plan: int) -> bool:
    return plan != GREEDY and plans.order(plan) is None


def _tried(
    problem: Problem, model: Pooled, plans: Plans, rows: Rows
) -> tuple[Pooled, dict[int, Ends], dict[int, float]]:
    """The model with its plans, and where each promising one ends and its share of the training to come."""
    assert model.network is not None
    judge = partial(losses_of, problem, losses=partial(network_losses, problem, model.network))
    model, last = model._replace(plans=plans), len(plans.ranks) - 1
    ends = {plan: ends_of(problem, model, plan, rows) for plan in range(last + 1)}
    losses = judge(ends.values())
    if _looks_ahead(plans, choose(losses)[-1]):
        model = model._replace(plans=improved(problem, model, plans, last, rows))
        ends[last] = ends_of(problem, model, last, rows)
        losses = judge(ends.values())
    shares = _shares(losses)
    return model, {plan: ends[plan] for plan in shares}, shares


def _train_predictors(
    settings: AutoSettings,
    trainer: NetworkTrainer,
    grower: Grower,
    trees: int,
    episodes: Episodes,
    states: States,
    reached: dict[str, Any],
) -> Forest | None:
    rounds, sets, is_over = settings.later_rounds, settings.fixed_sets, threading.Event()
    rounds = trainer.affordable_rounds - reached["first_rounds"] if rounds is None else rounds

    def go_on() -> bool:
        return grower.problem.clock.before(LAST_DEADLINE) and not is_over.is_set()

    with ThreadPoolExecutor(1) as beside:
        grows = trees and go_on()
        growing = beside.submit(grower.forest, episodes, states, trees, sets, go_on) if grows else None
        try:
            reached["later_rounds"] = trainer.train(episodes, states, rounds, LAST_DEADLINE)
            forest, reached["trees"], reached["fixed_sets"] = growing.result() if growing else (None, 0, sets)
        finally:
            is_over.set()
    return forest


def _shares(losses: Losses) -> dict[int, float]:
    """Of the training to come. The predictors do not yet know a new plan's states, so near misses stay in."""
    means = losses.mean(2)
    is_near = means <= (1 + NEAR) * means.min(0)
    votes = (
        np.bincount(choose(losses), minlength=len(means))
        + is_near.sum(1) / is_near.sum() * means.shape[1] / 2
    )
    votes[1] += 1.5  # If trees found this order, the network may not yet see what they did.
    votes[[GREEDY, 1 + means[1:].mean(1).argmin()]] += 0.5
    return {int(plan): votes[plan] / votes.sum() for plan in np.flatnonzero(votes)}


@Program
def _first_gains(mixture: Mixture) -> Gains:
    logits = mixture.log_weights
    return mixture.gains_given(jax.nn.softmax(jax.nn.logsumexp(logits, 1)), jax.nn.softmax(logits, 1))


def _states(problem: Problem, ends: Ends) -> States:
    """Validation rows as predictions are asked of them: with nothing bought, under each budget, and whole."""
    rows = ends[0].rows
    nothing = problem.known(rows.cells, problem.dataset.prices.on_host.required)
    return States.concatenate([States(rows, nothing), *ends, whole(problem, rows)])

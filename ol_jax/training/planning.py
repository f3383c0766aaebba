"""Gives a model a planner, and keeps it only if validation rows show that it helps."""

from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from ol_jax.core.backend import Program
from ol_jax.core.prices import Prices
from ol_jax.data.dataset import Dataset
from ol_jax.data.draws import Draws, row_weights
from ol_jax.data.encoding import inputs_of_actions
from ol_jax.data.schema import Rows
from ol_jax.evaluation.curves import default_budgets
from ol_jax.inference.model import Model
from ol_jax.methods.lookahead import LEVELS, Planner, PlannerNetwork, fit_planner
from ol_jax.methods.opportunistic.networks import initialised_on_host
from ol_jax.methods.opportunistic.settings import OpportunisticSettings

TRAINING_ROWS, MAX_JUDGING_ROWS = 4096, 1024
LONGEST_PLAN = 8
"""Levels of money reach the price of this many of the dearest actions."""
CLEAR = 2.0
"""The planner stays if it lowers the log loss over all budgets by this many standard errors."""

_fit_planner = Program(fit_planner)


def add_planner(model: Model, dataset: Dataset, settings: OpportunisticSettings, key: PRNGKeyArray) -> Model:
    prices, weights = model.prices.on_host, model.class_weights
    drawn = Draws(row_weights(dataset.train.labels, weights), (settings.seed,))(0, TRAINING_ROWS)
    inputs_of, levels = inputs_of_actions(model.encoder, prices), money_levels(prices)
    network = PlannerNetwork(model.encoder.inputs, prices.actions, len(levels))
    network = initialised_on_host(network, np.random.default_rng(jax.random.key_data(key).tolist()))
    blank = Planner(network, jax.device_put(levels), jax.device_put(np.float32(0)), model.encoder)
    cells = dataset.train.cells[drawn]
    planner = _fit_planner(model.params.env, inputs_of, model.value_model, settings, blank, cells, key)
    planned = replace(model, planner=planner)

    rows = dataset.validation.sample(MAX_JUDGING_ROWS)
    budgets = sorted({*default_budgets(model.prices), *model.prices.money(levels[1 : LEVELS // 2]).tolist()})
    budgets = [
        budget for budget in budgets if model.prices.required < budget <= model.prices.money(levels[-1])
    ]
    gains = (_losses(model, rows, budgets) - _losses(planned, rows, budgets)) * weights[rows.labels]
    return planned if gains.mean() > CLEAR * gains.std() / np.sqrt(len(rows)) else model


def money_levels(prices: Prices) -> Int[np.ndarray, " levels"]:
    """0, then sums of prices spread evenly on a logarithmic scale. A plan often fits such a sum exactly."""
    amounts = np.unique(np.concatenate([prices.full, prices.discounted])).astype(np.int64)
    amounts, top = _spread(amounts[amounts > 0], LEVELS // 2), np.sort(prices.full)[-LONGEST_PLAN:].sum()
    sums = np.zeros(1, np.int64)
    for _ in range(LONGEST_PLAN):
        sums = np.union1d(sums, _spread(np.unique(sums[:, None] + amounts), 1000))
    others = np.setdiff1d(sums[(sums > 0) & (sums <= top)], amounts)
    levels = np.unique([0, *amounts, *_spread(others, LEVELS - 1 - len(amounts))])
    return np.pad(levels, (0, LEVELS - len(levels)), mode="edge").astype(np.int32)


def _spread(values: Int[np.ndarray, " many"], count: int) -> Int[np.ndarray, " few"]:
    if len(values) <= count:
        return values
    return np.unique(values[np.searchsorted(values, np.geomspace(values[0], values[-1], count) - 1e-6)])


def _losses(model: Model, rows: Rows, budgets: list[float]) -> Float[np.ndarray, " rows"]:
    total = np.zeros(len(rows))
    for trace in model.run_budgets(rows.cells, budgets):
        total += model.log_loss(trace.probs, rows.labels)
    return total

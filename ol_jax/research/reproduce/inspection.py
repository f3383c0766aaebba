"""Looks inside a trained `paper` model: the order of its purchases, and its two kinds of certainty."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.draws import Draws, row_weights
from ol_jax.evaluation.metrics import Bin, reliability
from ol_jax.inference.model import Model
from ol_jax.research.reproduce.problems import Problem
from ol_jax.training.trainer import draw_masks

STATES = 4096


def places(problem: Problem, model: Model, samples: int) -> Float[np.ndarray, "samples actions"]:
    """Where each action comes among the purchases of some test rows, from 1."""
    purchases = model.buy(problem.dataset.test.sample(samples).cells).purchases
    order = np.full((len(purchases), len(model.prices.actions)), np.nan)
    rows, steps = np.nonzero(purchases != NO_ACTION)
    order[rows, purchases[rows, steps]] = steps + 1
    return order


def calibrations(problem: Problem, model: Model) -> dict[str, tuple[Bin, ...]]:
    """One network, with and without dropout, on test rows drawn as in training and stopped at random."""
    rows, settings = problem.dataset.test, model.settings
    rows = rows.take(Draws(row_weights(rows.labels, model.class_weights), (0,))(0, STATES))
    purchases = model.buy(rows.cells).purchases
    lengths = np.random.default_rng(0).integers(1, purchases.shape[1] + 1, (len(rows), 1))
    known = model.known(np.where(np.arange(purchases.shape[1]) < lengths, purchases, NO_ACTION))

    def bins(model: Model) -> tuple[Bin, ...]:
        probs = model.probs(rows.cells, known) * model.class_weights
        return reliability(probs.max(1) / probs.sum(1), probs.argmax(1) == rows.labels)

    return {
        "MC dropout": bins(replace(model, bank=draw_masks(settings, settings.samples))),
        "Softmax": bins(replace(model, settings=replace(settings, certainty="softmax"))),
    }

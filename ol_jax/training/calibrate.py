"""Fits the temperature of a model's probabilities, for each number of known features, on validation rows."""

from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import log_softmax

from ol_jax.core.backend import Program
from ol_jax.core.calibration import knot_shares
from ol_jax.data.schema import Rows
from ol_jax.inference.budgets import default_budgets
from ol_jax.inference.model import Model

KNOTS = 3
MAX_ROWS = 3000
PRIOR_ROWS = 20
"""A temperature of 1 counts as much as about this many rows, which steadies a small validation set."""


def calibrate(model: Model, rows: Rows) -> Model:
    """`model` must have a sharpness of 1. The loss is taken in the states where its default budgets end."""
    rows, log_weights = rows.sample(MAX_ROWS), np.log(model.class_weights)
    traces = model.run_budgets(rows.cells, default_budgets(model.prices))
    states = [(trace.probs, model.known(trace.purchases)) for trace in traces]
    if not states[-1][1].all() and model.settings.gaps == "charged":  # A wide table's budgets end early.
        everything = np.ones(rows.cells.shape, bool)
        states.append((model.probs(rows.cells, everything), everything))
    probs, known = map(np.concatenate, zip(*states, strict=True))
    tilted = np.log(probs.astype(np.float64) + 1e-30) + log_weights
    shares = np.asarray(Program(jax.vmap(lambda known: knot_shares(known, KNOTS)))(known), np.float64)
    labels = np.tile(rows.labels, len(states))[:, None]

    def loss(log_sharpness: Float[np.ndarray, " knots"]) -> float:
        logits = tilted * (shares @ np.exp(log_sharpness))[:, None] - log_weights
        fit = -np.take_along_axis(log_softmax(logits, axis=1), labels, axis=1).mean()
        return fit + PRIOR_ROWS / len(rows) * np.mean(log_sharpness**2) / 2

    best = minimize(loss, np.zeros(KNOTS), bounds=[(-1.5, 1.5)] * KNOTS).x
    return replace(model, calibration=model.calibration._replace(sharpness=np.exp(best).astype(np.float32)))

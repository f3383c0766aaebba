"""What every method's model gets once it is trained: a calibration, and the range of its training cells."""

from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import log_softmax

from ol_jax.core.backend import Program
from ol_jax.core.calibration import knot_shares
from ol_jax.core.extent import Extent, Trend
from ol_jax.data.schema import Rows, Schema
from ol_jax.inference.budgets import default_budgets
from ol_jax.inference.held_out import HeldOut
from ol_jax.inference.model import Model

# Fits the temperature of a model's probabilities, for each number of known features, on validation rows.

KNOTS = 3
MAX_ROWS = 3000
PRIOR_ROWS = 20
"""A temperature of 1 counts as much as about this many rows, which steadies a small validation set."""


def calibrate(model: Model, held: HeldOut) -> Model:
    """`model` must have a sharpness of 1. The loss is taken in the states where its default budgets end."""
    held, log_weights = held.sample(MAX_ROWS), np.log(model.class_weights)
    rows, traces = held.rows, held.traces(model, default_budgets(model.prices))
    states = [(trace.probs, model.known(trace.purchases)) for trace in traces]
    if not states[-1][1].all() and model.settings.gaps == "charged":  # A wide table's budgets end early.
        whole = [own.probs(part.cells, np.ones(part.cells.shape, bool)) for own, part in held.parts(model)]
        states.append((np.concatenate(whole), np.ones(rows.cells.shape, bool)))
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


# Fits what a model knows of cells beyond those of training.

MAX_CELLS = 4_000_000
MAX_TERMS, MIN_T = 8, 4.0
"""A term of the trend needs a t statistic of this size."""
RIDGE = 1e-3


def usual_extent(schema: Schema, rows: Rows) -> Extent:
    """The training range, widened by its own length at each end. It stays above 0 if all values did."""
    low, high = _seen(schema, rows)
    has_zero = np.array([not (feature.origin or feature.time) for feature in schema.features])
    floor = np.where(has_zero & ~(rows.cells < 0).any(0), 0, -np.inf)
    with np.errstate(over="ignore"):
        return Extent(
            np.fmax(low - (high - low), floor).astype(np.float32), (high + (high - low)).astype("f")
        )


def fit_trend(schema: Schema, rows: Rows) -> Trend | None:
    """By forward selection among each feature's line, and its hinges at the lower and the upper quartile.

    Room that is left goes to the lines that tell of the target alone, for samples that buy only those.
    """
    if rows.values is None:
        return None
    low, high = _seen(schema, rows)
    rows = rows.take(~np.isnan(rows.values)).sample(MAX_CELLS // (3 * len(schema.features)))
    (features,) = np.nonzero(np.isfinite(low) & (low < high) & ~np.isnan(rows.cells).all(0))
    if rows.values is None or not len(features):
        return None
    cells, target = (
        np.clip(rows.cells, low, high)[:, features],
        rows.values - np.mean(rows.values, dtype=float),
    )
    lower, upper = np.nanquantile(cells, [0.25, 0.75], axis=0)
    terms = np.hstack([cells, np.minimum(cells, lower), np.maximum(cells, upper)])
    terms = np.nan_to_num(terms - np.nanmean(terms, 0))
    scale = np.where(terms.any(0), terms.std(0), 1)
    terms /= scale

    chosen, left, unexplained = list[int](), terms, target
    while len(chosen) < MAX_TERMS and (t := _t_statistics(left, unexplained)).max() > MIN_T:
        chosen.append(best := int(t.argmax()))
        unit = left[:, best] / np.linalg.norm(left[:, best])
        left, unexplained = left - np.outer(unit, unit @ left), unexplained - unit * (unit @ unexplained)
    alone = _t_statistics(terms[:, : len(features)], target)
    spare = [line for line in np.argsort(-alone) if alone[line] > MIN_T]
    chosen += [line for line in spare if line not in np.remainder(chosen, len(features))]
    if not (chosen := chosen[:MAX_TERMS]):
        return None
    kind, place = np.divmod(chosen, len(features))
    feature, terms = features[place], terms[:, chosen]
    parts = (
        np.where(kind == 2, -np.inf, low[feature]),
        np.where(kind == 1, np.inf, high[feature]),
        scale[chosen],
        terms.T @ terms / len(terms) + RIDGE * np.eye(len(chosen)),
        terms.T @ target / len(terms),
    )
    return Trend(feature.astype(np.int32), *(part.astype(np.float32) for part in parts))


def _seen(
    schema: Schema, rows: Rows
) -> tuple[Float[np.ndarray, " features"], Float[np.ndarray, " features"]]:
    """Each number's range, less its one most extreme value, which may be an error and is one row's own."""
    low, high = np.full(len(schema.features), -np.inf), np.full(len(schema.features), np.inf)
    for feature in np.flatnonzero(~schema.is_category):
        column = rows.cells[:, feature]
        if len(column := column[~np.isnan(column)]) >= 6:
            ends = np.partition(column, [1, 2, -3, -2])[[1, 2, -3, -2]].astype(np.float64)
            low[feature], high[feature] = ends[:2].mean(), ends[2:].mean()
    return low, high


def _t_statistics(
    terms: Float[np.ndarray, "rows terms"], target: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, " terms"]:
    """Of each term's correlation with the target, in size. A term of which little is left gets 0."""
    squares = np.sum(terms**2, 0)
    shares = (target @ terms) ** 2 / np.maximum(squares * (target @ target), 1e-300)
    shares = np.where(squares > 10 * RIDGE * len(terms), shares, 0)
    return np.sqrt(shares * (len(terms) - 2) / np.maximum(1 - shares, 1e-12))

"""Fits mixtures by EM, chooses their size on validation rows, and merges several into one."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import log_softmax, softmax

from ol_jax.core.backend import Program
from ol_jax.core.bins import NO_BIN, Bins, binned
from ol_jax.data.binning import fit_bins
from ol_jax.inference.model import map_rows
from ol_jax.methods.mixture import (
    NEVER,
    TINY,
    Components,
    Mixture,
    Smoothing,
    Tiles,
    evidence_of,
    fit_components,
    one_hot,
)
from ol_jax.training.auto.problem import Problem

Codes = Int[np.ndarray, "rows features"]

TABLE_SIZE = 700_000
"""Entries in one fit's table, for a unit of work. Each costs four operations for every purchase."""
EM_WORK, EM_STEPS = 1e11, 8
ROWS_A_COMPONENT, ROWS_A_TILE = 8, 128
MAX_MIXTURES, TIME_SHARE = 4, 0.25
BLUR = 0.6
"""In bins."""
OUTCOMES = 64
JUDGED_STATES, MOST_KNOWN = 4096, 24


def fit_mixture(problem: Problem) -> tuple[Mixture, int, int]:
    """The merged mixture, the components of each class in one fit, and the number of fits."""
    settings, summary = problem.settings, problem.summary
    most_bins = settings.mixture_bins or int(
        np.clip(min(2400 / problem.features, len(problem.train) ** 0.5 / 3), 3, 16)
    )
    weights = problem.class_weights[summary.labels]
    bins = fit_bins(problem.dataset.schema, summary, weights, most_bins, settings.gaps == "charged")
    entries = problem.classes * problem.features * bins.width
    # Every prediction pays for the table too, so it grows slowly with the effort. The room gained goes to
    # more fits, because larger ones have too few rows for a component.
    extra = max(settings.effort, 1)
    one_fit = max(int(TABLE_SIZE * problem.work / extra / entries), 1)
    room = int(one_fit * extra**0.5)
    largest = int(
        np.clip(problem.dataset.class_sizes.max() // ROWS_A_COMPONENT, 1, min(one_fit, 64 * problem.work))
    )

    rows = problem.train.sample(
        int(EM_WORK * problem.work**2 * problem.classes / (4 * EM_STEPS * entries * largest))
    )
    codes = _codes(bins, rows.cells)
    tiles, smoothing = jax.device_put((_tiles(codes, rows.labels), _smoothing(bins, codes)))
    slots, sizes = max(largest, settings.components or 0), rows.class_sizes(problem.classes)
    shares = problem.dataset.class_sizes * problem.class_weights

    def fit(size: int, number: int) -> Components:
        rng, first = problem.rng("mixture", size, number), np.zeros((problem.classes, slots), int)
        counts = np.minimum(-(-sizes // ROWS_A_COMPONENT), size)
        for label, count in enumerate(counts):
            first[label, :count] = rng.choice(np.flatnonzero(rows.labels == label), count, replace=False)
        fitted = fit_components(codes[first], np.arange(slots) < counts[:, None], tiles, smoothing, EM_STEPS)
        own, table = jax.device_get(fitted)
        return Components(
            np.asarray(
                own / own.sum(1, keepdims=True).clip(TINY) * (shares / shares.sum())[:, None], np.float32
            ),
            table,
        )

    size = settings.components or largest
    fits = [fit(size, 0)]
    if settings.components is None:
        loss = _judge(problem, bins, smoothing)
        least = loss(fits[0])
        while size > 1 and problem.clock.before(TIME_SHARE):
            smaller = fit(max(size // 3, 1), 0)
            if (own := loss(smaller)) > least:
                break
            size, fits, least = max(size // 3, 1), [smaller], own
    count = settings.mixtures or (
        1 if size == 1 else int(np.clip(room // size, 2, MAX_MIXTURES * extra**0.5))
    )
    while len(fits) < count and problem.clock.before(TIME_SHARE):
        fits.append(fit(size, len(fits)))
    merged = Components(
        *(np.concatenate([part[:, :size] for part in parts], 1) for parts in zip(*fits, strict=True))
    )
    return _mixture(problem, bins, merged, np.asarray(smoothing.marginal), codes), size, len(fits)


def _codes(bins: Bins, cells: Float[np.ndarray, "rows features"]) -> Codes:
    return np.concatenate(
        [binned(bins, part).astype(np.int8) for part in np.array_split(cells, cells.size // 2**20 + 1)]
    )


def _tiles(codes: Codes, labels: Int[np.ndarray, " rows"]) -> Tiles:
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    padded = [np.pad(own, (0, -len(own) % ROWS_A_TILE), constant_values=-1) for own in members]
    index = np.concatenate(padded).reshape(-1, ROWS_A_TILE)
    return Tiles(codes[index], np.asarray(index >= 0, np.float32), labels[index[:, 0]])


def _smoothing(bins: Bins, codes: Codes) -> Smoothing:
    """Only a number with many values is blurred, and never into its gap."""
    counts = np.array([np.bincount(column[column != NO_BIN], minlength=bins.width) for column in codes.T])
    places, levels = np.arange(bins.width), np.isfinite(bins.cuts).sum(1) + 1
    is_smooth = (places < levels[:, None]) & (counts > 0) & (~bins.is_category & (levels > 4))[:, None]
    kernel = np.exp(-((np.subtract.outer(places, places) / BLUR) ** 2) / 2)
    blur = np.where(is_smooth[:, :, None] & is_smooth[:, None], kernel, np.eye(bins.width))
    return Smoothing(
        np.asarray(counts / counts.sum(1, keepdims=True).clip(1), np.float32),
        np.asarray(blur / blur.sum(2, keepdims=True), np.float32),
    )


def _judge(problem: Problem, bins: Bins, smoothing: Smoothing) -> Callable[[Components], float]:
    """The log loss at the best temperature, on validation rows of which a few telling features are known."""
    rng, rows = problem.rng("judge"), problem.dataset.validation
    rows = rows.take(np.resize(rng.permutation(len(rows)), JUDGED_STATES))
    marginal = np.asarray(smoothing.marginal)
    spread = 1 - (marginal**2).sum(1) + TINY
    places = np.argsort(np.argsort(rng.exponential(size=rows.cells.shape) / spread, 1), 1)
    counts = np.geomspace(2, min(problem.features, MOST_KNOWN) + 1, len(rows))
    codes = np.where(places < counts[:, None], _codes(bins, rows.cells), NO_BIN)

    def loss(components: Components) -> float:
        components = jax.device_put(components)
        logits = map_rows(lambda tile: _class_logits(components, marginal, tile), codes, size=1024)
        losses = (
            -log_softmax(sharpness * logits.clip(-1e4), 1)[np.arange(len(rows)), rows.labels]
            for sharpness in (1, 0.8, 0.6)
        )
        return min(
            float(np.average(each.clip(max=10), weights=problem.class_weights[rows.labels]))
            for each in losses
        )

    return loss


@Program
def _class_logits(
    components: Components, marginal: Float[Array, "features bins"], codes: Int[Array, "rows features"]
) -> Float[Array, "rows classes"]:
    seen, evidence = one_hot(codes, marginal.shape[1]), evidence_of(components.table, marginal)
    return jax.nn.logsumexp(
        jnp.einsum("rfb,ckfb->rck", seen, evidence) + jnp.log(components.sizes + 1e-30), 2
    )


def _mixture(
    problem: Problem,
    bins: Bins,
    merged: Components,
    marginal: Float[np.ndarray, "features bins"],
    codes: Codes,
) -> Mixture:
    sizes, table = map(np.asarray, merged)
    log_weights = np.where(sizes > 0, np.log(sizes.clip(1e-37) / sizes.sum()), NEVER).astype(np.float32)
    evidence = np.log((table + TINY) / (marginal + TINY))
    prices, source, bundles = problem.dataset.prices, [], list[np.ndarray]()
    for action, features in enumerate(prices.disjoint.columns):
        source.append(features[0] if len(features) == 1 else problem.features + len(bundles))
        if len(features) > 1:
            drawn = codes[problem.rng("bundle", action).integers(len(codes), size=OUTCOMES)][:, features]
            bundles.append(
                _outcomes(log_weights, np.sum(evidence[:, :, features, drawn] * (drawn != NO_BIN), -1))
            )
    return Mixture(
        bins,
        log_weights,
        table,
        evidence,
        np.stack(bundles, 2) if bundles else None,
        np.asarray(source, np.int32),
        problem.values,
        prices.parts,
    )


def _outcomes(
    log_weights: Float[np.ndarray, "classes components"],
    evidence: Float[np.ndarray, "classes components outcomes"],
) -> Float[np.ndarray, "classes components outcomes"]:
    """Importance sampling: outcomes drawn from all rows are weighted to stand for each component's."""
    overall = np.logaddexp.reduce((log_weights[..., None] + evidence).reshape(-1, OUTCOMES))
    return softmax(evidence - overall, 2).astype(np.float32)

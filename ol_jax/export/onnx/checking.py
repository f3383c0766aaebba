"""Plays an ONNX file beside JAX before it is written. A model has no rows, so the states are made up."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from jaxtyping import Bool, Float32

from ol_jax.core.backend import Program
from ol_jax.errors import InputError
from ol_jax.export.step import exported, input_shapes, step
from ol_jax.inference.model import Model

Table = dict[str, np.ndarray]
"""The step's inputs or outputs, with a row for each state."""

STATES, AT_ONCE = 256, 64
ODD_CELLS = (np.nan, 0, 1, -1, 2, 0.5, 7, 700, -999, 1e5, -1e5, 1e10, -1e10)
"""A gap, the values on which ties and codes fall, and some that no table or integer has room for."""
TOLERANCE = 1e-3
"""Relative. The absolute one is a tenth of this, in units of an output's usual size."""
SILENT = 4
REMEDY = "Nothing was written. Export to stablehlo or, if the model has a function of your own, simplify it."

_steps = Program(jax.vmap(step, (None, 0)), "least")


def check(content: bytes, model: Model, limits: Mapping[str, float]) -> None:
    """Raise an `InputError` unless the file is valid, and gives what `step` does."""
    states = made_up(model, limits)
    try:
        onnx.checker.check_model(content, full_check=True)
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = SILENT, 1
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        got = _in_onnx(session, states)
    except Exception as error:  # The two libraries' errors have no other class in common.
        raise InputError(f"This model's ONNX file would not run: {str(error).strip()} {REMEDY}") from error
    expected = _in_jax(model, states)
    faults = _faults(model, got, expected)
    if any(rows.any() for rows in faults.values()):
        # Rounding may put a state on the other side of a threshold, but not its neighbour too.
        nudged = made_up(model, limits, nudge=0.01)
        again = _faults(model, _in_onnx(session, nudged), _in_jax(model, nudged))
        for name in sorted(faults, key=lambda name: name != "probabilities"):  # The rest follows from them.
            for row in np.flatnonzero(faults[name] & again[name])[:1]:
                raise InputError(
                    f"This model's ONNX file would differ from JAX: its `{name}` would be "
                    f"{_shown(got[name][row])} in place of {_shown(expected[name][row])}, for the cells "
                    f"{_shown(states['cells'][row])} with `known` {_shown(states['known'][row])} "
                    f"and `bought` {_shown(states['bought'][row])}. {REMEDY}"
                )


def made_up(model: Model, limits: Mapping[str, float], nudge: float = 0) -> Table:
    """States from the first purchase to the last, half of them under each of the manifest's `limits`.

    A `nudge` gives the same states, with the numbers that were drawn at random moved a little.
    """
    rng, prices = np.random.default_rng(0), model.prices.on_host
    states = {name: np.zeros((STATES, *one.shape), one.dtype) for name, one in input_shapes(model).items()}

    def some(name: str, *shares: float) -> Bool[np.ndarray, "states _"]:
        return rng.random(states[name].shape) < rng.choice(shares, (STATES, 1))

    is_odd = some("cells", 0, 0, 0.1, 0.5)
    cells = np.where(is_odd, rng.choice(ODD_CELLS, is_odd.shape), _usual_cells(rng, model, nudge))
    cells[some("cells", 0, 0, 0.3)] = np.nan
    cells[: len(ODD_CELLS)] = np.array(ODD_CELLS)[:, None]
    is_category = model.schema.is_category
    counts = np.array([len(feature.categories or ()) for feature in model.schema.features])
    states["cells"][:] = np.where(is_category, np.clip(np.round(cells), -1, counts - 1), cells)
    states["known"] = some("known", 0, 0, 0.3, 1)
    states["known"][: len(ODD_CELLS)] = True
    states["bought"] = some("bought", 0, 0.1, 0.4, 0.8) & (prices.full > 0)
    states["unavailable"] = some("unavailable", 0, 0, 0.3) & ~states["bought"]
    states["spent"][:] = states["bought"] @ prices.full
    left = prices.full.sum() - states["spent"]
    scales = np.exp(rng.uniform(-9, 0, STATES) + nudge)
    others = {
        "budget": states["spent"] + np.round(left * rng.random(STATES) ** 2),
        "least_worth": scales * (rng.random(STATES) < 0.5),
        "confidence": rng.uniform(0.5, 1.5, STATES) + nudge,
        "width": scales * (np.ptp(model.schema.scale.edges) if model.schema.scale else 0),
        "rounds_left": rng.integers(0, 3, STATES),
    }
    for name, limit in limits.items():
        states[name][:] = np.where(rng.random(STATES) < 0.5, limit, others.get(name, limit))
    if "ordered" in states:
        states["ordered"] = some("ordered", 0, 0.3) & ~states["bought"] & ~states["unavailable"]
    return states


def _usual_cells(
    rng: np.random.Generator, model: Model, nudge: float
) -> Float32[np.ndarray, "states features"]:
    """Each lies near the middle of one of its feature's inputs in the encoder, as training rows did."""
    encoder, features = jax.device_get(model.encoder), len(model.schema.features)
    cells = rng.normal(nudge, 1, (STATES, features))
    for feature in range(features):
        own = np.flatnonzero((encoder.feature == feature) & ((encoder.slope != 0) | encoder.is_category))
        if len(own):
            inputs = rng.choice(own, STATES)
            slope = np.where(encoder.is_category[inputs], 3, encoder.slope[inputs])
            cells[:, feature] = encoder.offset[inputs] + cells[:, feature] / slope
    return cells.astype(np.float32)


def _parts(states: Table) -> list[Table]:
    """Every dropout sample of every member is computed at once, which takes memory by the row."""
    return [
        {name: own[start : start + AT_ONCE] for name, own in states.items()}
        for start in range(0, STATES, AT_ONCE)
    ]


def _joined(parts: list[Any]) -> Table:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _in_jax(model: Model, states: Table) -> Table:
    return _joined([_steps(exported(model), part) for part in _parts(states)])


def _in_onnx(session: onnxruntime.InferenceSession, states: Table) -> Table:
    names = [output.name for output in session.get_outputs()]
    return _joined([dict(zip(names, session.run(names, part), strict=True)) for part in _parts(states)])


def _faults(model: Model, got: Table, expected: Table) -> dict[str, Bool[np.ndarray, " states"]]:
    """For each output, the states in which it differs by more than rounding and near ties explain."""
    rows, prices = np.arange(STATES), model.prices.on_host.full
    sizes = {name: _usual_size(own) for name, own in expected.items()}
    # A score is a value over a price, so a low price magnifies the value's rounding.
    sizes["scores"] = max(
        sizes["scores"], prices.mean() / prices[prices > 0].min(initial=max(prices.max(), 1))
    )

    def are_close(first: np.ndarray, second: np.ndarray, size: float) -> Bool[np.ndarray, " states"]:
        if first.dtype.kind != "f":
            return (first == second).reshape(STATES, -1).all(1)
        return np.isclose(first, second, TOLERANCE, size * TOLERANCE / 10, True).reshape(STATES, -1).all(1)

    agrees = {name: are_close(got[name], own, sizes[name]) for name, own in expected.items()}
    chosen, best = (expected["scores"][rows, own["action"]] for own in (got, expected))
    both_buy = (got["action"] >= 0) & (expected["action"] >= 0)
    agrees["action"] |= both_buy & are_close(chosen, best, sizes["scores"])
    if not model.schema.scale:
        risks = expected["probabilities"] @ model.decision_costs
        chosen, best = (risks[rows, own["prediction"]] for own in (got, expected))
        is_tied = (
            ~agrees["prediction"] & np.isfinite(risks).all(1) & are_close(chosen, best, _usual_size(risks))
        )
        for name in ("prediction", "certainty"):
            agrees[name] |= is_tied
    return {name: ~own for name, own in agrees.items()}


def _usual_size(output: np.ndarray) -> float:
    finite = np.abs(output[np.isfinite(output)].astype(np.float64))
    return max(float(np.median(finite)), 1) if len(finite) else 1


def _shown(values: np.ndarray) -> str:
    values = values.astype(int) if values.dtype == bool else values
    return np.array2string(values, 10_000, separator=", ", threshold=12, formatter={"float": "{:.5g}".format})

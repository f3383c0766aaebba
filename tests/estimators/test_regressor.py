import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from ol_jax import InputError, OpportunisticRegressor, load
from tests import probes

DATA = probes.skewed()
X, y = DATA.test.cells, DATA.test.values
SAMPLES = Path(__file__).resolve().parents[1] / "storage" / "samples"


def fitted(**parameters):
    settings = probes.QUICK | {"folds": 1, "rounds": 60}
    return OpportunisticRegressor(settings=settings, **parameters).fit(DATA.train.cells, DATA.train.values)


@pytest.fixture(scope="module")
def regressor():
    return fitted()


def test_it_buys_what_tells_and_its_intervals_hold(regressor):
    trace = regressor.trace(X, budget=2)
    assert np.mean([acquired == ["x0", "x1"] for acquired in trace.acquired]) > 0.8
    assert regressor.score(X, y, budget=2) > 0.8
    for budget in (0, 1, 2):
        low, high = regressor.predict_interval(X, 0.9, budget=budget).T
        assert 0.84 < np.mean((low <= y) & (y <= high)) < 0.97
    value, spread = regressor.predict(X, return_std=True, budget=1)
    assert np.mean(spread**2) == pytest.approx(np.mean((value - y) ** 2), rel=0.5)


def test_unbought_cells_and_other_rows_change_nothing(regressor):
    trace = regressor.trace(X, budget=2)
    bought = np.array([[f"x{at}" in acquired for at in range(5)] for acquired in trace.acquired])
    pd.testing.assert_frame_equal(
        regressor.trace(np.where(bought, X, 9)[:7], budget=2), trace[:7], check_exact=True
    )


def test_it_stops_as_soon_as_the_interval_is_narrow(regressor):
    trace = regressor.trace(X, width=1)
    stopped = trace[trace.cost < 5]
    assert 0.3 < len(stopped) / len(X) < 1
    assert (stopped.high - stopped.low).max() <= 1 + 1e-5
    early = regressor.trace(X[trace.cost > 1], budget=1)
    assert (early.high - early.low).min() > 1 - 1e-5


def test_a_mean_cost_is_met(regressor):
    assert regressor.trace(X, mean_cost=1.5).cost.mean() == pytest.approx(1.5, abs=0.2)


def test_weights_move_error_from_rare_values_to_common_ones(regressor):
    is_rare = DATA.schema.scale.is_rare[DATA.test.labels]
    plain, weighted = (
        (model.predict(X, budget=1) - y) ** 2 for model in (regressor, fitted(balance="weights"))
    )
    assert weighted[is_rare].mean() < plain[is_rare].mean()
    assert weighted[~is_rare].mean() > plain[~is_rare].mean()


def test_a_live_case_agrees_and_keeps_its_width_when_saved(regressor):
    trace = regressor.trace(X, width=1)
    row = int(np.argmax(trace.cost == 2))
    case = regressor.start(width=1)
    while (name := case.next()) is not None:
        case.observe(name, X[row, int(name[1:])])
        case = regressor.resume(case.to_json())
    expected = trace.loc[row, ["prediction", "certainty", "cost", "low", "high"]].tolist()
    assert [case.prediction, case.certainty, case.cost, *case.interval] == pytest.approx(expected, rel=1e-4)
    assert not case.unusual
    case.observe("x0", 30)
    assert case.unusual


def test_onnx_agrees(regressor, tmp_path):
    regressor.export(path := tmp_path / "model.onnx", width=1)
    manifest, session = json.loads(Path(f"{path}.json").read_text()), onnxruntime.InferenceSession(path)
    state = {
        name: np.zeros([len(X), *one["shape"][1:]], one["type"]) for name, one in manifest["inputs"].items()
    }
    state |= {name: np.full_like(state[name], limit) for name, limit in manifest["limits"].items()} | {
        "cells": X
    }
    while (going := (action := session.run(["action"], state)[0]) >= 0).any():
        state["bought"][going, action[going]] = True
        state["spent"] += going
    trace, columns = regressor.trace(X, width=1), ["prediction", "certainty", "low", "high"]
    np.testing.assert_array_equal(state["spent"], trace.cost)
    np.testing.assert_allclose(np.transpose(session.run(columns, state)), trace[columns], rtol=1e-3)


@pytest.mark.slow
def test_a_selection_survives_saving_and_pickling_with_all_columns_by_position(tmp_path):
    model = fitted(select="mi", keep=2, drop_outliers=0.01, width=1)
    model.save(tmp_path / "run")
    for copy in (load(tmp_path / "run"), pickle.loads(pickle.dumps(model))):
        assert isinstance(copy, OpportunisticRegressor)
        assert (copy.select, copy.keep) == ("mi", 2)
        assert copy.pruned_ == model.pruned_
        pd.testing.assert_frame_equal(copy.trace(X), model.trace(X), check_exact=True)
    assert model.pruned_.features == ("x2", "x3", "x4")
    assert model.trace(X, costs=[2] * 5, width=None).cost.max() == 4


def test_the_stored_sample_still_predicts():
    expected = pd.read_csv(SAMPLES / "format-1-regression.csv")
    trace = load(SAMPLES / "format-1-regression").trace(expected, budget=1)
    columns = ["prediction", "certainty", "low", "high"]
    np.testing.assert_allclose(trace[columns], expected[columns], rtol=1e-4)


@pytest.mark.parametrize("limit", [{"confidence": 0.9}, {"min_recall": {1: 0.9}}, {"error_costs": np.eye(2)}])
def test_limits_for_classes_are_refused(regressor, limit):
    with pytest.raises(InputError, match="predicts a number"):
        regressor.predict(X, **limit)


def test_text_is_refused():
    with pytest.raises(InputError, match="OpportunisticClassifier"):
        OpportunisticRegressor().fit(X[:4], list("abab"))

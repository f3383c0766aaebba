"""Cells beyond those of training are marked, and a number follows its trend there."""

import numpy as np
import pandas as pd
import pytest

from ol_jax import InputWarning, OpportunisticRegressor, load
from ol_jax.data.schema import Feature, Rows, Schema, TableOptions
from ol_jax.training.finishing import fit_trend, usual_extent

CELLS = np.random.default_rng(0).uniform(0, 10, (600, 3)).astype("f")
NOISE = np.random.default_rng(1).normal(size=600)
SCHEMA = Schema(tuple(map(Feature, "abc")), (), TableOptions())


def rows_of(cells, values=None):
    return Rows(cells, np.zeros(len(cells), np.int32), np.zeros(len(cells)), values=values)


def shift(trend, cells, known=(True, True, True)):
    return float(trend.shift(np.array(cells, float), np.array(known)))


def test_a_trend_goes_on_only_at_the_end_where_the_target_was_moving():
    trend = fit_trend(SCHEMA, rows_of(CELLS, 10 * np.maximum(CELLS[:, 0], 7.5) + NOISE))
    assert shift(trend, [20, 5, 5]) == pytest.approx(100, rel=0.15)
    assert abs(shift(trend, [-10, 5, 5])) < 5
    assert shift(trend, [5, 50, 5]) == shift(trend, [20, 5, 5], [False, True, True]) == 0
    assert fit_trend(SCHEMA, rows_of(CELLS, NOISE)) is None


def test_a_copy_of_a_feature_stands_in_for_it_and_is_not_counted_twice():
    cells = np.c_[CELLS[:, :2], CELLS[:, 0] + NOISE[::-1] / 5].astype("f")
    trend = fit_trend(SCHEMA, rows_of(cells, 10 * cells[:, 0] + NOISE))
    for known in ([True, False, False], [False, False, True], [True, True, True]):
        assert shift(trend, [20, 5, 20], known) == pytest.approx(100, rel=0.1)


def test_a_lone_code_in_training_does_not_make_its_like_usual():
    cells = CELLS - np.float32([0, 5, 0])
    cells[0, 1] = -999
    extent = usual_extent(SCHEMA, rows_of(cells))
    new = np.float32([[12, -7, np.nan], [-1, -999, 700]])
    assert extent.excludes(new).tolist() == [[False] * 3, [True] * 3]


def test_tables_cases_and_loaded_models_follow_the_trend_and_mark_the_row(tmp_path):
    X = pd.DataFrame(CELLS, columns=[*"abc"])
    model = OpportunisticRegressor(method="mixture", settings={"mixtures": 1}).fit(X, 10 * X.a + NOISE)
    model.save(tmp_path / "run")
    new = pd.DataFrame({"a": [5, 15, 50, 5], "b": [5, 5, 5, 700], "c": 5})
    with pytest.warns(InputWarning, match="'a' is 50.0, far outside"):
        trace = load(tmp_path / "run").trace(new, budget=1)
    assert trace.prediction.tolist() == pytest.approx([50, 150, 500, 50], abs=15)
    assert (np.diff((trace.high - trace.low)[:3]) > 0).all()
    assert trace.unusual.tolist() == [False, False, True, False]  # The last row did not buy b.
    sources = {name: lambda ids, name=name: new[name][ids].tolist() for name in new}
    with pytest.warns(InputWarning, match="far outside"):
        live = model.acquire([*new.index], sources, budget=1)
    pd.testing.assert_frame_equal(live[[*trace]], trace, check_index_type=False, check_names=False, atol=1e-3)
    with pytest.warns(InputWarning, match="far outside"):
        case = model.start({"a": 50})
    assert (case.prediction, case.far_out) == (pytest.approx(trace.prediction[2], rel=1e-4), ["a"])

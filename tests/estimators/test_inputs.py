"""Every estimator takes tables and arguments in all their usual forms."""

import enum
import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from ol_jax import (
    AnomalyDetector,
    FeatureSelector,
    InputError,
    OpportunisticClassifier,
    OpportunisticRegressor,
    Price,
    Stream,
    load,
)
from ol_jax.data.cells import Column
from ol_jax.io.frames import as_prices, as_table, frame_of, with_columns
from tests.estimators.test_conformance import TINY

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "dose": np.where(RNG.random(120) < 0.1, np.nan, RNG.integers(-8, 8, 120) / 4),
        "meter": 1_700_000_000 + RNG.integers(0, 12, 120),
        "ward": RNG.choice([10, 20, 30], 120),
        "smokes": RNG.random(120) < 0.5,
        "city": RNG.choice(["Oslo", "Lima"], 120),
        "stay": pd.to_timedelta(RNG.integers(0, 9, 120), unit="D"),
        "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 9, 120), unit="D"),
    }
)
NUMBER = (X.meter - 1_700_000_006) + 3 * X.smokes
Y = (NUMBER > 1).to_numpy()

QUICK = {"method": "mixture", "settings": {"components": 1, "mixtures": 1}, "budget": 3}
ESTIMATORS = {
    "predict_proba": OpportunisticClassifier(categorical=["ward"], **QUICK),
    "predict": OpportunisticRegressor(categorical=["ward"], **QUICK),
    "transform": FeatureSelector("mi", keep=2, categorical=["ward"]),
    "anomaly_score": AnomalyDetector("knn", categorical=["ward"]),
}
CLASSIFIER = ESTIMATORS["predict_proba"]
DTYPES = {
    "dose": ["float64", "float32", "Float64", "double[pyarrow]", object],
    "meter": ["int64", "uint32", "float64", "Int64", str, object],
    "ward": ["int8", "float64", "category", str],
    "smokes": [bool, "boolean", object],
    "city": [str, object, "category", "string[pyarrow]"],
    "stay": ["timedelta64[s]", "timedelta64[ns]", object],
    "seen": ["datetime64[s]", "datetime64[ns]", str, object],
}
CONTAINERS = {
    "pandas": lambda frame: frame.set_axis(frame.index[::-1]),
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
    "rows": lambda frame: frame.to_dict("records"),
    "columns": lambda frame: frame.to_dict("list"),
    "structured": lambda frame: frame.to_records(index=False),
}


def fit(verb, table, **more):
    return clone(ESTIMATORS[verb]).fit(table, NUMBER if verb == "predict" else Y, **more)


def answer(estimator, verb, table):
    found = getattr(estimator, verb)(table)
    if verb != "transform":
        return found.tolist()
    assert type(found) is type(table)
    return sorted(as_table(frame_of(found)).columns)


@pytest.fixture(scope="module")
def fits():
    return {verb: (own := fit(verb, X), answer(own, verb, X)) for verb in ESTIMATORS}


@pytest.mark.parametrize("container", CONTAINERS)
@settings(max_examples=4)
@given(
    dtypes=st.fixed_dictionaries({name: st.sampled_from(own) for name, own in DTYPES.items()}),
    order=st.permutations(list(X)),
    digits=st.booleans(),
)
def test_the_same_table_gives_the_same_answers(fits, container, dtypes, order, digits):
    pack, typed = CONTAINERS[container], X.astype(dtypes)
    new = typed.assign(smokes=X.smokes * 1.0) if digits else typed
    for verb, (estimator, expected) in fits.items():
        assert answer(estimator, verb, pack(new[order].assign(extra="x"))) == expected
        assert answer(fit(verb, pack(typed)), verb, X) == expected


def test_the_answers_rest_on_the_large_numbers(fits):
    assert fits["predict_proba"][0].score(X, Y) > 0.85
    assert fits["transform"][1] == ["meter", "smokes"]


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_stream_takes_every_container(fits, container):
    def answers(table):
        return Stream(fits["predict_proba"][0], frozen=True).predict(table).certainty.tolist()

    assert answers(CONTAINERS[container](X[:5][list(X)[::-1]])) == answers(X[:5])


def test_whole_numbers_as_labels_are_found_by_label(fits, tmp_path):
    numbered, expected = (
        X.set_axis([10 * (place + 1) for place in range(7)], axis=1),
        fits["predict_proba"][1],
    )
    model = clone(CLASSIFIER).set_params(categorical=[30], costs=dict.fromkeys(numbered, 1)).fit(numbered, Y)
    model.save(tmp_path / "run")
    for own in (model, load(tmp_path / "run")):
        for table in (numbered.iloc[:, ::-1], numbered.to_numpy(), X.set_axis(range(7), axis=1)):
            assert own.predict_proba(table).tolist() == expected
    with pytest.raises(InputError, match="no column '20'"):
        model.predict(numbered.rename(columns={20: 25}))


def test_a_masked_cell_is_a_gap():
    cells = RNG.normal(size=(60, 2))
    detector = AnomalyDetector("knn").fit(cells)
    masked = np.ma.masked_less(cells, -1)
    assert detector.anomaly_score(masked).tolist() == detector.anomaly_score(masked.filled(np.nan)).tolist()


@pytest.mark.parametrize(
    "categorical",
    ["ward", [2], [-5], np.array([2]), X.columns[2:3], X.columns == "ward", [name == "ward" for name in X]],
)
def test_categorical_takes_names_positions_or_a_mask(fits, categorical):
    detector = AnomalyDetector("knn", categorical=categorical).fit(X)
    assert detector.anomaly_score(X).tolist() == fits["anomaly_score"][1]


def test_a_price_list_may_be_a_data_frame():
    prices = [Price("a", 1.5, "ab", delayed=True), Price("b", 1.5, "ab", delayed=True), Price("c", 4)]
    frame = pd.DataFrame(
        {
            "feature": [*"abc"],
            "cost": [1.5, None, 4],
            "bundle": ["ab", "ab", None],
            "delayed": [True, True, False],
        }
    )
    for costs in (frame, frame.set_index("feature"), pl.from_pandas(frame), frame.to_dict("records")):
        assert as_prices(costs, [*"abc"]).entries == tuple(prices)


class Answer(enum.Enum):
    NO, YES = "no", "yes"


@pytest.mark.parametrize(
    "y",
    [
        pd.cut(NUMBER, [-99, 1, 99]),
        pd.Series(Y * 2**60 + 1, dtype=object),
        pd.Series(Y * 1, dtype="Int64").mask(X.index == 0),
        pl.Series([None, *np.where(Y, "yes", "no")[1:]]),
        pa.chunked_array([Y * 7.0]),
        np.datetime64("2024-01-01") + Y * 1,
        np.where(Y, Answer.YES, Answer.NO),
    ],
)
def test_any_label_serves_in_score_as_in_fit(fits, y, tmp_path):
    model = clone(CLASSIFIER).fit(X, y)
    model.save(tmp_path / "run")
    assert model.score(X, y) == load(tmp_path / "run").score(X, y) > 0.85
    assert model.score(X, model.predict(X)) == 1


def test_true_is_one_among_labels(fits):
    model = fits["predict_proba"][0]
    assert model.score(X, Y * 1) == model.score(X, Y * 1.0) == model.score(X, Y) > model.score(X, Y * 2)


@pytest.mark.parametrize("y", [1_700_000_000 + NUMBER, pd.to_timedelta(NUMBER, unit="h")])
def test_a_target_may_be_large_or_a_duration(fits, y, tmp_path):
    clone(ESTIMATORS["predict"]).fit(X, y).save(tmp_path / "run")
    assert load(tmp_path / "run").score(X, y) == pytest.approx(fits["predict"][0].score(X, NUMBER), abs=0.01)


@pytest.mark.slow
def test_the_largest_seed():
    for estimator in (*ESTIMATORS.values(), OpportunisticClassifier(settings=TINY), AnomalyDetector()):
        clone(estimator).set_params(random_state=2**32 - 1).fit(X, Y)
        with pytest.raises(InputError, match="random_state is 4294967296"):
            clone(estimator).set_params(random_state=2**32).fit(X, Y)


def test_weights_move_the_risk_and_no_row_is_on_both_sides():
    model = fit("predict_proba", X, sample_weight=np.where(Y, 0.1, 0.9) * (X.index >= 10))
    odds = 0.1 * Y[10:].sum() / (0.9 * (~Y[10:]).sum())
    assert model.predict_proba(X[:1], budget=0)[0, 1] == pytest.approx(odds / (1 + odds), abs=0.04)
    rows = model._served.rows()
    assert not {*rows.train.ids} & {*rows.validation.ids}
    assert rows.train.ids.astype(int).min() > 10


@pytest.mark.parametrize("verb", ESTIMATORS)
def test_a_fit_that_fails_changes_nothing(fits, verb):
    estimator, expected = fits[verb]
    with pytest.raises(InputError):
        estimator.fit(X[["ward", "dose"]].assign(dose=np.inf), Y)
    assert answer(estimator, verb, X) == expected


@pytest.mark.parametrize("method", ["iforest", "knn", "dbscan", "gmm", "pca", "nmf", "autoencoder"])
def test_a_detector_notices_a_column_that_never_varied(method):
    detector = AnomalyDetector(method).fit(X.assign(faults=0.0))
    usual = X.iloc[[detector.anomaly_score(X.assign(faults=0.0)).argmin()] * 2]
    assert detector.predict(usual.assign(faults=[0, 0.001])).tolist() == [1, -1]


def test_messages_name_arguments_and_not_flags(fits, tmp_path):
    model, messages = fits["predict_proba"][0], []
    (tmp_path / "file").touch()
    with warnings.catch_warnings(record=True, action="always") as said:
        fit("anomaly_score", X.assign(row_id=X.index, empty=np.nan, date=20240101))
    for attempt in (
        lambda: model.predict(X.assign(dose="--drop")),
        lambda: model.predict(X.drop(columns="city")),
        lambda: model.predict(X, costs={"dose": 1}),
        lambda: model.predict(X, mean_cost=1, min_recall={1: 0.9}),
        lambda: model.save(tmp_path / "file"),
        lambda: clone(model).set_params(keep=2).fit(X, Y),
    ):
        with pytest.raises(InputError) as error:
            attempt()
        messages.append(str(error.value))
    assert len(said) == 3
    assert re.findall("--[a-z]+", " ".join([*messages, *(str(each.message) for each in said)])) == ["--drop"]
    assert "min_recall= and mean_cost=" in messages[3]


def test_a_detector_notices_the_least_change_in_a_large_constant():
    table = pd.DataFrame({"a": np.random.default_rng(0).normal(size=100), "build": 10**12})
    new = pd.DataFrame({"a": 0.0, "build": [10**12, 10**12 + 1]})
    assert AnomalyDetector().fit(table).predict(new).tolist() == [1, -1]


@pytest.mark.parametrize(("first", "dtype"), [(-(2**62), np.int64), (2**63 + 5, np.uint64)])
def test_whole_numbers_stay_apart_to_the_end_of_their_range(first, dtype):
    table = pd.DataFrame({"count": np.array([first + at for at in range(50)], dtype)})
    column = Column(as_table(table), "count")
    assert np.diff(column.numbers(origin=column.origin())).tolist() == [1] * 49


def test_columns_are_selected_from_named_tuples():
    rows = [*pd.DataFrame({"a": [1, 2], "b": [3, 4]}).itertuples(index=False)]
    assert with_columns(rows, [1], ["b"]) == [{"b": 3}, {"b": 4}]

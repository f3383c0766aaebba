"""Neither the split nor a column that numbers the rows may inflate a score."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ol_jax import AnomalyDetector, FeatureSelector
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import TableOptions
from ol_jax.datasets.loading import load_dataset, load_rows
from ol_jax.errors import InputError, InputWarning
from ol_jax.estimators.inputs import dataset_of
from ol_jax.io.frames import as_table

pytestmark = pytest.mark.filterwarnings("ignore::ol_jax.errors.InputWarning")

ROWS = 400
RNG = np.random.default_rng(0)
PLACES = np.arange(ROWS)
BASE = pd.DataFrame({"place": PLACES + 0.5, "y": RNG.choice(["ill", "well"], ROWS)})
DAYS = pd.date_range("2021-01-01", periods=ROWS)
OPTIONS = TableOptions(target="y")


@pytest.fixture(params=["whole", "in chunks"])
def load(request, write, monkeypatch):
    if request.param == "in chunks":
        monkeypatch.setattr("ol_jax.data.chunks.HELD_ROWS", 100)
        monkeypatch.setattr("ol_jax.data.chunks.CHUNK_TEXT", 2000)

    def load(frame, costs=None, index=False, **flags):
        return load_dataset(str(write(frame.to_csv(index=index))), replace(OPTIONS, **flags), costs=costs)

    return load


def places(dataset):
    column = dataset.schema.names.index("place")
    return [part.cells[:, column].astype(int) for part in (dataset.train, dataset.validation, dataset.test)]


def follow_each_other(values, dataset):
    train, validation, test = (np.asarray(values)[own] for own in places(dataset))
    return train.max() < validation.min() and validation.max() < test.min()


def are_apart(values, dataset):
    parts = [{*np.asarray(values)[own]} for own in places(dataset)]
    return sum(map(len, parts)) == len(set.union(*parts))


@pytest.mark.parametrize(("name", "flags"), [("who", {"id": "who"}), ("patientID", {})])
def test_the_rows_of_one_id_stay_on_one_side(load, name, flags):
    people = RNG.permutation(PLACES // 5)
    dataset = load(BASE.assign(**{name: people}), **flags)
    assert are_apart(people, dataset)
    assert sum(map(len, places(dataset))) == ROWS
    assert dataset.split == f"The rows are split at random, and rows that share {name!r} stay on one side."
    assert not are_apart(people, load(BASE.assign(**{name: people}), split="random", **flags))


def test_an_id_and_split_by_both_hold(load):
    people, wards = PLACES // 4, (PLACES + 1) // 2 - (PLACES % 8 == 7)
    dataset = load(BASE.assign(who=people, ward=wards), id="who", split_by="ward")
    assert are_apart(people, dataset)
    assert are_apart(wards, dataset)


@pytest.mark.parametrize(
    ("written", "moments"),
    [
        (DAYS, PLACES),
        (DAYS[::-1], -PLACES),
        (DAYS[PLACES // 7].strftime("%d/%m/%y"), PLACES // 7),
        (DAYS.strftime("%Y%m%d"), PLACES),
        (45_000 + 2 * PLACES, PLACES),
        (DAYS[PLACES % 200], PLACES % 200),
    ],
    ids=["rising", "falling", "short years", "digits", "serial", "two series"],
)
def test_a_table_in_the_order_of_its_dates_is_split_by_time(load, written, moments):
    dataset = load(BASE.assign(seen=written))
    assert follow_each_other(moments, dataset)
    assert [*map(len, places(dataset))] == pytest.approx([280, 60, 60], abs=7)
    assert dataset.split == "The rows are split by time: the latest by 'seen' are held out."


def test_a_held_out_period_is_widened_until_it_has_two_classes(load):
    dataset = load(BASE.assign(seen=DAYS, y=BASE.y.where(PLACES < 330, "well")))
    assert follow_each_other(PLACES, dataset)
    assert (len(dataset.test), {*dataset.test.labels}) == (80, {0, 1})


def test_the_flag_overrides_what_the_dates_say(load):
    order = RNG.permutation(ROWS)
    assert not follow_each_other(PLACES, load(BASE.assign(seen=DAYS), split="random"))
    assert not follow_each_other(order, load(BASE.assign(seen=DAYS[order])))
    assert follow_each_other(order, load(BASE.assign(seen=DAYS[order]), split="time"))
    assert follow_each_other(order, load(BASE.assign(age=order / 2), split="time=age"))
    assert follow_each_other(PLACES, load(BASE, split="time"))
    with pytest.raises(InputError, match="--split 'later' is not known"):
        load(BASE, split="later")


@pytest.mark.parametrize("people", [PLACES // 5, PLACES % 40], ids=["short stays", "a panel"])
def test_neither_ids_nor_time_leak_where_there_are_both(load, people):
    dataset = load(BASE.assign(who=people, seen=DAYS), id="who")
    assert are_apart(people, dataset)
    assert follow_each_other(PLACES, dataset)
    assert min(map(len, places(dataset))) >= 15


@pytest.mark.parametrize("frame", [BASE.assign(seen=DAYS), BASE.set_index(DAYS)], ids=["column", "index"])
def test_fit_validates_on_the_latest_rows(frame):
    table = as_table(frame.drop(columns="y"))
    dataset, _ = dataset_of(table, frame.y, OPTIONS, PriceList.flat([*table.columns]), 0)
    assert dataset.validation.cells[:, 0].astype(int).tolist() == [*range(340, ROWS)]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", RNG.permutation(9000)[:ROWS]),
        ("index", RNG.permutation(9000)[:ROWS]),
        ("n", RNG.permutation(ROWS) + 1),
        ("account_no", RNG.permutation(10**6)[:ROWS]),
        ("name", [f"Kim {place}" for place in PLACES]),
    ],
)
def test_an_identifier_is_no_feature_unless_the_user_says_so(load, write, name, values):
    frame = BASE.assign(**{name: values})
    with pytest.warns(InputWarning, match=f"left out as a row number or an identifier: '{name}'"):
        schema = load(frame).schema
    assert schema.names == ("place",)
    for later in (frame, BASE):
        assert load_rows(str(write(later.to_csv(index=False))), schema, labelled=False).cells.shape == (
            ROWS,
            1,
        )
    assert load(frame, as_feature=(name,)).schema.names == ("place", name)
    assert load(frame, costs=write(f"feature,cost\nplace,1\n{name},2\n", "costs")).prices.total == 3


def test_measurements_stay_even_if_sorted_or_all_different(load):
    frame = BASE.assign(
        income=np.sort(RNG.permutation(10**5)[:ROWS]),
        uv_index=PLACES / 7,
        year=PLACES + 1600,
        ward_id=PLACES % 5,
        weight=[f"{place / 4} kg" for place in PLACES],
    )
    assert load(frame).schema.names == tuple(frame.columns.drop("y"))


def test_the_estimators_leave_identifiers_out():
    X, y = pd.DataFrame({"index": PLACES, "dose": RNG.normal(size=ROWS)}), PLACES >= 200
    for costs in (None, {"dose": 2}, [1, 2], [2]):
        assert FeatureSelector("mi", keep=1, costs=costs).fit(X, y).get_support().tolist() == [False, True]
    for said in ({"costs": {"index": 1, "dose": 1}}, {"as_feature": "index"}):
        assert FeatureSelector("mi", keep=1, **said).fit(X, y).get_support().tolist() == [True, False]
    detector = AnomalyDetector("knn").fit(X)
    assert (
        detector.anomaly_score(X.assign(index=10**6)).tolist() == detector.anomaly_score(X[["dose"]]).tolist()
    )

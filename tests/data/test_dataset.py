"""From a file and flags to a schema and three parts."""

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

from ol_jax.data.features import MAX_CATEGORIES
from ol_jax.data.schema import NO_LABEL, UNSEEN, Feature, Schema, TableOptions
from ol_jax.datasets.loading import load_dataset
from ol_jax.errors import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("error::ol_jax.errors.InputWarning")

ROWS = 200


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "dose": random.normal(size=ROWS).round(3),
            "ward": np.resize(["north", "south", "None"], ROWS),
            "outcome": np.resize(["ill", "well", "well", "well", "well"], ROWS),
        }
    )


@pytest.fixture
def load(write):
    def load(frame, target="outcome", files=None, **flags):
        path = write(frame.to_csv(index=False))
        return load_dataset(str(path), TableOptions(target=target, **flags), **(files or {}))

    return load


def positions(rows):
    return rows.ids.astype(int) - 1


def test_a_table_becomes_a_schema_flat_prices_and_three_parts(frame, load):
    dataset = load(frame, target="Outcome")
    assert dataset.schema == Schema(
        (Feature("dose"), Feature("ward", ("None", "north", "south"))),
        ("ill", "well"),
        TableOptions(target="outcome"),
    )
    assert dataset.prices.total == 2
    for rows, sizes in [(dataset.train, [28, 112]), (dataset.validation, [6, 24]), (dataset.test, [6, 24])]:
        assert np.bincount(rows.labels).tolist() == sizes
        assert (rows.cells.dtype, rows.labels.dtype, rows.ids.dtype.kind) == (np.float32, np.int32, "U")
        np.testing.assert_array_equal(rows.cells[:, 0], frame.dose.to_numpy(np.float32)[positions(rows)])


def test_a_schema_survives_json(frame, load):
    schema, adapter = load(frame, missing=("ward=None",)).schema, TypeAdapter(Schema)
    assert adapter.validate_json(adapter.dump_json(schema)) == schema


@pytest.mark.parametrize(("given", "other"), [("test", "validation"), ("validation", "test")])
def test_a_part_with_its_own_file_leaves_85_to_15(frame, load, write, given, other):
    own = write(frame.head(7).iloc[:, ::-1].to_csv(index=False), "own.csv")
    dataset = load(frame, files={given: own})
    assert [len(getattr(dataset, part)) for part in ("train", other, given)] == [170, 30, 7]


def test_held_out_rows_do_not_change_the_schema(frame, load):
    before = load(frame)
    frame.loc[positions(before.test), "ward"] = "east"
    after = load(frame)
    assert after.schema == before.schema
    np.testing.assert_array_equal(after.train.cells, before.train.cells)
    assert (after.test.cells[:, 1] == UNSEEN).all()


def test_unlabelled_rows_go_to_training(frame, load):
    frame.loc[:19, "outcome"] = None
    with pytest.warns(InputWarning, match="no label.*20, the first on line 2"):
        assert (load(frame).train.labels == NO_LABEL).sum() == 20


def test_split_by_keeps_a_patient_together_and_is_no_feature(frame, load):
    dataset = load(frame.assign(patient=np.arange(ROWS) // 4), split_by="patient")
    patients = [set(positions(rows) // 4) for rows in (dataset.train, dataset.validation, dataset.test)]
    assert sum(map(len, patients)) == ROWS // 4
    assert dataset.schema.names == ("dose", "ward")


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        (["1", "1.0", "2", "10"], ("1", "2", "10")),
        (["01", "1", "1.50", "1.50"], ("01", "1", "1.50")),
        (["None", "mild"], ("None", "mild")),
    ],
)
def test_labels_stay_as_written(frame, load, values, classes):
    assert load(frame.assign(outcome=np.resize(values, ROWS))).schema.classes == classes


@pytest.mark.parametrize(
    ("values", "positive", "classes"),
    [(["a", "b"], ("a",), ("b", "a")), (["0", "1.0", "2", "0"], ("1", "2"), ("negative", "positive"))],
)
def test_positive_makes_two_classes_with_the_positive_last(frame, load, values, positive, classes):
    outcomes = np.resize(values, ROWS)
    dataset = load(frame.assign(outcome=outcomes), positive=positive)
    assert dataset.schema.classes == classes
    expected = ~np.isin(outcomes, ["b", "0"])
    np.testing.assert_array_equal(dataset.train.labels, expected[positions(dataset.train)])


def test_categorical_and_missing_flags(frame, load):
    frame["code"] = np.resize([10, 2, -9], ROWS)
    dataset = load(frame, categorical=("code",), missing=("code=-9",), drop=("ward",))
    assert dataset.schema.features[1] == Feature("code", ("2", "10"))
    expected = np.resize([1, 0, np.nan], ROWS)
    np.testing.assert_array_equal(dataset.train.cells[:, 1], expected[positions(dataset.train)])


def test_prices_may_name_columns_that_are_set_aside(frame, load, write):
    costs = write("feature,cost\nward,9\ndose,2.5\noutcome,0\n", "costs.csv")
    assert load(frame, drop=("ward",), files={"costs": costs}).prices.total == 2.5


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.arange(ROWS), "identifier"),
        ([f"p{row}" for row in range(ROWS)], "identifier"),
        (np.resize(["01/03/2024", "02/04/2024"], ROWS), "dates"),
        (np.resize(["yes", "Yes", "no"], ROWS), "'Yes', 'yes' as different categories"),
        (np.full(ROWS, np.nan), "empty in every training row"),
        (np.resize([np.nan, 1, 2, 3, 4], ROWS), "gaps alone predict the label"),
    ],
)
def test_a_doubtful_column_is_warned_of(frame, load, values, message):
    with pytest.warns(InputWarning) as caught:
        dataset = load(frame.assign(extra=values))
    assert message in str(caught[0].message)
    assert len(dataset.schema.features[-1].categories or ()) <= MAX_CATEGORIES


def test_gaps_at_random_are_not_warned_of(frame, load):
    load(frame.assign(extra=np.resize([np.nan, 1.5], ROWS)))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"target": None}, "--target. Its columns are 'dose', 'ward', 'outcome'"),
        ({"target": "outcom"}, "Did you mean 'outcome'"),
        ({"target": "ill"}, "no column 'ill'"),
        ({"target": "dose"}, "look like measurements"),
        ({"drop": ("age",)}, "no column 'age' .named by --drop"),
        ({"drop": ("outcome",)}, "is the target"),
        ({"drop": ("dose", "ward")}, "no column left"),
        ({"missing": ("0",)}, "COL=VALUE"),
        ({"missing": ("outcome=ill",)}, "every label is 'well'"),
        ({"positive": ("dead",)}, "takes in no row"),
        ({"positive": ("ill", "well")}, "takes in every row"),
        ({"split_by": "ward"}, "too few groups in 'ward'"),
    ],
)
def test_flags_that_do_not_fit_are_refused(frame, load, flags, message):
    with pytest.raises(InputError, match=message):
        load(frame, **flags)


def test_one_word_does_not_make_a_column_of_numbers_categorical(frame, load):
    frame["dose"] = frame.dose.astype(object).where(frame.index != 41, "high")
    with pytest.raises(InputError, match="line 43, column 'dose': 'high'"):
        load(frame)


def test_an_unknown_source_gets_a_hint():
    with pytest.raises(InputError, match=r"no file or data set 'digit'\. Did you mean 'digits'"):
        load_dataset("digit")

"""How a column is written is settled in training, and a schema holds no row's own value."""

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter
from scipy import sparse

from ol_jax import FeatureSelector
from ol_jax.data.features import read_values
from ol_jax.data.schema import UNSEEN, Schema, TableOptions
from ol_jax.datasets.loading import load_dataset, load_rows
from ol_jax.errors import InputError, InputWarning
from ol_jax.io.formats import read_table
from tests.io.saving import saved, xlsx

pytestmark = pytest.mark.filterwarnings("error::ol_jax.errors.InputWarning")

ROWS = 60
LABELS = np.resize(["ill"] * 7 + ["well"] * 6, ROWS)


@pytest.fixture
def train(write):
    """The schema of a column `a`, as it comes back from a run's files."""

    def train(cells, sep="\t", **flags):
        frame = pd.DataFrame({"a": np.resize(cells, ROWS), "b": np.arange(ROWS) % 3, "y": LABELS})
        path = write(frame.to_csv(index=False, sep=sep))
        schema, adapter = (
            load_dataset(str(path), TableOptions(target="y", **flags)).schema,
            TypeAdapter(Schema),
        )
        return adapter.validate_json(adapter.dump_json(schema))

    return train


@pytest.fixture
def read(write):
    def read(content, schema, **flags):
        return load_rows(str(write(content)), schema, labelled=False, options=TableOptions(**flags)).cells

    return read


@pytest.mark.parametrize(
    ("training", "new", "value"),
    [
        (["1.250,5", "2,75"], "1,525", 1.525),
        (["1.250,5", "2,75"], "1.525", 1525),
        (["1.250,5", "2,75"], 1.525, 1.525),
        (["1.250,5", "2,75"], "2.5", 2.5),
        (["1,250.5", "2.75"], "1,525", 1525),
        (["1.125", "1.875"], "1.525", 1.525),
        (["10.5%", "7 %"], "150%", 1.5),
        (["10,5%", "7 %"], 0.25, 0.25),
        (["5.4 mmol/L", "7 mmol/L", "6.1 mmol/L", "8"], "4.45mmol/l", 4.45),
        (["1 year", "2 years"], 7, 7),
    ],
)
def test_later_values_are_read_as_in_training(train, read, training, new, value):
    schema = train(training)
    in_sheet = read(xlsx([["a", "b"], [new, 1], ["NA", 1]]), schema)[0, 0]
    live = read_values(schema, 0, [new, "NA"], "X")[0]
    assert [in_sheet, live] == pytest.approx([value] * 2)
    assert read_values(schema, 0, [schema.features[0].spelled(live)], "X") == pytest.approx(value)
    for other in ("1,5", "1.5") if isinstance(new, str) else ():
        assert read(f"a\tb\tnote\n{new}\t1\t{other}\n", schema)[0, 0] == pytest.approx(value)


@pytest.mark.parametrize(
    ("training", "new", "cause"),
    [
        (["2,75"], "1.525", "decimal point or a decimal comma"),
        (["2.75"], "1,525", "decimal point or a decimal comma"),
        (["1.250,5"], "1.525\t1\n2.5", "decimal point or a decimal comma"),
        (["5 kg", "7 kg"], "300 g", "not in this column's unit, 'kg'"),
        (["10%", "7%"], "12", "no percent sign"),
        (["10", "7"], "12%", "not a plain number"),
    ],
)
def test_a_later_value_that_is_in_doubt_is_refused(train, read, training, new, cause):
    with pytest.raises(InputError, match=f"line 2, column 'a'.*{cause}"):
        read(f"a\tb\n{new}\t1\n", train(training))


def test_the_flag_outranks_the_mark_of_training(train, read):
    assert read("a\tb\n1.525\t1\n", train(["1.250,5"]), decimal=".")[0, 0] == pytest.approx(1.525)


def test_mixed_units_are_refused(train):
    with pytest.raises(InputError, match="'1 g' is not in this column's unit"):
        train([f"{place} {'kg' if place % 3 != 1 else 'g'}" for place in range(ROWS)])


def test_lists_of_choices_are_categories_and_halves_are_numbers(train):
    assert train(["1,2", "3", "2,3", "1"], sep=",").features[0].categories == ("1", "1,2", "2,3", "3")
    assert train(["1,5", "3", "2,5", "4"], sep=",").features[0].categories is None


def test_declared_categories_outrank_the_words_for_a_gap(train):
    cells = ["NA", "None", "1", "2", "?", ""]
    assert train(cells, categorical=("a",)).features[0].categories == ("1", "2", "NA", "None")
    assert train(cells, categorical=("a",), missing=("a=NA",)).features[0].categories == ("1", "2", "None")


def test_missing_takes_a_list_of_codes(train):
    assert train([-999, -888, 4, 5, 6], missing=("a=-999,-888",)).options.missing == ("a=-999", "a=-888")
    assert train(["-9,9", "4,5", "3"], missing=("a=-9,9",)).options.missing == ("a=-9,9",)
    with pytest.warns(InputWarning, match="'-99' matches no cell of 'a', which holds '-999', '4'"):
        train([-999, 4], missing=("a=-99",))


@pytest.mark.parametrize(
    "content",
    ["a,b\n1,1\n,\n\n2,2\n,\n", xlsx([["a", "b"], [1, 1], [], [2, 2], ["", ""]])],
    ids=["csv", "xlsx"],
)
def test_a_new_row_of_gaps_is_a_row(train, read, content):
    with pytest.warns(InputWarning, match="3 is empty"):
        np.testing.assert_array_equal(read(content, train([1, 2]))[:, 0], [1, np.nan, 2, np.nan])


def test_a_first_row_of_known_categories_is_a_sample(train, read):
    assert read("a,b\nin,\n1,1\n2,1\n", train(["in", "1", "2"], categorical=("a",)))[:, 0].tolist() == [
        2,
        0,
        1,
    ]


def test_further_header_rows_are_no_samples(write):
    body, options = "Agree,Yes\nDisagree,No\n" * 15, TableOptions(target="Q2")
    questions, ids = (
        "Q1,Q2\nWe were kind.,Will you return?\n",
        '"{""ImportId"":""1""}","{""ImportId"":""2""}"\n',
    )
    with pytest.warns(InputWarning, match="belong to the header"):
        assert len(read_table(write(questions + ids + body), options)) == 30
    with pytest.raises(InputError, match=r"line 2: .* --header-rows 2"):
        read_table(write(questions + body), options)
    for count in (1, 2):
        assert len(read_table(write(questions + body), TableOptions(header_rows=count))) == 32 - count
    with pytest.raises(InputError, match=r"line 2: 'refused', 'pending' could be"):
        read_table(write("a,b\nrefused,pending\n1,2\n3,4\n"), TableOptions())


def test_a_long_cell_is_read(write):
    note = "some, words " * 20_000
    assert (
        read_table(write(f'a,y\n"{note}",1\nb,0\n'), TableOptions()).columns["a"][0].as_py() == note.strip()
    )


@pytest.mark.parametrize("version", [114, 118])
def test_stata_files_keep_their_labels_and_dates(write, version):
    frame = pd.DataFrame(
        {"sex": pd.Categorical(["f", "m"]), "age": [40, 99], "seen": pd.to_datetime(["2024-02-01", None])}
    )
    content = saved(frame.to_stata, write_index=False, version=version, value_labels={"age": {99: "refused"}})
    table = read_table(write(content), TableOptions())
    assert [cells.to_pylist() for cells in table.columns.values()] == [
        ["f", "m"],
        [40, 99],
        ["2024-02-01", ""],
    ]
    assert table.categorical == ("sex",)


def test_sparse_matrices_are_read(write):
    dense = np.column_stack([np.arange(ROWS) % 2, LABELS == "ill"])
    kept = FeatureSelector("mi", keep=1).fit_transform(sparse.coo_array(dense), LABELS)
    np.testing.assert_array_equal(kept.toarray(), dense[:, 1:])
    table = read_table(write(saved(sparse.save_npz, sparse.csr_array(dense))), TableOptions())
    assert table.columns["x1"].to_pylist() == dense[:, 1].tolist()


def test_a_rare_category_is_not_stored(train, read):
    schema = train(["Kim's own note"] * 2 + ["north", "south"] * 29)
    assert schema.features[0].categories == ("north", "south")
    with pytest.warns(InputWarning, match="one unseen category"):
        assert read("a,b\nKim's own note,1\n", schema)[0, 0] == UNSEEN


def test_a_value_of_one_id_is_not_stored_however_many_rows_that_has(write):
    people = np.arange(200) // 5
    frame = pd.DataFrame({"who": people, "a": np.where(people < 8, people, 99), "y": people % 2})
    options = TableOptions(target="y", id="who", categorical=("a",))
    assert load_dataset(str(write(frame.to_csv(index=False))), options).schema.features[0].categories == (
        "99",
    )


@pytest.mark.parametrize("cells", [[10**12], 1_700_000_000 + np.arange(40) * 5])
def test_an_origin_is_no_value_of_a_row(train, cells):
    origin = train(cells).features[0].origin
    assert origin not in cells
    assert abs(origin - cells[0]) <= 200

"""What is particular to one format."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from ol_jax.data.cells import Column
from ol_jax.data.schema import TableOptions
from ol_jax.errors import InputError, InputWarning
from ol_jax.io.costs import read_prices
from ol_jax.io.formats import open_table, read_table
from tests.io.saving import rewritten, saved, xlsx, xpt

pytestmark = pytest.mark.filterwarnings("error::ol_jax.errors.InputWarning")

SHEET = [["a", "y"], [1, 0], [2, 1]]
FORMULA = xlsx([["a", "y"], ["=1+1", 0]])
COMPUTED = {' fullCalcOnLoad="1"': ""}
XPT = xpt(pd.DataFrame({"a": [1.0], "y": [0]}))
MATRIX = np.ones((3, 2))

REFUSED = {
    "formula": (FORMULA, "sheet 'Data', row 2, column A: this formula has no result"),
    "formula with a stand-in": (rewritten(FORMULA, {"<v />": "<v>0</v>"}), "formula has no result"),
    "merged": (xlsx(SHEET, lambda sheet: sheet.merge_cells("B2:B3")), "row 2: the cells B2:B3 are merged"),
    "two sheets": (xlsx(SHEET, Old=SHEET), "any of the sheets 'Old', 'Data'"),
    "empty workbook": (xlsx([]), "is empty"),
    "totals": (xlsx([*SHEET, ["Total", None]]), "row 4: .*totals"),
    "note": (xlsx([*SHEET, [], ["Source: us"]]), "row 5: .*a note"),
    "other zip": (saved(pd.DataFrame().to_csv, compression="zip"), "Unpack it"),
    "pickle": (saved(np.savez, X=MATRIX.astype(object)), "Python objects"),
    "two matrices": (saved(np.savez, X_train=MATRIX, X_test=MATRIX), r"'X_train \(3, 2\)'.*one table"),
    "five dimensions": (saved(np.savez, X=np.ones((3, 2, 2, 2, 2))), "one table"),
    "uneven arrays": (saved(np.savez, a=[1, 2], y=[1]), "one table"),
    "too few labels": (saved(np.savez, X=MATRIX, y=[1]), "1 labels for 3 rows"),
    "too few names": (saved(np.savez, X=MATRIX, columns=["a"]), "2 columns, but the file gives 1"),
    "huge index": ("1 1000000000:1\n", "1,000,000,000 columns, and the limit"),
    "index past 64 bits": (f"1 1:1\n1 {10**30}:1\n", "line 2"),
    "many sparse cells": ("1 50000:1\n" * 30_000, "1,500,000,000 cells"),
    "falling indices": ("# x\n1 1:1\n\n0 2:1 1:1\n1 1:1\n", "line 4: .*rising indices"),
    "no label": ("1:0.5 2:1\n", "line 1: .*number for the label"),
    "several labels": ("1,2 1:0.5\n", "line 1: .*number for the label"),
    "some qids": ("1 qid:1 1:1\n0 1:2\n", "line 2: there is no qid"),
    "xpt cut": (XPT[:-3], "ends early"),
    "xpt with no rows": (XPT[:-80], "no rows"),
    "xpt with two sets": (XPT + XPT[240:], "several data sets"),
}


@pytest.fixture
def read(write):
    def read(content, features=(), needs_target=True, **flags):
        options = TableOptions(**{"target": "y"} | flags)
        table = open_table(write(content), options, features, needs_target)
        return {name: cells.to_pylist() for name, cells in table.columns.items()}

    return read


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals(read, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("changes", "text"),
    [({"<v />": "<v>2</v>"}, "2"), ({"<v />": "<v>0</v>"}, "0"), ({'r="A2"': 'r="A2" t="str"'}, "")],
)
def test_a_formula_gives_its_result(read, changes, text):
    assert read(rewritten(FORMULA, changes | COMPUTED))["a"] == [text]


def test_a_sheet_is_read_beyond_its_declared_range(read):
    assert read(rewritten(xlsx(SHEET), {'ref="A1:B3"': 'ref="A1"'}))["y"] == ["0", "1"]


def test_cells_of_a_sheet(read):
    cells = [datetime(2024, 2, 1), datetime(2024, 2, 1, 9, 30), True, 0.1 * 3, "007", "#N/A"]
    text = ["2024-02-01", "2024-02-01 09:30:00", "True", "0.3", "007", "#N/A"]
    assert read(xlsx([["a", "y"], *([cell, 0] for cell in cells)]))["a"] == text


def test_numbers_beside_text_with_decimal_commas_keep_their_value(write):
    table = read_table(write(xlsx([["a", "y"], ["1,5", 0], [1.234, 1]])), TableOptions(target="y"))
    np.testing.assert_allclose(Column(table, "a").numbers(), [1.5, 1.234])


def test_an_error_cell_is_refused_unless_it_marks_a_gap(write):
    table = read_table(write(xlsx([["Title"], *SHEET, ["#DIV/0!", 1]])), TableOptions(target="y"))
    with pytest.raises(InputError, match="sheet 'Data', row 5, column 'a': '#DIV/0!'"):
        Column(table, "a").numbers()
    assert np.isnan(Column(table, "a", ["#DIV/0!"]).numbers()[-1])


def test_one_workbook_holds_a_table_and_its_prices(read, write):
    content = xlsx(SHEET, Notes=[["Ask Kim"]], Prices=[["feature", "cost"], ["a", 3]])
    with pytest.warns(InputWarning, match="Only 'Data' is read"):
        assert read(content)["a"] == ["1", "2"]
    with pytest.warns(InputWarning, match="Only 'Prices' is read"):
        assert read_prices(write(content), ["a"]).total == 3


def test_a_hidden_sheet_is_ignored(read):
    content = xlsx(SHEET, lambda sheet: setattr(sheet, "sheet_state", "hidden"), New=SHEET[:2])
    assert read(content)["a"] == ["1"]


def test_training_rows_are_not_taken_for_the_new_ones_beside_them(read):
    with pytest.raises(InputError, match="any of the sheets"):
        read(xlsx(SHEET, New=[["a"], [5]]), ["a"], needs_target=False)


def test_names_do_not_slip_over_an_empty_column_of_a_sheet(read):
    assert read(xlsx([[1, 2]]), needs_target=False, names=("a", "b", "y")) == {"a": ["1"], "b": ["2"]}
    with pytest.raises(InputError, match="2 filled columns"):
        read(xlsx([[None, 2, 0]]), needs_target=False, names=("a", "b", "y"))


def test_a_nested_column_is_refused_only_if_it_is_used(write):
    frame = pd.DataFrame({"tags": [["a"], ["b", "c"]], "y": [0, 1]})
    table = read_table(write(frame.to_parquet(row_group_size=1)), TableOptions())
    assert Column(table, "y").numbers().tolist() == [0, 1]
    with pytest.raises(InputError, match=r"'tags'.*--drop"):
        Column(table, "tags")


def test_a_named_index_is_a_column(read):
    assert read(pd.DataFrame({"y": [0, 1]}, pd.RangeIndex(7, 9, name="id")).to_parquet())["id"] == [7, 8]


def test_arrays_beside_a_matrix(read):
    content = saved(np.savez, X=MATRIX, y=[0, 1, 0], feature_names=["a", "b"], id=[4, 5, 6], classes=[0, 1])
    with pytest.warns(InputWarning, match="'classes' is left out"):
        assert list(read(content)) == ["a", "b", "y", "id"]


def test_a_matrix_wider_than_the_training_rows_is_refused(read):
    with pytest.raises(InputError, match="2 columns, more than the training rows"):
        read(saved(np.savez, X=MATRIX), ["x0"])


def test_one_long_text_in_many_rows_is_refused_before_it_is_spelled_out(read):
    frame = pd.DataFrame({"y": pd.Categorical.from_codes(np.zeros(10**5, int), ["a" * 10**6])})
    with pytest.raises(InputError, match="more than the limit"):
        read(frame.to_parquet())


def test_svmlight_with_queries_and_comments(read):
    content = "# Ranks\r\n+1 qid:7 1:.5 3:2e0 #doc = 1:9\r\n\r\n-1\tqid:8\r\n".encode("utf-16")
    assert read(content) == {"y": [1, -1], "qid": [7, 8], "x1": [0.5, 0], "x2": [0, 0], "x3": [2, 0]}


def test_new_sparse_rows_get_the_columns_of_the_training_rows(read):
    assert read("0\n0 2:5\n", ["x1", "x2", "x3"]) == {"y": [0, 0], "x1": [0, 0], "x2": [0, 5], "x3": [0, 0]}
    with pytest.warns(InputWarning, match="indices above 2 are left out"):
        assert list(read("0 2:5 9:1\n", ["x1", "x2"])) == ["y", "x1", "x2"]
    with pytest.warns(InputWarning, match="has no index 0"):
        assert read("0 1:5\n", ["x0", "x1"]) == {"y": [0], "x0": [0], "x1": [5]}


@pytest.mark.parametrize(
    ("content", "given", "message"),
    [
        ("0 0:1 1:1", {"features": ["x1", "x2"]}, "indices from 0, but the training rows count from 1"),
        ("0 1:1 2:1", {"features": ["x0", "x1"]}, "indices from 1, but the training rows count from 0"),
        ("0 1:1", {"names": ("a", "b", "y")}, "could start at 0 or at 1"),
        ("0 3:1", {"names": ("a", "b", "y")}, "one name for each index"),
    ],
)
def test_indices_that_could_be_off_by_one_are_refused(read, content, given, message):
    with pytest.raises(InputError, match=message):
        read(content, **given)


def test_times_of_day_are_not_taken_for_svmlight(read):
    assert read("1 12:30 a\n", names=("n", "time", "y"))["time"] == ["12:30"]


def test_xpt_keeps_zeros_and_rows_with_blank_text(read):
    columns = {"a": [0, -1.5, 0], "y": ["", "é", ""]}
    assert read(xpt(pd.DataFrame(columns))) == columns


@pytest.mark.parametrize(
    ("name", "rows"), [("BMX_H", 9813), ("BPX_H", 9813), ("DEMO_H", 10175), ("GLU_H", 3329)]
)
def test_real_xpt_files_agree_with_the_joined_survey(read, data_dir, name, rows):
    table = pd.DataFrame(read((data_dir / f"nhanes/raw_sample_2013_2014/{name}.XPT.gz").read_bytes()))
    survey = pd.read_csv(data_dir / "nhanes/nhanes_1999_2016_raw.csv.gz", usecols=lambda name: name in table)
    assert len(table) == rows
    joined = survey.set_index("SEQN", drop=False).loc[table.SEQN]
    np.testing.assert_allclose(table[joined.columns].to_numpy(float), joined.to_numpy(float))


@pytest.mark.parametrize(
    ("file", "shape"),
    [
        ("ltr_mq2008/Fold1.test.txt.gz", (2874, 48)),
        ("ltr_lightgbm/rank.test.gz", (768, 301)),
        ("anomaly/annthyroid.npz", (7200, 7)),
    ],
)
def test_real_matrices(read, data_dir, file, shape):
    assert pd.DataFrame(read((data_dir / file).read_bytes())).shape == shape

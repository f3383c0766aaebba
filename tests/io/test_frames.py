"""Typed columns read as the CSV file of the same data does."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from ol_jax.data import roles
from ol_jax.data.cells import Column
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.errors import InputError


def column(cells, missing=()):
    return Column(Table.from_frame("X", pd.DataFrame({"a": cells})), "a", missing)


@pytest.mark.parametrize(
    "cells",
    [
        np.array([1.5, np.nan, 2], np.float16),
        np.array([1.5, np.nan, 2], np.float32),
        np.array([1.5, np.nan, 2], np.longdouble),
        pd.array([1.5, pd.NA, 2], "Float64"),
        pd.array([1.5, None, 2], "double[pyarrow]"),
        pd.arrays.SparseArray([1.5, np.nan, 2]),
        pd.Series([1.5, pd.NA, 2], dtype=object),
        pd.Series([np.float32(1.5), None, np.int8(2)], dtype=object),
        [1.5, "?", " 2 "],
        ["1,5", None, 2.0],
        ["$1.50", np.nan, "$2"],
        [Decimal("1.50"), None, Decimal(2)],
    ],
)
def test_numbers(cells):
    assert column(cells).is_numeric()
    np.testing.assert_array_equal(column(cells).numbers(), [1.5, np.nan, 2])


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        ([" ill ", None, "e\u0301"], ["ill", "", "\u00e9"]),
        (pd.Categorical(["a", None, "b"]), ["a", "", "b"]),
        (pd.Categorical(["a", None, 1]), ["a", "", "1"]),
        (pd.cut([1, 3], [0, 2, 4]), ["(0, 2]", "(2, 4]"]),
        (pd.array([True, pd.NA, False], "boolean"), ["True", "", "False"]),
        ([True, np.nan, False], ["True", "", "False"]),
        (["a", 1.0, pd.NaT, b"b"], ["a", "1", "", "b"]),
        ([None, None], ["", ""]),
        ([date(2024, 2, 1), None], ["2024-02-01", ""]),
        (
            pd.to_datetime(["2024-02-01 00:00", None, "2024-02-01 09:30"]),
            ["2024-02-01", "", "2024-02-01 09:30:00"],
        ),
        (pd.period_range("2024-01", periods=2, freq="M"), ["2024-01", "2024-02"]),
        ([123456789012345.0, np.nan], ["123456789012345", ""]),
        (np.array([2**64 - 1], np.uint64), [str(2**64 - 1)]),
        (pd.Series([10**30 + 1, 2], dtype=object), [str(10**30 + 1), "2"]),
        (np.array([0.1], np.float32), ["0.1"]),
    ],
)
def test_text(cells, text):
    assert column(cells).text().to_pylist() == text


def test_a_number_among_decimal_commas_keeps_its_value():
    np.testing.assert_allclose(column(["1,5", "2,5", 1.234]).numbers(), [1.5, 2.5, 1.234])


def test_a_gap_code_matches_in_32_bits():
    assert np.isnan(column(np.array([-99.9, 1], np.float32), ["-99.9"]).numbers()).tolist() == [True, False]


def test_categories_that_are_numbers_stay_categories():
    table = Table.from_frame("X", pd.DataFrame({0: pd.Categorical([1, 2]), 1: [1, 2], "y": [0, 1]}))
    assert list(table.columns) == ["0", "1", "y"]
    assert roles.resolve(TableOptions(target="y"), table).categorical == ("0",)


def test_refusals():
    with pytest.raises(InputError, match="X, row 2, column 'a': 'oops' is not a plain number"):
        column(pd.Series([1, "oops", 3], index=[7, 8, 9])).numbers()
    with pytest.raises(InputError, match="more than one column is called '1'"):
        Table.from_frame("X", pd.DataFrame([[1, 2]], columns=[1, "1"]))
    with pytest.raises(InputError, match="is empty"):
        Table.from_frame("X", pd.DataFrame({"a": []}))
    for cells in ([[1], [2]], [{"a": 1}, 2], [1j, 2j]):
        with pytest.raises(InputError, match="neither numbers nor text"):
            column(cells)

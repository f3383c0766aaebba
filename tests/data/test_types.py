"""A column's type means what it says, in a data frame and in every file."""

import warnings
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from ol_jax.data.cells import Column
from ol_jax.data.features import find_feature, read_cells, read_values
from ol_jax.data.schema import Schema, TableOptions
from ol_jax.data.table import Table
from ol_jax.datasets.loading import load_dataset
from ol_jax.errors import InputError, InputWarning
from ol_jax.io.formats import read_table

DAY = 86_400
OPTIONS = TableOptions(target="y")


def column(cells):
    return Column(Table.from_frame("X", pd.DataFrame({"a": cells})), "a")


def read(training, new=None):
    """The values of `new` in full, as a model of the `training` cells reads them."""
    feature = find_feature(column(training), categorical=False)
    assert feature.categories is None
    cells = read_cells(column(training if new is None else new), feature)
    return [None if np.isnan(cell) else feature.origin + int(cell) for cell in cells]


@pytest.mark.parametrize(
    "cells",
    [
        pd.to_timedelta([10, None, 2, -0.5], unit="D"),
        np.array([240, "NaT", 48, -12], "timedelta64[h]"),
        pd.Series([timedelta(10), None, np.timedelta64(2, "D"), timedelta(-0.5)], dtype=object),
        ["10 days", "NaT", "48:00:00", "-1 day, 12:00:00"],
    ],
)
def test_durations_are_seconds(cells):
    assert read(cells) == [10 * DAY, None, 2 * DAY, -DAY // 2]


@pytest.mark.parametrize(
    "cells",
    [
        pd.to_datetime(["2024-02-01", None, "2023-12-25"]),
        pd.to_datetime(["2024-02-01", None, "2023-12-25"], utc=True).tz_convert("Asia/Tokyo"),
        ["2024/2/1", "?", "2023-12-25T00:00:00Z"],
        ["01/02/2024", "", "25/12/2023"],
        ["2/1/2024 12:00 AM", "", "12/25/2023 0:00"],
        ["1.2.2024", "NA", "25.12.2023"],
        ["1 Feb 2024", "", "December 25, 2023"],
    ],
)
def test_dates_are_seconds_however_they_are_written(cells):
    seconds = [19_754 * DAY, None, 19_716 * DAY]
    assert read(cells) == read(["2020-01-01", "2025-01-01"], cells) == seconds


def test_a_date_that_could_be_either_way_round_is_read_as_in_training_or_not_at_all():
    assert read(["13/01/2024"], ["01/02/2024"]) == read(["01/13/2024"], ["02/01/2024"]) == [19_754 * DAY]
    for training, new in ((["2024-01-01"], "01/02/2024"), (["13/01/2024"], "01/13/2024")):
        with pytest.raises(InputError, match=f"'{new}' is not clearly a date"):
            read(training, [new])
    with pytest.warns(InputWarning, match="read as categories"):
        assert find_feature(column(["01/02/2024", "03/04/2024"]), False).categories


@pytest.mark.parametrize("start", [1_700_000_000, -(10**12), 1_700_000_000_000_000_000])
@pytest.mark.parametrize("spell", [int, str])
def test_large_whole_numbers_stay_apart(start, spell):
    values = [start + step for step in (0, 1, 2, 2, 9)]
    assert read([*map(spell, values)]) == values


def test_only_a_column_that_needs_an_origin_has_one():
    for values in ([1, 2, 5e7, 3e9], np.random.default_rng(0).normal(100, 1, 50_000)):
        assert find_feature(column(values), False).origin == 0
    with pytest.warns(InputWarning, match="40 different values, of which 32-bit floats tell only 21 apart"):
        find_feature(column([far + near for far in (10**12, 10**14) for near in range(20)] * 2), False)


@pytest.mark.parametrize(
    "cells",
    [
        [10**18, 10**18 + 1],
        pd.to_timedelta([-1.5, 40], unit="D"),
        pd.to_datetime(["1931-05-04", "1931-05-06"]),
    ],
)
def test_a_cell_is_spelled_so_that_it_reads_back(cells):
    feature = find_feature(column(cells), False)
    own = read_cells(column(cells), feature)
    again = read_values(Schema((feature,), (), OPTIONS), 0, [*map(feature.spelled, own)], "X")
    assert again.tolist() == own.tolist()
    assert own[0] < own[1]


def test_true_is_one():
    assert read([0, 1, 2], [True, False]) == read([0, 1], ["TRUE", "false"]) == read([True, 0]) == [1, 0]
    truths = find_feature(column([True, False]), False)
    for cells in ([1, 0], [1.0, 0.0], ["TRUE", "0"]):
        assert read_cells(column(cells), truths).tolist() == [1, 0]
    codes = find_feature(column([True, 1, 0, False]), categorical=True)
    assert codes.categories == ("False", "True")


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet"])
def test_every_file_gives_the_same_cells(tmp_path, form):
    steps = np.arange(40) % 8
    frame = pd.DataFrame(
        {
            "stay": pd.to_timedelta(steps * 7, unit="h"),
            "seen": pd.Timestamp("2024-02-01") + pd.to_timedelta(steps * 5, unit="h"),
            "meter": 1_700_000_000 + steps,
            "y": 1_700_000_000 + steps * 3,
        }
    )
    path = tmp_path / f"table.{form}"
    stored = (
        frame.assign(stay=frame.stay.astype(str)) if form == "xlsx" else frame
    )  # pandas would write days.
    getattr(stored, {"xlsx": "to_excel"}.get(form, f"to_{form}"))(path, index=False)
    data = load_dataset(str(path), TableOptions(target="y", task="regression"))
    own = steps[data.train.ids.astype(int) - 1]
    np.testing.assert_array_equal(
        data.train.cells - data.train.cells.min(0), own[:, None] * [25_200, 18_000, 1]
    )
    np.testing.assert_array_equal(data.train.values, 1_700_000_000 + own * 3)
    assert len({*data.schema.classes}) == 8


@pytest.mark.parametrize("codes", [[10, 30, 20], ["01", "03", "02"]])
def test_a_category_of_digits_stays_one_in_parquet(tmp_path, codes):
    pd.DataFrame({"ward": pd.Categorical(codes), "text": ["1", "2", "3"]}).to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet", OPTIONS).categorical == ("ward",)


def rows_of(path):
    return list(
        zip(*(cells.to_pylist() for cells in read_table(path, OPTIONS).columns.values()), strict=True)
    )


@pytest.mark.parametrize(
    ("line", "cells"),
    [
        ("'1','no'", ("1", "no")),
        ("'a, b' , 'it\\'s'", ("a, b", "it's")),
        ("'it''s','5\" wide'", ("it's", '5" wide')),
        ("'s-Hertogenbosch,5'11", ("'s-Hertogenbosch", "5'11")),
        ("\"'kept'\",\"x,'y',z\"", ("'kept'", "x,'y',z")),
    ],
)
def test_single_quotes(write, line, cells):
    assert rows_of(write(f"'a','y'\n{line}\n")) == [cells]


BODY = "54,5.1,m,well\n61,7.9,f,ill\n47,4.4,m,well\n"


@pytest.mark.parametrize(
    "units", ["years,mmol/L,,", "years,10^9/L,m/f,class", ",%,-,-", "-,-,,", "[a],,(m/f),"]
)
def test_a_row_of_units_is_no_sample(write, units):
    with pytest.warns(InputWarning, match="line 2: .* belong to the header"):
        assert rows_of(write(f"age,sugar,sex,y\n{units}\n{BODY}")) == rows_of(
            write(f"age,sugar,sex,y\n{BODY}")
        )


@pytest.mark.parametrize(
    "first", ["old,high,m,ill", "<5,>9,,", "?,NA,,", "12 y,$3,,", "old,4.2,,", "old,,x,z"]
)
def test_a_faulty_first_row_is_not_taken_for_units(write, first):
    with warnings.catch_warnings(action="error"):
        assert len(rows_of(write(f"age,sugar,sex,y\n{first}\n{BODY}"))) == 4

"""Each clean file, saved in each way, gives what its CSV gives; damaged, an `InputError` at worst."""

import bz2
import gzip
import lzma
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import dump_svmlight_file

from ol_jax.data.schema import UNSEEN, TableOptions
from ol_jax.datasets.loading import load_dataset, load_rows
from ol_jax.errors import InputError, InputWarning
from ol_jax.io.costs import read_error_costs, read_prices
from ol_jax.io.formats import read_table
from tests.io.saving import arrays, grid, records, saved, xlsx, xpt

pytestmark = pytest.mark.filterwarnings("error::ol_jax.errors.InputWarning")

ROWS = 40
random = np.random.default_rng(0)
VISITS = pd.DataFrame(
    {
        "visit": 10**14 + random.permutation(ROWS),
        "age": random.integers(0, 5, ROWS) * 20,
        "dose": np.where(random.random(ROWS) < 0.2, np.nan, random.normal(size=ROWS).round(2)),
        "smokes": random.random(ROWS) < 0.5,
        "city": [*random.choice(["Oslo", "Zürich", "São Paulo"], ROWS - 1), None],
        "ill": random.choice(["no", "yes"], ROWS),
    }
)
FLAGS = TableOptions(target="ill", id="visit")
NUMBERS = pd.DataFrame(random.integers(0, 3, (ROWS, 3)) / 4, columns=["x0", "x1", "x2"]).assign(
    y=VISITS.age % 3
)
X, Y = NUMBERS.to_numpy()[:, :3].copy(), NUMBERS.y.to_numpy()
PRICES = pd.DataFrame(
    {
        "feature": ["age", "TSH", "T3"],
        "cost": [0, 22.78, 11.41],
        "group": [None, "blood", "blood"],
        "discounted": [None, 20.68, 9.31],
        "required": [True, False, False],
    }
)
MISTAKES = pd.DataFrame({"truth": [0, 1], "prediction": [1, 0], "cost": [20, 500.5]})


def csv(frame, **style):
    return frame.to_csv(index=False, **style)


def parquet(frame, kinds):
    table = pa.Table.from_pandas(frame)
    columns = [
        cells.cast(pa.string()) if cells.type == pa.large_string() else cells for cells in table.columns
    ]
    columns = [kinds[cells.type](cells) if cells.type in kinds else cells for cells in columns]
    return saved(lambda file: pq.write_table(pa.table(columns, table.column_names), file, row_group_size=7))


def as_text(frame):
    return [[None if cell is None else str(cell) for cell in row] for row in grid(frame)]


WAYS = {
    "tabs in utf-16": lambda frame: csv(frame, sep="\t").encode("utf-16"),
    "decimal commas": lambda frame: csv(frame, sep=";", decimal=",").encode("utf-8-sig"),
    "title and empty rows": lambda frame: (
        ("Our export\n" + csv(frame, na_rep="NA")).replace("\n", "\r\n\r\n").encode()
    ),
    "parquet": lambda frame: frame.to_parquet(),
    "parquet with an index": lambda frame: frame.set_axis([*range(1, len(frame)), 0]).to_parquet(),
    "parquet deltas": lambda frame: frame.to_parquet(
        use_dictionary=False,
        column_encoding=dict.fromkeys(frame.select_dtypes(exclude=["number", "bool"]), "DELTA_BYTE_ARRAY"),
    ),
    "parquet in 32 bits": lambda frame: parquet(frame, {pa.float64(): lambda cells: cells.cast("float32")}),
    "parquet decimals": lambda frame: parquet(frame, {pa.float64(): lambda c: c.cast(pa.decimal128(9, 3))}),
    "parquet dictionaries": lambda frame: parquet(frame, {pa.string(): lambda c: c.dictionary_encode()}),
    "parquet large strings": lambda frame: parquet(frame, {pa.string(): lambda c: c.cast("large_string")}),
    "parquet bytes": lambda frame: parquet(frame, {pa.string(): lambda cells: cells.cast("binary")}),
    "xlsx": lambda frame: xlsx(grid(frame)),
    "xlsx with a merged title": lambda frame: xlsx(
        [["Our export"], ["=TODAY()"], [], *grid(frame)], lambda sheet: sheet.merge_cells("A1:C1")
    ),
    "xlsx with empty rows": lambda frame: xlsx([line for row in grid(frame) for line in ([], [None, *row])]),
    "xlsx after an empty sheet": lambda frame: xlsx(grid(frame), Empty=[]),
    "xlsx with numbers as text": lambda frame: xlsx(as_text(frame)),
    "xlsx with a huge range": lambda frame: xlsx(
        grid(frame), lambda sheet: setattr(sheet["XFD1048576"], "number_format", "0.0")
    ),
    "npz": lambda frame: saved(np.savez_compressed, **arrays(frame)),
    "npz of records": lambda frame: saved(np.savez, records(frame)),
    "npy of records": lambda frame: saved(np.save, records(frame)),
}
TABLE_WAYS = WAYS | {"xpt": xpt}
MATRICES = {
    "npz": saved(np.savez, X=X, y=Y),
    "npz, big-endian, y upright": saved(np.savez, y=Y[:, None], data=X.astype(">f4")),
    "svmlight": saved(lambda file: dump_svmlight_file(X, Y, file, comment="Made for a test")),
}
WRAPPERS = {"plain": bytes, "gzip": gzip.compress}
FORMATS = ["decimal commas", "parquet", "xlsx", "npz", "xpt"]


def each(name, cases):
    return pytest.mark.parametrize(name, cases.values(), ids=cases)


def load(path, flags=FLAGS):
    data = load_dataset(str(path), flags)
    parts = [vars(rows) for rows in (data.train, data.validation, data.test)]
    return [data.schema.features, data.schema.classes, parts]


@each("wrap", WRAPPERS)
@each("save", TABLE_WAYS)
def test_tables(write, save, wrap):
    np.testing.assert_equal(load(write(wrap(save(VISITS)), "any.name")), load(write(csv(VISITS))))


@each("save", TABLE_WAYS)
def test_new_rows_in_another_case_and_order(write, save):
    schema = load_dataset(str(clean := write(csv(VISITS))), FLAGS).schema
    other = write(save(VISITS.drop(columns="ill").iloc[:, ::-1].rename(columns=str.upper)), "new")
    np.testing.assert_equal(*(vars(load_rows(str(path), schema, labelled=False)) for path in (other, clean)))


@each("wrap", WRAPPERS | {"bzip2": bz2.compress, "xz": lzma.compress})
@each("content", MATRICES)
def test_matrices(write, content, wrap):
    flags = TableOptions(target="y")
    np.testing.assert_equal(load(write(wrap(content), "any.name"), flags), load(write(csv(NUMBERS)), flags))


@each(
    "content",
    MATRICES
    | {
        "svmlight from 1": saved(lambda file: dump_svmlight_file(X, Y, file, zero_based=False)),
        "npy": saved(np.save, NUMBERS.to_numpy()),
        "xlsx": xlsx(grid(NUMBERS)[1:]),
        "parquet": NUMBERS.set_axis(list("0123"), axis=1).to_parquet(),
    },
)
def test_names_stand_in_for_a_header(write, content):
    flags = TableOptions(target="ill", names=("a", "b", "c", "ill"))
    np.testing.assert_equal(
        load(write(content, "bare"), flags), load(write(csv(NUMBERS, header=False)), flags)
    )


@each("wrap", WRAPPERS)
@each("save", WAYS)
def test_prices(write, save, wrap):
    names = list(PRICES.feature)
    other = PRICES.iloc[:, ::-1].rename(columns=str.title)
    assert read_prices(write(wrap(save(other)), "costs"), names) == read_prices(write(csv(PRICES)), names)


@each("wrap", WRAPPERS)
@each("save", WAYS)
def test_error_costs(write, save, wrap):
    other = MISTAKES.iloc[:, ::-1].rename(columns=str.title)
    assert read_error_costs(write(wrap(save(other))), ("0", "1")).tolist() == [[0, 20], [500.5, 0]]


@each("content", {"csv": csv(MISTAKES, header=False), "xlsx": xlsx(grid(MISTAKES)[1:])})
def test_error_costs_with_no_header_are_read_with_a_warning(write, content):
    with pytest.warns(InputWarning, match="'truth' is taken to come before 'prediction'"):
        assert read_error_costs(write(content), ("0", "1")).tolist() == [[0, 20], [500.5, 0]]


@pytest.mark.parametrize("way", FORMATS)
def test_ids_dates_and_unseen_categories_are_reported(write, way):
    save, days = TABLE_WAYS[way], pd.date_range("2024-01-01", periods=ROWS)
    frame = VISITS.assign(seen=days, stamp=days.strftime("%Y%m%d").astype(int), end_date=45_000)
    with pytest.warns(InputWarning) as caught:
        schema = load_dataset(str(write(save(frame))), TableOptions(target="ill")).schema
    messages = "\n".join(str(warning.message) for warning in caught)
    for expected in ("stamp", "end_date"):
        assert f"'{expected}' holds dates" in messages
    assert "an identifier: 'visit'" in messages
    assert schema.features[-3].time == "date"

    with pytest.warns(InputWarning) as caught:
        rows = load_rows(str(write(save(frame.replace("Oslo", "Bern")))), schema, labelled=True)
    assert any("'Bern', first on" in str(warning.message) for warning in caught)
    np.testing.assert_array_equal(rows.cells[:, 3] == UNSEEN, frame.city == "Oslo")


@each("content", {way: TABLE_WAYS[way](VISITS) for way in FORMATS} | {"svmlight": MATRICES["svmlight"]})
def test_a_damaged_file_gives_no_traceback(write, content):
    random = np.random.default_rng(1)
    for position in random.integers(len(content), size=40):
        changed = content[:position] + random.bytes(1) + content[position + 1 :]
        for damaged in (content[:position], changed):
            with suppress(InputError), warnings.catch_warnings(action="ignore"):
                read_table(write(damaged), FLAGS)


@pytest.mark.parametrize(
    "limit", ["data.table.MAX_ROWS", "data.table.MAX_COLUMNS", "data.table.MAX_CELLS", "io.files.MAX_BYTES"]
)
@each("content", {way: TABLE_WAYS[way](NUMBERS) for way in FORMATS} | MATRICES)
def test_every_format_keeps_the_limits(write, monkeypatch, content, limit):
    monkeypatch.setattr(f"ol_jax.{limit}", 2)
    with pytest.raises(InputError, match=r"limit (is|of) 2\b"):
        read_table(write(content), FLAGS)


@each(
    "content",
    {"gzip": gzip.compress(b"0" * 10**6), "zip": saved(np.savez_compressed, X=np.zeros((10**5, 2)))},
)
def test_a_file_that_unpacks_to_far_more_than_its_size_is_refused(write, monkeypatch, content):
    monkeypatch.setattr("ol_jax.io.files.ALWAYS_UNPACKED", 10**5)
    with pytest.raises(InputError, match="500 times its size"):
        read_table(write(content), FLAGS)

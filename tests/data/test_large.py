"""Streamed tables, under a threshold so low that a few thousand rows pass it."""

import gzip
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ol_jax.data import split
from ol_jax.data.chunks import Chunks, prefetched
from ol_jax.data.dataset import stored_rows
from ol_jax.data.schema import NO_LABEL, TableOptions
from ol_jax.data.table import Table
from ol_jax.datasets.loading import load_dataset, load_rows, load_test_rows
from ol_jax.errors import InputError, InputWarning
from ol_jax.io.formats import open_table, read_table
from ol_jax.preprocessing.imbalance import class_weights

ROWS = 4000
OPTIONS = TableOptions(target="y", as_feature=("row",))
TINY = {"HELD_ROWS": 1000, "CHUNK_CELLS": 1, "CHUNK_TEXT": 8000, "SAMPLE_ROWS": 300}


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    for name, value in TINY.items():
        monkeypatch.setattr(f"ol_jax.data.chunks.{name}", value)


@pytest.fixture
def frame():
    """Sorted by class. `row` gives each row's number away."""
    rng = np.random.default_rng(0)
    labels = np.repeat(["mild", "none", "rare"], [1000, 2997, 3])
    lab = np.where(np.arange(ROWS) < 600, 1.0, rng.normal(size=ROWS).round(3))
    city = rng.choice(["Oslo", "Rome"], ROWS)
    return pd.DataFrame({"row": np.arange(ROWS) + 1, "lab": lab, "city": city, "y": labels})


@pytest.fixture
def save(tmp_path):
    def save(frame, name="table.parquet"):
        path = tmp_path / name
        if name.endswith("parquet"):
            frame.to_parquet(path, row_group_size=700)
        else:
            frame.to_csv(path, index=False)
        return str(path)

    return save


def stored(store):
    """The numbers of all stored rows, and their kinds."""
    kinds = np.repeat(np.arange(len(store.sizes)), store.sizes)
    return store.read(kinds, np.concatenate(list(map(np.arange, store.sizes))))[:, 0].astype(int), kinds


def assert_same(rows, others):
    for ours, theirs in zip(vars(rows).values(), vars(others).values(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_the_split_is_stratified_and_the_parts_are_samples(frame, save):
    dataset = load_dataset(save(frame), OPTIONS)
    numbers, kinds = stored(dataset.store)
    assert dataset.schema.classes == ("mild", "none", "rare")
    assert np.abs(dataset.class_sizes - [700, 2098, 2]).max() <= 2
    assert (np.array(dataset.schema.classes)[kinds] == frame.y.to_numpy()[numbers - 1]).all()
    assert len(set(numbers)) == len(numbers)
    train, validation, test = (
        set(part.ids.astype(int)) for part in vars(dataset).values() if hasattr(part, "ids")
    )
    assert [len(train), len(validation), len(test)] == [300] * 3
    assert train <= set(numbers)
    assert not validation & test
    assert not (validation | test) & set(numbers)
    assert np.mean(dataset.test.labels == 0) == pytest.approx(0.25, abs=0.06)
    assert 2 in dataset.train.labels
    assert set(stored(load_dataset(save(frame), OPTIONS, split_seed=1).store)[0]) != set(numbers)


@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz", "table.csv.xz"])
def test_neither_the_format_nor_the_chunks_matter(frame, save, name):
    text, parquet = load_dataset(save(frame, name), OPTIONS), load_dataset(save(frame), OPTIONS)
    assert text.schema == parquet.schema
    assert len(text.store.counts) not in (1, len(parquet.store.counts))
    for part in ("train", "validation", "test"):
        assert_same(getattr(text, part), getattr(parquet, part))
    np.testing.assert_equal(*(stored_rows(own.store, np.ones(3), True, (0,), 50) for own in (text, parquet)))


def test_held_out_cells_choose_nothing(frame, save):
    first = load_dataset(save(frame), OPTIONS)
    frame.loc[~frame.row.isin(stored(first.store)[0]), ["lab", "city"]] = 99.0, "Bern"
    second = load_dataset(save(frame), OPTIONS)
    assert (first.schema, first.store) == (second.schema, second.store)
    assert_same(first.train, second.train)


@pytest.mark.parametrize("most_pairs", [10**5, 10])
def test_groups_stay_together(frame, save, monkeypatch, most_pairs):
    monkeypatch.setattr(split, "MAX_PAIRS", most_pairs)
    frame["patient"] = (frame.row % 400).astype(str)
    frame.loc[::50, "y"] = None
    with pytest.warns(InputWarning, match="no label.*: 80, the first on row 1"):
        dataset = load_dataset(save(frame), replace(OPTIONS, split_by="patient"))
    numbers = (stored(dataset.store)[0], dataset.validation.ids, dataset.test.ids)
    train, validation, test = (set(part.astype(int) % 400) for part in numbers)
    assert len(train) + len(validation) + len(test) == len(train | validation | test)
    assert len(train) == pytest.approx(280, abs=30 if most_pairs == 10 else 5)
    assert dataset.class_sizes.all()
    assert NO_LABEL not in dataset.test.labels


def test_files_of_their_own_replace_the_split(frame, save, tmp_path):
    save(frame, "test.csv"), save(frame[::100], "validation.csv")
    with pytest.warns(InputWarning, match="4,000 labelled rows. A random 300"):
        both = load_dataset(
            save(frame), OPTIONS, test=tmp_path / "test.csv", validation=tmp_path / "validation.csv"
        )
    assert (len(both.store), len(both.validation), len(both.test)) == (ROWS, 40, 300)
    one = load_dataset(save(frame), OPTIONS, test=tmp_path / "validation.csv")
    assert len(one.store) == pytest.approx(0.85 * ROWS, abs=3)
    with pytest.warns(InputWarning, match="A random 300"):
        assert_same(load_test_rows(save(frame), both.schema, TableOptions(), None), both.test)


def test_a_chunk_of_one_class_is_not_taken_for_gaps(frame, save):
    dataset = load_dataset(save(frame), replace(OPTIONS, positive=("mild", "rare")))
    assert np.abs(dataset.store.sizes - [2098, 702, 0]).max() <= 3


def test_draws_follow_the_class_weights_and_the_seed_alone(frame, save):
    frame.loc[1000:3600, "y"] = None
    with pytest.warns(InputWarning, match="no label"):
        dataset = load_dataset(save(frame), OPTIONS)
    assert dataset.store.sizes[-1] == 2601
    weights = class_weights(dataset.class_sizes, "weights")
    cells, labels = stored_rows(dataset.store, weights, True, (0, 2), 3000)
    assert np.bincount(labels + 1) / 3000 == pytest.approx([1 / 3] + [2 / 9] * 3, abs=0.03)
    written = frame.y.fillna("").to_numpy()[cells[:, 0].astype(int) - 1]
    assert (np.array([*dataset.schema.classes, ""])[labels] == written).all()
    np.testing.assert_equal(stored_rows(dataset.store, weights, True, (0, 2), 3000), (cells, labels))


@pytest.mark.parametrize(("name", "place"), [("table.csv", "line 3502"), ("table.parquet", "row 3501")])
def test_a_fault_names_its_place(frame, save, name, place):
    frame["lab"] = frame.lab.astype(str)
    frame.loc[3500, "lab"] = "high"
    with pytest.raises(InputError, match=f"{name}, {place}, column 'lab': 'high'"):
        load_dataset(save(frame, name), OPTIONS)


def test_a_target_of_measurements_is_refused_early(frame, save, monkeypatch):
    monkeypatch.setattr(split, "MAX_VALUES", 500)
    with pytest.raises(InputError, match="over 500 different values"):
        load_dataset(save(frame), TableOptions(target="row"))


def text_with(line, at=2500, separator=","):
    lines = [f"{number},{number % 7} , c{number % 3},{number % 2}" for number in range(3000)]
    return "\n".join(["Title", "", "a,b,c,y", *lines[:at], line, *lines[at:], ""]).replace(",", separator)


@pytest.mark.parametrize(
    "content",
    [
        text_with('1,2,"two\nlines, one cell",0').encode(),
        text_with("").replace("\n", "\r\n").encode("utf-16"),
        text_with(" , ,,").replace("\n", "\r").encode(),
        text_with("1,2,3,0,").encode("utf-8-sig").rstrip(),
        gzip.compress(text_with("1,NA,,0", separator="\t").encode()),
        text_with("1,2,3,0", separator=" ").encode(),
    ],
    ids=["quotes", "utf-16", "blank", "wide", "tabs", "spaces"],
)
def test_text_reads_as_it_does_whole(write, content):
    chunks, whole = open_table(write(content), OPTIONS), read_table(write(content), OPTIONS)
    assert isinstance(chunks, Chunks)
    table = Table.concatenate(list(chunks))
    assert (table.columns, table.decimal) == (whole.columns, whole.decimal)
    np.testing.assert_array_equal(table.lines, whole.lines)


@pytest.mark.parametrize(
    ("line", "at"),
    [("1,2", 2500), ("a,b,c,y", 2500), ('1,2,"open,0', 2990), ("Total,5,,", 3000), ("\0", 2500)],
)
def test_text_is_refused_as_it_is_whole(write, line, at):
    path = write(text_with(line, at))
    with pytest.raises(InputError) as whole:
        read_table(path, OPTIONS)
    with pytest.raises(InputError) as streamed:
        list(open_table(path, OPTIONS))
    assert str(streamed.value) == str(whole.value)


@pytest.mark.parametrize("name", ["table.csv.gz", "table.parquet"])
def test_only_the_limits_on_size_are_lifted(frame, save, monkeypatch, name):
    for limit in ("MAX_ROWS", "MAX_CELLS"):
        monkeypatch.setattr(f"ol_jax.data.table.{limit}", 3000)
    assert load_dataset(save(frame, name), OPTIONS).store
    monkeypatch.setattr("ol_jax.io.files.ALWAYS_UNPACKED", 100)
    monkeypatch.setattr("ol_jax.io.files.MAX_EXPANSION", 0)
    with pytest.raises(InputError, match="times its size"):
        load_dataset(save(frame, name), OPTIONS)


def test_a_cut_file_is_refused(frame, save, write, tmp_path):
    save(frame, "table.csv.gz")
    with pytest.raises(InputError, match="whole"):
        load_dataset(str(write((tmp_path / "table.csv.gz").read_bytes()[:-100])), OPTIONS)


@pytest.mark.parametrize("id", [None, "visit"])
def test_new_rows_and_their_ids_are_those_of_a_held_table(frame, save, monkeypatch, id):
    frame.index = pd.RangeIndex(10, 10 + ROWS, name=id)
    schema = load_dataset(path := save(frame), replace(OPTIONS, id=id)).schema
    streamed = load_rows(path, schema, labelled=True)
    monkeypatch.setattr("ol_jax.data.chunks.HELD_ROWS", ROWS)
    with warnings.catch_warnings(action="ignore"):
        assert load_dataset(path, OPTIONS).store is None
    assert_same(streamed, load_rows(path, schema, labelled=True))


def test_prefetching_stays_one_item_ahead():
    made = []
    items = prefetched(made.append(number) or number for number in range(9))
    assert [next(items), next(items)] == [0, 1]
    items.close()
    assert made == [0, 1, 2]

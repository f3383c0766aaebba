"""A source's rows reach their own ids in every form, or else the answer is refused."""

import itertools
import sqlite3
import uuid
from contextlib import closing
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ol_jax import FetchError
from ol_jax.online.fetching import Call, Fetcher


def from_sqlite(table):
    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("results", database, index=False)
        database.row_factory = sqlite3.Row
        return database.execute("select * from results").fetchall()


FORMS = {
    "column": lambda table: table,
    "column id": lambda table: table.rename(columns={"patient": "id"}),
    "column, with a leftover index": lambda table: table.set_axis(table.index[::-1] + 50),
    "column, beside the database's own id": lambda table: table.assign(id=table.index + 2),
    "column, beside others": lambda table: table.assign(lab="north", visits=1, at=table.index / 7),
    "index": lambda table: table.set_index("patient"),
    "level of the index": lambda table: table.assign(lab="north").set_index(["lab", "patient"]),
    "series": lambda table: table.set_index("patient").x,
    "polars": lambda table: pl.DataFrame(table.to_dict("list")),
    "lazy polars": lambda table: pl.LazyFrame(table.to_dict("list")),
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "record array": lambda table: table.to_records(index=False),
    "records": lambda table: table.to_dict("records"),
    "generator": lambda table: (row for row in table.to_dict("records")),
    "named tuples": lambda table: [*table.itertuples(index=False)],
    "pairs": lambda table: [*table.itertuples(index=False, name=None)],
    "sqlite": from_sqlite,
    "lists": lambda table: table.to_dict("list"),
    "columns by row number": lambda table: table.to_dict(),
    "series by row number": lambda table: table.to_dict("series"),
    "records by row number": lambda table: table.to_dict("index"),
    "mapping": lambda table: dict(zip(table.patient, table.x, strict=True)),
}


def received(answer, ids, features=()):
    """The value of x that each id got, the reasons of the others, and whether the call is tried again."""
    fetcher, call = Fetcher(print, raises=False), Call("x", ids)
    fetcher.features = features
    retries = fetcher.receive(call, fetcher.outcome(call, lambda: answer))
    values = {id: own["x"] for id, own in fetcher.bought.items()}
    return values, {id: own["x"] for id, own in fetcher.reasons.items()}, bool(retries)


@pytest.mark.parametrize("form", FORMS)
def test_rows_go_by_their_key(form):
    spellings = [(int, int), (int, str), (str, int), (int, float), ("P{}".format,) * 2, ("{:03}".format, int)]
    for (as_id, as_key), keys in itertools.product(
        spellings, [[1, 2, 0], [0, 1, 2], [1, 0], [1, 0, 2, 1], []]
    ):
        table = pd.DataFrame({"patient": [*map(as_key, keys)], "x": [key + 0.5 for key in keys]})
        values, reasons, _ = received(FORMS[form](table), [*map(as_id, [2, 0, 1])])
        assert values == {as_id(key): key + 0.5 for key in keys}
        assert reasons == {as_id(key): "left out of the answer" for key in {0, 1, 2} - {*keys}}


@pytest.mark.parametrize("form", FORMS)
def test_no_row_reaches_another_id_whatever_is_absent_repeated_or_extra(form):
    rng, count = np.random.default_rng(0), 0
    for _ in range(40):
        ids, keys = rng.permutation(6)[: rng.integers(1, 6)].tolist(), rng.integers(0, 7, rng.integers(1, 6))
        table = pd.DataFrame({"patient": keys, "x": keys + 0.5})
        if len({*keys}) < len(keys) and {*keys} - {*ids}:  # Such a column is no more a key than an age is.
            continue
        if ids == table.index.tolist() and not {*keys} & {*ids}:  # The index says that these are their rows.
            continue
        if "beside" in form:  # Another column of small numbers could itself be all the ids.
            ids, table = [id + 100 for id in ids], table + 100
        values, *_ = received(FORMS[form](table), ids)
        assert values == {id: id + 0.5 for id in values}, (ids, keys)
        count += len(values)
    assert count


@pytest.mark.parametrize(
    ("id", "key"),
    [
        (7, Decimal(7)),
        ("a", b"a"),
        ("a", "a  "),
        (uuid.UUID(int=7), str(uuid.UUID(int=7))),
        (date(2020, 1, 2), pd.Timestamp("2020-01-02")),
        (("a", 7), ("a", "7")),
    ],
)
def test_a_key_may_have_another_type(id, key):
    assert received([{"ref": "other", "x": 1}, {"ref": key, "x": 2}], [id])[0] == {id: 2}


def test_keys_that_are_only_alike_stay_apart():
    assert received({"7": 1, 7: 2}, [7, "7"])[0] == {"7": 1, 7: 2}
    assert received({"07": 1, "8": 2, "9": 3}, ["007", "8"])[0] == {"8": 2}
    assert received([{"ward": "b", "bed": 1, "x": 1}, {"ward": "a", "bed": 1, "x": 2}], [("a", 1), ("b", 1)])[
        0
    ] == {("a", 1): 2, ("b", 1): 1}


@pytest.mark.parametrize(
    "answer",
    [
        [5, 6, 7],
        np.array([[5], [6], [7]]),
        pa.array([5, 6, 7]),
        pl.Series([5, 6, 7]),
        pd.Series([5, 6, 7]),
        {"x": [5, 6, 7], "status": "ok"},
        pd.DataFrame({"x": [5, 6, 7], "age": [1, 9, 0], "lab": "north", "seconds": [0.1, 0.2, 0.3]}),
    ],
)
def test_rows_with_no_key_go_in_order(answer):
    assert received(answer, [9, 0, 1], features=["age"])[0] == {9: 5, 0: 6, 1: 7}


def test_a_list_in_order_may_have_none_among_its_records():
    assert received([{"patient": 4, "x": 5}, None, {"patient": 3, "x": 7}], [4, 8, 3])[0] == {
        4: 5,
        8: None,
        3: 7,
    }


def test_the_key_is_told_from_other_columns_that_hold_ids():
    table = pd.DataFrame({"x": [5, 6], "spouse": ["a", "b"], "payer": "a"}, ["b", "a"])
    for answer in (table.to_dict("index"), table.rename_axis("who"), table.drop(columns="spouse")):
        assert received(answer, ["a", "b"])[0] == {"a": 6, "b": 5}
    by_feature = {"ward": [4, 3, 2, 1], "x": [4, 3, 2, 1]}
    assert received(by_feature, [1, 2, 3, 4], features=["ward"])[0] == {1: 1, 2: 2, 3: 3, 4: 4}


def test_an_index_that_looks_like_a_count_may_be_the_ids():
    table = pd.DataFrame({"x": [5, 6, 7], "name": ["Ada", "Bo", "Cy"], "died": [1, 0, 0]})
    for answer in (table, table.to_dict("index")):
        assert received(answer, [0, 1, 2])[0] == {0: 5, 1: 6, 2: 7}
    assert received(pd.Series(np.arange(9) + 0.5), [4, 1, 70])[0] == {4: 4.5, 1: 1.5}


@pytest.mark.parametrize(
    ("answer", "ids", "cause", "is_tried_again"),
    [
        (pd.DataFrame({"x": [5, 6]}), [1, 0], "two ways", True),
        (pd.DataFrame({"x": [5, 6]}), [0, 1, 2], "one value for each", True),
        (pd.DataFrame({"x": [5, 6, 7]}), [1, 80], "two ways", True),
        ({0: 5, 1: 6}, [1, 80], "two ways", True),
        (pd.Series([5, 6], [3, 4]), [4, 5], "the index may be the key", True),
        ({"mother": [1, 2], "child": [2, 1], "x": [5, 6]}, [1, 2], "both 'mother' and 'child'", True),
        ({"ref": ["P2", "P1"], "x": [5, 6]}, [1, 2], "'ref' may be the key", False),
        ({"patientId": [3], "x": [5]}, [1], "'patientId' may be the key", False),
        ({"patient": ["P3"], "x": [5]}, ["P1"], "'patient' may be the key", False),
        (pd.DataFrame({"died": [1, 0], "x": [5, 6]}), [0, 1], "may be a flag", True),
        ({"payer": ["b", "z"], "x": [5, 6]}, ["a", "b"], "'payer' may be the key", True),
        ({"id": [1, 2], "child_id": [2, 1], "x": [5, 6]}, [1, 2], "both 'id' and 'child_id'", True),
        ({5, 6}, [1, 2], "gave a set", True),
    ],
)
def test_what_cannot_be_told_is_refused(answer, ids, cause, is_tried_again):
    with pytest.raises(FetchError, match=cause):
        Fetcher(lambda name, ids: answer)("x", ids)
    values, _, retries = received(answer, ids)
    assert (values, retries) == ({}, is_tried_again)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (pd.Series([5, 6, 7], ["a", "b", "a"]), "more than one row"),
        ([TimeoutError("slow"), 6], "TimeoutError: slow"),
        ([{"x": [5, 7]}, {"x": 6}], "not one value"),
        ([(5, 7, 9), 6], "values by name"),
    ],
)
def test_a_fault_in_one_ids_rows_spares_the_others(answer, cause):
    with pytest.raises(FetchError, match=cause) as failure:
        Fetcher(lambda name, ids: answer)("x", ["a", "b"])
    assert failure.value.bought == {"b": {"x": 6}}
    values, reasons, _ = received(answer, ["a", "b"])
    assert values == {"b": 6}
    assert cause in reasons["a"]

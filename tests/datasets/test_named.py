"""The named data sets, against the figures published for them."""

from contextlib import nullcontext
from dataclasses import astuple

import numpy as np
import pytest

from ol_jax.data.nhanes import one_column_per_level
from ol_jax.data.schema import Rows, TableOptions
from ol_jax.datasets.loading import load_dataset, load_rows
from ol_jax.errors import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("error::ol_jax.errors.InputWarning")


def parts(dataset):
    return [dataset.train, dataset.validation, dataset.test]


def class_sizes(dataset):
    sizes = np.bincount(Rows.concatenate(parts(dataset)).labels).tolist()
    return dict(zip(dataset.schema.classes, sizes, strict=True))


def assert_same(one, other):
    assert (one.schema, one.prices) == (other.schema, other.prices)
    np.testing.assert_equal([*map(astuple, parts(one))], [*map(astuple, parts(other))])


def test_digits_needs_no_files_and_takes_flags():
    dataset = load_dataset("digits", TableOptions(drop=("pixel_0_0",), positive=("7",)))
    assert class_sizes(dataset) == {"negative": 1618, "positive": 179}
    assert (dataset.train.cells.max(), dataset.prices.total) == (1, 63)
    assert load_rows("digits", dataset.schema, labelled=True).cells.shape == (1797, 63)


def test_an_absent_set_says_which_file_to_put_where(tmp_path, monkeypatch):
    monkeypatch.delenv("OL_JAX_DATA", raising=False)
    with pytest.raises(InputError, match=r"heart/processed\.cleveland\.data.*--data-dir"):
        load_dataset("heart")
    monkeypatch.setenv("OL_JAX_DATA", str(tmp_path))
    with pytest.raises(InputError, match=tmp_path.name):
        load_dataset("heart")


@pytest.mark.parametrize(
    ("name", "features", "total", "sizes"),
    [
        ("heart", 13, 323.97, {"negative": 164, "positive": 139}),
        ("thyroid", 20, 69.81, {"1": 166, "2": 368, "3": 6666}),
        ("spambase", 57, 57, {"0": 2788, "1": 1813}),
        ("diabetes", 33, 155, {"normal": 16917, "prediabetes": 8859, "diabetes": 2670}),
    ],
)
def test_a_named_set_has_its_published_shape(data_dir, name, features, total, sizes):
    with pytest.warns(InputWarning, match="an AUROC of 0.70") if name == "diabetes" else nullcontext():
        dataset = load_dataset(name, data_dir=data_dir)
    assert (len(dataset.schema.features), dataset.prices.total) == (features, total)
    assert class_sizes(dataset) == sizes
    assert len(load_rows(name, dataset.schema, labelled=False, data_dir=data_dir)) == sum(sizes.values())


def test_mnist_keeps_its_own_test_rows(data_dir):
    dataset = load_dataset("mnist", data_dir=data_dir)
    assert [rows.cells.shape for rows in parts(dataset)] == [(51000, 784), (9000, 784), (10000, 784)]
    assert dataset.test.labels[:5].tolist() == [7, 2, 1, 0, 4]


def test_the_papers_diabetes_leaks_and_expands_to_the_authors_columns(data_dir):
    with pytest.warns(InputWarning, match="gaps alone predict the label. 'LBXTR'"):
        dataset = load_dataset("diabetes-paper", data_dir=data_dir)
    assert class_sizes(dataset) == {"normal": 17608, "prediabetes": 71710, "diabetes": 2744}
    assert np.nanmax(dataset.train.cells[:, dataset.schema.names.index("INDHHINC")]) == 11

    expanded = one_column_per_level(dataset)
    names = expanded.schema.names
    assert (len(names), expanded.prices.total) == (45, 185)
    assert [names[column] for column in (2, 8, 38, 44)] == ["RIDRETH3=1", "RIDRETH1=1", "SMQ020=1", "BPQ020"]
    np.testing.assert_array_equal(
        expanded.test.cells[:, 8:13] == 0, np.eye(5, dtype=bool)[dataset.test.cells[:, 3].astype(int)]
    )


def test_flags_alone_describe_the_raw_heart_file(data_dir):
    names = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
    flags = TableOptions(
        names=tuple(names.split(",")),
        target="num",
        positive=("1", "2", "3", "4"),
        categorical=("cp", "restecg", "slope", "thal"),
    )
    folder = data_dir / "heart"
    raw = load_dataset(str(folder / "processed.cleveland.data"), flags, costs=folder / "heart-disease.cost")
    assert_same(raw, load_dataset("heart", data_dir=data_dir))
    assert np.isnan(Rows.concatenate(parts(raw)).cells).sum() == 6


def test_flags_alone_describe_the_raw_thyroid_files(data_dir):
    folder = data_dir / "thyroid"
    costs = folder / "ann-thyroid.cost"
    priced = [line.split(":")[0] for line in costs.read_text().splitlines()]
    flags = TableOptions(names=(*priced, "FTI", "class"), target="class", drop=("FTI",))
    raw = load_dataset(str(folder / "ann-train.data"), flags, costs=costs, test=folder / "ann-test.data")
    assert_same(raw, load_dataset("thyroid", data_dir=data_dir))
    assert len(raw.test) == 3428

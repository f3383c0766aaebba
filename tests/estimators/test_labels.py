"""Labels from Python are cleaned as those of a file are, and come back from a run in their own type."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from ol_jax import InputWarning, OpportunisticClassifier, load
from ol_jax.io.labels import class_names, classes_in, label_column, label_kind, read_labels, typed_label

DAYS = pd.to_datetime(["2024-01-01 09:00", "2024-07-01 00:00"])


@pytest.mark.parametrize(
    "y",
    [
        np.array([b"ill", "gesünder".encode()], object),
        [dt.date(2024, 1, 1), dt.date(2024, 7, 1)],
        [dt.time(9), dt.time(17, 30)],
        [Decimal("1.5"), Decimal(2)],
        pd.Series(DAYS.tz_localize("Europe/Berlin")),
        pd.Series(DAYS.tz_localize("UTC")),
        pd.Series(DAYS.tz_localize(dt.timezone(dt.timedelta(hours=-3)))),
    ],
)
def test_a_label_comes_back_from_its_text(y):
    classes = classes_in(label_column(y, 2))
    assert [repr(typed_label(text, label_kind(classes))) for text in class_names(classes)] == [
        *map(repr, classes)
    ]


def test_spaces_make_no_class_and_words_for_a_gap_are_no_label():
    y = np.array(["ckd", "ckd\t", "ckd", " none", "?", "", "N/A"], object)
    with pytest.warns(InputWarning, match="'N/A', which is taken for no label"):
        classes = classes_in(y)
    assert classes.tolist() == [" none", "ckd"]
    assert read_labels(y, class_names(classes)).tolist() == [1, 1, 1, 0, -1, -1, -1]
    assert read_labels(y, class_names(classes_in(y, is_declared=True))).tolist() == [2, 2, 2, 0, -1, -1, 1]


def test_predictions_are_spelled_as_y_was_also_after_a_load(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = np.where(X[:, 0] > 0, b" >50K", b" <=50K")
    model = OpportunisticClassifier(method="mixture", settings={"components": 1, "mixtures": 1}).fit(X, y)
    model.save(tmp_path / "run")
    predictions = load(tmp_path / "run").predict(X)
    assert (predictions.dtype, model.model_.schema.classes) == (y.dtype, ("<=50K", ">50K"))
    assert np.mean(predictions == y) > 0.8

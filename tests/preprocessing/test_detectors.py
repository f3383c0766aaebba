import pickle
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from ol_jax import AnomalyDetector
from ol_jax.data.schema import UNSEEN, Feature
from ol_jax.errors import InputError, InputWarning
from ol_jax.preprocessing.anomaly.novelty import NoveltyDetector
from ol_jax.preprocessing.anomaly.scorers import METHODS, NEIGHBOURS, forest_scores, grow_forest
from ol_jax.training.pruning import without_outliers
from tests import probes


def plant(rows=600, seed=0):
    """Four gauges that move together, with gaps, and a category. In the first rows the gauges disagree."""
    rng = np.random.default_rng(seed)
    is_odd = np.arange(rows) < 24
    gauges = rng.normal(size=(rows, 1)) + 0.1 * rng.normal(size=(rows, 8))
    gauges[is_odd] = rng.choice([-3, 3], (24, 8)) + rng.normal(size=(24, 8))
    gauges[rng.random(rows) < 0.2, 0] = np.nan
    return pd.DataFrame(gauges).add_prefix("g").assign(shift=rng.choice(["day", "night"], rows)), is_odd


@pytest.mark.parametrize("method", METHODS)
def test_it_finds_new_anomalies_and_scores_each_row_alone(method):
    detector, (X, is_odd) = AnomalyDetector(method).fit(*plant()), plant(seed=1)
    scores = detector.anomaly_score(X)
    assert roc_auc_score(is_odd, scores) > 0.9
    np.testing.assert_allclose(detector.anomaly_score(X[20:27]), scores[20:27], rtol=1e-6, atol=1e-9)
    assert 0.03 < np.mean(detector.predict(plant()[0]) == -1) <= 0.05


@pytest.mark.parametrize("method", METHODS)
def test_a_pickle_scores_the_same_and_holds_rows_only_as_neighbours(method):
    (X, y), new = plant(), plant(seed=1)[0]
    detector = AnomalyDetector(method).fit(X, y)
    stored = pickle.dumps(detector)
    np.testing.assert_array_equal(pickle.loads(stored).score_samples(new), detector.score_samples(new))
    has_rows = any(len(X) in np.shape(array) for array in detector.__getstate__()["_detector"].values())
    assert has_rows == (method in ("knn", "dbscan"))


def test_the_forest_scores_as_scikit_learns_does():
    cells = np.random.default_rng(0).standard_t(3, (1000, 4)).astype(np.float32)
    ours = forest_scores(grow_forest(jax.random.key(0), cells, np.zeros(4, bool)), cells)
    theirs = -IsolationForest(n_estimators=200, random_state=0).fit(cells).score_samples(cells)
    assert np.abs(ours - theirs).mean() < 0.01
    assert np.corrcoef(ours, theirs)[0, 1] > 0.98


def test_the_forest_isolates_a_rare_category_and_a_rare_gap():
    rng = np.random.default_rng(0)
    cells = np.c_[rng.choice([0, 2], 1000), rng.random(1000), np.ones((1000, 2))].astype(np.float32)
    cells[:8, 0], cells[8:16, 1] = 1, np.nan  # As a number, the middle category would be ordinary.
    scores = forest_scores(grow_forest(jax.random.key(0), cells, np.arange(4) == 0), cells)
    assert scores[:16].min() > np.quantile(scores[16:], 0.9)


def test_dbscan_flags_what_scikit_learn_calls_noise():
    points = np.random.default_rng(0).standard_t(3, (400, 2))
    detector = AnomalyDetector("dbscan").fit(points)
    clusters = DBSCAN(detector.threshold_ * (1 + 1e-5), min_samples=NEIGHBOURS).fit_predict(
        points / points.std(0)
    )
    np.testing.assert_array_equal(detector.predict(points) == -1, clusters == -1)


def test_supervised_scores_of_its_own_rows_are_out_of_sample():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 4)), rng.random(600) < 0.1
    assert roc_auc_score(y, AnomalyDetector("supervised").fit(X, y).anomaly_score(X)) < 0.62


@pytest.mark.parametrize(
    ("detector", "rows", "y", "cause"),
    [
        (AnomalyDetector("forest"), 50, None, "Did you mean 'iforest'"),
        (AnomalyDetector(), 5, None, "too few"),
        (AnomalyDetector(share=5), 50, None, "from 0 to 0.5"),
        (AnomalyDetector("pca"), 50, None, "two features that vary"),
        (AnomalyDetector("supervised"), 50, [1] + [0] * 49, "more labelled anomalies"),
        (AnomalyDetector("supervised"), 50, [-1, 1] * 25, "1 or True"),
    ],
)
def test_what_cannot_be_done_is_refused(detector, rows, y, cause):
    with pytest.raises(InputError, match=cause):
        detector.fit(np.random.default_rng(0).normal(size=(rows, 1)), y)


def test_dropping_outliers_counts_them_and_spares_half_of_an_outlying_class():
    cells, labels = np.random.default_rng(0).normal(size=(1000, 4)), np.arange(1000) < 20
    cells[labels] += 6
    cells[30] = -9
    data = probes.dataset(cells, labels)
    with pytest.warns(InputWarning, match="10 of the 20 training rows of '1'"):
        pruned = without_outliers(data, "iforest", 0.05)
    assert "31" in pruned.pruned.outliers["0"]
    assert (data.class_sizes - pruned.class_sizes).tolist() == [*map(len, pruned.pruned.outliers.values())]
    assert (pruned.validation, pruned.test) == (data.validation, data.test)


def test_unusual_reads_only_known_cells_and_is_seldom_a_false_alarm():
    rng = np.random.default_rng(0)
    cells = np.c_[rng.normal(size=(3000, 1)) + 0.2 * rng.normal(size=(3000, 4)), rng.integers(2, size=3000)]
    data = probes.dataset(cells, np.zeros(3000))
    schema = replace(data.schema, features=(*data.schema.features[:4], Feature("x4", ("a", "b"))))
    metric, known = NoveltyDetector(schema, data.train.cells), rng.random(data.test.cells.shape) < 0.5
    flags = metric.unusual(data.test.cells, known)
    assert flags.mean() < 0.03
    np.testing.assert_array_equal(metric.unusual(np.where(known, data.test.cells, 99), known), flags)

    odd = np.float32([[1.5, -1.5, 0, 0, 0], [40, 0, 0, 0, 0], [0, 0, 0, 0, UNSEEN], [np.nan, 0, 0, 0, 0]])
    assert metric.unusual(odd, np.tile([True, True, False, False, True], (4, 1))).all()
    assert not metric.unusual(odd, np.tile([False, True, False, False, False], (4, 1))).any()


def test_a_new_category_is_an_anomaly_and_a_sparse_column_is_no_trouble():
    X, is_odd = plant()
    with pytest.warns(InputWarning, match="outside the categories"):
        assert (AnomalyDetector().fit(X).predict(X[30:40].assign(shift="dusk")) == -1).all()
    X["note"] = np.where(X.index == 50, 1.5, np.nan)
    assert roc_auc_score(is_odd, AnomalyDetector("supervised").fit(X, is_odd).anomaly_score(X)) > 0.9

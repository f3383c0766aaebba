from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ol_jax.data.dataset import row_weights
from ol_jax.data.schema import NO_LABEL, Feature
from ol_jax.errors import InputError
from ol_jax.preprocessing.imbalance import class_weights, ratios, rebalance
from ol_jax.training.fits import Fit
from ol_jax.training.resolve import resolve, shape_of
from tests import probes


def rebalanced(data, balance, ratio=None):
    return rebalance(data.train, data.schema, data.class_sizes, balance, ratio, np.random.default_rng(0))


def mixed(rare, seed=0):
    """A number with gaps, a colour, a flag and a count. Class 1 has `rare` training rows."""
    rng = np.random.default_rng(seed)
    cells = np.c_[
        rng.normal(size=200), rng.integers(3, size=200), rng.choice([0.5, 2], 200), rng.poisson(9, 200)
    ]
    cells[rng.random(cells.shape) < 0.2] = np.nan
    data = probes.dataset(cells, np.arange(200) < rare)
    features = (Feature("x0"), Feature("x1", ("red", "green", "blue")), Feature("x2"), Feature("x3"))
    return replace(data, schema=replace(data.schema, features=features))


@pytest.mark.parametrize(
    ("balance", "ratio"), [("none", None), ("weights", None), ("undersample", 2), ("smote", None)]
)
@pytest.mark.parametrize("data", [mixed(9), probes.skewed()], ids=["classes", "number"])
def test_rows_are_drawn_with_the_tilt_that_the_model_takes_out(data, balance, ratio):
    rows, weights = rebalanced(data, balance, ratio)
    drawn = np.bincount(rows.labels, row_weights(rows.labels, weights))
    tilted = data.class_sizes * class_weights(data.class_sizes, balance, ratio, data.schema.scale)
    np.testing.assert_allclose(drawn / drawn.sum(), tilted / len(data.train))


def test_weights_are_inverse_frequencies():
    np.testing.assert_allclose(class_weights(np.array([90, 9, 1]), "weights"), [100 / 270, 100 / 27, 100 / 3])


def test_undersampling_keeps_every_rare_and_unlabelled_row():
    data = mixed(9)
    data.train.labels[-5:] = NO_LABEL
    rows, _ = rebalanced(data, "undersample", 3)
    assert rows.class_sizes(2).tolist() == [27, 9]
    assert len(set(rows.ids)) == 27 + 9 + 5


@settings(max_examples=15)
@given(rare=st.integers(1, 12), seed=st.integers(0, 100))
def test_smote_invents_no_fraction_of_a_category_and_stays_among_its_class(rare, seed):
    data = mixed(rare, seed)
    rows, _ = rebalanced(data, "smote")
    assert rows.class_sizes(2).tolist() == [140 - rare] * 2
    for new, real in zip(rows.cells[140:].T, data.train.cells[:rare].T, strict=True):
        assert np.isnan(new).any() <= np.isnan(real).any()
        assert not np.any((new < np.fmin.reduce(real) - 1e-6) | (new > np.fmax.reduce(real) + 1e-6))
    _, colours, flags, counts = (set(column[~np.isnan(column)]) for column in rows.cells.T)
    assert colours <= {0, 1, 2}
    assert flags <= {0.5, 2}
    assert all(count % 1 == 0 for count in counts)


def test_smote_joins_neighbours_and_not_clusters():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(300, 1))
    cells[:16, 0] += np.repeat([-50, 50], 8)
    new = rebalanced(probes.dataset(cells, np.arange(300) < 16), "smote").rows.cells[210:]
    assert np.abs(new).min() > 45
    assert len(np.unique(new)) > 150


def test_smote_recombines_a_table_of_categories_alone():
    data = probes.dataset(np.random.default_rng(0).integers(4, size=(200, 6)), np.arange(200) < 10)
    features = tuple(Feature(name, tuple("abcd")) for name in data.schema.names)
    new = rebalanced(replace(data, schema=replace(data.schema, features=features)), "smote").rows.cells[140:]
    assert set(new.ravel()) <= {0, 1, 2, 3}
    assert len(np.unique(new, axis=0)) > 30


def test_smoter_adds_rare_values_alone_with_targets_that_follow_their_cells():
    data = probes.skewed(noise=0)
    new = rebalanced(data, "smote").rows.take(slice(len(data.train), None))
    assert len(new) > 100
    assert data.schema.scale.is_rare[new.labels].all()
    assert np.corrcoef(np.log(new.values), new.cells[:, 0] + new.cells[:, 1] / 2)[0, 1] > 0.99


def test_no_synthetic_row_comes_from_the_fold_that_judges(clinic):
    settings = probes.quick(clinic, balance="smote")
    for member in Fit(clinic, probes.method_with(settings), settings).members:
        taught, judged = member.problem.taught, member.problem.validation
        assert len(taught) > len(clinic.train) / 2 + 100
        assert not set(taught.ids) & set(judged.ids)


@pytest.mark.parametrize(
    ("method", "balance"),
    [("mixture", "undersample"), ("mixture", "smote")]
    + [
        pytest.param(method, way, marks=pytest.mark.slow)
        for method in ("auto", "opportunistic", "dime")
        for way in ("undersample", "smote")
    ],
)
def test_a_remedy_needs_no_test_rows_and_leaves_probabilities_true(clinic, method, balance):
    model = probes.METHODS[method](replace(clinic, test=clinic.test.take([])), balance=balance)
    assert model.settings.ratio in (ratios(clinic.class_sizes, None) if balance == "undersample" else [None])
    trace = model.run(clinic.test.cells, budget=clinic.prices.required)
    np.testing.assert_allclose(trace.probs.mean(0), clinic.class_sizes / len(clinic.train), atol=0.06)
    assert model.class_weights[2] > model.class_weights[0]


def test_streamed_rows_and_a_stray_ratio_are_refused(clinic):
    with pytest.raises(InputError, match="all rows in memory"):
        resolve("tuned", shape_of(clinic)._replace(streamed=True), {"balance": "smote"})
    with pytest.raises(InputError, match="undersampling alone"):
        probes.quick(clinic, ratio=2)

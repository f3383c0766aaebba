from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from ol_jax import FeatureSelector
from ol_jax.data.chunks import Store
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Feature
from ol_jax.errors import InputError
from ol_jax.preprocessing.selection.candidates import Candidates
from ol_jax.preprocessing.selection.ranking import METHODS, Selection
from ol_jax.training.pruning import Pruning, narrowed, prune
from tests import probes

every_method = pytest.mark.parametrize("method", METHODS)


def haystack(prices=None):
    """x0 is a number with gaps, x1 a category whose middle one tells, x2 tells by being empty."""
    rng = np.random.default_rng(0)
    cells, ill = rng.normal(size=(900, 12)), rng.random(900) < 0.4
    cells[:, 0] = np.where(rng.random(900) < 0.1, np.nan, cells[:, 0] + 1.5 * ill)
    cells[:, 1] = np.where(rng.random(900) < 0.1 + 0.6 * ill, 1, rng.choice([0, 2], 900))
    cells[rng.random(900) < 0.1 + 0.6 * ill, 2] = np.nan
    cells[:, 10], cells[:, 11] = 3, np.nan
    data = probes.dataset(cells, ill, prices)
    features = (Feature("x0"), Feature("x1", ("a", "b", "c")), *data.schema.features[2:])
    return replace(data, schema=replace(data.schema, features=features))


@every_method
def test_it_finds_numbers_categories_and_gaps_with_no_test_rows(method):
    data = haystack()
    blind = replace(data, validation=data.test.take([]), test=data.test.take([]))
    assert set(Selection(Candidates(blind), method, keep=3).features) == {"x0", "x1", "x2"}


@every_method
def test_it_finds_what_tells_a_number(method):
    assert Selection(Candidates(probes.skewed(1000)), method, keep=2).features == ["x0", "x1"]


@every_method
def test_prices_turn_the_choice_to_a_cheaper_stand_in(method):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(900, 3))
    cells[:, 1] = cells[:, 0] + 0.5 * cells[:, 1]
    data = probes.dataset(
        cells, cells[:, 0] + 0.7 * rng.normal(size=900) > 0, probes.price_list([100, 1, 100])
    )
    assert Selection(Candidates(data), method, keep=1).features == ["x0"]
    assert Selection(Candidates(data, price_weight=1), method, keep=1).features == ["x1"]


@every_method
def test_bundles_stay_whole_and_given_features_stay(method):
    prices = probes.price_list([1] * 8 + [0] + [1] * 3, bundle={0: "kit", 5: "kit"}, required={7: True})
    assert set(Selection(Candidates(haystack(prices)), method, keep=5).features) == {
        "x0",
        "x5",
        "x1",
        "x2",
        "x7",
        "x8",
    }


def test_communities_keep_one_of_each():
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(900, 3))
    cells = sources[:, [0, 0, 0, 1, 1, 2]] * [1, -1, 1, 1, 1, 1] + rng.normal(size=(900, 6)) * [
        0.5,
        0,
        0.5,
        0.5,
        0,
        0,
    ]
    data = probes.dataset(cells, sources[:, :2].sum(1) > 0)
    assert set(Selection(Candidates(data), "communities").features) == {"x1", "x4", "x5"}


def test_validation_rows_say_how_many_and_a_budget_passes_over_what_is_dear():
    candidates = Candidates(haystack(probes.price_list([9, 2, 2] + [5] * 9)))
    assert set(Selection(candidates, "mi").features) == {"x0", "x1", "x2"}
    within = Selection(candidates, "mi", budget=4)
    assert (set(within.features), within.score.cost) == ({"x1", "x2"}, 4)


def test_one_component_costs_every_feature_that_varies():
    assert [each.cost for each in Candidates(haystack()).score_pca([1, 5])] == [10, 10]


def test_narrowing_reaches_prices_and_streamed_rows(clinic):
    store = Store.of([clinic.train.take(slice(400)), clinic.train.take(slice(400, None))], 3, 8)
    data = narrowed(replace(clinic, store=store), {"x0", "x2", "x7"})
    assert data.schema.names == tuple(price.feature for price in data.prices.entries) == ("x0", "x2", "x7")
    places = np.array([0, 1, 2]), np.array([500, 3, 0])
    np.testing.assert_array_equal(data.store.read(*places), store.read(*places)[:, [0, 2, 7]])
    np.testing.assert_array_equal(data.test.cells, clinic.test.cells[:, [0, 2, 7]])


@pytest.mark.parametrize(
    ("pruning", "cause"),
    [
        (Pruning("pca"), "reads every feature"),
        (Pruning("laso"), "Did you mean 'lasso'"),
        (Pruning("mi", keep=1), "at least 2"),
        (Pruning(keep=3), "select="),
        (Pruning("mi", price_weight=float("nan")), "price weight"),
    ],
)
def test_what_cannot_be_done_is_refused(clinic, pruning, cause):
    with pytest.raises(InputError, match=cause):
        prune(clinic, pruning)


def test_the_selector_keeps_frames_and_works_in_a_pipeline():
    X, y = probes.patients()
    selector = FeatureSelector("mi", keep=2, costs=probes.PATIENT_COSTS).fit(X, y)
    pd.testing.assert_frame_equal(selector.transform(X.iloc[:, ::-1]), X[["age", "lab"]])
    assert (selector.cost_, selector.ranking_.feature.iloc[-1]) == (12.5, "shoe")
    rows = probes.bargain().train
    pipeline = make_pipeline(FeatureSelector("lasso", keep=1), LogisticRegression())
    assert pipeline.fit(rows.cells, rows.labels).score(rows.cells, rows.labels) == 1


def test_the_training_prices_still_serve_when_a_groups_only_discount_is_left_out():
    prices = probes.price_list([5] * 12, group={0: "blood", 4: "blood"}, discounted={4: 1})
    data = prune(haystack(prices), Pruning("mi", keep=3))
    assert PriceList.for_features(data.schema.names, prices.entries, data.pruned.features) == data.prices

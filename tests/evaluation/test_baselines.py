import sys
from dataclasses import replace

import numpy as np
import pytest

from ol_jax.errors import InputError
from ol_jax.evaluation.baselines import DEFAULT_BASELINES, cegb, cheapest_first, greedy_order, limited_to
from ol_jax.evaluation.comparison import Comparison, Effort, Tuner, Variant, charge
from ol_jax.evaluation.study import run_study
from ol_jax.inference.trace import Trace
from tests import probes
from tests.probes import fit


def test_cegb_pays_once_for_a_bundle_and_gets_the_best_discount(clinic):
    read = np.zeros((4, 8), bool)
    for row, features in enumerate([[0], [4, 5], [2, 3], [3, 7]]):
        read[row, features] = True
    purchases, cost = charge(clinic.prices, read)
    assert cost.tolist() == [0.1, 4.1, 2.3, 12.81]
    assert purchases.tolist() == [[1, -1, -1], [1, 4, -1], [1, 2, 3], [1, 3, 6]]


@pytest.mark.parametrize("actions", [128, 129, 40_000])
def test_a_baseline_can_buy_the_last_of_many_actions(actions):
    purchases, cost = charge(probes.price_list([1] * actions), np.arange(actions)[None] == actions - 1)
    assert (purchases.tolist(), cost.tolist()) == ([[actions - 1]], [1])


@pytest.mark.slow
def test_each_baseline_scores_what_is_possible_on_the_signpost():
    data = probes.signpost()
    model = fit(data, probes.quick(data))
    evaluation = run_study(model, data, data.test, [2, 3], [2], DEFAULT_BASELINES.values()).evaluation
    scores = {
        curve.policy: [point.accuracy.value for point in curve.points] for curve in evaluation.by_budget
    }
    assert scores["learned"] == scores["CEGB"] == [1, 1]
    assert 0.85 < scores["fixed order"][0] < 0.96 < scores["fixed order"][1]
    assert scores["random order"][0] < 0.85
    for curve in evaluation.by_budget:
        assert all(point.max_cost <= point.limit for point in curve.points)
    leads = {curve.policy: curve.points[0].learned_lead for curve in evaluation.by_mean_cost}
    assert leads["fixed order"].low > 0
    assert leads["CEGB"].low <= 0 <= leads["CEGB"].high


def test_orders_mind_prices():
    data = probes.dear_test()
    model = fit(data, probes.quick(data, folds=1))
    assert cheapest_first(model).argmin() == 0
    assert greedy_order(model, data.train, price_power=0).argmax() == 0
    assert greedy_order(model, data.train, price_power=1).argmax() != 0


def mistakes(trace):
    return trace.prediction.mean()


def variant(cost, validation_hits, test_hits):
    def trace(hits):
        wrong = (np.arange(1000) >= hits).astype(int)
        return Trace(np.zeros((1000, 0), int), np.broadcast_to(cost, 1000), np.eye(2)[wrong], wrong)

    return Variant(trace(validation_hits), trace(test_hits))


def test_tuning_reads_validation_rows_and_mixes_across_a_jump():
    variants = [variant(0.0, 500, 500), variant(4.0, 510, 1000), variant(10.0, 900, 900)]
    tuner = Tuner(variants, mistakes)
    assert set(tuner.under_budget(10).cost) == {10}
    assert set(tuner.under_budget(3).cost) == {0}
    mixed = tuner.at_mean_cost(4)
    assert set(mixed.cost) == {0, 10}
    assert mixed.cost.mean() == pytest.approx(4, abs=0.5)


@pytest.mark.slow
def test_a_missing_lightgbm_is_explained(model, clinic, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(InputError, match="pip install lightgbm"):
        cegb(Comparison(model, clinic, clinic.test))


def test_cegb_can_buy_nothing_even_where_a_good_feature_is_nearly_free():
    data = probes.bargain()
    data = replace(data, prices=probes.price_list([1000, 1, 1, 1, 1, 1]))
    comparison = Comparison(
        fit(data, probes.quick(data, rounds=1)), data, data.test, [0], effort=Effort(trade_offs=0)
    )
    assert not comparison.tuned(cegb(comparison)).by_budget[0].cost.any()


def test_a_row_that_runs_out_of_money_stops_at_its_last_stage():
    short = variant(2.0, 800, 800)
    long = replace(variant(np.tile([3.0, 9.0], 500), 1000, 1000), shorter=short)
    assert set(Tuner([variant(0.0, 500, 500), short, long], mistakes).under_budget(5).cost) == {2, 3}


def test_cegb_reads_only_the_features_that_it_is_limited_to(model, clinic):
    variants = limited_to(Comparison(model, clinic, clinic.test), np.arange(8) == 7)
    assert {
        name for variant in variants for row in variant.test.purchases for name in model.acquired(row)
    } == {"x1", "x7"}

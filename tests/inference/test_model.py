from dataclasses import replace

import numpy as np
import pytest

from ol_jax.errors import InputError
from ol_jax.evaluation.curves import point
from ol_jax.inference.budgets import default_budgets
from ol_jax.inference.operating import CostCurve, operating_point
from ol_jax.limits import Limits
from tests import probes
from tests.probes import accuracy, assert_same, fit, price_list, quick


@pytest.fixture(params=["auto", "opportunistic", "paper"])
def each(request, fitted):
    return fitted(request.param)


def test_one_play_serves_all_budgets_at_one_price():
    data = probes.signpost()
    model, budgets = fit(data, quick(data, rounds=5)), [0, 1, 2.5, 6]
    for budget, trace in zip(budgets, model.run_budgets(data.test.cells, budgets), strict=True):
        assert_same(trace, model.run(data.test.cells, budget=budget))


def test_confidence_stops_at_the_first_state_that_reaches_it(each, clinic):
    cells = clinic.test.cells
    stopped, bought = each.run(cells, confidence=0.8), each.buy(cells)
    along = [each.trace(cells, bought.first(steps)) for steps in range(1, 8)]
    certainties = np.array([trace.certainty for trace in along])
    # x3 is free, and so taken, as soon as x2 is bought.
    may_stop = np.array(
        [each.known(trace.purchases)[:, 3] >= each.known(trace.purchases)[:, 2] for trace in along]
    )
    reached = (certainties >= 0.8) & may_stop
    expected = np.where(reached.any(0), reached.argmax(0), 6)
    assert len(set(expected)) > 2
    np.testing.assert_allclose(stopped.certainty, certainties[expected, np.arange(len(cells))], atol=1e-6)


def test_a_rule_of_the_users_own(model, clinic):
    trace = replace(model, rule=lambda state, probs: state.known[7]).run(clinic.test.cells)
    assert {model.acquired(row)[-1] for row in trace.purchases} == {"x7"}
    assert trace.cost.mean() < model.run(clinic.test.cells).cost.mean()


def test_unavailable_gaps_are_never_bought(model, clinic):
    cells = clinic.test.cells[:, [1, 2, 3, 6, 7]]
    for gaps, expected in (("charged", np.ones_like(cells, bool)), ("unavailable", ~np.isnan(cells))):
        trace = replace(model, settings=replace(model.settings, gaps=gaps)).run(clinic.test.cells)
        np.testing.assert_array_equal(model.known(trace.purchases)[:, [1, 2, 3, 6, 7]], expected)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"budget": 0.05}, "required features"),
        ({"budget": -1}, "from 0 up"),
        ({"confidence": 90}, "not a probability"),
    ],
)
def test_impossible_limits_are_refused(model, clinic, limits, message):
    with pytest.raises(InputError, match=message):
        model.run(clinic.test.cells, **limits)


def test_prices_that_the_model_cannot_serve_are_refused(model):
    with pytest.raises(InputError, match="bundle"):
        model.with_prices(price_list([1] * 8))
    with pytest.raises(InputError, match="'x0', which cost nothing"):
        model.with_prices(price_list([1] * 8, bundle={4: "scan", 5: "scan"}))


@pytest.fixture(scope="module")
def fresh():
    return probes.clinic(rows=20_000).test


@pytest.mark.slow
def test_certainty_is_calibrated_after_class_weights(fresh):
    clinic = probes.clinic(rows=6000)
    model = fit(clinic, quick(clinic, balance="weights"))
    budgets = default_budgets(model.prices)
    for budget, trace in zip(budgets, model.run_budgets(fresh.cells, budgets), strict=True):
        assert point(budget, trace, fresh.labels, model.schema.classes).calibration_error < 0.06
        np.testing.assert_allclose(trace.probs.mean(0), [0.6, 0.3, 0.1], atol=0.05)
    assert np.mean(model.run(fresh.cells, budget=0.1).prediction == 2) > 0.2, (
        "yet the rare class is predicted"
    )


@pytest.mark.parametrize("mean_cost", [0.1, 0.6, 3, 8, 15])
def test_a_mean_cost_is_met(each, fresh, mean_cost):
    threshold = CostCurve(each, fresh.take(slice(1500))).threshold(mean_cost)
    rows = fresh.take(slice(1500, None))
    cost = each.run(rows.cells, min_gain_per_cost=threshold.for_rows(rows.ids)).cost
    assert cost.mean() == pytest.approx(mean_cost, abs=5 * cost.std() / len(rows) ** 0.5 + 1e-9)


def test_a_mean_cost_beats_the_same_hard_budget(model, clinic, fresh):
    flexible = operating_point(model, Limits(mean_cost=7), lambda: clinic.validation).run(fresh)
    assert accuracy(flexible, fresh) > accuracy(model.run(fresh.cells, budget=7), fresh)


def test_a_jump_in_cost_is_bridged_by_the_id():
    data = probes.bargain()
    model = fit(data, quick(data))
    threshold, rows = CostCurve(model, data.validation).threshold(0.4), data.train
    cost = model.run(rows.cells, min_gain_per_cost=threshold.for_rows(rows.ids)).cost
    assert set(cost) == {0, 1}
    assert cost.mean() == pytest.approx(0.4, abs=0.04)
    np.testing.assert_array_equal(threshold.for_rows(rows.ids[::-1])[::-1], threshold.for_rows(rows.ids))
    assert not model.run(rows.cells, min_gain_per_cost=threshold.for_rows(rows.ids, mix=False)).cost.any()


def test_dearer_errors_buy_more_and_beat_buying_all_or_nothing(model, clinic, fresh):
    spent = []
    for scale in (0.01, 40, 4000):
        costs = scale * np.array([[0, 1, 1], [1, 0, 1], [5, 5, 0]])
        priced = model.with_error_costs(costs)
        traces = [
            operating_point(priced, Limits(), lambda: clinic.validation).run(fresh),
            *priced.run_budgets(fresh.cells, [0.1, 99]),
        ]
        chosen, *extremes = (np.mean(trace.cost + costs[fresh.labels, trace.prediction]) for trace in traces)
        assert chosen <= min(extremes) * (0.9 if scale == 40 else 1.1)
        spent.append(traces[0].cost.mean())
    assert spent[0] == pytest.approx(0.1)
    assert spent[0] < spent[1] < spent[2]


@pytest.mark.slow
def test_a_higher_floor_on_recall_is_reached_at_a_higher_cost(model, fresh):
    costs = []
    for floor in (0.5, 0.85, 0.98):
        trace = operating_point(
            model, Limits(min_recall={model.schema.classes[2]: floor}), lambda: fresh
        ).run(fresh)
        assert np.mean(trace.prediction[fresh.labels == 2] == 2) >= floor
        assert accuracy(trace, fresh) > 0.3
        costs.append(trace.cost.mean())
    assert costs[0] < costs[1]
    with pytest.raises(InputError, match="Ask for less"):
        operating_point(
            model, Limits(budget=0.1, min_recall=dict.fromkeys(model.schema.classes[1:], 0.9)), lambda: fresh
        )


def test_an_order_of_the_users_own_still_stops_at_the_least_gain_per_cost(model, clinic):
    cells, priorities = clinic.test.cells, -np.arange(len(clinic.prices.actions))
    costs = [model.run(cells, priorities=priorities, min_gain_per_cost=x).cost.mean() for x in (0, 0.02, 1e6)]
    assert costs[0] > costs[1] > costs[2] == pytest.approx(clinic.prices.required)


def test_the_fingerprint_tells_discounts_and_required_features_apart(model):
    optional = replace(model.prices, entries=tuple(replace(p, required=False) for p in model.prices.entries))
    others = [model.with_prices(prices) for prices in (optional, model.prices.without_discounts())]
    assert len({each.fingerprint for each in (model, *others)}) == 3


def test_a_wide_table_spares_the_low_thresholds_and_finds_the_same_one(model, clinic, monkeypatch):
    def search():
        curve = CostCurve(model, clinic.validation)
        return curve.threshold(0.6), min(curve._costs)

    usual, lowest = search()
    monkeypatch.setattr("ol_jax.inference.operating.WIDE", 0)
    found, lowest_if_wide = search()
    assert found == usual
    assert lowest_if_wide > lowest

"""Bundles that overlap, and orders in rounds."""

import pickle
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from ol_jax import InputError, Price
from ol_jax.data.prices import PriceList
from ol_jax.evaluation.comparison import charge
from ol_jax.io.costs import read_prices
from ol_jax.limits import Limits
from ol_jax.online.case import UNAVAILABLE, Case
from ol_jax.storage.packing import pack, unpack
from tests import probes

PANELS = {"small": (2, [1, 2]), "large": (5, [1, 2, 3, 4]), "other": (3, [4, 5])}
NAMES = [f"x{at}" for at in range(8)]
PRICES = PriceList.for_features(
    NAMES,
    [Price(f"x{at}", cost, name) for name, (cost, own) in PANELS.items() for at in own]
    + [Price("x0", 0), Price("x2", 1.5), Price("*", 4, group="rest", discounted=1)],
)


@pytest.fixture(scope="module")
def data(clinic):
    return replace(clinic, prices=PRICES)


@pytest.fixture(scope="module", params=["mixture", "opportunistic", "dime"])
def any_model(request, data):
    small = {"mixture": {"components": 2}, "opportunistic": {"rounds": 8, "folds": 1}, "dime": {"epochs": 1}}
    return unpack(pack(probes.METHODS[request.param](data, **small[request.param])))


@pytest.fixture(scope="module")
def model(data):
    return probes.METHODS["mixture"](data, components=2)


def test_a_price_list_has_a_row_for_each_panel_of_a_test_and_a_default(write):
    text = "feature,cost,bundle\nx0,0,\nx1,2,a\nx2,,a\nx2,3,b\nx3,,b\n*,7,\n"
    prices = read_prices(write(text), NAMES[:5])
    assert dict(zip(prices.names, prices.actions, strict=True)) == {
        "x0": ("x0",),
        "a": ("x1", "x2"),
        "b": ("x3", "x2"),
        "x4": ("x4",),
    }
    assert prices.entries[4].cost == 7
    assert [price.cost for price in prices.disjoint.entries] == [0, 1, 1, 2, 7]
    with pytest.raises(InputError, match="has a price on line 4 too"):
        read_prices(write(text + "x2,2,a\n"), NAMES[:5])


def test_a_baseline_pays_for_the_cheapest_panels_that_hold_what_it_read():
    reads = [[2], [1, 2], [1, 3], [1, 5], [3, 5]]
    _, costs = charge(PRICES, np.array([np.isin(range(8), own) for own in reads]))
    assert costs.tolist() == [1.5, 2, 5, 5, 8]


def test_every_method_keeps_the_invariants(any_model, data):
    cells, model = data.test.cells, any_model.under(Limits(max_rounds=2))
    budgets = np.resize([0, 3, 6.5, 9, 99], len(cells))
    trace = model.run(cells, budget=budgets)
    known = model.known(trace.purchases)
    assert (trace.cost <= budgets).all()
    assert set(trace.rounds) == {0, 1, 2}
    assert known[budgets == 99].all()
    probes.assert_same(model.run(np.where(known, cells, 7), budget=budgets), trace)
    for step in range(trace.purchases.shape[1]):  # Nothing is bought that holds no news.
        before, after = (model.known(trace.purchases[:, :count]) for count in (step, step + 1))
        np.testing.assert_array_equal((after != before).any(1), trace.purchases[:, step] >= 0)
    assert probes.accuracy(trace, data.test) > probes.accuracy(model.run(cells, budget=0), data.test)


def test_one_round_cannot_adapt_and_more_rounds_do():
    data = probes.signpost()
    model = probes.METHODS["mixture"](data)
    once, twice = (model.under(Limits(max_rounds=rounds)).run(data.test.cells, budget=2) for rounds in (1, 2))
    assert len(np.unique(once.purchases, axis=0)) == 1
    assert probes.accuracy(twice, data.test) == 1 > probes.accuracy(once, data.test)


def test_a_round_does_not_order_two_copies_of_one_signal():
    rng = np.random.default_rng(0)
    first, second = probes.signs(rng, 2, 2000)
    data = probes.dataset(
        np.stack([first, first, second], 1), (first > 0) & (probes.hint(rng, second, 0.9) > 0)
    )
    trace = (
        probes.METHODS["mixture"](data, components=4)
        .under(Limits(max_rounds=1))
        .run(data.test.cells, budget=2)
    )
    assert (trace.purchases[:, 1] == 2).all()


def test_a_case_orders_the_rounds_of_its_row_and_resumes_within_one(model, data):
    model = model.under(Limits(max_rounds=2))
    trace = model.run(data.test.cells[:8], budget=11)
    for cells, purchases, cost in zip(data.test.cells, trace.purchases, trace.cost, strict=False):
        case, waits = Case(model, budget=11), 0
        case.observe("x0", cells[0])
        while names := case.panel():
            waits += 1
            for name in names:
                case.observe(name, cells[int(name[1])])
                case = Case.from_json(case.to_json(), model.under(Limits()))
        assert (case.acquired, case.cost) == (model.acquired(purchases), cost)
        assert case.rounds == waits <= 2


@pytest.mark.parametrize("absent", ["x6", "x7"])
def test_a_discount_that_falls_through_does_not_break_the_budget(data, model, absent):
    entries = [replace(price, cost=Decimal(6)) if price.feature == "x6" else price for price in PRICES.listed]
    model = model.with_prices(PriceList.for_features(NAMES, entries)).under(Limits(max_rounds=1))
    for budget in (5, 6, 7):
        case = Case(model, budget=budget)
        case.tell({"x0": 0}, unavailable=NAMES[1:6])
        assert (len(case.panel()) == 2) == (budget == 7)
        case.tell({name: UNAVAILABLE if name == absent else 0 for name in case.awaited})
        assert case.cost <= budget


def test_a_case_says_what_each_result_would_do(model, data):
    case = Case(pickle.loads(pickle.dumps(replace(model))), budget=20, past=lambda: data.train.cells)
    case.observe("x0", 0.1)
    told = case.explain("x7")
    assert [result.level.split()[0] for result in told.results][::4] == ["under", "(empty)"]
    assert sum(result.chance for result in told.results) == pytest.approx(1)
    risks = [result.probabilities["1"] for result in told.results[:4]]
    assert risks == sorted(risks)
    assert risks[0] < case.probabilities["1"] < risks[-1]
    first, second = case.options(2)
    assert (case.explain().choice, case.explain().runner_up) == (first, second)
    assert f"Runner-up: {second.name}" in str(case.explain())

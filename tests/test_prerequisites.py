"""Nothing is bought before what it requires, by any method, baseline or way of playing."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ol_jax import InputError, OpportunisticClassifier, Price
from ol_jax.data.prices import PriceList
from ol_jax.evaluation.comparison import Comparison, Effort
from ol_jax.inference.operating import OperatingPoint
from ol_jax.io.costs import read_prices
from ol_jax.limits import Limits
from ol_jax.online.session import buy_together
from ol_jax.research.baselines.registry import find_baselines
from ol_jax.training import fitting
from tests import probes

NAMES = [f"x{number}" for number in range(8)]


def with_requires(prices, requires):
    """Of the clinic's prices, in which x4 and x5 are the bundle "scan"."""
    return PriceList(
        tuple(replace(own, requires=requires.get(own.bundle or own.feature, ())) for own in prices.entries)
    )


@st.composite
def requirements(draw):
    order = draw(st.permutations(["x2", "x3", "scan", "x6", "x7"]))
    earlier = (
        st.lists(st.sampled_from(["x1", *order[:place]]), min_size=1, max_size=2) for place in range(5)
    )
    return {name: draw(own) for name, own in zip(order, earlier, strict=True)}


def assert_in_order(prices, purchases):
    """Gives how many purchases had a prerequisite."""
    requires, steps = prices.on_host.requires, range(purchases.shape[1])
    for step in steps:
        made = purchases[:, step] >= 0
        known = prices.known(purchases[made, :step])
        assert not (requires[purchases[made, step]] & ~known).any()
    return requires[purchases[purchases >= 0]].any(1).sum()


@pytest.mark.filterwarnings("ignore:This model planned")
@pytest.mark.parametrize(
    "method",
    [own if own == "mixture" else pytest.param(own, marks=pytest.mark.slow) for own in probes.METHODS],
)
@settings(max_examples=8)
@given(requirements(), st.sampled_from([7, 12, None]), st.sampled_from([0, 0.01]), st.sampled_from([None, 3]))
def test_no_method_buys_before_the_prerequisites(fitted, clinic, method, requires, budget, threshold, rounds):
    model = fitted(method).with_prices(prices := with_requires(clinic.prices, requires))
    trace = model.run(clinic.test.cells, budget=budget, min_gain_per_cost=threshold, max_rounds=rounds)
    assert_in_order(prices, trace.purchases)
    assert trace.cost.max() <= (budget or prices.total)
    if (budget, threshold, rounds) == (None, 0, None) and model.settings.gaps == "charged":
        assert model.known(trace.purchases).all()


CHAIN = {"x2": ["x6"], "x7": ["x2", "scan"]}


def test_nothing_is_ordered_in_the_same_round_as_what_it_requires(fitted, clinic):
    model = fitted("mixture").with_prices(with_requires(clinic.prices, CHAIN))
    known = [model.known(model.run(clinic.test.cells, max_rounds=most).purchases) for most in (1, 2)]
    assert not known[0][:, 2].any()
    assert not known[1][:, 7].any()
    assert known[1][:, 2].any()


def test_a_shared_budget_and_the_baselines_obey_them_too(fitted, clinic):
    prices = with_requires(clinic.prices, CHAIN)
    model, rows = fitted("mixture").with_prices(prices), clinic.test
    assert assert_in_order(
        prices, buy_together(OperatingPoint(model, Limits(total_budget=3000)), rows).purchases
    )
    comparison = Comparison(
        model, replace(clinic, prices=prices), rows, [18], effort=Effort(trees=5, trade_offs=0.1)
    )
    for baseline in find_baselines(("random", "cheapest", "cegb"), model.schema):
        (trace,), _ = baseline.run(comparison)
        assert assert_in_order(prices, trace.purchases.astype(int)), baseline.title
        assert trace.cost.max() <= 18


@cache
def locked_away():
    """x0 tells nothing, and unlocks x1, which tells all. The rest are weak, and could use up the budget."""
    rng = np.random.default_rng(0)
    truth = probes.signs(rng, 2000)
    cells = np.stack([probes.signs(rng, 2000), truth, *(probes.hint(rng, truth, 0.7) for _ in range(6))], 1)
    return probes.dataset(cells, truth > 0, probes.price_list([1, 5] + [1] * 6, requires={1: "x0"}))


@pytest.mark.parametrize("method", ["mixture", pytest.param("auto", marks=pytest.mark.slow)])
def test_a_worthless_step_is_bought_when_it_unlocks_the_deciding_test(method):
    data = locked_away()
    model = fitting.fit(data, method)
    for limits in ({"budget": 6}, {"budget": 7}, {"min_gain_per_cost": 0.05}):
        assert probes.accuracy(model.run(data.test.cells, **limits), data.test) == 1
    assert not (model.run(data.test.cells, budget=5).purchases == 0).any()


def test_a_case_and_an_export_wait_for_a_prerequisite(tmp_path):
    data = locked_away()
    costs = [Price("x1", 5, requires="X0"), Price("*", 1)]
    X = pd.DataFrame(data.train.cells, columns=NAMES)
    model = OpportunisticClassifier(costs, method="mixture", budget=6).fit(X, data.train.labels)
    case = model.start()
    with pytest.raises(InputError, match="until what it requires is known"):
        case.order("x1")
    assert case.next() == "x0"
    assert model.start({"x0": 1}).next() == "x1"
    case = model.start(dict.fromkeys(NAMES[2:], 1), unavailable=["x0"])
    assert case.next() is None
    assert "x1 requires something that cannot be had" in case.stopped

    pytest.importorskip("onnxruntime")
    model.export(tmp_path / "step.onnx")  # It is compared with JAX before it is written.
    assert json.loads((tmp_path / "step.onnx.json").read_text())["actions"][1]["requires"] == [0]


def test_a_price_list_names_features_and_bundles_that_are_required(write):
    path = write("feature,cost,bundle,Requires\nx0,1,,\nx1,2,blood,\nx2,,blood,\nx3,9,, Blood | x0\n*,1,,\n")
    prices = read_prices(path, NAMES)
    assert np.argwhere(prices.on_host.requires).tolist() == [[2, 0], [2, 1], [2, 2]]
    as_json = write('{"x3": {"cost": 9, "requires": ["x0", "x1"]}, "*": 1}', "prices.json")
    assert read_prices(as_json, NAMES).entries[3].requires == ("x0", "x1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("requires\na,1,\nb,1,aa", r"line 3.*'b' requires 'aa'.*Did you mean 'a'"),
        ("requires\na,1,b\nb,1,a", r"line [23].*requires '.' requires '.', so it could never"),
        ("requires\na,1,a\nb,1,", r"line 2.*'a' requires 'a'"),
        ("requires\na,1,\nb,0,a", r"line 3.*is free"),
        ("prerequisites\na,1,\nb,1,a", r"unknown column 'prerequisites'. Did you mean 'requires'"),
    ],
)
def test_a_bad_prerequisite_is_refused_with_its_line(write, text, message):
    with pytest.raises(InputError, match=message):
        read_prices(write(f"feature,cost,{text}\n"), ["a", "b"])

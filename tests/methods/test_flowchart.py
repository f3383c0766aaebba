"""A flowchart does what its JSON says, wherever it runs."""

import json
from dataclasses import replace
from decimal import Decimal

import jax
import numpy as np
import pandas as pd
import pytest

from experiments.flowcharts import agreeing, values_of, walk
from ol_jax import UNAVAILABLE, InputError, OpportunisticClassifier, Price, Stream, load
from ol_jax.core.arrays import flatten
from ol_jax.core.averaged import Averaged
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Feature
from ol_jax.export import export
from ol_jax.inference.held_out import kept_apart
from ol_jax.inference.operating import OperatingPoint
from ol_jax.limits import Limits
from ol_jax.methods.flowchart.method import flowchart_of
from ol_jax.methods.flowchart.thresholds import cell_of, round_cuts, value_of
from ol_jax.online.case import Case
from ol_jax.online.session import answer
from ol_jax.report.flowchart.chart import Chart
from ol_jax.report.flowchart.description import nodes_of
from ol_jax.storage.folder import RunFolder
from ol_jax.storage.packing import pack, unpack
from ol_jax.training import fitting, runs
from tests import probes, test_invariants
from tests.export.conftest import driver, manual  # noqa: F401
from tests.export.test_export import assert_agrees, table

BUDGET = 12


@pytest.fixture(scope="module")
def teacher(fitted):
    return fitted("mixture")


@pytest.fixture(scope="module")
def chart(teacher, clinic):
    return Chart.of(teacher, clinic, clinic.test, BUDGET)


def content(chart):
    return json.loads(chart.to_json())


def assert_does_as_printed(chart, rows):
    printed = content(chart)
    assert agreeing(printed, chart.model, rows) == len(rows)
    assert max(node["cost"] for node in nodes_of(printed["root"])) <= chart.budget


def test_with_no_limit_it_does_what_its_json_says_and_nearly_as_well_as_its_teacher(chart, clinic):
    assert_does_as_printed(chart, clinic.test)
    assert 4 <= chart.leaves <= 12
    assert chart.test["loss"] < 0.04
    trace = chart.model.run(clinic.test.cells)
    assert (chart.test["score"], chart.test["cost"]) == pytest.approx(
        (probes.accuracy(trace, clinic.test), trace.cost.mean())
    )
    unordered = answer(OperatingPoint(chart.model, Limits()), clinic.test, ordered=False)
    np.testing.assert_array_equal(unordered.cost, trace.cost)


@pytest.mark.parametrize("budget", [0.1, 2.3, 4])
def test_under_a_smaller_budget_it_stops_at_the_last_node_that_it_can_afford(chart, clinic, budget):
    shorter = Chart.of(chart.model, None, None, budget)
    assert shorter.leaves < chart.leaves
    assert agreeing(content(shorter), chart.model, clinic.test, budget) == len(clinic.test)


@pytest.mark.slow
def test_it_sees_nothing_unpaid_and_no_neighbour(chart, clinic):
    given = {"fitted": lambda _: chart.model, "method": None, "clinic": clinic}
    test_invariants.test_nothing_is_seen_before_it_is_paid_for(**given)
    test_invariants.test_a_result_depends_on_neither_neighbours_nor_batch_size(**given)


def test_neither_test_rows_nor_those_kept_apart_choose_anything(teacher, chart, clinic):
    is_apart = np.isin(clinic.validation.ids, kept_apart(clinic, teacher.settings).rows.ids)
    assert is_apart.any()
    spoiled = replace(clinic.validation, cells=np.where(is_apart[:, None], np.inf, clinic.validation.cells))
    again = flowchart_of(teacher, replace(clinic, validation=spoiled, test=None), BUDGET)
    np.testing.assert_equal(flatten(again.value_model), flatten(chart.model.value_model))


def test_no_leaf_rests_on_a_handful_of_rows_and_the_cap_holds(teacher, clinic):
    few = replace(clinic, train=clinic.train.take(slice(80)))
    for data, most in ((few, 32), (clinic, 3), (clinic, 1)):
        tree = flowchart_of(teacher, data, BUDGET, most).value_model
        sizes = np.bincount(tree.ends(data.train.cells))
        assert sizes[sizes > 0].min() >= 10
        assert len(tree.parent) == 2 * np.count_nonzero(sizes) - 1 <= 2 * most - 1


def test_a_live_case_follows_it_and_says_why_it_stops(chart, clinic):
    model, printed = chart.model, content(chart)
    first = next(node for node in nodes_of(printed["root"]) if node.get("order"))["order"][0]["name"]
    for cells, unavailable in zip(clinic.test.cells[:20], [(), [first]] * 10, strict=True):
        case, values = Case(model), values_of(model.schema, cells)
        lacking = {
            name
            for own, names in zip(model.prices.names, model.prices.actions, strict=True)
            if own in unavailable
            for name in names
        }
        while name := case.next():
            case.observe(name, UNAVAILABLE if name in lacking else values[name])
        node, _, cost = walk(printed, values, unavailable)
        assert (case.prediction, case.cost) == (node["prediction"], pytest.approx(cost))
        assert case.probabilities == pytest.approx(node["probabilities"], abs=1e-5)
        assert "asks for nothing more" in case.stopped
    case = Case(model, 0.1)
    while name := case.next():
        case.observe(name, 0.0)
    assert f"does not buy what comes next: {first}," in case.stopped


def test_it_is_stored_exported_and_streamed_like_any_model(chart, clinic, driver, tmp_path):  # noqa: F811
    model, rows = (
        unpack(pack(chart.model)),
        clinic.test.take(np.flatnonzero(~np.isnan(clinic.test.cells[:40, 7]))),
    )
    point = OperatingPoint(model, Limits())
    trace = assert_agrees(driver(point), point, rows)
    probes.assert_same(trace, chart.model.run(rows.cells))
    (run := RunFolder(tmp_path / "run")).path.mkdir()
    runs.save(run, model, clinic, "tuned")
    frame = pd.DataFrame(rows.cells, columns=clinic.schema.names)
    frozen = Stream(load(run.path), frozen=True).run(frame, rows.labels.astype(str))
    np.testing.assert_allclose(frozen[["cost", "certainty"]], np.c_[trace.cost, trace.certainty], atol=1e-6)


@pytest.mark.slow
def test_stablehlo_takes_each_step_as_the_model_does(chart, clinic, tmp_path):
    export(OperatingPoint(chart.model, Limits()), "stablehlo", path := tmp_path / "chart.bin")
    manifest, step = (
        json.loads(path.with_suffix(".bin.json").read_text()),
        jax.export.deserialize(bytearray(path.read_bytes())),
    )
    state, trace = table(manifest, clinic.test.cells), chart.model.run(clinic.test.cells)
    for column in trace.purchases.T:
        np.testing.assert_array_equal(step.call(state)["action"], column)
        state["bought"][column >= 0, column[column >= 0]] = True
    last = step.call(state)
    assert (last["action"] == -1).all()
    np.testing.assert_allclose(last["probabilities"], trace.probs, atol=1e-6)


@pytest.mark.parametrize("kind", ["next", pytest.param("panel", marks=pytest.mark.slow)])
def test_it_pays_for_prerequisites_and_chooses_among_bundles_that_overlap(teacher, clinic, kind):
    requires, entries = {"x2": "x6", "x7": "x2"}, clinic.prices.entries
    prices, budget = {
        "next": (PriceList(tuple(replace(own, requires=requires.get(own.feature)) for own in entries)), 14),
        "panel": (PriceList(entries, tuple(Price(name, Decimal(3), "panel") for name in ("x7", "x3"))), 3.5),
    }[kind]
    repriced = replace(teacher, prices=prices)  # Only its probabilities are read.
    chart = Chart.of(repriced, replace(clinic, prices=prices), None, budget)
    assert_does_as_printed(chart, clinic.test)
    assert f'"{kind}"' in chart.to_json()


@pytest.mark.slow
def test_where_gaps_are_not_sold_it_orders_something_else(teacher, clinic):
    def with_gaps(rows):
        is_empty = np.arange(len(rows))[:, None] % 3 == [-1, -1, 0, 0, 1, 1, -1, 2]
        return replace(rows, cells=np.where(is_empty, np.float32(np.nan), rows.cells))

    data = replace(
        clinic, **{part: with_gaps(getattr(clinic, part)) for part in ("train", "validation", "test")}
    )
    chart = Chart.of(
        replace(teacher, settings=replace(teacher.settings, gaps="unavailable")), data, None, 9.6
    )
    assert_does_as_printed(chart, data.test)
    assert '"unavailable": {' in chart.to_json()
    in_rounds = chart.model.run(data.test.cells, max_rounds=8)
    probes.assert_same(in_rounds, chart.model.run(data.test.cells))


@pytest.mark.slow
def test_error_costs_shape_it_and_stay_with_it(teacher, chart, clinic):
    costs = np.array([[0, 1, 1], [1, 0, 1], [30, 30, 0]], np.float32)
    wary = Chart.of(teacher.with_error_costs(costs), clinic, clinic.test, BUDGET)
    stored, rows = unpack(pack(wary.model)), clinic.test
    assert agreeing(content(wary), stored, rows) == len(rows)
    ours, plain = (costs[rows.labels, own.run(rows.cells).prediction].mean() for own in (stored, chart.model))
    assert ours < plain
    assert wary.test["score"] == pytest.approx(1 - ours / costs[rows.labels].mean(0).min())


@pytest.mark.parametrize(
    ("feature", "low", "high", "step"),
    [
        (Feature("dose"), 0.001, 0.009, Decimal("0.00005")),
        (Feature("balance"), -4e6, 4e6, 50_000),
        (Feature("serial", origin=10**12), 0, 5000, 50),
        (Feature("born", time="date", origin=1_234_567_891), -1e9, 1e8, 86400),
        (Feature("stay", time="duration"), 0, 3e6, 3600),
    ],
)
def test_thresholds_are_round_in_the_users_units_and_ignore_a_few_extremes(feature, low, high, step):
    cells = np.float32([*np.random.default_rng(0).uniform(low, high, 400), 1e4 * high, np.nan])
    cuts = round_cuts(feature, cells, np.ones(len(cells)))
    assert len(cuts) > 20
    for cut in cuts:
        assert low < cut < high
        assert value_of(feature, cut) % step == 0
        assert cell_of(feature, value_of(feature, cut)) == cut


@pytest.mark.slow
def test_the_method_keeps_only_a_tree_for_the_estimators_budget():
    X, y = probes.patients()
    model = OpportunisticClassifier(
        probes.PATIENT_COSTS, budget=3, method="flowchart", settings={"teacher": "mixture", "max_leaves": 4}
    )
    chart = model.fit(X, y).flowchart()
    assert (chart.budget, chart.leaves <= 4) == (3, True)
    ends = [walk(content(chart), row) for row in X.to_dict("records")]
    trace = model.trace(X, budget=None)
    assert trace.prediction.tolist() == [node["prediction"] for node, *_ in ends]
    np.testing.assert_allclose(trace.p_ill, [node["probabilities"]["ill"] for node, *_ in ends], atol=1e-5)
    with pytest.raises(InputError, match="cannot go on"):
        model.set_params(warm_start=True).fit(X, y)
    with pytest.raises(InputError, match="has no folds"):
        model.set_params(warm_start=False, settings={"folds": 3}).fit(X, y)


@pytest.mark.slow
def test_the_mean_of_models_that_stop_themselves_stops_too(chart, clinic):
    both = replace(chart.model, value_model=Averaged.of([chart.model.value_model] * 2))
    np.testing.assert_array_equal(
        both.buy(clinic.test.cells).purchases, chart.model.buy(clinic.test.cells).purchases
    )


@pytest.mark.slow
def test_a_number_is_as_printed_even_far_beyond_the_training_range():
    data = probes.skewed()
    chart = Chart.of(
        fitting.fit(data, "flowchart", overrides=probes.QUICK_AUTO | {"budget": 2}), None, data.test, None
    )
    assert_does_as_printed(chart, replace(data.test, cells=10 * data.test.cells))
    assert chart.test["score"] > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("probe", "budget"),
    [(probes.dear_test, 20), (probes.signpost, 2), (lambda: probes.signpost(features=60), 2)],
)
def test_it_finds_the_best_tree_under_a_cross_fitted_teacher(probe, budget):
    teacher = probes.METHODS["mixture"](data := probe(), folds=3, cross_fit=True)
    assert Chart.of(teacher, data, data.test, budget).test["score"] == 1

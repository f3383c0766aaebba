import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ol_jax import UNAVAILABLE, Case, InputError, InputWarning
from ol_jax.data.prices import PriceList
from ol_jax.limits import Limits
from ol_jax.storage.folder import RunFolder

SAMPLES = Path(__file__).parent / "samples"


def case_of(model, confidence=None, **others):
    return Case(model.under(Limits(confidence=confidence)), **others)


def finish(case, cells):
    while (name := case.next()) is not None:
        case.observe(name, cells[case.model.schema.names.index(name)])
    return case


def slow(model, *features):
    entries = [replace(price, delayed=price.feature in features) for price in model.prices.entries]
    return replace(model, prices=PriceList(tuple(entries)))


@pytest.fixture
def case(model):
    """Its free and its required feature are in."""
    case = Case(model, budget=10)
    for _ in range(2):
        case.observe(case.next(), 0.1)
    return case


@pytest.mark.parametrize("limits", [{}, {"budget": 7.5}, {"confidence": 0.8}, {"min_gain_per_cost": 0.05}])
def test_a_case_buys_what_the_same_row_of_a_table_does(model, clinic, limits):
    cells = clinic.test.cells[:40]
    trace, cases = model.run(cells, **limits), [finish(case_of(model, **limits), row) for row in cells]
    assert [case.acquired for case in cases] == [model.acquired(row) for row in trace.purchases]
    assert [case.cost for case in cases] == trace.cost.tolist()
    assert [case.prediction for case in cases] == [model.schema.classes[at] for at in trace.prediction]
    np.testing.assert_allclose([case.certainty for case in cases], trace.certainty, atol=1e-5)


def test_free_features_come_first_and_a_request_stands_until_it_is_answered(model):
    case = Case(model)
    assert [case.next(), case.next()] == ["x0", "x0"]
    case.observe("x0", 1)
    assert (case.next(), case.cost) == ("x1", 0)
    case.observe("x7", 3)
    assert case.next() == "x1"
    case.observe("X1", "0.5")
    assert (case.cost, case.acquired) == (0.1, ["x1"])


def test_a_value_nobody_asked_for_is_used_and_costs_nothing(case, clinic):
    before = case.probabilities["2"]
    case.observe("x7", -4)
    assert case.probabilities["2"] > before + 0.2
    assert case.cost == 0.1
    assert "x7" not in finish(case, clinic.test.cells[0]).acquired


def test_what_is_unavailable_is_neither_charged_nor_asked_again(case):
    before, asked = case.probabilities, []
    while (name := case.next()) is not None:
        asked.append(name)
        case.observe(name, UNAVAILABLE if len(asked) % 2 else "unavailable")
    assert sorted(asked) == ["x2", "x3", "x4", "x5", "x6", "x7"]
    assert (case.cost, case.probabilities) == (0.1, before)


@pytest.mark.parametrize(("gaps", "cost"), [("charged", 1.1), ("unavailable", 0.1)])
def test_an_empty_result_costs_what_the_model_was_trained_to_expect(model, gaps, cost):
    case = Case(replace(model, settings=replace(model.settings, gaps=gaps)))
    case.observe("x0", 1)
    case.observe(case.next(), 1)
    case.order("x6")
    case.observe("x6", None)
    assert case.cost == cost


def test_a_bundle_is_charged_once_and_a_discount_follows_a_purchase(case):
    case.order("x5")
    assert case.awaited == ["x4", "x5"]
    case.observe("x5", 1)
    case.order()
    assert (case.next(), case.cost) == ("x4", 4.1)
    case.observe("x4", UNAVAILABLE)
    case.order("x3")
    case.observe("x3", 1)
    assert {option.features: option.price for option in case.options()} == {("x2",): 1.1, ("x6",): 1}


def test_the_options_are_the_choice_and_its_runners_up(case):
    options = case.options(None)
    assert case.next() == options[0].features[0]
    assert len(options) == 5
    assert min(options, key=lambda option: option.value).features == ("x6",)


def test_an_order_must_fit_whichever_result_comes_first(model):
    case = Case(model, budget=4.3)
    case.tell({"x0": 1, "x1": 1})
    with pytest.raises(InputError, match="does not cover 'x2', 'x3'"):
        case.order("x2", "x3")  # 2.2 + 0 in this order, but 3.3 + 1.1 in the other.
    assert case.awaited == []


def test_a_panel_holds_the_slow_tests_that_would_follow(model, clinic):
    def panel(model, **limits):
        case = case_of(model, past=lambda: clinic.train.cells, **limits)
        case.tell({"x0": 0.1, "x1": 0.1})
        return case.next(), case.panel(), case

    everything = slow(model, "x2", "x3", "x4", "x5", "x7")
    first, names, _ = panel(everything)
    assert names[0] == first
    assert sorted(names) == ["x2", "x3", "x4", "x5", "x7"]
    assert len(panel(everything, confidence=0.7)[1]) < 5
    assert len(panel(model)[1]) <= 2
    _, names, case = panel(everything, budget=9)
    for name in reversed(names):
        case.observe(name, 1)
    assert 0 < case.cost <= 9


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("x9", 1, "no feature 'x9'"),
        ("x2", "high", "not a plain number"),
        ("x2", np.inf, "infinite"),
        ("x0", UNAVAILABLE, "already has"),
    ],
)
def test_a_bad_answer_changes_nothing(case, name, value, message):
    case.next()
    before = case.to_json()
    with pytest.raises(InputError, match=message):
        case.observe(name, value)
    assert case.to_json() == before


@pytest.mark.parametrize("limits", [{"budget": 12}, {"min_gain_per_cost": np.inf}, {"confidence": 0.99}])
def test_a_case_saved_at_every_step_ends_as_one_that_was_not(model, clinic, limits):
    model, cells = model.with_error_costs(1 - np.eye(3)), clinic.test.cells[3]
    case = case_of(model, **limits)
    while (name := case.next()) is not None:
        text = case.to_json()
        json.loads(text, parse_constant=pytest.fail)
        case = Case.from_json(text, replace(model, own_error_costs=None))
        assert case.awaited[0] == name
        case.observe(name, cells[int(name[1])])
    assert case.to_json() == finish(case_of(model, **limits), cells).to_json()


def test_a_retrained_model_keeps_what_a_case_has_bought(case, model):
    other = replace(model, rule=lambda state, probs: state.step > 3)
    with pytest.warns(InputWarning, match="another model"):
        assert Case.from_json(case.to_json(), other).acquired == ["x1"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 3', '"format": 4', "later ol_jax"),
        ('"x1"', '"gone"', "'gone', which"),
        ("}\n", "", "cut short"),
        ('"budget": 10.0', '"budget": []', "budget"),
    ],
)
def test_a_case_that_cannot_be_opened_says_why(case, model, old, new, message):
    with pytest.raises(InputError, match=message):
        Case.from_json(case.to_json().replace(old, new), model)


def test_a_case_of_format_1_opens_whole():
    model = RunFolder(SAMPLES.parents[1] / "storage/samples/format-1").model()
    with warnings.catch_warnings(action="error"):
        case = Case.from_json((SAMPLES / "case-format-1.json").read_bytes(), model)
    assert (case.id, case.cost, case.acquired, case.awaited) == ("a7", 2.3, ["x1", "x2"], ["x4", "x5"])
    assert json.loads(case.to_json())["values"] == {"x0": 0.25, "x1": None, "x2": -1.5}
    assert ("x7",) not in [option.features for option in case.options(None)]

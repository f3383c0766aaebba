import json
import math
import sys
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from sklearn.base import clone

from ol_jax.cli import main
from ol_jax.errors import InputError
from ol_jax.export import export
from ol_jax.export.onnx import checking, primitives
from ol_jax.inference.operating import OperatingPoint, Threshold, operating_point
from ol_jax.limits import Limits
from ol_jax.storage.folder import RunFolder
from ol_jax.storage.packing import Manifest
from ol_jax.training.config import Config
from tests import probes
from tests.estimators import test_inputs as inputs
from tests.export.models import random_model, ward
from tests.online.test_rounds import PRICES as PANELS

DATA = ward()
ERROR_COSTS = np.array([[0, 20, 10], [90, 0, 30], [200, 50, 0]], np.float32)
NO_CONFIDENCE = 1.0
"""Never reached. Giving every run a confidence lets them share one compilation."""


@pytest.fixture(scope="module")
def ensemble():
    return random_model(DATA, probes.quick(DATA, stakes=True), members=3, plans=True)


@pytest.fixture(scope="module")
def paper():
    return random_model(DATA, probes.quick_paper(DATA, gaps="unavailable"))


@pytest.fixture(scope="module")
def auto():
    """It follows the greedy plan under some budgets, and under the others a tree with random branches."""
    model = probes.METHODS["auto"](DATA)
    plans = model.value_model.plans
    ranks = np.array(plans.ranks)
    ranks[-1, 1:] = np.random.default_rng(0).random(ranks[-1, 1:].shape)
    chosen = np.arange(len(plans.chosen), dtype=np.int32) % 2 * (len(ranks) - 1)
    plans = plans._replace(ranks=ranks, chosen=chosen)
    return replace(model, value_model=model.value_model._replace(plans=plans))


def raw(feature, cell):
    if np.isnan(cell):
        return -9 if feature.name == "x7" else None
    return float(cell) if feature.categories is None else [*feature.categories, "unseen"][int(cell)]


def assert_agrees(names, point, rows, **limits):
    """The manual's driver against `Model.run`."""
    model, trace, actions = point.model, point.run(rows), names["manifest"]["actions"]
    free = [price.feature for price in model.prices.entries if price.cost == 0]
    for row, (cells, id) in enumerate(zip(rows.cells, rows.ids, strict=True)):
        values = dict(zip(model.schema.names, map(raw, model.schema.features, cells), strict=True))
        empty = [action["name"] for action in actions if np.isnan(cells[action["features"]]).all()]
        asked = []
        label, certainty, cost = names["run"](
            lambda name: asked.append(name) or values[name],  # noqa: B023
            empty if model.settings.gaps == "unavailable" else (),
            **{"least_worth": names["least_worth"](id)} | limits,
        )
        assert asked == free + model.acquired(trace.purchases[row])
        assert label == model.schema.classes[trace.prediction[row]]
        assert (certainty, cost) == pytest.approx((trace.certainty[row], trace.cost[row]), abs=1e-5)
    return trace


def assert_agrees_under_each_rule(driver, model, data, budget, mean_cost):
    point = operating_point(
        model, Limits(confidence=NO_CONFIDENCE, mean_cost=mean_cost), lambda: data.validation
    )
    names = driver(point)
    assert names["manifest"]["mix"]
    traces = [assert_agrees(names, point, data.test)]
    everything = OperatingPoint(model, Limits(confidence=NO_CONFIDENCE)).run(data.test)
    usual = float(np.median(everything.certainty)) + 1e-3
    for limits in (Limits(budget=budget, confidence=NO_CONFIDENCE), Limits(confidence=usual)):
        inputs = {
            "budget": model.prices.budget(limits.budget),
            "confidence": limits.confidence,
            "least_worth": 0,
        }
        traces.append(assert_agrees(names, OperatingPoint(model, limits), data.test, **inputs))
    for trace in traces:
        assert trace.cost.mean() < everything.cost.mean()
    assert sum(len(np.unique(trace.purchases, axis=0)) > 1 for trace in traces) > 1


@pytest.mark.parametrize("kind", ["auto", "ensemble", "paper"])
def test_onnx_buys_and_predicts_as_the_model_does(driver, request, kind):
    assert {-1, 2} < set(DATA.test.cells[:, 6])
    assert_agrees_under_each_rule(driver, request.getfixturevalue(kind), DATA, budget=7.4, mean_cost=6)
    onnx.checker.check_model("model.onnx", full_check=True)
    assert len(onnx.load("model.onnx").graph.node) < (1000 if kind == "auto" else 500)


@pytest.mark.parametrize("method", ["gdfs", "dime"])
@pytest.mark.slow
def test_onnx_runs_a_published_method(driver, fitted, clinic, method):
    point = OperatingPoint(fitted(method), Limits(budget=7.4, confidence=NO_CONFIDENCE))
    rows = clinic.test.take(~np.isnan(clinic.test.cells[:, 7])).take(slice(30))
    assert len(np.unique(assert_agrees(driver(point), point, rows).probs, axis=0)) > 20


def test_onnx_follows_error_costs_and_the_manifests_limits(driver, ensemble):
    model = ensemble.with_error_costs(ERROR_COSTS)
    point = operating_point(model, Limits(budget=12, confidence=0.6), lambda: DATA.validation)
    trace = assert_agrees(driver(point), point, DATA.test)
    assert (trace.prediction != trace.probs.argmax(1)).any()


def table(manifest, cells):
    inputs = manifest["inputs"].items()
    state = {name: np.zeros([len(cells), *one["shape"][1:]], one["type"]) for name, one in inputs}
    for name, value in (manifest["limits"] | {"cells": cells}).items():
        state[name][:] = value
    return state


@pytest.mark.parametrize("kind", ["auto", "ensemble"])
def test_one_step_serves_a_table_in_both_formats(driver, manual, request, kind):
    point = OperatingPoint(request.getfixturevalue(kind), Limits(budget=7.4, confidence=NO_CONFIDENCE))
    names, cells = driver(point), DATA.test.cells
    export(point, "stablehlo", Path("model.stablehlo"))
    exec(manual[2], names)
    assert b"ol_jax/core" not in Path("model.stablehlo").read_bytes()

    # The table is whole from the start, so agreement also shows that no unbought cell is read.
    trace, state = point.run(DATA.test), table(names["manifest"], cells)
    for purchase in [*trace.purchases.T, np.full(len(cells), -1)]:
        outputs = names["step"](state)
        for name, output in zip(outputs, names["session"].run(list(outputs), state), strict=True):
            np.testing.assert_allclose(output, outputs[name], rtol=1e-4, atol=1e-6)
        np.testing.assert_array_equal(outputs["action"], purchase)
        (rows,) = np.nonzero(purchase >= 0)
        state["bought"][rows, purchase[rows]] = True
        state["spent"][rows] += np.asarray(outputs["asking"])[rows, purchase[rows]]
    np.testing.assert_allclose(outputs["probabilities"], trace.probs, atol=1e-5)
    np.testing.assert_array_equal(outputs["prediction"], trace.prediction)


def test_a_known_value_is_used_but_is_not_sold_and_unlocks_no_discount(driver, ensemble):
    def rule(state, probs):
        return (state.step >= 2) & (probs.max() > 0)

    names = driver(OperatingPoint(replace(ensemble, rule=rule), Limits()))
    state = table(names["manifest"], np.ones((4, 8)))
    state["bought"][:, 1] = True
    state["known"][1, [2, 4]] = state["known"][2, [4, 5]] = state["bought"][3, 2] = True
    action, asking, scores, beliefs = names["session"].run(
        ["action", "asking", "scores", "probabilities"], state
    )
    assert asking[:, 3].tolist() == [330, 330, 330, 0]
    assert (scores[:3, [2, 4]] > -np.inf).tolist() == [[True, True], [False, True], [True, False]]
    assert action[3] == 3, "no rule stops what a discount has made free"
    known = state["known"][:3] | (np.arange(8) < 2)
    np.testing.assert_allclose(beliefs[:3], ensemble.probs(state["cells"][:3], known), atol=1e-5)
    state["bought"][:, 5] = True
    assert names["session"].run(["action"], state)[0].tolist() == [-1, -1, -1, 3]


def test_an_infinite_threshold_buys_only_what_is_required(driver, ensemble):
    point = OperatingPoint(ensemble, Limits(confidence=NO_CONFIDENCE), Threshold(math.inf))
    assert (assert_agrees(driver(point), point, DATA.test).cost == 0.1).all()


@pytest.fixture(scope="module")
def run(tmp_path_factory, paper):
    folder = RunFolder(tmp_path_factory.mktemp("run"))
    folder.write_manifest(Manifest.of(paper))
    folder.write_table(DATA, Config().link(DATA), keep_rows=True)
    folder.write_model(paper)
    return folder.path


def command(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(["export", *map(str, arguments)])
    return exit.value.code


def test_the_command_writes_the_file_and_its_manifest(run, tmp_path):
    flags = ["--budget=9", "--mean-cost=5", "--confidence=0.9", "--no-mix"]
    assert command(run, "--format=onnx", "--out", tmp_path / "m.onnx", *flags) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.onnx.json"]
    manifest = json.loads((tmp_path / "m.onnx.json").read_text())
    assert manifest == json.loads(onnx.load(tmp_path / "m.onnx").metadata_props[0].value)
    assert (manifest["version"], manifest["unit"], manifest["mix"]) == (1, 0.01, None)
    assert (manifest["limits"]["budget"], manifest["limits"]["confidence"]) == (900, 0.9)
    assert manifest["limits"]["least_worth"] > 0
    assert manifest["features"][7] == {"name": "x7", "categories": None, "missing": [-9]}
    assert [manifest["actions"][4][key] for key in ("name", "features", "price")] == ["scan", [4, 5], 400]


@pytest.mark.parametrize(
    ("out", "flag", "cause"),
    [
        ("rows.npz", "--mix", "part of the run"),
        ("run", "--mix", "part of the run"),
        ("model", "--mix", "cannot be written"),
        ("absent/m", "--mix", "cannot be written"),
        ("m", "--budget=0", "required features"),
        ("m", "--confidence=80", "not a probability"),
    ],
)
def test_the_command_refuses_bad_input_and_writes_nothing(run, capsys, out, flag, cause):
    before = {path: path.stat().st_mtime_ns for path in run.iterdir()}
    assert command(run, "--format=onnx", "--out", run / out, flag) == 2
    assert cause in capsys.readouterr().err
    assert before == {path: path.stat().st_mtime_ns for path in run.iterdir()}


@pytest.mark.parametrize(
    ("format", "package"), [("onnx", "onnx"), ("onnx", "onnxruntime"), ("stablehlo", "flatbuffers")]
)
def test_an_absent_package_is_named(paper, tmp_path, monkeypatch, format, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"{package}.*`export` extra"):
        export(OperatingPoint(paper, Limits()), format, tmp_path / "m")


def test_a_rule_that_onnx_cannot_hold_is_refused_by_name(paper, write):
    model = replace(paper, rule=lambda state, probs: jnp.sort(probs)[-2] < 0.1)
    with pytest.raises(InputError, match=r"`sort`.*stablehlo"):
        export(OperatingPoint(model, Limits()), "onnx", path := write("older", "m.onnx"))
    assert path.read_text() == "older"


@pytest.mark.parametrize(
    ("primitive", "operator", "cause"),
    [
        ("exp", "Abs", "differ from JAX: its `probabilities`"),
        ("le", "Less", "differ"),
        ("exp", "Not", "not run"),
    ],
)
def test_a_mistranslation_is_refused_and_the_older_file_stays(
    paper, write, monkeypatch, primitive, operator, cause
):
    monkeypatch.setitem(primitives.RULES, primitive, partial(primitives._elementwise, operator))
    with pytest.raises(InputError, match=cause):
        export(OperatingPoint(paper, Limits()), "onnx", path := write("older", "m.onnx"))
    assert [own.read_text() for own in path.parent.iterdir()] == ["older"]


def test_the_check_passes_over_a_near_tie_but_no_other_choice(paper):
    states = checking.made_up(paper, {"budget": 2**31 - 1, "confidence": 2})
    expected = checking._in_jax(paper, states)
    ranked = np.argsort(-expected["scores"], axis=1)
    row = np.flatnonzero((expected["action"] >= 0) & np.isfinite(np.sort(expected["scores"])[:, -2:]).all(1))[
        0
    ]
    got = expected | {"action": expected["action"].copy()}
    got["action"][row] = ranked[row, 1]
    for gap, faults in ((1e-6, 0), (1, 1)):
        expected["scores"][row, ranked[row, 1]] = expected["scores"][row].max() - gap
        assert checking._faults(paper, got, expected)["action"].sum() == faults


@pytest.mark.parametrize("verb", ["predict_proba", "predict"])
def test_the_driver_reads_a_tables_own_rows_as_predict_does(driver, verb):
    model = clone(inputs.ESTIMATORS[verb]).set_params(budget=None)
    model.fit(inputs.X, inputs.Y if verb == "predict_proba" else inputs.NUMBER + 1_700_000_000)
    run = driver(OperatingPoint(model.model_, Limits()))["run"]
    gappy = inputs.X[:21].mask(np.tile(np.eye(7, dtype=bool), (3, 1)))
    for table in (gappy, inputs.X[:9].assign(smokes=inputs.X.smokes * 1, city=" OSLO", ward=40)):
        with warnings.catch_warnings(action="ignore"):
            trace = model.trace(table)
        labels, certainties, _ = zip(*(run(row.get) for row in table.to_dict("records")), strict=True)
        np.testing.assert_allclose(certainties, trace.certainty, rtol=1e-3)
        if verb == "predict":
            np.testing.assert_allclose(labels, trace.prediction, rtol=0, atol=1e-3)


def test_an_export_orders_overlapping_panels_in_rounds(driver, clinic):
    model = probes.METHODS["mixture"](replace(clinic, prices=PANELS), components=2).under(
        Limits(max_rounds=2)
    )
    run, cells = (
        driver(OperatingPoint(model, replace(model.limits, budget=11)))["run"],
        clinic.test.cells[:20],
    )
    trace = model.run(cells, budget=11)
    _, certainties, costs = zip(
        *(run(dict(zip(model.schema.names, row, strict=True)).get) for row in cells), strict=True
    )
    np.testing.assert_allclose(costs, trace.cost)
    np.testing.assert_allclose(certainties, trace.certainty, atol=1e-4)


@pytest.mark.parametrize("rounds", [None, 1])
def test_the_driver_pays_for_no_panel_whose_new_tests_are_all_empty(driver, clinic, rounds):
    model = probes.METHODS["mixture"](replace(clinic, prices=PANELS), components=2, gaps="unavailable")
    model, cells = model.under(Limits(max_rounds=rounds)), clinic.test.cells[:40].copy()
    cells[np.random.default_rng(0).random(cells.shape) < 0.5] = np.nan
    run = driver(OperatingPoint(model, model.limits))["run"]
    for row, cost in zip(cells, model.run(cells).cost, strict=True):
        values = dict(zip(model.schema.names, row, strict=True))
        actions = zip(PANELS.names, PANELS.columns, strict=True)
        empty = [name for name, columns in actions if np.isnan(row[columns]).all()]
        assert run(values.get, empty)[2] == pytest.approx(cost)

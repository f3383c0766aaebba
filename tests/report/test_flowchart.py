"""A flowchart as text, as a picture and as files, from Python and from the command."""

import json
import pickle
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from experiments.flowcharts import walk
from ol_jax import InputError, InputWarning, OpportunisticClassifier, load
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Feature
from ol_jax.estimators.fitted import Serving
from ol_jax.report.flowchart.chart import Chart
from ol_jax.report.flowchart.drawing import PAGE_HEIGHT, PAGE_WIDTH
from ol_jax.report.page import write_report
from tests.cli.conftest import shell  # noqa: F401
from tests.docs.test_own_code import follow, quickly  # noqa: F401
from tests.report.conftest import CLASSES, NAMES

WARD = "<script>\x1b&"


def admissions(rows, seed=0):
    """Ill are those of two wards since 2022, and elsewhere those with a high share, or none."""
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1461, size=rows), "D")
    wards, shares = rng.choice(["a", "b", "c", "d", "e"], rows), rng.integers(100, size=rows)
    is_empty = rng.random(rows) < 0.15
    ill = np.where(np.isin(wards, ["b", "d"]), days >= "2022", is_empty | (shares >= 70))
    X = pd.DataFrame({WARD: wards, "seen": days.strftime("%Y-%m-%d"), "share": [f"{own}%" for own in shares]})
    return X.assign(share=X.share.mask(is_empty)), np.where(ill, "ill", "well")


@pytest.fixture(scope="module")
def estimator():
    return OpportunisticClassifier([0, 1, 2.5], method="mixture", split="random").fit(*admissions(1500))


@pytest.fixture(scope="module")
def chart(estimator):
    return estimator.flowchart(*admissions(300, 1), budget=3, max_leaves=4)


def test_it_asks_in_the_users_words_and_says_what_it_loses(chart):
    text = str(chart)
    for words in (
        "a budget of 3",
        "b or d?",
        "Is seen on or after 2022-01-01?",
        "Is share at least 70%?",
        "yes or empty",
        "Order share (price 2.5)",
        "chance of well",
        "On 300 test rows",
        "The full model has",
    ):
        assert words in text
    assert "\x1b" not in text
    assert chart.test["score"] == 1


@pytest.mark.filterwarnings("ignore:.*outside (the categories|what training saw)")
def test_its_estimator_follows_the_json_and_can_be_saved(chart, tmp_path):
    X, _ = admissions(100, 2)
    X.loc[:10, WARD], X.loc[11:20, WARD], X.loc[15:30, "seen"] = "new", None, None
    plain = X.assign(share=X.share.str.rstrip("%").astype(float) / 100).astype(object)
    ends = [walk(json.loads(chart.to_json()), row) for row in plain.where(X.notna(), None).to_dict("records")]
    chart.estimator.save(tmp_path / "run")
    for own in (chart.estimator, load(tmp_path / "run"), pickle.loads(pickle.dumps(chart.estimator))):
        assert own.predict(X).tolist() == [node["prediction"] for node, *_ in ends]
        assert own.trace(X).cost.tolist() == [cost for *_, cost in ends]
        assert json.loads(own.flowchart().to_json())["root"] == json.loads(chart.to_json())["root"]


def test_a_model_without_rows_uses_its_stand_ins_or_says_what_it_needs(estimator):
    bare = estimator.without_rows()
    with pytest.warns(InputWarning, match="made-up"):
        assert bare.flowchart(*admissions(300, 1), budget=3).test["score"] > 0.9
    bare._adopt(Serving(replace(bare.model_, summary=None), None), bare.classes_)
    with pytest.raises(InputError, match="neither its own nor stand-ins"):
        bare.flowchart(budget=3)


def test_the_command_writes_each_format_and_prints_a_flowchart_run_as_it_is(estimator, chart, shell):  # noqa: F811
    estimator.save("run", rows=True)
    assert shell("flowchart run --budget 3 --max-leaves 4 --out chart.json --save tree").status == 0
    assert json.loads(Path("chart.json").read_text())["root"] == json.loads(chart.to_json())["root"]
    assert shell("flowchart tree --budget 9 --out chart.txt").status == 0
    assert shell("flowchart tree").out == Path("chart.txt").read_text()
    assert str(chart).startswith(Path("chart.txt").read_text())
    for flags, cause in {
        "run --out chart.png": "no format",
        "run --out run/run.json": "would be lost",
        "run --budget -1": "cannot be spent",
        "run --max-leaves 0": "from 1 to 32",
        "run --save run": "the run itself",
        "run --save tree": "--overwrite",
        "tree --max-leaves 2": "flowchart of 4 leaves",
    }.items():
        outcome = shell(f"flowchart {flags}")
        assert (outcome.status, cause in outcome.err) == (2, True), outcome.err


def test_markup_stays_text_and_long_names_stay_in_their_boxes_on_one_page(fitted, clinic, visit, tmp_path):
    schema = replace(clinic.schema, features=tuple(map(Feature, NAMES)), classes=CLASSES)
    entries = zip(clinic.prices.entries, NAMES, strict=True)
    prices = PriceList(tuple(replace(own, feature=name) for own, name in entries))
    teacher, data = (replace(own, schema=schema, prices=prices) for own in (fitted("mixture"), clinic))
    chart = Chart.of(teacher, data, None, 12)
    chart.save(path := tmp_path / "chart.svg")
    root = ElementTree.fromstring(chart._repr_svg_())
    assert {own.tag.split("}")[1] for own in root.iter()} == {"svg", "title", "rect", "path", "text", "tspan"}
    assert f"Predict {CLASSES[0]}" in root.itertext()
    assert "é" * 30 in chart.to_svg()
    assert float(root.get("width")) <= PAGE_WIDTH
    assert float(root.get("height")) <= PAGE_HEIGHT
    overflows = """() => [...document.querySelectorAll("rect[rx] + text")].map((text) =>
        text.getBoundingClientRect().right - text.previousElementSibling.getBoundingClientRect().right)"""
    page = visit(path)
    for font in ("Arial", "monospace"):
        page.evaluate("(font) => document.documentElement.setAttribute('font-family', font)", font)
        assert max(page.evaluate(overflows)) < 0


@pytest.mark.slow
def test_the_report_shows_a_flowchart_run_as_it_is_and_imitates_any_other(fitted, clinic, visit, tmp_path):
    chart = Chart.of(fitted("mixture"), clinic, None, 12)
    for model, words in ((chart.model, str(chart)), (fitted("mixture"), "The full model has")):
        write_report(model, clinic, path := tmp_path / "page.html")
        page = visit(path)
        assert words in page.text_content("#flowchart-section pre")
        assert page.evaluate("document.getElementById('flowchart').naturalWidth") > 0


@pytest.mark.slow
@pytest.mark.usefixtures("quickly")
def test_the_manuals_example_runs(data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OL_JAX_DATA", str(data_dir))
    follow("flowchart.md")
    assert load("runs/wall").flowchart().leaves <= 8
    assert Path("heart.svg").exists()

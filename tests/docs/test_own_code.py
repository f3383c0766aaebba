"""The manual's code, run as it stands."""

import json
import pickle
import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

from ol_jax import InputError, InputWarning, load
from ol_jax.cli import main
from ol_jax.methods.auto.method import Auto
from tests import probes

DOCS = Path(__file__).resolve().parents[2] / "docs"
QUICKLY = [f"--set={key}={json.dumps(value)}" for key, value in (probes.QUICK | {"folds": 1}).items()]


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_tutorial_ends_with_an_exported_model_that_agrees(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in blocks("tutorial.md"):
        if language == "csv":
            Path("prices.csv").write_text(code)
        elif language == "python":
            exec(blocks("export.md")[0][1] + code if Path("model.onnx").exists() else code, names)
        else:
            for _, *arguments in map(shlex.split, code.splitlines()):
                with pytest.raises(SystemExit, match=r"^0$"):
                    main(arguments + QUICKLY * (arguments[0] == "train"))
    case, capped = names["case"], pd.read_csv("capped.csv")
    assert (names["prediction"], names["cost"]) == (case.prediction, pytest.approx(case.cost))
    assert capped.cost.max() <= 10 < pd.read_csv("average.csv").cost.max()
    assert np.mean(capped.prediction.to_numpy() == names["table"].diagnosis[-20:]) > 0.7
    assert Path("runs/biopsies/report.html").exists()


@pytest.mark.slow
def test_a_value_model_of_30_lines_gets_budgets_a_mean_cost_live_cases_and_evaluation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    method, use = (code for _, code in blocks("python.md") if "naive_bayes" in code)
    assert len(method.splitlines()) <= 30
    assert "ol_jax" not in method
    monkeypatch.setitem(sys.modules, "example", example := ModuleType("example"))
    exec(method + use, names := vars(example))
    capped, average, case = names["capped"], names["average"], names["case"]
    assert capped.cost.max() <= 5 < average.cost.max()
    assert capped.acquired.map(tuple).nunique() > 1
    assert average.cost.mean() == pytest.approx(5, abs=1.5)
    first = capped.iloc[0]
    assert (case.prediction, case.cost) == (first.prediction, first.cost)
    assert case.acquired == first.acquired
    assert names["accuracy"] > 0.85 > names["model"].score(names["X_test"], names["y_test"], budget=0)
    names["model"].save("run")
    assert load("run", method=names["naive_bayes"]).trace(names["X_test"], budget=5).equals(capped)
    assert "worst" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_pure_core_trains_seeds_side_by_side():
    exec(blocks("python.md")[-1][1], names := {})
    losses = names["history"].losses.p
    assert (losses[:, -1] < losses[:, 0]).all()
    assert names["purchases"].shape == (4, 269, 5)
    assert len(np.unique(names["purchases"], axis=0)) == 4


@pytest.mark.parametrize(
    ("number", "least"), [(0, 0.8), (1, 0.85), (2, 0.88)], ids=["conv", "policy", "frozen"]
)
@pytest.mark.slow
def test_a_part_of_ones_own_takes_under_30_lines_and_serves(tmp_path, monkeypatch, number, least):
    monkeypatch.chdir(tmp_path)
    code = blocks("own.md")[number][1]
    assert len(code.splitlines()) < 30
    monkeypatch.setitem(sys.modules, "example", example := ModuleType("example"))
    exec(code, vars(example))
    model, X = example.model, example.X_test[:1]
    assert example.accuracy > least

    (expected,), case = model.trace(X, budget=2).itertuples(), model.start(budget=2)
    cells = dict(zip(model.model_.schema.names, np.ravel(X), strict=True))
    while (name := case.next()) is not None:
        case.observe(name, cells[name])
    assert (case.acquired, case.prediction) == (expected.acquired, expected.prediction)
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.predict_proba(X, budget=2), model.predict_proba(X, budget=2))
    model.save("run")
    with pytest.raises(InputError, match="imported only when you ask"):
        load("run")
    np.testing.assert_array_equal(
        load("run", method=model.method).predict_proba(X, budget=2), model.predict_proba(X, budget=2)
    )
    if number == 2:
        with pytest.raises(InputError, match="runs in Python"):
            model.export("model.bin", "stablehlo")
    else:
        model.export("model.bin", "stablehlo")
        assert Path("model.bin").stat().st_size > 1000


@pytest.fixture
def quickly(monkeypatch):
    """Every fit by the default method is a small one."""
    small, usual = probes.QUICK_AUTO | {"plans": "fixed", "mixtures": 1}, Auto.defaults
    monkeypatch.setattr(
        Auto, "defaults", lambda self, shape, own, *more: usual(self, shape, small | own, *more)
    )


def follow(page):
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        for _, *arguments in map(shlex.split, code.splitlines() if language == "sh" else ()):
            with pytest.raises(SystemExit, match=r"^0$"):
                main(arguments)
    return names


@pytest.mark.usefixtures("quickly")
@pytest.mark.slow
def test_the_study(tmp_path, monkeypatch, capsys):
    """On made-up stays, in which the coma score and lactate tell most, and the sick are tested more."""
    monkeypatch.chdir(tmp_path)
    exec(blocks("study.md")[0][1], {})
    rng, columns = np.random.default_rng(0), [*pd.read_csv("panels.csv").feature.unique()[:-1], "Urine"]
    died = rng.random(800) < 0.2
    stays = pd.DataFrame(rng.normal(size=(800, len(columns))).round(1), columns=columns)
    stays = stays.assign(GCS=stays.GCS - 2 * died, ICUType=np.arange(800) % 4, Gender=np.arange(800) % 3 // 2)
    stays["Lactate"] = (stays.Lactate + died).where(rng.random(800) < 0.3 + 0.45 * died)
    stays.assign(Outcome=died * 1).to_csv("physionet.csv", index=False)
    with pytest.warns(InputWarning, match="gaps alone"):
        names = follow("study.md")
    out, case, learned = (
        capsys.readouterr().out,
        names["case"],
        names["results"].frame.query("policy == 'learned'"),
    )
    for expected in ("baselines show AUROC", "find nothing", "Age: under", "effective rows", "Runner-up"):
        assert expected in out
    assert (case.rounds, case.cost <= 30, "GCS" in case.acquired) == (2, True, True)
    assert learned.score.min() > 0.8
    assert len(names["model"].history_) > 0


@pytest.mark.usefixtures("quickly")
@pytest.mark.slow
def test_the_service(tmp_path, monkeypatch):
    """On made-up customers, of whom `month` and `poutcome` tell most."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    columns = "age job marital education default balance housing loan contact day month duration campaign"
    table = pd.DataFrame(
        rng.integers(18, 60, (1500, 16)), columns=[*columns.split(), "pdays", "previous", "poutcome"]
    )
    table.assign(y=np.where(table.month + table.poutcome > 90, "yes", "no")).to_csv(
        "bank-full.csv", sep=";", index=False
    )
    with pytest.warns(InputWarning, match="did not get all"):
        names = follow("service.md")
    assert names["answers"].error.dropna().index.tolist() == [names["stranger"]]
    assert (names["each"].cost <= names["by_age"]).all()
    assert 1.4 < names["together"].cost.sum() <= 1.5 + 1e-9
    assert names["late"].error.str.contains("campaigns: the deadline passed").any()
    assert not any("month" in own for own in names["late"].acquired)

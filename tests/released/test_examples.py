"""The examples in the first release's README and docs run unchanged. Training is cut down from outside."""

import json
import re
import shlex
import shutil
import tomllib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import ol_jax
from ol_jax.cli import app
from tests.released.answers import PRICES, SAMPLES, TINY, TINY_TUNED, as_flags, command, visits

ROOT = Path(__file__).resolve().parents[2]
_, *SECTIONS = re.split(r"(?m)^## ", (SAMPLES / "examples.md").read_text(encoding="utf-8"))
PAGES = {text.split()[0]: re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL) for text in SECTIONS}

X, OUTCOME, STAY = visits(300)
NEW = visits(40, seed=1)[0]


def blocks(page, language="python"):
    return [code for kind, code in PAGES[page] if kind == language]


def command_lines(code):
    """The words of each line, less any pipe or launcher before the program."""
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines())
    return [words[words.index("ol-jax") :] if "ol-jax" in words else words for words in lines if words]


LINES = [words for page in PAGES for code in blocks(page, "sh") for words in command_lines(code)]


def run(code, **names):
    exec(code, names)
    return SimpleNamespace(**names)


def run_line(start, *more):
    """The one released command line that starts so."""
    (line,) = {tuple(words) for words in LINES if " ".join(words).startswith(f"ol-jax {start}")}
    command(*line[1:], *more)


@pytest.fixture(autouse=True)
def _in_an_empty_folder_with_tiny_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("OpportunisticClassifier", "OpportunisticRegressor"):
        monkeypatch.setattr(ol_jax, name, partial(getattr(ol_jax, name), settings=TINY_TUNED))

    class TinyStream(ol_jax.Stream):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, settings=TINY, warm_up=60, **kwargs)

    monkeypatch.setattr(ol_jax, "Stream", TinyStream)


@pytest.fixture
def run_of_visits():
    """`runs/visits`, as the release wrote it, and `new.csv`."""
    shutil.unpack_archive(SAMPLES / "sweep.zip", "sweep")
    shutil.copytree("sweep/runs/v0-seed0", "runs/visits")
    NEW.to_csv("new.csv", index=False)


def test_every_command_line_parses():
    lines = [words for words in LINES if words[0] == "ol-jax"]
    assert len(lines) > 50
    for name, *words in lines:
        parser = get_command(app)
        while hasattr(parser, "commands"):
            parser = parser.commands[words.pop(0)]
        parser.make_context(name, words)


def test_every_other_line_names_what_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for words in LINES:
        match words:
            case ["pip", "install", project, *_]:
                assert set(project.strip(".[]").split(",")) <= extras.keys()
            case ["make", target]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            case ["python", "-m", module, *_]:
                assert (ROOT / f"{module.replace('.', '/')}.py").exists()
            case _:
                assert words[0] == "ol-jax"


@pytest.mark.slow
def test_the_tutorial_ends_with_an_exported_model_that_agrees():
    driver, mixing, _ = blocks("export")
    names = {}
    for language, code in PAGES["tutorial"]:
        if language == "csv":
            Path("prices.csv").write_text(code)
        elif language == "python":
            exec(driver + code if Path("model.onnx").exists() else code, names)
        elif code.startswith("ol-jax"):
            for _, *words in command_lines(code):
                command(*words, *as_flags(TINY_TUNED) * (words[0] == "train"))
    case, capped = names["case"], pd.read_csv("capped.csv")
    assert (names["prediction"], names["cost"]) == (case.prediction, pytest.approx(case.cost))
    assert capped.cost.max() <= 10 < pd.read_csv("average.csv").cost.max()
    assert np.mean(capped.prediction.to_numpy() == names["table"].diagnosis[-20:]) > 0.7
    assert Path("runs/biopsies/report.html").exists()
    exec(mixing, names)
    assert names["run"](names["patient"].get, least_worth=names["least_worth"](1))[0] == case.prediction


def test_a_classifier_is_fitted_saved_and_asked_about_cases():
    table = {"X": X[["age", "TSH"]], "y": OUTCOME, "X_new": NEW, "order_test": NEW.iloc[0].get}
    first, saved = run(blocks("README")[0], **table), run(blocks("python")[0], **table)
    expected = saved.model.trace(NEW, budget=25)
    assert (first.case.prediction, first.case.cost) == (expected.prediction[0], expected.cost[0])

    one, many = blocks("live")
    assert run(one, model=saved.model, **table).case.acquired == ["TSH"]
    api = SimpleNamespace(get=lambda name, ids: NEW[name][ids])
    answers = run(many, model=saved.model, api=api, ids=list(NEW.index)).answers
    pd.testing.assert_frame_equal(answers, expected, check_names=False, check_index_type=False, atol=1e-5)


@pytest.mark.slow
def test_a_regressor_gives_values_within_their_intervals():
    names = run(blocks("regression")[0], X=X, y=STAY, X_new=NEW, prices=PRICES)
    assert names.value.shape == names.spread.shape == (len(NEW),)
    assert (names.low < names.high).all()


def test_a_stream_learns_is_saved_and_exported():
    ids, well = [f"visit {number}" for number in range(80)], OUTCOME[:80] == "well"
    stream = run(blocks("streams")[0], X=X[:80], y=well, ids=ids, labels=well).stream
    assert (stream.tally.samples, stream.tally.labelled) == (160, 160)
    assert Path("model.onnx").exists()


@pytest.mark.usefixtures("run_of_visits")
def test_stablehlo_gives_the_estimators_first_purchase():
    model = ol_jax.load("runs/visits")
    model.export("model.stablehlo", "stablehlo", budget=8)
    manifest = json.loads(Path("model.stablehlo.json").read_text())
    state = {name: np.zeros([1, *one["shape"][1:]], one["type"]) for name, one in manifest["inputs"].items()}
    for name, limit in manifest["limits"].items():
        state[name][0] = limit
    outputs = run(blocks("export")[2]).step(state)
    assert " ".join(sorted(state)) == "bought budget cells confidence known least_worth spent unavailable"
    assert " ".join(sorted(outputs)) == "action asking certainty prediction probabilities scores values"
    feature = manifest["actions"][outputs["action"][0]]["features"][0]
    assert manifest["features"][feature]["name"] == model.start({"age": 0}, budget=8).next()


@pytest.mark.usefixtures("run_of_visits")
def test_a_run_predicts_and_is_evaluated(capsys):
    run_line("predict runs/visits new.csv --budget 25 --out")
    assert pd.read_csv("predictions.csv").prediction.tolist() == [*ol_jax.load("runs/visits").predict(NEW)]
    capsys.readouterr()
    run_line("evaluate runs/visits --budget 10")
    assert "accuracy" in capsys.readouterr().out.lower()


@pytest.mark.slow
def test_own_functions_train_and_stop(monkeypatch):
    Path("rules.py").write_text(blocks("python")[1])
    monkeypatch.syspath_prepend(Path.cwd())
    X.assign(outcome=OUTCOME).to_csv("visits.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    run_line("train visits.csv --target outcome --set reward=rules", *as_flags(TINY_TUNED))
    run_line("predict runs/own", "--out", "own.csv")
    assert pd.read_csv("own.csv").cost.max() <= 5


def test_anomalies_are_scored_against_normal_rows():
    X.to_csv("normal.csv", index=False)
    fault = np.arange(len(NEW)) < 4
    NEW.assign(age=NEW.age + 20 * fault, fault=fault).to_csv("today.csv", index=False)
    run_line("anomalies normal.csv", "--out", "scores.csv")
    assert pd.read_csv("scores.csv").anomaly[fault].all()


def test_the_tfds_builder_of_nhanes_gives_a_respondent(data_dir, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets", reason="needs the extra `tfds`")
    pytest.importorskip("array_record", reason="needs the extra `tfds`, on Linux")
    monkeypatch.setenv("OL_JAX_DATA", str(data_dir))
    monkeypatch.setenv("TFDS_DATA_DIR", str(Path.cwd()))
    builder = run(blocks("datasets")[0]).builder
    assert isinstance(builder, tfds.core.DatasetBuilder)
    assert {"SEQN", "diagnosis"} <= builder.as_data_source("train")[0].keys()

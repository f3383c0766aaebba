"""The examples of the manual's pages on serving and research, run in order on made-up patients."""

import io
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ol_jax import load
from ol_jax.cli import main
from tests.docs.test_own_code import DOCS, blocks, follow, quickly  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quickly")]

TRAIN = "ol-jax train heart.csv --target outcome --costs prices.csv --out runs/heart"


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prices.csv").write_text("feature,cost\nage,1\nTSH,8\nT3,8\nT4,8\n")


def patients(count, seed=0):
    """TSH tells most of the outcome, and T3 the rest."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 3)).round(2), columns=["TSH", "T3", "T4"])
    table.insert(0, "age", rng.integers(30, 80, count))
    return table.assign(outcome=np.where(table.TSH + 0.4 * table.T3 > 0, "ill", "well"))


def command(line):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(shlex.split(line)[1:])


def without_confidence(page, start):
    """Run the page's first command that starts so again, into the folder `control`."""
    line = next(code for language, code in blocks(page) if language == "sh" and code.startswith(start))
    command(re.sub(r"--out \S+", "--out control", re.sub(r"--confidence \S+", "", line)))


def test_live_cases_buy_what_predict_buys(monkeypatch):
    patients(400).to_csv("heart.csv", index=False)
    command(TRAIN)
    patients(20, seed=1).drop(columns="outcome").assign(age=63).to_csv("patients.csv", index_label="id")
    monkeypatch.setattr("sys.stdin", io.StringIO("1.5\n" * 3))
    names = follow("live.md")
    case, resumed, answers = names["case"], names["resumed"], names["answers"]
    assert (case.prediction, case.acquired) == (answers.prediction[7], answers.acquired[7])
    assert (resumed.prediction, resumed.cost) == (case.prediction, case.cost)
    assert answers.cost.max() <= 25
    assert np.mean(answers.prediction == patients(20, seed=1).outcome) > 0.8
    assert names["model"].resume("patient7.json").prediction == "ill"


def test_a_stream_learns_stops_once_confident_and_matches_late_labels():
    patients(700).to_csv("events.csv", index=False)
    patients(40, seed=1).to_csv("today.csv", index_label="visit")
    Path("visits.csv").write_text(dict(blocks("streams.md"))["csv"])
    names = follow("streams.md")
    without_confidence("streams.md", "ol-jax stream events.csv")
    answers, control = (pd.read_csv(f"{folder}/predictions.csv") for folder in ("runs/events", "control"))
    assert len(answers) == 700
    assert answers.cost.max() <= 25
    assert answers.cost[-100:].mean() < 0.8 * control.cost[-100:].mean()
    assert np.mean((answers.prediction == patients(700).outcome)[-100:]) > 0.8
    assert pd.read_csv("runs/visits/predictions.csv").id.tolist() == [17, 18]
    assert names["stream"].tally.samples == 40
    assert names["stream"].tally.accuracy > 0.7


def test_every_format_of_export_gives_the_answers_of_predict():
    patients(400).to_csv("heart.csv", index=False)
    command(TRAIN)
    rows = patients(20, seed=1).rename(columns={"outcome": "label"})
    rows.to_csv("rows.csv", index=False)
    expected = load("runs/heart").trace(rows.drop(columns="label"), budget=25)

    command(re.search(r"`(ol-jax export .*?)`", (DOCS / "export.md").read_text(encoding="utf-8"))[1])
    names = {}
    for language, code in blocks("export.md"):
        if language == "sh":
            command(code)
        elif "class PAndQ" not in code:  # That is for another method, and tests/export runs it.
            exec(code, names)
        if "def run(" in code:
            by_onnx = [names["run"](row.get) for row in rows.to_dict("records")]
    predictions, _, costs = zip(*by_onnx, strict=True)
    assert list(predictions) == expected.prediction.tolist()
    np.testing.assert_allclose(costs, expected.cost)
    np.testing.assert_allclose(names["outputs"]["certainty"], expected.certainty, atol=1e-4)


def test_compare_and_sweep_stop_once_confident_and_resume():
    patients(400).to_csv("visits.csv", index=False)
    prices = pd.read_csv("prices.csv")
    prices.to_csv("now.csv", index=False)
    prices.assign(cost=[1, 6, 8, 8]).to_csv("later.csv", index=False)
    follow("research.md")

    traces = sorted(Path("runs/methods/traces").glob("*.parquet"))
    assert len(traces) == 4
    for trace in traces:
        spent = pd.read_parquet(trace).groupby("episode_id").accumulated_cost.max()
        assert spent.mean() < 2 <= spent.max() <= 3  # Without the confidence, every episode spends 3.

    results = pd.read_csv("runs/prices/results.csv")
    assert results.run.nunique() == 6
    assert results.accuracy.min() > 0.8
    command("ol-jax sweep --out runs/prices --resume --at 25")
    assert (results.mean_cost < 0.8 * pd.read_csv("runs/prices/results.csv").mean_cost).all()


def test_a_published_method_buys_what_tells_most():
    patients(400).to_csv("visits.csv", index=False)
    follow("published.md")
    rows = patients(100, seed=1)
    trace = load("runs/dime").trace(rows.drop(columns="outcome"), budget=2)
    assert all("TSH" in bought for bought in trace.acquired)
    assert np.mean(trace.prediction == rows.outcome) > 0.85

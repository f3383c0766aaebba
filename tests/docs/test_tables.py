"""The pages on tables, training and prediction, run as they stand on small made-up files."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from ol_jax import load
from ol_jax.io.frames import as_prices
from tests.docs.test_own_code import DOCS, blocks, follow, quickly  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quickly")]


def visits(rows, seed):
    """TSH tells most about who is ill, T3 tells less, and the other columns are noise."""
    rng = np.random.default_rng(seed)
    ill = rng.random(rows) < 0.4
    table = pd.DataFrame(rng.normal(5, 1, (rows, 4)).round(1), columns=["height", "weight", "TSH", "T3"])
    return table.assign(
        TSH=table.TSH + 4 * ill,
        T3=table.T3 + 1.5 * ill,
        age=rng.integers(20, 80, rows),
        sex=rng.choice(["f", "m"], rows),
        outcome=np.where(ill, "ill", "well"),
    )


@pytest.fixture(autouse=True)
def new(tmp_path, monkeypatch):
    """Fill a scratch folder with the files that most pages use, and give the rows of `new.csv`."""
    monkeypatch.chdir(tmp_path)
    Path("prices.csv").write_text("feature,cost\nage,0\nTSH,22.78\nT3,11.41\n*,2\n")
    visits(600, 0).to_csv("visits.csv", index=False)
    new = visits(90, 1)
    new.drop(columns="outcome").to_csv("new.csv", index=False)
    return new


def save_block(page, language, name):
    Path(name).write_text(next(code for own, code in blocks(page) if own == language))


def test_data(new):
    save_block("data.md", "csv", "prices.csv")
    save_block("data.md", "json", "prices.json")
    for name, table in {"visits.csv": visits(600, 0), "new.csv": new}.items():
        table = table.rename(columns={"sex": "consultation"}).assign(visit=table.index + 1000)
        table.assign(TSH=table.TSH.where(table.index % 20 > 0, -999)).to_csv(name, index=False)
    y = np.arange(300) % 2
    scans = np.random.default_rng(0).random((300, 8, 4))
    scans[:, 4:] += y[:, None, None]
    np.savez("scans.npz", X=scans, y=y)

    follow("data.md")

    predictions = pd.read_csv("predictions.csv")
    assert predictions.acquired.str.startswith("consultation").all()
    assert predictions.cost.between(15, 40).all()
    assert not predictions.unusual.any()  # -999 is a gap.
    assert np.mean(predictions.prediction == new.outcome) > 0.8
    model, row = load("runs/visits"), pd.read_csv("new.csv")[1:2]
    assert model.trace(row).cost.item() == pytest.approx(15 + 2.50 + 32.09)
    by_json = as_prices("prices.json", model.model_.schema.names)
    assert float(sum(price.cost for price in by_json.listed)) == pytest.approx(11.41 + 22.78 + 3 * 2)
    assert np.mean(pd.read_csv("scans.csv").prediction == y) > 0.9
    assert Path("bought.png").exists()


def test_datasets():
    follow("datasets.md")
    model, (images, digits) = load("runs/digits"), load_digits(return_X_y=True)
    assert (model.n_features_in_, len(model.classes_)) == (64, 10)
    pixels = pd.DataFrame(images / 16, columns=model.feature_names_in_)
    assert np.mean(model.predict(pixels, budget=16).astype(int) == digits) > 0.8


def test_training(new):
    save_block("training.md", "toml", "small.toml")
    visits(600, 2).to_csv("march.csv", index=False)

    follow("training.md")

    written = {path.name for path in Path("runs/visits").iterdir()}
    assert {"run.json", "table.json", "checkpoints.json", "log.jsonl", "report.html"} <= written
    assert "rows.npz" not in written
    assert json.loads(Path("runs/small/run.json").read_text())["settings"]["trees"] == 0
    march = load("runs/march").trace(new, budget=25)
    assert march.cost.max() >= 22.78  # It has kept the first run's prices.
    assert np.mean(march.prediction == new.outcome) > 0.8


def test_prediction(new, capsys):
    save_block("prediction.md", "csv", "errors.csv")

    follow("prediction.md")

    capped, average, careful = (pd.read_csv(f"{name}.csv") for name in ("predictions", "average", "careful"))
    assert capped.cost.max() <= 25
    assert np.mean(capped.prediction == new.outcome) > 0.8
    assert average.cost.mean() == pytest.approx(10, abs=4)
    assert (average.cost.max() <= 30, average.rounds.max() <= 2) == (True, True)
    assert np.mean(careful.prediction[new.outcome == "ill"] == "ill") > 0.9
    assert "sex" in capsys.readouterr().out
    assert Path("visits.html").exists()


def test_hard_data(new):
    rng = np.random.default_rng(0)
    houses = pd.DataFrame(rng.normal(5, 1, (690, 3)).round(2), columns=["area", "rooms", "garden"])
    price = (60_000 * houses.area + rng.normal(0, 10_000, 690)).round(-2)
    houses.assign(price=price)[:600].to_csv("houses.csv", index=False)
    houses[600:].to_csv("listings.csv", index=False)
    new.loc[0, ["height", "weight", "T3"]] = 50
    new.to_csv("new.csv", index=False)

    names = follow("hard-data.md")

    assert pd.read_csv("ranks.csv").query("rank == 1").feature.isin(["TSH", "age"]).all()
    assert "height" in Path("runs/visits/pruned.json").read_text()
    values, truth = pd.read_csv("values.csv"), price[600:].to_numpy()
    assert ((values.high - values.low <= 80_000) | (values.cost == 3)).all()
    assert values.cost.mean() < 3
    assert np.corrcoef(names["value"], truth)[0, 1] > 0.9
    assert np.mean((names["low"] <= truth) & (truth <= names["high"])) > 0.65
    assert pd.read_csv("scores.csv").score.idxmax() == 0


def test_python(tmp_path, monkeypatch):
    """The page's last two sections have their own tests, in `test_own_code.py`."""
    page = tmp_path / "python.md"
    text = (DOCS / "python.md").read_text(encoding="utf-8")
    page.write_text(text.partition("## Your own value model")[0], encoding="utf-8")
    Path("rules.py").write_text(next(code for _, code in blocks(page) if "def brier" in code))
    monkeypatch.setattr(sys, "path", [*sys.path])
    sys.modules.pop("rules", None)

    names = follow(page)
    del sys.modules["rules"]

    assert np.mean(names["labels"] == names["y_test"]) > 0.8
    assert names["details"].cost.mean() == pytest.approx(10, abs=4)
    assert (load("shared").predict(names["X_test"], budget=25) == names["labels"]).all()
    assert len(names["results"].subgroups) == 4
    stopped = pd.read_csv("stopped.csv")
    assert stopped.cost.min() < 22.78 + 11.41 + 3 * 2
    assert names["brier"](np.array([0.5, 0.5]), np.array([1.0, 0.0]), 0) == 0.5


def test_guarantees(new, capsys, cross_fitting):
    follow("guarantees.md")

    decided, out = pd.read_csv("decided.csv"), capsys.readouterr().out
    assert np.mean((decided.prediction != new.outcome)[decided.undecided == 0]) <= 0.2
    assert "All 600 labelled rows" in out
    assert "at least 80" in out
    assert "classes in a set" in Path("guaranteed.html").read_text()

"""What the first release, commit ea6df4c, stored opens whole, and gives the answers that it gave.

That commit's own code wrote the samples, which must never be rewritten.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from ol_jax import load
from tests.released.answers import SAMPLES, assert_as_stored, command, unpickled, visits

NEW, OUTCOME, _ = visits(40, seed=1)
LEARNING = "after more learning"


def parameters(estimator):
    """Those of the release's that hold a plain value."""
    names = ["method", "share", "budget", "mean_cost", "recipe", "balance", "select", "keep", "random_state"]
    found = estimator.get_params()
    return pd.DataFrame([{name: repr(found[name]) for name in names if name in found}])


def classifier(model):
    return {
        "own limits": model.trace(NEW, unusual=True),
        "other limits": model.trace(NEW, budget=None, mean_cost=5),
        "parameters": parameters(model),
    }


def selecting_classifier(model):
    left_out = pd.DataFrame({"feature": model.pruned_.features})
    return {"own limits": model.trace(NEW), "left out": left_out, "parameters": parameters(model)}


def regressor(model):
    interval = pd.DataFrame(model.predict_interval(NEW, 0.8), columns=["low", "high"])
    return {"own limits": model.trace(NEW), "interval": interval, "parameters": parameters(model)}


def learning_classifier(model):
    before, after = model.trace(NEW), model.partial_fit(NEW, OUTCOME).trace(NEW)
    assert not after.equals(before)
    return {"own limits": before, LEARNING: after[["prediction", "certainty"]]}


def selector(model):
    return {"kept": model.transform(NEW), "ranking": model.ranking_, "parameters": parameters(model)}


def detector(model):
    scores = pd.DataFrame({"score": model.anomaly_score(NEW), "prediction": model.predict(NEW)})
    return {"scores": scores, "parameters": parameters(model)}


def fetched(bought):
    """What `acquire` keeps in a `shelve`, where a value may be `UNAVAILABLE`. None of it is fetched again."""
    return {"answers": unpickled("classifier").acquire(list(bought), fetch=None, bought=bought)}


PICKLES = {
    "classifier": classifier,
    "classifier-mean-cost": selecting_classifier,
    "classifier-partial-fit": learning_classifier,
    "classifier-refit": learning_classifier,
    "regressor": regressor,
    "selector": selector,
    "detector-iforest": detector,
    "detector-pca": detector,
    "bought": fetched,
}


def resumed_sweep():
    """Its table is no longer where the sweep read it."""
    for table in ("results.csv", "summary.csv"):
        Path("sweep", table).unlink()
    command("sweep", "--out", "sweep", "--resume", "--at", 8)
    summary = pd.read_csv("sweep/summary.csv")
    return {
        "results": pd.read_csv("sweep/results.csv"),
        "summary": summary[~summary.measure.isin(["auroc", "macro_f1", "log_loss", "brier"])],
        "run": load("sweep/runs/v1-seed0").trace(NEW, budget=8),
    }


def resumed_stream():
    """It was killed with rows in its journal, and its input has grown since."""
    command("stream", "stream/events.csv", "--out", "stream/run", "--resume")
    predictions = pd.read_csv("stream/run/predictions.csv", keep_default_na=False)
    predictions = predictions.rename(columns={"acquired": "features"})
    return {
        "before the kill": predictions[:120],
        LEARNING: predictions[120:][["id", "prediction", "certainty"]],
    }


FOLDERS = {"sweep": resumed_sweep, "stream": resumed_stream}


def assert_as_released(name, frames):
    """Further learning may draw other random numbers than the release did, so it need only end nearby."""
    if LEARNING in frames:
        assert_as_stored(name, {LEARNING: frames.pop(LEARNING)}, tolerance=0.05, may_differ=8)
    assert_as_stored(name, frames)


@pytest.mark.filterwarnings("error::ol_jax.InputWarning")
@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_gives_the_same_answers(name):
    assert_as_released(name, PICKLES[name](unpickled(name)))


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_resumes_with_the_same_answers(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(SAMPLES / f"{name}.zip", name)
    assert_as_released(name, FOLDERS[name]())

"""What commit 4f8a95c stored opens whole, and gives the answers that it gave.

That commit's own code wrote `samples/4f8a95c`, which must never be rewritten.
"""

import gzip
import pickle
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from ol_jax import load
from tests.released.answers import SAMPLES, command, unpickled
from tests.released.test_stored import (
    LEARNING,
    NEW,
    OUTCOME,
    assert_as_released,
    detector,
    learning_classifier,
    parameters,
    resumed_stream,
    selector,
)

RELEASE = "4f8a95c"
pytestmark = pytest.mark.filterwarnings("error::ol_jax.InputWarning")


def own_limits(model):
    return {"own limits": model.trace(NEW)}


def with_parameters(model):
    return own_limits(model) | {"parameters": parameters(model)}


def with_rows(model):
    """A mean cost and `unusual` need the rows of `fit`."""
    return with_parameters(model) | {"mean cost": model.trace(NEW, budget=None, mean_cost=5, unusual=True)}


def going_on(stream):
    """Its last ten samples still wait for their labels."""
    before = stream.model.trace(NEW)
    stream.label(range(41, 51), OUTCOME[:10])
    tally = pd.DataFrame([{"samples": stream.tally.samples, "labelled": stream.tally.labelled}])
    return {"model": before, "tally": tally, LEARNING: stream.run(NEW, OUTCOME)[["prediction", "certainty"]]}


PICKLES = {
    "classifier": with_rows,
    "classifier-partial-fit": learning_classifier,
    "classifier-without-rows": with_parameters,
    "regressor": with_parameters,
    "python-stream": going_on,
    "selector": selector,
    "detector": detector,
    "custom-p": own_limits,
    "custom-frozen": own_limits,
    "custom-policy": own_limits,
    "function": own_limits,
}


def run_folder(name):
    return {"budget": load(name).trace(NEW, budget=8)}


def run_with_a_case(name):
    """The case has bought something, and waits for more. With any other model it would warn."""
    model = load(name)
    case = model.resume(Path(name, "case.json"))
    while (feature := case.next()) is not None:
        case.observe(feature, NEW[feature][0])
    ended = {"prediction": case.prediction, "certainty": case.certainty, "cost": case.cost}
    return {
        "budget": model.trace(NEW, budget=8),
        "mean cost": model.trace(NEW, budget=None, mean_cost=6),
        "case": pd.DataFrame([ended | {"acquired": case.acquired}]),
    }


COMPARE = ["compare", "comparison/visits.csv", "--target", "outcome", "--method", "mixture", "dime"]
COMPARE += ["--splits", 2, "--budget", 2, "--set=components=2", "--set=mixtures=1", "--set=width=8"]
COMPARE += ["--set=epochs=2", "--set=stages=1", "--out", "comparison/out"]


def resumed_comparison():
    """It was killed after its last fit. No fit is made again, so the seconds too are as they were."""
    traces = {path: path.read_bytes() for path in Path("comparison/out/traces").iterdir()}
    command(*COMPARE)
    assert {path: path.read_bytes() for path in Path("comparison/out/traces").iterdir()} == traces
    return {name: pd.read_csv(f"comparison/out/{name}.csv").fillna(-1) for name in ("results", "summary")}


FOLDERS = {
    **{name: partial(run_folder, name) for name in ("mixture", "gdfs", "dime", "sefa", "aaco", "regression")},
    **{name: partial(run_with_a_case, name) for name in ("auto", "tuned")},
    "comparison": resumed_comparison,
    "stream": resumed_stream,
}


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_gives_the_same_answers(name):
    assert_as_released(f"{RELEASE}/{name}", PICKLES[name](unpickled(f"{RELEASE}/{name}")))


@pytest.mark.parametrize("name", ["classifier", "regressor", "selector", "detector"])
def test_pickle_itself_opens_an_estimator_with_no_code_of_the_users(name):
    estimator = pickle.loads(gzip.decompress((SAMPLES / RELEASE / f"{name}.pickle.gz").read_bytes()))
    assert_as_released(f"{RELEASE}/{name}", PICKLES[name](estimator))


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_gives_the_same_answers(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(SAMPLES / RELEASE / f"{name}.zip", name)
    assert_as_released(f"{RELEASE}/{name}", FOLDERS[name]())


@pytest.mark.slow
def test_a_run_that_was_killed_before_it_had_a_model_is_finished(tmp_path):
    """Its table is gone. Training may have changed since, so no answers are stored."""
    shutil.unpack_archive(SAMPLES / RELEASE / "unfinished.zip", tmp_path / "run")
    command("train", "--out", tmp_path / "run", "--resume")
    model = load(tmp_path / "run")
    assert (model.method, model.random_state, model.settings["trees"]) == ("auto", 3, 4)
    assert model.score(NEW, OUTCOME) > 0.65 > OUTCOME.value_counts(normalize=True).max()

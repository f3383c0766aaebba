import pickle
import sys
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ol_jax import InputError, InputWarning, OpportunisticClassifier, Price, load
from ol_jax.cli import main
from tests import probes

QUICK = probes.QUICK | {"folds": 1, "rounds": 15, "bins": 0}
X, Y = probes.patients()
NEW, TRUTH = probes.patients(100, seed=1)


@pytest.fixture(scope="module")
def fitted():
    return OpportunisticClassifier(probes.PATIENT_COSTS, budget=14, settings=QUICK).fit(X, Y)


def test_a_frame_with_text_and_gaps_is_learned_under_any_budget(fitted):
    assert fitted.classes_.tolist() == ["ill", "well"]
    assert fitted.score(NEW, TRUTH) > 0.9 > fitted.score(NEW, TRUTH, budget=3)
    trace = fitted.trace(NEW.set_axis(range(500, 600)), budget=13)
    assert list(trace) == ["prediction", "certainty", "cost", "acquired", "p_ill", "p_well", "unusual"]
    assert trace.loc[500, ["cost", "acquired"]].tolist() == [12.5, ["lab"]]


def test_columns_are_found_by_name_or_else_by_position(fitted):
    expected = fitted.predict_proba(NEW)
    shuffled = NEW[["shoe", "lab", "cough", "age"]].assign(note="x").rename(columns={"lab": "LAB"})
    np.testing.assert_array_equal(fitted.predict_proba(shuffled), expected)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(fitted.predict_proba(NEW.to_numpy()), expected)
    with pytest.raises(InputError, match="no column 'lab'"):
        fitted.predict(NEW.drop(columns="lab"))
    with pytest.warns(InputWarning, match="'wet'"):
        fitted.predict(NEW.assign(cough="wet"))


def test_each_limit_can_be_given_to_a_call(fitted):
    def cost(**limits):
        return fitted.trace(NEW, budget=None, **limits).cost.mean()

    assert cost() == 15.5
    assert 2 < cost(mean_cost=5) < 8
    assert cost(confidence=0.6) < cost(confidence=0.9) < 15.5
    assert cost(error_costs=[[0, 1], [1, 0]]) < cost(error_costs=[[0, 500], [500, 0]])
    assert cost(costs=probes.PATIENT_COSTS | {"lab": 1}) == 4
    assert np.mean(fitted.predict(NEW, min_recall={"ill": 0.8})[TRUTH == "ill"] == "ill") > 0.8
    with pytest.raises(TypeError, match="'budgt'"):
        cost(budgt=3)


def test_a_case_and_acquire_answer_with_the_users_labels(fitted, tmp_path):
    case = fitted.start({"age": 70}, unavailable=["cough"])
    assert case.next() == "lab"
    case.save(tmp_path / "case.json")
    case = fitted.resume(tmp_path / "case.json")
    case.observe("lab", 4.2)
    assert (case.next(), case.prediction, case.cost) == (None, "ill", 12.5)
    ids = [7, 3, 7]
    pd.testing.assert_frame_equal(
        fitted.acquire(ids, lambda name, ids: NEW.loc[ids, name]), fitted.trace(NEW.loc[ids]), atol=1e-6
    )


@pytest.mark.parametrize("how", ["pickle", "folder"])
def test_a_stored_estimator_answers_alike(fitted, tmp_path, how):
    if how == "folder":
        fitted.save(tmp_path / "run")
        load(tmp_path / "run").save(tmp_path / "run")
    again = load(tmp_path / "run") if how == "folder" else pickle.loads(pickle.dumps(fitted))
    for limits in ({}, {"mean_cost": 4}):
        pd.testing.assert_frame_equal(again.trace(NEW, **limits), fitted.trace(NEW, **limits))


def test_the_commands_read_a_saved_estimator(fitted, tmp_path, capsys):
    fitted.save(tmp_path / "run")
    NEW.assign(outcome=TRUTH).to_csv(tmp_path / "new.csv", index=False)
    for arguments, status in [([str(tmp_path / "new.csv"), "--budget", "14"], 0), ([], 2)]:
        with pytest.raises(SystemExit) as exit:
            main(["evaluate", str(tmp_path / "run"), *arguments])
        assert exit.value.code == status
    out, err = capsys.readouterr()
    assert f"{100 * fitted.score(NEW, TRUTH):.1f}" in out
    assert "It holds none" in err
    with pytest.raises(InputError, match="not a run"):
        fitted.save(tmp_path)


@pytest.mark.parametrize("labels", [(True, False), (7, -3), ("01", "NA")])
def test_labels_keep_their_type(labels, tmp_path):
    y = pd.Series(np.where(Y == "ill", *labels), dtype="category")
    OpportunisticClassifier(probes.PATIENT_COSTS, settings=QUICK).fit(X, y).save(tmp_path)
    predicted = load(tmp_path).predict(NEW).tolist()
    assert {repr(label) for label in predicted} == set(map(repr, labels))
    assert np.mean(predicted == np.where(TRUTH == "ill", *labels)) > 0.9


@pytest.mark.slow
def test_it_works_in_a_pipeline_and_a_grid_search():
    model = OpportunisticClassifier([Price(*each) for each in probes.PATIENT_COSTS.items()], settings=QUICK)
    pipeline = make_pipeline(FunctionTransformer(), model)
    search = GridSearchCV(pipeline, {"opportunisticclassifier__budget": [1, 13]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"opportunisticclassifier__budget": 13}
    assert np.mean(search.best_estimator_.predict(NEW, budget=0) == TRUTH) < 0.85


def test_partial_fit_learns_from_nothing_and_goes_on_after_a_pickle():
    model = OpportunisticClassifier(probes.PATIENT_COSTS, budget=14)
    model.partial_fit(X[:1], Y[:1], classes=["well", "ill"]).partial_fit(X[1:300], Y[1:300])
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.predict_proba(NEW), model.predict_proba(NEW))
    assert again.partial_fit(X[300:], Y[300:]).score(NEW, TRUTH) > 0.85
    again.set_params(
        costs={name: 5 * bool(cost) for name, cost in probes.PATIENT_COSTS.items()}, budget=5
    ).partial_fit(X[:16], Y[:16])
    assert again._process.progress.tally.mean_cost == 5
    with pytest.raises(InputError, match="'dead', which is none"):
        model.partial_fit(X[:1], ["dead"])


def test_partial_fit_goes_on_from_fit(fitted):
    model, flipped = pickle.loads(pickle.dumps(fitted)), {"ill": "well", "well": "ill"}
    assert model.partial_fit(X[:32], Y[:32]).score(NEW, TRUTH) > 0.9
    for _ in range(8):
        model.partial_fit(X, Y.map(flipped))
    assert model.score(NEW, TRUTH.map(flipped)) > 0.8


def test_code_of_the_users_is_used_and_never_imported_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own_rules.py").write_text(
        "import jax.numpy as jnp\n"
        "def calm(before, after, label): return -jnp.abs(after - before).sum()\n"
        "def after_one(state, belief): return state.step >= 1\n"
    )
    model = OpportunisticClassifier(reward="own_rules:calm", stop="own_rules:after_one", settings=QUICK)
    trace = model.fit(X, Y).trace(NEW)
    assert set(trace.cost) == {1}
    assert trace.acquired.str[0].mode()[0] == "shoe"
    model.save("run")
    del sys.modules["own_rules"]
    with pytest.warns(InputWarning, match="own_rules:after_one"):
        loaded = load("run")
    assert set(loaded.trace(NEW).cost) == {4}
    with pytest.raises(InputError, match="only when you ask"):
        loaded.partial_fit(X, Y)
    assert "own_rules" not in sys.modules
    with warnings.catch_warnings(action="error"):
        assert set(load("run", stop="own_rules:after_one").trace(NEW).cost) == {1}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"costs": {"age": 1}}, "no price for 'cough'"),
        ({"costs": [1, 2]}, "2 costs for 4 features"),
        ({"categorical": [9]}, "column 9"),
        ({"settings": {"rouns": 1}}, "Did you mean 'rounds'"),
        ({"reward": "no_such_module:f"}, "cannot be imported"),
        ({"reward": lambda state, probs: True}, "stop= takes a function of"),
        ({"reward": lambda before, after, label: after}, "must give one number"),
        ({"stop": lambda state, probs: bool(jnp.max(probs) > 0.9)}, "jax.numpy"),
    ],
)
def test_bad_parameters_are_named(fitted, parameters, message):
    with pytest.raises(InputError, match=message):
        clone(fitted).set_params(**parameters).fit(X, Y)

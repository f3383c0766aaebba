import json
import pickle
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from ol_jax import InputError, InputWarning, Limits, OpportunisticClassifier, OpportunisticRegressor
from ol_jax.inference import tallies
from ol_jax.inference.held_out import HeldOut, for_fitting, judging, kept_apart
from ol_jax.inference.operating import operating_point
from ol_jax.training import fitting
from ol_jax.training.fits import Fit
from ol_jax.training.fitting import Brief
from tests import probes

SHIFTS = np.array([2.0, 1.5, 1.0, 0.5], np.float32)


def drawn(rows, seed, share=0.1):
    rng = np.random.default_rng(seed)
    ill = rng.random(rows) < share
    return rng.normal(size=(rows, 4)) + np.outer(ill, SHIFTS), ill


class Overconfident(NamedTuple):
    """Its log odds are twice the true ones, so its own probabilities would break every bound."""

    shifts: np.ndarray

    def probs(self, state):
        terms = jnp.where(state.known, self.shifts * (jnp.nan_to_num(state.cells) - self.shifts / 2), 0)
        odds = jnp.exp(2 * (terms.sum() - 2.2))
        return jnp.stack([jnp.ones(()), odds]) / (1 + odds)

    def gains(self, state):
        return self.shifts * self.probs(state).prod()


@pytest.fixture(scope="module")
def overconfident():
    data = probes.dataset(*drawn(20_000, 0))
    model = fitting.fit(data, lambda *_: Overconfident(SHIFTS), overrides={"calibrate": False})
    return replace(model, own_method=None), data


@pytest.mark.parametrize(
    "limits", [{"max_error": 0.025}, {"min_recall": {1: 0.9}}, {"coverage": 0.97}], ids=str
)
def test_a_guarantee_holds_as_often_as_it_says_for_a_model_that_is_overconfident(overconfident, limits):
    (model, data), draws, outcomes = overconfident, 30, []
    population = data.train
    for seed in range(draws):
        rows = probes.dataset(*drawn(2400, seed + 1)).train
        point = operating_point(model, Limits(**limits), lambda rows=rows: rows)
        trace = point.run(population)
        marks, is_right = point.model.marks(trace), trace.prediction == population.labels
        if "max_error" in limits:
            outcomes.append(is_right[~marks["undecided"]].mean())
        elif "min_recall" in limits:
            outcomes.append(is_right[population.labels == 1].mean())
        else:
            outcomes.append(marks["set"][np.arange(len(population)), population.labels].mean())
    bound = {"max_error": 0.975, "min_recall": 0.9, "coverage": 0.97}[next(iter(limits))]
    if "coverage" in limits:
        assert np.mean(outcomes) == pytest.approx(bound, abs=0.005)
    else:
        assert np.sum(np.less(outcomes, bound)) <= binom.ppf(0.99, draws, 0.1)
        assert np.mean(outcomes) < bound + 0.7 * (1 - bound)  # It is not kept by buying or naming everything.


def test_the_model_s_own_confidence_would_not_keep_that_bound(overconfident):
    model, data = overconfident
    trace = model.run(data.train.cells, confidence=0.975)
    assert np.mean((trace.prediction != data.train.labels)[trace.certainty >= 0.975]) > 0.025


def test_one_episode_shows_what_playing_at_each_confidence_would(fitted, clinic):
    model, rows = fitted("mixture"), clinic.test
    counts = tallies.tally(model, HeldOut(rows), 9.0, 0.0, by_confidence=True)
    for place in range(20, 60, 8):
        level = tallies.CONFIDENCES[place]
        trace = model.run(rows.cells, budget=9.0, confidence=float(level))
        is_decided = trace.certainty >= level
        assert counts.decided[place] == is_decided.sum()
        assert counts.wrong[place] == np.sum(is_decided & (trace.prediction != rows.labels))


@pytest.mark.parametrize("own", [{}, {"folds": 4, "cross_fit": True}], ids=str)
def test_no_member_sees_the_rows_that_its_guarantee_rests_on(clinic, own):
    method, settings = Brief("mixture", overrides=own).resolved(clinic)
    held, members = kept_apart(clinic, settings), Fit(clinic, method, settings).members
    assert len(held.rows) == (
        len(clinic.train) + len(clinic.validation) if own else len(clinic.validation) // 2
    )
    for fold, member in enumerate(members):
        apart = held.rows.ids if held.folds is None else held.rows.ids[held.folds == fold]
        assert not {*apart} & {*member.problem.taught.ids, *member.problem.validation.ids}
    taught = {id for member in members for id in member.problem.taught.ids}
    assert taught == {*for_fitting(clinic, settings).train.ids}
    assert own or not {*held.rows.ids} & {*judging(clinic, settings).rows.ids}


def test_rows_that_share_a_group_count_once_and_choose_nothing(clinic):
    grouped = replace(clinic, validation=replace(clinic.validation, groups=np.arange(225) // 3))
    settings = Brief("mixture").resolved(grouped)[1]
    apart = kept_apart(grouped, settings).rows.groups
    assert len(apart) == len({*apart}) == 37
    assert not {*apart} & {*for_fitting(grouped, settings).validation.groups}


@pytest.fixture(scope="module")
def visits():
    cells, ill = drawn(9000, 1, share=0.2)
    X, y = pd.DataFrame(cells).add_prefix("x"), np.where(ill, "ill", "well")
    return OpportunisticClassifier(method="mixture").fit(X[:6000], y[:6000]), X[6000:], y[6000:]


@pytest.mark.slow
def test_a_trace_marks_what_is_undecided_and_gives_sets(visits):
    model, X, y = visits
    trace = model.trace(X, max_error=0.05)
    assert 0 < trace.undecided.mean() < 0.3
    assert np.mean((trace.prediction != y)[~trace.undecided]) <= 0.05
    assert trace.cost.mean() < 3
    for limits in ({"budget": 1}, {"mean_cost": 2}, {"max_rounds": 1}, {"max_error": 0.08}):
        sets = model.trace(X, coverage=0.95, **limits)["set"]
        assert np.mean([truth in own for truth, own in zip(y, sets, strict=True)]) == pytest.approx(
            0.95, abs=0.03
        )


def test_a_model_without_rows_gives_the_same_guarantees_or_says_what_it_cannot(visits):
    model, X, _ = visits
    bare = pickle.loads(pickle.dumps(model))
    for limits in ({"max_error": 0.05}, {"min_recall": {"ill": 0.85}}, {"coverage": 0.9, "budget": 2}):
        pd.testing.assert_frame_equal(bare.trace(X, **limits), model.trace(X, **limits))
    with pytest.warns(InputWarning, match="nearest policy"):
        assert 0 < bare.trace(X, coverage=0.9, mean_cost=1.7, budget=3).cost.mean() < 1.8
    with pytest.raises(InputError, match="no counts for a guarantee under these terms"):
        bare.trace(X, max_error=0.05, costs=[1, 2, 3, 4])


def test_cases_and_exports_answer_as_a_table_does(visits, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, X, _ = visits
    limits = {"max_error": 0.06, "coverage": 0.95}
    trace = model.trace(X, **limits)
    model.export(tmp_path / "step.onnx", **limits)
    manifest = json.loads((tmp_path / "step.onnx.json").read_text())
    assert manifest["guarantees"] == limits | {"assurance": 0.9}
    session = onnxruntime.InferenceSession(tmp_path / "step.onnx")
    for row in (trace.undecided.idxmax(), trace.undecided.idxmin()):
        case, expected = model.start(**limits), trace.loc[row]
        while name := case.next():
            case.observe(name, X.at[row, name])
            case = model.resume(case.to_json())
        assert (case.acquired, case.undecided, case.set) == (
            expected.acquired,
            expected.undecided,
            expected.set,
        )
        assert ("everything" if case.undecided else "that the guarantee needs") in str(case.explain())
        bought = X.columns.isin(case.acquired)[None]
        state = {
            "cells": X.loc[[row]].to_numpy("f4"),
            "known": bought,
            "bought": bought,
            "unavailable": bought & False,
        }
        state |= {"spent": np.int32([bought.sum()])}
        state |= {
            name: np.array([own], manifest["inputs"][name]["type"])
            for name, own in manifest["limits"].items()
        }
        action, undecided, classes = session.run(["action", "undecided", "set"], state)
        assert (action[0], undecided[0], model.classes_[classes[0]].tolist()) == (
            -1,
            case.undecided,
            case.set,
        )


def test_an_evaluation_shows_each_bound_beside_its_outcome(visits):
    model, X, y = visits
    kept = model.evaluate(X, y, min_recall={"ill": 0.85}, coverage=0.9).guarantees.set_index("measure")
    assert kept.bound.to_dict() == {"recall of ill": 0.85, "coverage": 0.9}
    recall = np.mean(model.predict(X, min_recall={"ill": 0.85})[y == "ill"] == "ill")
    assert kept.outcome["recall of ill"] == pytest.approx(recall)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"min_recall": {"ill": 0.99}}, "at least 230 rows of the class"),
        ({"max_error": 0.001}, "at least 2,302 rows"),
        ({"max_error": 0.02, "budget": 0}, "at least 114 decided rows"),
        ({"coverage": 0.999}, "at least 999 rows"),
        ({"max_error": 0.1, "assurance": 1}, "between 0 and 1"),
        ({"max_error": 0.1, "confidence": 0.9}, "Give one of them"),
        ({"coverage": 0.9, "total_budget": 50}, "nothing can be guaranteed"),
        ({"coverage": 0.9, "budget": np.ones(3000)}, "for one budget"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused(visits, limits, message):
    with pytest.raises(InputError, match=message):
        visits[0].predict(visits[1], **limits)


@pytest.mark.slow
def test_an_interval_covers_as_asked_even_where_the_model_s_own_does_not():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(13_000, 3))
    y = X.sum(1) + rng.normal(size=len(X))
    # These validation rows are noisier than the training rows, and so are the new ones.
    y[3000:] += 2 * rng.normal(size=10_000)
    model = OpportunisticRegressor(method="mixture", budget=2, settings={"calibrate": False})
    model.fit(X[:3000], y[:3000], validation=(X[3000:8000], y[3000:8000]))
    own, asked = (
        np.mean((ends[:, 0] <= y[8000:]) & (y[8000:] <= ends[:, 1]))
        for ends in (model.predict_interval(X[8000:]), model.predict_interval(X[8000:], 0.9))
    )
    assert own < 0.85
    assert asked == pytest.approx(0.9, abs=0.02)

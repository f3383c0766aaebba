from dataclasses import asdict
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from ol_jax import UNAVAILABLE, InputError, InputWarning, OpportunisticClassifier, Stream
from ol_jax.online.stream.control import Exploration
from ol_jax.online.stream.recency import Recency
from tests import probes

X, Y = probes.patients(1500)
SAMPLES = Path(__file__).parent / "samples"


def new(**terms):
    return Stream(
        costs=probes.PATIENT_COSTS, **{"budget": 13, "warm_up": 100, "settings": {"bins": 0}} | terms
    )


def weights(stream):
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(stream.model.model_.value_model.members)])


@pytest.fixture(scope="module")
def whole():
    stream = new()
    return stream, stream.run(X, Y)


def test_a_stream_learns_what_to_buy_and_goes_on_exploring(whole):
    stream, answers = whole
    late = answers[1000:]
    assert 0.85 < np.mean(late.acquired.str[0] == "lab") < 1
    assert np.mean(late.prediction.to_numpy() == Y[1000:]) > 0.9
    assert answers.cost.max() <= 13
    assert stream.tally.accuracy == np.mean(answers.prediction.to_numpy() == Y)
    assert stream.tally.mean_cost == pytest.approx(answers.cost.mean())
    assert stream.model.score(*probes.patients(200, seed=1)) > 0.9


def test_unbought_cells_change_nothing_not_even_the_scaling(whole):
    stream, answers = whole
    bought = np.array([[name in ["age", *names] for name in X] for names in answers.acquired])
    other = X.where(bought, pd.DataFrame({"cough": "wet", "lab": 1e6, "shoe": np.nan}, X.index))
    assert not other.equals(X)
    pd.testing.assert_frame_equal((again := new()).run(other, Y), answers)
    np.testing.assert_array_equal(weights(again), weights(stream))


def test_a_label_cannot_change_its_own_prediction(whole):
    flipped = Y[:400].copy()
    flipped[399] = {"ill": "well", "well": "ill"}[Y[399]]
    pd.testing.assert_frame_equal(new().run(X[:400], flipped), whole[1][:400])


def test_batching_saving_and_loading_change_nothing(whole, tmp_path):
    stream, parts = new(), []
    for start, stop in [(0, 1), (1, 57), (57, 333), (333, 1500)]:
        parts.append(stream.run(X[start:stop], Y[start:stop]))
        stream.save(tmp_path / "stream.npz")
        stream = Stream.load(tmp_path / "stream.npz")
    pd.testing.assert_frame_equal(pd.concat(parts).fillna(""), whole[1].fillna(""), check_dtype=False)
    assert stream.tally == whole[0].tally


def test_labels_come_late_out_of_order_twice_or_never():
    stream = new(memory=200)
    stream.label(["p5"], [Y[5]])
    answers = stream.predict(X[:300], [f"p{row}" for row in range(300)])
    assert (stream.tally.labelled, stream.tally.unmatched_labels) == (1, 0)
    rows = [*range(299, 149, -1), 250, 20]
    stream.label([f"p{row}" for row in rows], Y[rows])
    stream.label(["p251"], ["ill" if Y[251] == "well" else "well"])
    with pytest.warns(InputWarning, match="came again"):
        pd.testing.assert_frame_equal(stream.predict(X[299:300], ["p299"]), answers[299:], check_dtype=False)
    counts = {"samples": 300, "labelled": 151, "repeated_labels": 2, "conflicting_labels": 1}
    assert asdict(stream.tally).items() >= (counts | {"unmatched_labels": 1, "repeated_samples": 1}).items()
    assert np.mean(stream.predict(X[300:500]).prediction.to_numpy() == Y[300:500]) > 0.7


def test_what_a_stream_holds_stops_growing(tmp_path):
    stream, sizes = new(memory=100), []
    for start in range(0, 1500, 500):
        stream.run(X[start : start + 500], Y[start : start + 500].where(X.shoe > 38))
        stream.label(range(-start - 500, -start), Y[:500])
        stream.save(tmp_path / "stream.npz")
        sizes.append((tmp_path / "stream.npz").stat().st_size)
    assert sizes[-1] < sizes[0] + 8000


def test_acquire_fetches_just_what_predict_buys():
    fetching, reading, sold = new(), new(), []

    def fetch(name, ids):
        sold.extend((id, name) for id in ids)
        return X.loc[ids, name]

    answers = []
    fetching.label(np.arange(120.0, 150), Y[120:150])
    for ids in (range(120), range(120, 200)):
        answers.append(fetching.acquire(ids, fetch))
        pd.testing.assert_frame_equal(answers[-1], reading.predict(X.loc[ids], ids))
        for stream in (fetching, reading):
            stream.label(ids, Y[ids])
    bought = pd.concat(answers).acquired.items()
    assert sorted(sold) == sorted((id, name) for id, names in bought for name in ["age", *names])


def test_after_a_drift_it_explores_more_and_beats_a_frozen_model(whole):
    model, flipped = whole[0].model, Y.map({"ill": "well", "well": "ill"})
    learning, frozen = Stream(model, recency=False), Stream(model, frozen=True)
    before = learning.run(X[:600], Y[:600])
    after = learning.run(X, flipped)
    assert learning.tally.drifts >= 1
    assert np.mean(after.acquired[30:200].str[0] != "lab") > 2 * np.mean(before.acquired.str[0] != "lab")
    assert np.mean(after.prediction[1200:].to_numpy() == flipped[1200:]) > 0.8
    np.testing.assert_array_equal(frozen.run(X, flipped).prediction, model.predict(X))


def test_steady_errors_are_no_drift():
    exploration, wrong = Exploration(), np.random.default_rng(0).random(20_000) < 0.2
    assert sum(map(exploration.drifted, wrong.tolist())) <= 1


@pytest.mark.parametrize(("run", "least"), [(1, 0.69), (50, 0.9)])
def test_recency_helps_where_labels_come_in_runs_and_does_no_harm_elsewhere(run, least):
    rng, recency, hits = np.random.default_rng(0), Recency.new(2), []
    for label in np.repeat(rng.integers(2, size=5000 // run), run):
        hint = label if rng.random() < 0.7 else 1 - label
        cues = recency.next_cues(np.where(np.arange(2) == hint, 0.7, 0.3))
        hits.append(recency.probs(cues).argmax() == label)
        recency.learn(cues, label, age=0)
    assert np.mean(hits) > least


def test_surprises_are_told_and_a_bad_cell_is_refused_before_any_row_is_taken():
    stream = new()
    with pytest.warns(InputWarning, match="taken as empty"):
        stream.run(X[:150].assign(age=["old", *X.age[1:150]]), Y[:150])
    with pytest.warns(InputWarning, match="'dead' is none of the classes"):
        stream.run(X[:1], ["dead"])
    with pytest.raises(InputError, match="row 2, column 'age'"):
        stream.run(X[:2].assign(age=[1, "old"]), Y[:2])
    assert stream.tally.samples == 151


def test_the_paper_recipe_streams():
    stream = new(
        recipe="paper",
        budget=None,
        settings={"samples": 10, "predict_samples": 10, "p_widths": [32], "q_widths": [8], "updates": 8},
    )
    assert np.mean(stream.run(X[:700], Y[:700]).prediction[500:].to_numpy() == Y[500:700]) > 0.85


def test_a_stream_of_format_1_opens_whole():
    stream = Stream.load(SAMPLES / "stream-format-1.npz")
    assert (stream.tally.samples, stream.tally.labelled) == (60, 55)
    stream.label([60], ["ill"])
    assert (stream.tally.labelled, stream.tally.unmatched_labels) == (56, 0)
    expected = np.loadtxt(SAMPLES / "stream-format-1.txt")
    np.testing.assert_allclose(stream.predict(X[:5]).certainty, expected, atol=1e-4)


@pytest.mark.slow
def test_a_stream_and_partial_fit_keep_the_models_mean_cost():
    model = OpportunisticClassifier(probes.PATIENT_COSTS, mean_cost=4.73, settings=probes.QUICK).fit(X, Y)
    assert Stream(model).run(X, Y).cost.mean() == pytest.approx(4.73, rel=0.15)
    assert model.partial_fit(X, Y).trace(X).cost.mean() == pytest.approx(4.73, rel=0.3)


def test_what_is_unavailable_is_not_charged(whole):
    def fetch(name, ids):
        return [UNAVAILABLE] * len(ids) if name == "lab" else X.loc[ids, name]

    answers = Stream(whole[0].model, frozen=True).acquire(range(20), fetch)
    assert all("lab" not in names for names in answers.acquired)
    assert answers.cost.max() == 3

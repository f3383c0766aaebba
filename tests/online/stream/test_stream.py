import io
import json
import pickle
from dataclasses import asdict
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from ol_jax import UNAVAILABLE, InputError, InputWarning, OpportunisticClassifier, Stream
from ol_jax.online.stream.control import Exploration, Recency
from ol_jax.online.stream.snapshot import write_snapshot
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
        stream.save(tmp_path / "stream.npz", rows=True)
        stream = Stream.load(tmp_path / "stream.npz")
    pd.testing.assert_frame_equal(pd.concat(parts).fillna(""), whole[1].fillna(""), check_dtype=False)
    assert stream.tally == whole[0].tally


def samples_in(path):
    """The cells that the samples in a saved stream have, its text, and whether its replay has any cell."""
    with np.load(path) as arrays:
        text = arrays["stream"].tobytes().decode()
        has_replay = any(arrays[name].any() for name in arrays if "replay" in name)
    memory = json.loads(text)["progress"]["memory"]
    return (
        [own["values"] for own in [*memory["held"].values(), *memory["ready"]] if own["values"]],
        text,
        has_replay,
    )


def test_a_saved_stream_holds_only_what_awaits_a_label_and_loses_nothing(tmp_path):
    stream, ids, path = new(), [f"MARK{row}" for row in range(700)], tmp_path / "stream.npz"
    answers = stream.run(X[:300], Y[:300].where(np.arange(300) < 280), ids[:300])
    stream.label(ids[300:301], Y[300:301])
    stream.save(path)
    cells, text, has_replay = samples_in(path)
    assert (len(cells), "MARK" in text, has_replay) == (20, False, False)
    assert b"MARK" not in pickle.dumps(stream)

    loaded = Stream.load(path)
    assert not np.array_equal(weights(loaded), weights(stream)), "it has learned from the unfinished round"
    for each in (stream, loaded):
        each.label(ids[278:300], [Y[278], "well" if Y[279] == "ill" else "ill", *Y[280:300]])
        with pytest.warns(InputWarning, match="came again"):
            assert each.predict(X[150:151], ids[150:151]).certainty.iloc[0] == answers.certainty.iloc[150]
        each.run(X[300:700], Y[300:700].where(np.arange(400) > 0), ids[300:])
        counts = {"samples": 700, "labelled": 700, "repeated_labels": 2, "conflicting_labels": 1}
        assert asdict(each.tally).items() >= (counts | {"unmatched_labels": 0}).items()
    assert loaded.tally.accuracy == pytest.approx(stream.tally.accuracy, abs=0.02)
    loaded.save(path)
    assert not samples_in(path)[0]


def test_a_warm_up_is_saved_whole_with_a_stream_and_ended_for_a_model(whole, tmp_path):
    stream, path = new(), tmp_path / "stream.npz"
    stream.run(X[:64], Y[:64])
    stream.save(path)
    pd.testing.assert_frame_equal(Stream.load(path).run(X[64:200], Y[64:200]), whole[1][64:200])
    with pytest.warns(InputWarning, match="first 64 fix"):
        write_snapshot(file := io.BytesIO(), stream._process, {}, rows=False)
    path.write_bytes(file.getvalue())
    assert samples_in(path)[::2] == ([], False)
    assert Stream.load(path).model.model_.fingerprint == stream.model.model_.fingerprint


@pytest.mark.slow
@pytest.mark.parametrize(
    "parameters", [{}, {"balance": "weights", "budget": 5}, {"method": "mixture"}], ids=str
)
def test_more_rows_do_no_harm_and_a_drift_is_followed(parameters):
    """With so many weak features, a mixture remembers each row that it has counted."""
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(9000, 30)).astype("f")
    risks = 1 / (1 + np.exp(2.2 - cells[:, :10].sum(1) / 2.5))
    labels, later = (rng.random(9000) < own for own in (risks, np.minimum(2 * risks, 1)))
    model = OpportunisticClassifier(settings={"components": 64}, **parameters).fit(
        cells[:3000], labels[:3000]
    )

    def scores(truth):
        probs = model.predict_proba(cells[5000:])[:, 1]
        return log_loss(truth[5000:], probs), probs.mean() - truth[5000:].mean()

    before = scores(labels)
    model.partial_fit(cells[3000:4000], labels[3000:4000])
    assert scores(labels)[0] < before[0] + 0.003
    assert abs(scores(labels)[1]) < abs(before[1]) + 0.015
    before = scores(later)
    model.partial_fit(cells[4000:5000], later[4000:5000])
    assert scores(later)[0] < before[0] - 0.01
    assert abs(scores(later)[1]) < abs(before[1]) / 2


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


@pytest.mark.slow
def test_a_model_that_began_on_a_stream_keeps_the_mean_cost_also_once_saved(tmp_path):
    stream, unseen = new(mean_cost=4.73), probes.patients(600, seed=1)[0]
    for start in (0, 400, 800):
        stream.run(X[start : start + 400], Y[start : start + 400])
        assert stream.model.trace(unseen).cost.mean() == pytest.approx(4.73, rel=0.2)
    stream.save(tmp_path / "stream.npz")
    assert not samples_in(tmp_path / "stream.npz")[0]
    loaded = Stream.load(tmp_path / "stream.npz")
    assert loaded.model.trace(unseen).cost.mean() == pytest.approx(4.73, rel=0.2)


def test_what_is_unavailable_is_not_charged(whole):
    def fetch(name, ids):
        return [UNAVAILABLE] * len(ids) if name == "lab" else X.loc[ids, name]

    answers = Stream(whole[0].model, frozen=True).acquire(range(20), fetch)
    assert all("lab" not in names for names in answers.acquired)
    assert answers.cost.max() == 3

import io
import pickle
import shutil

import joblib
import pandas as pd
import pytest
from sklearn.base import clone

import ol_jax
from ol_jax import InputError, load_pickle
from tests.released import own_parts
from tests.released.answers import PRICES, SAMPLES, unpickled, visits

X, OUTCOME, _ = visits(40, seed=1)


class Listing(pickle.Unpickler):
    """Notes every class and function that a pickle names."""

    def __init__(self, content):
        super().__init__(io.BytesIO(content))
        self.names = set()

    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


def again(original):
    """The copy that a pickle gives, and its names, less those of NumPy and Python."""
    listing = Listing(pickle.dumps(original))
    copy = listing.load()
    return copy, {name for name in listing.names if not name.startswith(("numpy.", "builtins.", "decimal."))}


def never(state, probs):
    return probs.max() > 1


class Renamed(ol_jax.FeatureSelector):
    def __init__(self, most=2):
        super().__init__("mi", keep=most)
        self.most = most


@pytest.mark.parametrize(
    "name",
    [
        "classifier",
        "classifier-partial-fit",
        "classifier-without-rows",
        "regressor",
        "python-stream",
        "selector",
        "detector",
    ],
)
def test_a_pickle_names_only_public_classes(name):
    original = unpickled(f"4f8a95c/{name}")
    copy, names = again(original)
    assert names - {"ol_jax.Price"} == {f"ol_jax.{type(original).__name__}"}
    assert vars(copy).keys() == vars(original).keys()


def test_so_does_that_of_a_loaded_run_with_trials(tmp_path):
    shutil.unpack_archive(SAMPLES / "4f8a95c/tuned.zip", tmp_path)
    copy, names = again(model := ol_jax.load(tmp_path))
    assert names == {"ol_jax.OpportunisticClassifier", "ol_jax.Price"}
    assert copy.settings == model.settings


def test_so_do_parameters_and_what_was_bought():
    method = ol_jax.Custom(policy=own_parts.guideline)
    (copy, bought), names = again(
        (ol_jax.OpportunisticClassifier(PRICES, method=method), [ol_jax.UNAVAILABLE])
    )
    ours = {f"ol_jax.{name}" for name in ("OpportunisticClassifier", "Price", "Custom", "UNAVAILABLE")}
    assert names == ours | {"tests.released.own_parts.guideline"}
    assert (copy.costs, copy.method.policy) == (PRICES, own_parts.guideline)
    assert bought[0] is ol_jax.UNAVAILABLE


def test_a_stream_goes_on_with_its_labels_and_its_stopping_rule():
    stream = ol_jax.Stream(costs=PRICES, features=list(X), budget=8, stop=never)
    stream.run(X[:20], OUTCOME[:20] == "well")
    copy, names = again(stream)
    assert names == {"ol_jax.Stream", f"{__name__}.never"}
    answers = [each.run(X[20:], OUTCOME[20:] == "well") for each in (copy, stream)]
    pd.testing.assert_frame_equal(*answers)
    assert (copy.tally, answers[0].prediction.dtype) == (stream.tally, bool)


def test_a_subclass_keeps_its_class_its_attributes_and_its_ranking():
    selector = Renamed().fit(X, OUTCOME)
    selector.note = "mine"
    copy, _ = again(selector)
    assert (type(copy), copy.note, clone(copy).most) == (Renamed, "mine", 2)
    pd.testing.assert_frame_equal(copy.ranking_, selector.ranking_)


def test_a_parameter_that_is_newer_than_a_pickle_takes_its_default():
    model = unpickled("classifier")
    assert (model.max_rounds, model.time_limit, model.verbose) == (None, None, False)
    assert clone(model).get_params().keys() == ol_jax.OpportunisticClassifier().get_params().keys()


@pytest.mark.parametrize("load", [pickle.load, load_pickle])
@pytest.mark.parametrize(
    "name",
    ["OpportunisticClassifier", "OpportunisticRegressor", "FeatureSelector", "AnomalyDetector", "Stream"],
)
def test_a_later_format_is_refused(name, load, monkeypatch):
    original = getattr(ol_jax, name)(**{"costs": {"age": 1}} if name == "Stream" else {})
    with monkeypatch.context() as later:
        later.setattr("ol_jax.estimators.tables.FORMAT", 99)
        content = pickle.dumps(original)
    with pytest.raises(InputError, match="format 99, from a later ol_jax"):
        load(io.BytesIO(content))


def test_load_pickle_takes_a_path_and_finds_what_pickle_cannot(write):
    content = b"col_jax.live.case\nUnavailable\n(Vunavailable\ntR."
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(content)
    path = write(content, "bought [2024].pickle")
    assert load_pickle(path) is load_pickle(str(path)) is ol_jax.UNAVAILABLE


def test_a_trial_in_the_settings_of_an_old_pickle_becomes_a_tuple():
    content = b"\x80\x02col_jax.methods.opportunistic.settings\nTrial\nVloss\nK\x00K\x01\x87\x81."
    trial = load_pickle(io.BytesIO(content))
    assert (type(trial), trial) == (tuple, ("loss", 0, 1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a pickle, or is cut short"),
        (b"age,TSH\n1,2\n", "not a pickle, or is cut short"),
        (pickle.dumps(list(range(99)))[:50], "not a pickle, or is cut short"),
        (b"col_jax.estimator.stream\nStream\n.", r"holds ol_jax\.estimator\.stream\.Stream, which this"),
        (b"col_jax\nOracle\n.", r"holds ol_jax\.Oracle, which this"),
    ],
    ids=["empty", "text", "cut", "module", "name"],
)
def test_what_cannot_be_opened_is_named(write, content, message):
    with pytest.raises(InputError, match=rf"model\.pickle .*{message}"):
        load_pickle(write(content, "model.pickle"))


def test_a_file_of_joblib_is_left_to_joblib(tmp_path):
    joblib.dump(detector := unpickled("4f8a95c/detector"), tmp_path / "detector")
    with pytest.raises(InputError, match=r"Use joblib\.load"):
        load_pickle(tmp_path / "detector")
    assert (joblib.load(tmp_path / "detector").anomaly_score(X) == detector.anomaly_score(X)).all()

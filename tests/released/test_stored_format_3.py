"""Runs, cases and pickles of format 3, and streams of format 2, open whole and give the answers they gave.

`samples/format-3` must never be rewritten. Its models hold no rows, so counts and stand-ins must serve.
"""

import shutil
from functools import partial

import pytest

from ol_jax import Stream, load
from tests.released.answers import SAMPLES, unpickled
from tests.released.test_stored import NEW, assert_as_released
from tests.released.test_stored_4f8a95c import going_on, run_folder, run_with_a_case, with_parameters

pytestmark = pytest.mark.filterwarnings("error::ol_jax.InputWarning")


def guaranteed():
    answers = load("auto").trace(NEW, coverage=0.8)
    return run_with_a_case("auto") | {"coverage": answers.assign(set=answers["set"].map(str))}


STORED = {
    "auto": guaranteed,
    **{name: partial(run_folder, name) for name in ("cross-fitted", "flowchart", "sefa")},
    "stream": lambda: going_on(Stream.load("stream/stream.npz")),
}


@pytest.mark.parametrize("name", STORED)
def test_a_folder_gives_the_same_answers(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(SAMPLES / "format-3" / f"{name}.zip", name)
    assert_as_released(f"format-3/{name}", STORED[name]())


def test_a_pickle_gives_the_same_answers():
    assert_as_released("format-3/classifier", with_parameters(unpickled("format-3/classifier")))

"""The commands on a streamed table."""

import json

import numpy as np
import pytest

from ol_jax.cli import main
from ol_jax.data import chunks
from ol_jax.errors import InputError
from ol_jax.storage.folder import RunFolder
from ol_jax.training import runs
from ol_jax.training.config import Config
from ol_jax.training.fits import Fit
from tests import probes

TINY = {"HELD_ROWS": 1000, "CHUNK_TEXT": 8000, "SAMPLE_ROWS": 250}
SETTINGS = probes.QUICK | {"folds": 1, "rounds": 12, "checks": 0, "calibrate": False}


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Sorted by class."""
    path, (frame, labels) = tmp_path_factory.mktemp("large") / "patients.csv", probes.patients(3000)
    frame.assign(outcome=labels).sort_values("outcome").to_csv(path, index=False)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in TINY.items():
            patch.setattr(chunks, name, value)
        yield path


@pytest.fixture(scope="module")
def run(table):
    flags = [f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items()]
    assert command("train", table, "--target=outcome", "--out", table.with_name("run"), *flags) == 0
    return RunFolder(table.with_name("run"))


@pytest.mark.slow
def test_a_sorted_table_trains_well_and_is_evaluated_on_a_sample(table, run, capsys):
    assert not [*run.path.glob("rows.*")]
    assert len(run.dataset().store) == pytest.approx(0.7 * 3000, abs=2)
    capsys.readouterr()
    assert command("evaluate", run.path, table, "--budget=4", "--json") == 0
    assert json.loads(capsys.readouterr().out)["rows"] == 250
    assert probes.accuracy(run.model().run(run.rows("test").cells), run.rows("test")) > 0.85


@pytest.mark.slow
def test_a_resumed_run_draws_the_same_rows_and_refuses_others(table, run, tmp_path):
    settings, options = run.manifest.settings, run.manifest.schema.options
    fresh = Config(str(table), table=options).load()
    runs.resumed(run, fresh, settings)

    def window(dataset):
        member = Fit(dataset, run.manifest.method, settings).members[0]
        return member.window(member.stages[0], 3).rows

    np.testing.assert_equal(window(fresh), window(run.dataset()))
    assert len(np.unique(window(fresh).cells[:, 2])) > len(np.unique(fresh.train.cells[:, 2]))
    fresh.store.checksum = "of another row, outside the samples"
    with pytest.raises(InputError, match="other data"):
        runs.resumed(run, fresh, settings)

    copy = RunFolder(tmp_path / "copy")
    assert command("train", "--config", run.path, "--keep-rows", "--out", copy.path) == 0
    copy.store_file.write_bytes(copy.store_file.read_bytes()[::-1])
    with pytest.raises(InputError, match=r"rows\.bin.*damaged"):
        window(copy.dataset())
    copy.store_file.unlink()
    assert command("evaluate", copy.path, "--budget=4") == 0


def test_folds_are_refused(table, tmp_path, capsys):
    assert command("train", table, "--target=outcome", "--folds=3", "--out", tmp_path / "run") == 2
    assert "streamed has no folds" in capsys.readouterr().err


def test_predictions_are_those_of_a_held_table(table, run, tmp_path, monkeypatch):
    for name, held_rows in (("streamed", 1000), ("held", 10**6)):
        monkeypatch.setattr(chunks, "HELD_ROWS", held_rows)
        assert command("predict", run.path, table, "--mean-cost=1.3", "--out", tmp_path / name) == 0
    assert (tmp_path / "streamed").read_text() == (tmp_path / "held").read_text()
    assert (tmp_path / "held").read_text().count("\n") == 3001


def test_a_late_fault_leaves_no_file(table, run, write, tmp_path, capsys):
    faulty = write(table.read_text() + "old,dry,1,40,ill\n")
    assert command("predict", run.path, faulty, "--out", tmp_path / "out.csv") == 2
    assert "line 3002, column 'age'" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [faulty]

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ol_jax
from ol_jax import load
from ol_jax.errors import InputError
from ol_jax.storage import checkpoint
from ol_jax.storage.folder import RunFolder
from ol_jax.storage.packing import FORMAT
from ol_jax.training import runs
from ol_jax.training.checkpoints import restore
from ol_jax.training.config import read_config
from ol_jax.training.driver import train
from ol_jax.training.fits import Fit
from tests.probes import begun, fit, quick_paper

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(scope="module")
def saved(tmp_path_factory, clinic, model):
    run = RunFolder(tmp_path_factory.mktemp("run"))
    begun(run, clinic, model.settings)
    run.write_table(clinic, run.link, keep_rows=True)
    run.write_model(model)
    return run.path


def test_a_moved_run_predicts_the_same(saved, model, clinic, tmp_path, monkeypatch):
    shutil.copytree(saved, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    loaded = ol_jax.load("moved").model_
    assert (loaded.schema, loaded.prices, loaded.settings) == (model.schema, model.prices, model.settings)
    np.testing.assert_equal(
        vars(loaded.run(clinic.test.cells, budget=5)), vars(model.run(clinic.test.cells, budget=5))
    )


AWKWARD = ["Project [2024]", "back\\slash", "what? *", "50% #1 {x}", "données"]


@pytest.mark.parametrize("name", AWKWARD)
def test_any_path_holds_a_run_of_either_format(model, tmp_path, name):
    (run := RunFolder(tmp_path / name / "new")).path.mkdir(parents=True)
    runs.save(run, model, None, "tuned")
    assert RunFolder(run.path).model().fingerprint == model.fingerprint
    old = RunFolder(shutil.copytree(SAMPLES / "format-1", tmp_path / name / "old"))
    assert old.model().fingerprint == RunFolder(SAMPLES / "format-1").model().fingerprint


@pytest.mark.parametrize("writer", ["model", "rows"])
def test_a_save_that_cannot_be_read_back_replaces_nothing(
    saved, model, clinic, tmp_path, monkeypatch, writer
):
    run = RunFolder(shutil.copytree(saved, tmp_path / "run"))
    before = {path: path.is_file() and path.read_bytes() for path in run.path.rglob("*")}
    if writer == "rows":
        monkeypatch.setattr(np, "savez_compressed", lambda file, **arrays: file.write(b"PK"))
    else:
        monkeypatch.setattr(checkpoint, "_save", lambda folder, arrays: folder.mkdir(parents=True))
    with pytest.raises(InputError, match="cannot be read"):
        runs.save(run, model, clinic, "tuned")
    assert {path: path.is_file() and path.read_bytes() for path in run.path.rglob("*")} == before


def test_damage_to_a_run_of_format_1_is_named(tmp_path):
    run = RunFolder(shutil.copytree(SAMPLES / "format-1", tmp_path / "run"))
    for path in run.model_folder.glob("**/d/*"):
        path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(InputError, match="damaged: model"):
        run.model()


def edit_manifest(change):
    def damage(run):
        fields = json.loads((run / "run.json").read_text())
        change(fields)
        (run / "run.json").write_text(json.dumps(fields))

    return damage


def flip_weights(run):
    for path in (run / "model").glob("*/0*"):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0xFF
        path.write_bytes(content)


def pickle_rows(run):
    np.savez(run / "rows.npz", train_cells=np.array([object()]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda run: (run / "run.json").unlink(), "has no run.json"),
        (lambda run: (run / "run.json").write_text('{"format": 1, "sett'), "damaged: run.json"),
        (lambda run: (run / "run.json").write_text("[]"), "damaged: run.json"),
        (edit_manifest(lambda fields: fields.update(format=FORMAT + 1)), "Upgrade"),
        (edit_manifest(lambda fields: fields["settings"].update(p_widths=[8, 8])), "does not fit"),
        (edit_manifest(lambda fields: fields["settings"].update(reward="no such reward")), "damaged"),
        (edit_manifest(lambda fields: fields["schema"]["features"].pop()), "damaged"),
        (lambda run: shutil.rmtree(run / "model"), "--resume"),
        (flip_weights, "damaged: model"),
        (
            lambda run: (run / "rows.npz").write_bytes((run / "rows.npz").read_bytes()[:999]),
            "damaged: rows.npz",
        ),
        (lambda run: (run / "rows.npz").unlink(), "holds none, and names no table"),
        (pickle_rows, "damaged: rows.npz"),
    ],
)
def test_damage_is_named(saved, tmp_path, damage, message):
    run = RunFolder(shutil.copytree(saved, tmp_path / "run"))
    damage(run.path)
    with pytest.raises(InputError, match=message):
        (run.model(), run.dataset())


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_of_every_format_opens_whole_and_resumes(version, tmp_path):
    """Each sample was written by the code of its day, and must never be rewritten."""
    run = RunFolder(shutil.copytree(SAMPLES / f"format-{version}", tmp_path / "run"))
    expected = json.loads((run.path / "expected.json").read_text())
    model = run.model()
    trace = model.run(run.rows("test").cells, budget=5)
    assert model.planner is not None
    assert trace.purchases.tolist() == expected["purchases"]
    np.testing.assert_allclose(trace.probs, expected["belief"], atol=1e-4)

    assert read_config(run.path).settings["rounds"] == model.settings.rounds
    shutil.rmtree(run.model_folder)
    one = Fit(run.dataset(), run.manifest.method, run.manifest.settings, run=run)
    assert restore(one) == one.members[0].paused.step == expected["checkpoint"]
    train([one])
    assert RunFolder(run.path).manifest.format == FORMAT
    assert np.isfinite(RunFolder(run.path).model().run(run.rows("test").cells).probs).all()


def test_a_stored_run_of_auto_opens_whole():
    """This sample too must never be rewritten."""
    run = RunFolder(SAMPLES / "format-2-auto")
    expected, model = json.loads((run.path / "expected.json").read_text()), run.model()
    trace = model.run(run.rows("test").cells[:12], budget=7)
    assert all(part is not None for part in model.value_model[:7])
    assert trace.purchases.tolist() == expected["purchases"]
    np.testing.assert_allclose(trace.probs, expected["probs"], atol=1e-4)


def test_a_loaded_run_names_its_recipe_and_what_overrode_it(clinic, tmp_path):
    runs.save(RunFolder(tmp_path), fit(clinic, quick_paper(clinic, rounds=2)), clinic, "paper")
    loaded = load(tmp_path)
    assert (loaded.recipe, loaded.settings["rounds"]) == ("paper", 2)
    assert "dropout" not in loaded.settings

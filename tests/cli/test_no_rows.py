"""With default flags, nothing that is stored holds a row, and all that needed rows still works."""

import gzip
import io
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ol_jax import InputError, OpportunisticClassifier, load
from ol_jax.cli import main
from ol_jax.storage import checkpoint

SMALL = "--set components=2 --set mixtures=1"
TABLE = "table.csv --target y --id id"
TRAIN = f"train {TABLE} --method mixture {SMALL}"
ROWS, PLANTED = 400, range(0, 400, 50)
PRICES = {"a": 3, "b": 1, "c": 2, "kind": 1}


def table():
    """Eight rows stand out: by one far value, and by a category that nobody else has."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROWS, 3)).astype("f"), columns=[*"abc"])
    frame["y"] = np.where(frame.a + frame.b / 2 + rng.normal(size=ROWS) / 2 > 0.7, "ill", "well")
    frame["kind"], frame["id"] = rng.choice(["x", "z"], ROWS), [f"MARK-{row}" for row in range(ROWS)]
    for row in PLANTED:
        frame.loc[row, "abc"[row % 3]] = np.float32(7654.321 + 13.7 * row) * (-1) ** (row // 50)
        frame.loc[row, "kind"] = f"MARK-note-{row}"
    return frame


def marks():
    cells = table()[[*"abc"]].to_numpy()
    far = cells[np.abs(cells) > 1000]
    found = [value.astype(kind).tobytes() for value in far for kind in "fd"]
    found += [f"{value:.3f}"[:-1].encode() for value in np.abs(far)]
    return [*found, *(row.tobytes() for row in cells), b"MARK-", "MARK-".encode("utf-32-le")]


def unpacked(path):
    if path.is_dir():
        is_checkpoint = (path / "_METADATA").exists()
        return b"".join(each.tobytes() for each in checkpoint.read(path).values()) if is_checkpoint else b""
    content = path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    if path.suffix == ".parquet":
        return pd.read_parquet(path).to_csv().encode()
    return gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content


def leaks(folder):
    wanted = marks()
    stored = {path: unpacked(path) for path in Path(folder).rglob("*")}
    assert stored
    return {path.name for path, content in stored.items() if any(mark in content for mark in wanted)}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("no_rows")
    table().to_csv(folder / "table.csv", index=False)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="0"):  # noqa: PT012
        patch.chdir(folder)
        main(f"{TRAIN} --drop-outliers 0.01 --outlier-method knn --out run".split())
    return folder


@pytest.fixture
def ol_jax(home, tmp_path, shell):
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    link = Path("run/table.json")
    link.write_text(link.read_text().replace(str(home), str(tmp_path)))
    return shell


@pytest.fixture(scope="module")
def estimator():
    frame = table()
    settings = {"components": 2, "mixtures": 1}
    return OpportunisticClassifier(method="mixture", settings=settings).fit(frame[[*PRICES]], frame.y)


def test_a_run_and_what_is_made_from_it_hold_no_row(ol_jax):
    Path("out").mkdir()
    for command in (
        "evaluate run --budget 1 --report out/report.html",
        "share run --out out/shared",
        "export run --format stablehlo --out out/step.stablehlo",
    ):
        assert ol_jax(command).status == 0, command
    assert not leaks("run") | leaks("out")
    assert ol_jax(f"{TRAIN} --keep-rows --out kept").status == 0
    assert leaks("kept") == {"rows.npz", "report.html"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        *(f"train {TABLE} --method {name}" for name in ("auto", "opportunistic", "gdfs", "dime", "sefa")),
        f"train {TABLE} --keep-checkpoints 2",
        "train table.csv --target a --task regression --id id",
        f"sweep {TABLE} --seeds 2",
        f"compare {TABLE} --method mixture --splits 2 --budget 1",
        f"stream {TABLE} --budget 3 --warm-up 100",
    ],
)
def test_no_command_stores_a_row_but_in_its_predictions(ol_jax, command):
    assert ol_jax(f"{command} --out new").status == 0
    assert leaks("new") <= {"predictions.csv"}


def test_saves_and_pickles_hold_no_row_and_answer_every_limit_as_before(estimator, tmp_path):
    estimator.save(tmp_path / "run")
    (tmp_path / "model.pickle").write_bytes(pickled := pickle.dumps(estimator))
    assert not leaks(tmp_path)
    X, copies = table()[1:50], (load(tmp_path / "run"), pickle.loads(pickled))
    for limits in (
        {"mean_cost": 1.5, "unusual": True},
        {"mean_cost": 3, "costs": PRICES},
        {"min_recall": {"ill": 0.7}},
        {"error_costs": [[0, 50], [10, 0]]},
    ):
        expected = estimator.trace(X, **limits)
        assert all(copy.trace(X, **limits).equals(expected) for copy in copies), limits
    assert {str(copy.start(budget=2).explain()) for copy in copies} == {
        str(estimator.start(budget=2).explain())
    }
    estimator.save(tmp_path / "kept", rows=True)
    assert leaks(tmp_path / "kept") == {"rows.npz"}


def test_stand_ins_meet_a_mean_cost_as_the_validation_rows_would(estimator):
    rows = estimator._served.rows().validation
    X = table().iloc[rows.ids.astype(int) - 1]
    assert estimator.trace(X, mean_cost=1.5).cost.mean() == pytest.approx(1.5, rel=0.15)
    assert estimator.trace(X, mean_cost=3.5, costs=PRICES).cost.mean() == pytest.approx(3.5, rel=0.15)


def test_a_run_finds_its_table_and_says_when_it_cannot(ol_jax):
    before = ol_jax(evaluate := "evaluate run --budget 1 --json")
    table().to_csv("table.csv", index=False, lineterminator="\r\n")
    assert ol_jax(evaluate) == before
    assert before.status == 0
    table().assign(c=0.5).to_csv("table.csv", index=False)
    assert "table.csv has changed since" in ol_jax(evaluate).err
    Path("table.csv").rename("moved.csv")
    assert "table.csv, which has moved" in ol_jax(evaluate).err
    for command in ("evaluate run moved.csv --mean-cost 1", "predict run moved.csv --mean-cost 1 --unusual"):
        assert ol_jax(command).status == 0


def test_overwrite_keeps_the_old_model_until_the_new_one_is_whole(ol_jax, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = ol_jax(predict := "predict run table.csv --budget 1")
    with monkeypatch.context() as patch:
        patch.setattr("ol_jax.training.fits.Fit.final_model", interrupt)
        assert ol_jax(f"{TRAIN} --seed 1 --overwrite --out run").status == 130
    assert ol_jax(predict) == before
    with monkeypatch.context() as patch:  # And again, while the new one is moving in.
        patch.setattr("ol_jax.files.shutil.copytree", interrupt)
        assert ol_jax("train --resume --out run").status != 0
    assert ol_jax("train --resume --out run").status == 0
    assert load("run").random_state == 1
    assert ol_jax(predict).out != before.out
    assert not Path("run/next.partial").exists()


def test_save_replaces_only_its_own_run_unless_told_to(ol_jax, estimator):
    before = load("run").model_.fingerprint
    with pytest.raises(InputError, match="another model's run"):
        estimator.save("run")
    loaded = load("run")
    assert loaded.model_.fingerprint == before
    loaded.set_params(budget=1).save("run")
    assert load("run").evaluate(budget=1).evaluation.rows == 60
    estimator.save("run", overwrite=True)
    assert load("run").model_.fingerprint == estimator.model_.fingerprint
    with pytest.raises(InputError, match="another model's run"):
        loaded.save("run")


def test_new_parameters_take_effect_without_a_fit_and_can_be_taken_back(estimator, tmp_path):
    model, X = pickle.loads(pickle.dumps(estimator)), table()[1:50]
    expected = estimator.trace(X, budget=3, costs=PRICES)
    model.set_params(costs=PRICES).save(tmp_path / "run")
    for own in (model, load(tmp_path / "run"), pickle.loads(pickle.dumps(model))):
        assert own.trace(X, budget=3).equals(expected)
    assert model.set_params(costs=None).trace(X, budget=3).equals(estimator.trace(X, budget=3))
    assert not model.set_params(stop=lambda state, probs: True).trace(X).cost.any()

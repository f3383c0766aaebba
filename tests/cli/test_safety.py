"""No command destroys another's work, a failure is one line, and every command warns of a file alike."""

import errno
import json
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ol_jax import InputError, OpportunisticClassifier, load
from ol_jax.cli import main

TRAIN = "train table.csv --target y --method mixture --set components=1 --set mixtures=1"
STREAM = "stream table.csv --target y --budget 2 --warm-up 40"
WRITERS = {
    "run": f"{TRAIN} --overwrite",
    "stream": f"{STREAM} --overwrite",
    "sweep": "sweep table.csv --target y --overwrite",
    "comparison": "compare table.csv --target y --method mixture --overwrite",
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("safety"), np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 2)).round(2), columns=[*"ab"])
    table.assign(y=table.a > 0).to_csv(folder / "table.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for command in (f"{TRAIN} --out run", f"{STREAM} --out stream"):
            with pytest.raises(SystemExit, match="0"):
                main(command.split())
    shutil.copytree(folder / "run", folder / "sweep/runs/v0-seed0")
    (folder / "sweep/sweep.json").write_text(json.dumps({"base": {}, "format": 1}))
    (folder / "comparison").mkdir()
    (folder / "comparison/compare.json").write_text(json.dumps({"methods": {}, "format": 1}))
    return folder


@pytest.fixture
def ol_jax(home, tmp_path, shell):
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    return shell


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_no_command_writes_over_anothers_work(ol_jax):
    Path("foreign/model").mkdir(parents=True)
    Path("foreign/run.json").write_text('{"pipeline": "of another tool"}')
    shutil.copytree("stream", "both")  # An earlier release let a run be trained over a stream.
    shutil.copytree("run", "both", dirs_exist_ok=True)
    before = contents()
    commands = [f"{WRITERS[own]} --out {other}" for own in WRITERS for other in WRITERS if other != own]
    commands += [f"{WRITERS['run']} --out {other}" for other in ("foreign", "sweep/runs/v0-seed0")]
    commands += [f"{TRAIN} --resume --out stream", f"{STREAM} --resume --out both"]
    commands += ["share run --overwrite --out run", "share run --overwrite --out stream"]
    commands += ["export stream --format onnx --out run/run", "anomalies table.csv --out run/table.json"]
    for file in ("stream/predictions.csv", "stream/model/arrays.npz", "sweep/sweep.json"):
        commands.append(f"predict run table.csv --out {file}")
    for command in commands:
        status, _, err = ol_jax(command)
        assert (status, err.count("\n")) == (2, 1), command
    with pytest.raises(InputError, match="stream holds a stream"):
        load("run").save("stream")
    assert contents() == before


def test_a_shared_run_has_the_model_and_no_rows(ol_jax):
    assert ol_jax("share run --out shared").status == 0
    files = {path.name for path in Path("shared").iterdir()}
    assert files - {".lock"} == {"run.json", "config.json", "estimator.json", "model"}
    assert ol_jax("predict shared table.csv --budget 1") == ol_jax("predict run table.csv --budget 1")


@contextmanager
def files_up_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (f"{TRAIN} --out new", "new/model"),
        ("share run --out new", "new/model"),
        ("predict run table.csv --out new.csv", "new.csv"),
        (f"{STREAM} --out new", "new/stream.npz"),
    ],
)
def test_a_failed_write_names_its_file_and_the_way_on(ol_jax, command, file):
    with files_up_to(1500):
        status, _, err = ol_jax(command)
    assert status == 2
    assert err.splitlines()[-1].startswith(f"error: {file}: File too large. Raise the limit")
    again = {"stream": " --overwrite", "train": " --resume"}.get(command.split()[0], "")
    assert ol_jax(command + again).status == 0


@pytest.mark.parametrize(
    "error", [MemoryError(), RuntimeError("RESOURCE_EXHAUSTED: Out of\nmemory"), OSError(errno.ENOMEM, "")]
)
def test_too_little_memory_is_one_line(ol_jax, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr("ol_jax.storage.folder.operating_point", fail)
    status, _, err = ol_jax("predict run table.csv")
    assert (status, err.count("\n")) == (2, 1)
    assert "too little memory" in err


@pytest.mark.slow
def test_a_stream_says_nothing_of_a_column_that_it_cannot_afford(ol_jax):
    table = pd.read_csv("table.csv").assign(scan="clear", none=np.nan)
    table.to_csv("table.csv", index=False)
    Path("prices.csv").write_text("a,1\nb,1\nnone,0\nscan,50\n")
    status, out, err = ol_jax(f"{STREAM} --costs prices.csv --out new")
    assert (status, out.count("\n")) == (0, 61)
    assert [line.split("'")[1] for line in err.splitlines() if "warning" in line] == ["none"]
    assert isinstance(model := load("new"), OpportunisticClassifier)
    assert len(model.predict(table, budget=2)) == 60


@pytest.mark.slow
def test_a_file_gives_the_same_warnings_in_every_command_and_each_once(ol_jax):
    table = pd.concat([pd.read_csv("table.csv")] * 2, ignore_index=True)
    header, rows = (
        table.assign(b=table.b.mask(table.y), row_id=table.index).to_csv(index=False).split("\n", 1)
    )
    Path("table.csv").write_text(f"{header}\nkg,cm,,\n{rows}")
    commands = [f"{TRAIN} --out a", "stream table.csv --target y --warm-up 120 --out b"]
    commands += [
        "select table.csv --target y --method mi --keep 1",
        "anomalies table.csv --target y --method knn",
    ]
    commands += ["compare table.csv --target y --method mixture --splits 2 --budget 1 --set components=1"]
    for command in commands:
        said = [line for line in ol_jax(command).err.splitlines() if line.startswith("warning")]
        assert len(said) == 3, command
        for line, topic in zip(said, ("belong to the header", "an identifier", "gaps alone"), strict=True):
            assert topic in line

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ol_jax.cli import main
from ol_jax.online.stream.folder import StreamFolder
from tests import probes

X, Y = probes.patients(900)
LINES = X.assign(outcome=Y).rename(index="p{}".format).to_csv(index_label="id").splitlines(keepends=True)
FLAGS = "--target outcome --id id --costs prices.csv --budget 13 --warm-up 100 --label-delay 7 --set bins=0"


@pytest.fixture
def ol_jax(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ol_jax.io.formats.FEED_BYTES", 2000)
    pd.Series(probes.PATIENT_COSTS, name="cost").to_csv("prices.csv", index_label="feature")

    def run(lines, flags="", out="run"):
        Path("rows.csv").write_text("".join(lines))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(f"stream rows.csv --out {out} {flags}".split())
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def unbroken(ol_jax):
    status, out, err = ol_jax(LINES, FLAGS, "unbroken")
    assert (status, out) == (0, predictions("unbroken"))
    assert "900 samples" in err
    assert "893 labels, accuracy" in err
    return out


def predictions(run="run"):
    return Path(run, "predictions.csv").read_text()


def test_a_stream_answers_every_row_and_leaves_a_run(unbroken, capsys):
    answers = pd.read_csv("unbroken/predictions.csv", index_col="id")
    assert list(answers.index) == [f"p{row}" for row in range(900)]
    assert (answers.prediction[600:].to_numpy() == Y[600:]).mean() > 0.85
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["predict", "unbroken", "rows.csv", "--budget=13"])
    assert len(capsys.readouterr().out.splitlines()) == 901


@pytest.mark.slow
def test_a_killed_pipe_resumes_from_a_replay_or_from_an_overlap(ol_jax, unbroken):
    command = [sys.executable, "-m", "ol_jax", "stream", "--out=run", *FLAGS.split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as stream:
        stream.stdin.write("".join(LINES[:61]))
        stream.stdin.flush()
        told = "".join(stream.stdout.readline() for _ in range(61))
        stream.send_signal(signal.SIGKILL)
    shutil.copytree("run", "overlap")
    status, out, _ = ol_jax(LINES, "--resume")
    assert (status, predictions(), told + out.partition("\n")[2]) == (0, unbroken, unbroken)
    assert ol_jax(LINES[:1] + LINES[50:], f"--resume {FLAGS}", "overlap")[0] == 0
    assert predictions("overlap") == unbroken


@pytest.mark.parametrize(
    ("step", "call", "every"),
    [
        ("_apply", 5, 0),
        ("_apply", 5, 99),
        ("csv_lines", 4, 0),
        ("csv_lines", 4, 99),
        ("checkpoint", 7, 0),
        ("checkpoint", 1, 99),
    ],
)
@pytest.mark.slow
def test_a_crash_at_any_step_loses_and_repeats_nothing(ol_jax, unbroken, monkeypatch, step, call, every):
    owner = StreamFolder if hasattr(StreamFolder, step) else sys.modules[StreamFolder.__module__]
    real, calls = getattr(owner, step), iter(range(call))

    def crashing(*arguments):
        if next(calls, None) is None:
            raise RuntimeError
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, crashing)
        with pytest.raises(RuntimeError):
            ol_jax(LINES, f"{FLAGS} --checkpoint-every {every}")
    with next(Path("run").glob("journal-*")).open("a") as journal:
        journal.write('{"source": "cut sh')
    assert ol_jax(LINES, "--resume")[0] == 0
    assert predictions() == unbroken


def test_resuming_never_rewrites_an_answer_that_was_given(ol_jax, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(StreamFolder, "close", lambda _: None)  # As if killed, with all rows in the journal.
        ol_jax(LINES[:31], FLAGS)
    lines = predictions().splitlines(keepends=True)
    given = "".join([*lines[:5], '"p4\n",as another device had it,1,0,\n', *lines[6:20]])
    Path("run/predictions.csv").write_text(given + lines[20][:4])
    status, out, _ = ol_jax(LINES[:31], "--resume")
    assert (status, predictions(), out) == (0, given + "".join(lines[20:]), "".join(lines[:1] + lines[20:]))


@pytest.mark.parametrize("bad", ["p400,old,dry,1,40,ill\n", "p400,1\n"])
def test_a_bad_row_stops_the_stream_just_before_it(ol_jax, unbroken, bad):
    status, out, err = ol_jax([*LINES[:401], bad, *LINES[402:]], FLAGS)
    assert (status, len(out.splitlines())) == (2, 401)
    assert "line 402" in err
    assert ol_jax(LINES, "--resume")[0] == 0
    assert predictions() == unbroken


def stored_samples(run="run"):
    """How many have cells, whether any id is spelled out, and whether the replay has any cell."""
    with np.load(Path(run, "stream.npz")) as arrays:
        text = arrays["stream"].tobytes().decode()
        has_replay = any(arrays[name].any() for name in arrays if "replay" in name)
    assert not any(journal.stat().st_size for journal in Path(run).glob("journal-*"))
    return text.count('"values":{"'), '"p1"' in text, has_replay


def test_at_the_end_of_its_input_a_stream_keeps_only_what_awaits_a_label(ol_jax):
    flags = FLAGS.replace("--label-delay 7", "")
    unlabelled = [line.rpartition(",")[0] + ",\n" for line in LINES[197:201]]
    assert "4 samples that await their labels" in ol_jax([*LINES[:197], *unlabelled], flags)[2]
    assert stored_samples() == (4, False, False)
    err = ol_jax([LINES[0], *LINES[190:213]], "--resume")[2]
    assert ("212 labels" in err, "repeated samples: 11" in err, "await" in err) == (True, True, False)
    assert stored_samples() == (0, False, False)


@pytest.mark.slow
def test_with_keep_rows_a_longer_input_goes_on_as_an_unbroken_one(ol_jax, unbroken):
    ol_jax(LINES[:300], f"{FLAGS} --keep-rows")
    ol_jax(LINES, "--resume")
    assert (predictions(), stored_samples()[1:]) == (unbroken, (True, True))


def test_a_code_for_a_gap_can_be_added_on_resuming(ol_jax):
    lines = [*LINES[:150], "p149,old,dry,1,40,ill\n"]
    assert ol_jax(lines, FLAGS)[0] == 2
    assert ol_jax(lines, "--resume --missing Age=old")[0] == 0
    assert len(predictions().splitlines()) == 151


def test_a_file_of_all_inputs_so_far_is_known_even_with_labels_filled_in(ol_jax):
    ol_jax([LINES[0], LINES[1].rpartition(",")[0] + ",\n", *LINES[2:20]], "--target outcome --drop id")
    assert "as new" in ol_jax(LINES[:1] + LINES[20:40], "--resume")[2]
    assert "first 39 rows" in ol_jax(LINES[:50], "--resume")[2]
    assert len(predictions().splitlines()) == 50


def test_a_label_may_come_on_a_row_of_its_own(ol_jax):
    unlabelled = [line.rpartition(",")[0] + ",\n" for line in LINES[1:4]]
    labels = ["p2,,,,,ill\n", "p0,,,,,well\n", "p2,,,,,well\n", "p77,,,,,ill\n"]
    _, out, err = ol_jax([LINES[0], *unlabelled, *labels], "--target outcome --id id")
    assert len(out.splitlines()) == 4
    assert "2 labels" in err
    assert "repeated labels: 1; conflicting labels: 1; unmatched labels: 1" in err


@pytest.mark.parametrize(
    ("lines", "flags", "message"),
    [
        (LINES[:30], FLAGS, "already holds a stream"),
        (LINES[:30], "--resume --budget 3", "began with other budget"),
        (LINES[:5] + LINES[6:40], "--resume", "--new-rows"),
        (LINES[:10], "--resume", "--new-rows"),
        (["id,age\n", "p1,3\n"], "--resume", "no column 'cough'"),
        (LINES[:30], "--resume --categorical shoe", "began with other categorical"),
        (LINES[:1], f"--overwrite {FLAGS}", "no rows"),
        (LINES[:30], "--overwrite --target outcome --frozen", "needs a trained model"),
        (LINES[:30], "--overwrite --target outcome --set reward=gone:f", "cannot be imported"),
    ],
)
def test_a_refusal_leaves_the_stream_whole(ol_jax, lines, flags, message):
    _, before, _ = ol_jax(LINES[:20], FLAGS)
    status, _, err = ol_jax(lines, flags)
    assert (status, predictions()) == (2, before)
    assert message in err
    assert ol_jax(LINES[:30], "--resume")[0] == 0
    assert len(predictions().splitlines()) == 30


@pytest.mark.slow
def test_a_stream_learns_a_number_at_a_mean_cost_and_resumes(shell):
    cells = np.random.default_rng(0).normal(size=(1500, 3)).round(2)
    table = pd.DataFrame(cells, columns=[*"abc"]).assign(y=100 + 10 * cells[:, 0])
    command = (
        "stream table.csv --target y --task regression --mean-cost 1.5 --max-rounds 2 --warm-up 200 --resume"
    )
    for rows in (700, 1500):
        table[:rows].to_csv("table.csv", index=False)
        status, _, err = shell(command)
    assert (status, "RMSE" in err) == (0, True)
    late, truth = pd.read_csv("runs/table-stream/predictions.csv")[1000:], table.y[1000:]
    assert np.sqrt(np.mean((late.prediction - truth) ** 2)) < 5
    assert truth.between(late.low, late.high).mean() > 0.8
    assert late.cost.mean() == pytest.approx(1.5, abs=0.3)

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from ol_jax.cli import main
from ol_jax.storage import checkpoint
from tests import probes

NAMES = ["age", "=1+1", "a|b", "[bold]TSH$", "x4", "x5", "colour", "x7"]
CLASSES = np.array(["well", "-1", "@ill"])
PRICES = "feature,cost\n" + "".join(
    f"{name},{cost}\n" for name, cost in zip(NAMES, [1, 1, 2.2, 3.3, 4, 4, 1, 9.41], strict=True)
)
QUICK = [f"--set={key}={json.dumps(value)}" for key, value in (probes.QUICK | {"folds": 1}).items()]


@pytest.fixture(scope="module")
def home(tmp_path_factory, clinic):
    """A table, its prices, and a run trained on them."""
    folder = tmp_path_factory.mktemp("cli")
    table = pd.DataFrame(clinic.train.cells, columns=NAMES).assign(y=CLASSES[clinic.train.labels])
    table["colour"] = np.where(table["colour"] > 0, "red", "green")
    table.to_csv(folder / "table.csv", index=False)
    (folder / "prices.csv").write_text(PRICES)
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "train",
                str(folder / "table.csv"),
                "--target=y",
                f"--costs={folder}/prices.csv",
                f"--out={folder}/run",
                *QUICK,
            ]
        )
    return folder


@pytest.fixture
def ol_jax(home, tmp_path, shell):
    """Runs a command in a copy of `home`."""
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    return shell


def test_config_repeats_a_run_and_train_ends_with_a_table_and_a_plot(ol_jax, tmp_path):
    outcome = ol_jax("train --config run --out again")
    assert outcome.status == 0
    assert all(word in outcome.out for word in ("budget", "random order", "AUACC"))
    assert "[bold]TSH$" in outcome.err
    assert "Stage 1 of 1, rounds" in outcome.err
    assert (tmp_path / "again/curve.png").read_bytes().startswith(b"\x89PNG")
    np.testing.assert_equal(
        checkpoint.read(tmp_path / "again/model"), checkpoint.read(tmp_path / "run/model")
    )


def test_evaluate_needs_only_the_run(ol_jax, tmp_path):
    (tmp_path / "table.csv").unlink()
    assert json.loads(ol_jax("evaluate run --json").out) == json.loads(
        (tmp_path / "run/evaluation.json").read_text()
    )
    result = json.loads(ol_jax("evaluate run --budget 8 --budget inf --mean-cost 5 --json").out)
    learned, at_random, fixed = result["by_budget"]
    assert fixed["policy"] == "fixed order"
    assert [point["limit"] for point in learned["points"]] == [8, 25.91]
    assert learned["points"][0]["accuracy"]["value"] > at_random["points"][0]["accuracy"]["value"]
    assert result["by_mean_cost"][0]["points"][0]["mean_cost"] == pytest.approx(5, rel=0.3)


def test_evaluate_with_baselines_says_where_the_policy_pays(ol_jax, tmp_path):
    report = (tmp_path / "run/report.html").read_bytes()
    outcome = ol_jax("evaluate run --baselines --budget 8 --mean-cost 5")
    assert (tmp_path / "run/report.html").read_bytes() == report
    assert "against cheapest first: ahead at 8" in outcome.out
    assert outcome.out.count("against CEGB") == 2
    assert (tmp_path / "run/baselines.png").exists()


@pytest.mark.parametrize("flags", ["--confidence 0.8", "--stop sure:enough"])
@pytest.mark.slow
def test_evaluate_stops_as_predict_does_and_spares_the_runs_report(ol_jax, tmp_path, flags):
    (tmp_path / "sure.py").write_text("def enough(state, probs):\n    return probs.max() > 0.8")
    report = (tmp_path / "run/report.html").read_bytes()
    assert ol_jax(f"evaluate run --baseline cheapest {flags}").status == 0
    assert (tmp_path / "run/report.html").read_bytes() == report

    result = json.loads(ol_jax(f"evaluate run table.csv --budget 20 --mean-cost 15 {flags} --json").out)
    for limit, curves in (("--budget 20", result["by_budget"]), ("--mean-cost 15", result["by_mean_cost"])):
        cost = pd.read_csv(io.StringIO(ol_jax(f"predict run table.csv {limit} {flags}").out))["cost"]
        assert curves[0]["points"][0]["mean_cost"] == pytest.approx(cost.mean())
        assert cost.mean() < 12


def test_evaluate_adds_a_table_for_each_metric_that_is_asked_for(ol_jax):
    plain, more = (ol_jax(f"evaluate run --budget 8 {flags}").out for flags in ("", "--metric brier,AUROC"))
    curves = json.loads(ol_jax("evaluate run --budget 8 --json").out)["by_budget"]
    added = [table for table in more.split("\n\n") if table.strip() not in plain]
    for table, name in zip(added, ("auroc", "brier"), strict=True):
        assert table.split()[-3:] == [f"{curve['points'][0]['metrics'][name]:.4f}" for curve in curves]


def test_evaluate_with_a_baseline_by_name(ol_jax):
    result = json.loads(ol_jax("evaluate run --baseline early-exit --mean-cost 5 --json").out)
    assert "Early Exit" in [curve["policy"] for curve in result["by_mean_cost"]]


def test_error_costs_and_a_floor_on_recall_report_what_was_reached(ol_jax, tmp_path):
    costs = {truth: {other: 50 for other in CLASSES if other != truth} for truth in CLASSES}
    (tmp_path / "errors.json").write_text(json.dumps(costs))
    assert "cost of errors" in ol_jax("evaluate run --budget 20 --error-costs errors.json").out
    chosen = json.loads(ol_jax("evaluate run --budget 20 --min-recall @ill=0.5 --assurance 0.6 --json").out)[
        "chosen"
    ]
    assert chosen["validation"]["recall"]["@ill"]["value"] >= 0.5
    assert chosen["test"]["mean_cost"] < 17


def test_predict_writes_a_row_for_each_row_and_keeps_text_as_text(ol_jax, tmp_path, clinic):
    outcome = ol_jax("predict run table.csv --budget 12")
    header, *rows = csv.reader(io.StringIO(outcome.out))
    assert header == ["prediction", "certainty", "cost", "acquired", "p_-1", "p_@ill", "p_well", "unusual"]
    assert {row[0] for row in rows} == {"well", "-1", "'@ill"}
    assert np.mean([row[0].lstrip("'") for row in rows] == CLASSES[clinic.train.labels]) > 0.8
    assert all(float(row[2]) <= 12 and row[1] == max(row[4:], key=float) for row in rows)
    assert any("a\\|b" in row[3] for row in rows)
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in row)

    table = pd.read_csv("table.csv", dtype=str)
    table.drop(columns="y").iloc[::-1, ::-1].to_csv("turned.csv", index=False, sep=";")
    assert ol_jax("predict run turned.csv --budget 12 --decimal . --out out.csv").out == ""
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))[:0:-1] == rows


def test_predict_meets_a_mean_cost_under_new_prices(ol_jax, tmp_path):
    (tmp_path / "new.json").write_text(json.dumps(dict.fromkeys(NAMES, 10)))
    cost = pd.read_csv(io.StringIO(ol_jax("predict run table.csv --costs new.json --mean-cost 25").out))[
        "cost"
    ]
    assert (cost % 10 == 0).all()
    assert cost.mean() == pytest.approx(25, rel=0.15)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train", "Give DATA"),
        ("train nowhere.csv --target y", "nowhere.csv"),
        ("train table.csv", "--target"),
        ("train table.csv --target why", "no column 'why'"),
        ("train table.csv --target y --costs negative.csv", "negative"),
        ("train table.csv --target y --costs short.csv", "no price for 'x7'"),
        ("train same.csv --target y", "class"),
        ("train text.csv --target y", "line 4, column 'a'"),
        ("train table.csv --target y --set rounds=-1", "rounds cannot be"),
        ("train table.csv --target y --out run", "already holds a run"),
        ("train table.csv --target y --out . --overwrite", "is not a run"),
        ("train table.csv --target y --out prices.csv", "is a file"),
        ("train table.csv --target why --out run --overwrite", "no column 'why'"),
        ("train --out run --resume --seed 3", "began with other seed"),
        ("train --out run --resume --split-seed 3", "began with other data"),
        ("train --out nothing --resume", "no run to resume"),
        ("train --config run --recipe paper --out new", "Leave --recipe out"),
        ("evaluate nothing", "does not exist"),
        ("evaluate run --budget nan", "from 0 up"),
        ("evaluate run --width 3", "predicts classes"),
        ("evaluate run --confidence 80", "not a probability"),
        ("evaluate run --metric auc", "no metric 'auc'"),
        ("evaluate run --plot curve.gif", "names no format"),
        ("evaluate run --min-recall well=0.5 --budget 3 --budget 8", "one operating point"),
        ("evaluate run --min-recall well", "CLASS=R"),
        ("evaluate run --min-recall sick=0.9", "no class 'sick'"),
        ("predict run same.csv", "no column 'age'"),
        ("predict run table.csv --mean-cost -1", "cannot be met"),
        ("predict run table.csv --out table.csv", "would be lost"),
        ("predict run table.csv --out no/folder.csv", "cannot be written"),
    ],
)
def test_bad_input_gets_one_message_and_nothing_changes(ol_jax, tmp_path, command, message):
    (tmp_path / "negative.csv").write_text(PRICES.replace("9.41", "-9.41"))
    (tmp_path / "short.csv").write_text(PRICES.replace("x7,9.41\n", ""))
    (tmp_path / "same.csv").write_text("a,y\n" + "".join(f"{n % 7},ill\n" for n in range(40)))
    (tmp_path / "text.csv").write_text(
        "a,y\n" + "".join(f"{'low' if n == 2 else n % 9},{n % 2}\n" for n in range(40))
    )

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before, outcome = files(), ol_jax(command)
    assert (outcome.status, outcome.out, outcome.err.count("error: ")) == (2, "", 1)
    assert message in outcome.err.splitlines()[-1]
    assert files() == before


def test_overwrite_replaces_the_run_and_spares_other_files(ol_jax, tmp_path):
    (tmp_path / "run/notes.txt").write_text("mine")
    with FileLock(tmp_path / "run/.lock"):
        assert "Another process" in ol_jax("train --config run --out run --overwrite").err
    assert ol_jax("train --config run --out run --overwrite --set rounds=2").status == 0
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["rounds"] == 2
    assert (tmp_path / "run/notes.txt").read_text() == "mine"


STRUCK_IN_ROUND_5 = """
import glob, os, sys, time
from ol_jax.cli import main
from ol_jax.training.programs import Group

def advance(group, count, real=Group.advance):
    if group.step == 4:
        while not glob.glob("hit/checkpoints/[0-9]"):
            time.sleep(0.01)
        os.kill(os.getpid(), int(sys.argv[1]))
    return real(group, count)

Group.advance = advance
main(["train", "--config=run", "--out=hit", "--checkpoint-every=0"])
"""


@pytest.mark.parametrize(("blow", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_resume_goes_on_after_a_blow_to_the_same_model(ol_jax, tmp_path, blow, status):
    command = [sys.executable, "-c", STRUCK_IN_ROUND_5, str(blow.value)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert "Traceback" not in process.stderr
    assert process.returncode == status
    assert "--resume" in ol_jax("evaluate hit").err

    (tmp_path / "table.csv").unlink()
    assert "Resuming after step" in ol_jax("train --out hit --resume").err
    np.testing.assert_equal(checkpoint.read(tmp_path / "hit/model"), checkpoint.read(tmp_path / "run/model"))


def test_help_imports_nothing_heavy():
    script = "import sys, ol_jax.cli; print(*{'jax', 'pandas', 'matplotlib'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        == "\n"
    )


def ask(ol_jax, monkeypatch, answers, flags=""):
    monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{answer}\n" for answer in answers)))
    return ol_jax(f"ask run {flags}")


def test_ask_shows_the_runners_up_and_goes_on_from_its_file(ol_jax, monkeypatch):
    flags = "--budget 11 --known age=0.5 --case case.json"
    first = ask(ol_jax, monkeypatch, [":buy x7", "colour=red", ":later"], flags)
    assert (first.status, "cost: 0\n" in first.out) == (3, True)
    assert all(word in first.err for word in ("price", "value", "9.41"))
    second = ask(ol_jax, monkeypatch, ["-4", "unavailable"], flags)
    assert second.status == 0
    assert second.out.startswith("prediction: @ill")
    assert second.out.endswith("cost: 9.41\nacquired: x7\n")


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (["colour=rde"], "not a known value"),
        ([":buy x7"], "does not cover"),
        (["x4=high"], "not a plain"),
        ([""], "not an answer"),
    ],
)
def test_ask_stops_a_script_at_a_bad_answer(ol_jax, monkeypatch, answers, message):
    outcome = ask(ol_jax, monkeypatch, answers, "--budget 5")
    assert (outcome.status, message in outcome.err) == (2, True)


def test_code_named_by_a_run_is_not_imported_to_train_again(ol_jax, tmp_path):
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    (tmp_path / "own.json").write_text('{"data": "digits", "reward": "trap:f"}')
    outcome = ol_jax("train --config own.json --out own")
    assert (outcome.status, "--set reward=trap:f" in outcome.err) == (2, True)


def test_bench_live_times_the_steps_of_a_run(ol_jax):
    result = json.loads(ol_jax("bench live run --cases 3 --json").out)
    assert result["steps"] == 3 * len(NAMES)
    assert 0 < result["step_ms"] <= result["step_p99_ms"]


@pytest.mark.parametrize(
    ("command", "setting"), [("predict", "false"), ("ask", "false"), ("export", "false"), ("train", None)]
)
def test_only_training_takes_most_of_a_gpus_memory(monkeypatch, command, setting):
    monkeypatch.setattr(os, "environ", {"JAX_COMPILATION_CACHE_DIR": "unused"})
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == setting

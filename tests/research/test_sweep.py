import json
import shutil
import signal
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ol_jax.cli import main
from ol_jax.core.arrays import under
from ol_jax.errors import InputError
from ol_jax.limits import Limits
from ol_jax.methods.protocol import Diverged
from ol_jax.research.sweep.grid import Grid, Scoring, parse_variations, read_grid
from ol_jax.storage import checkpoint
from ol_jax.storage.folder import RunFolder
from ol_jax.training.config import Config
from ol_jax.training.fits import Fit
from ol_jax.training.programs import Group
from tests import probes

SETTINGS = probes.QUICK | {"folds": 1, "rounds": 12, "checks": 2, "bins": 0, "calibrate": False}
SWEEP = {"data": "table.csv", "table": {"target": "outcome"}, "settings": SETTINGS, "seeds": 2}
SWEEP["vary"] = {"learning_rate": [0.005, 1e-6], "costs": ["dear.json", "=cheap.json"]}


def command(text):
    with pytest.raises(SystemExit) as stopped:
        main(text.split())
    return stopped.value.code


def weights(run):
    arrays = under("model", checkpoint.read(Path(run, "model")))
    return np.concatenate([array.ravel() for _, array in sorted(arrays.items())])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home := tmp_path_factory.mktemp("sweep"))
        X, y = probes.patients(600)
        X.assign(outcome=y).to_csv("table.csv", index=False)
        Path("dear.json").write_text(json.dumps(probes.PATIENT_COSTS))
        Path("=cheap.json").write_text(json.dumps(probes.PATIENT_COSTS | {"lab": 0.25}))
        Path("sweep.json").write_text(json.dumps(SWEEP))
        compiled = []

        def listen(event, seconds, fun_name="", **_):
            compiled.append((event.rpartition("/")[2], fun_name))

        jax.monitoring.register_event_duration_secs_listener(listen)
        assert command("sweep --config sweep.json --out whole --at 3 --at 13") == 0
        jax.monitoring.unregister_event_duration_listener(listen)
        assert compiled.count(("backend_compile_duration", "jit(_advance)")) == 1
        yield home


def test_the_tables_compare_variants_paired_by_seed(home):
    results, summary = (pd.read_csv(f"whole/{name}.csv") for name in ("results", "summary"))
    assert len(results) == 8 * 2 * 2
    scores = (
        results.query("rows == 'test' and at_budget == 3").pivot(index="seed", columns="variant").accuracy
    )
    dear, cheap, untrained, _ = (scores[variant] for variant in results.variant.unique())
    assert cheap.min() > 0.9 > dear.max()
    assert dear.mean() > untrained.mean()
    row = summary.query("rows == 'test' and at_budget == 3 and measure == 'accuracy'").iloc[1]
    expected = stats.ttest_rel(cheap, dear).confidence_interval()
    assert (row.difference_low, row.difference_high) == pytest.approx(np.clip(expected, -1, 1), abs=1e-4)
    shares = summary.query("measure == 'accuracy'")
    assert (shares.low.min() >= 0, shares.high.max()) == (True, 1)
    assert Path("whole/curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_another_method_is_swept_at_a_mean_cost_beside_a_baseline(home, capsys):
    flags = "--method mixture --vary components=1,2 --seeds 2 --mean-cost 1.5 --at 1 --baseline random"
    assert command(f"sweep table.csv --target outcome {flags} --out mixtures") == 0
    assert "mean 1.5" in capsys.readouterr().out
    summary = pd.read_csv("mixtures/summary.csv").query("rows == 'validation'")
    assert summary.variant.unique().tolist() == ["components=1", "components=2", "random order"]
    spent = summary.query("at_mean_cost == 1.5 and measure == 'mean_cost' and variant != 'random order'")
    assert spent["mean"].tolist() == pytest.approx([1.5, 1.5], abs=0.2)
    assert summary.query("at_budget == 1 and measure == 'accuracy'").difference.iloc[-1] < -0.1
    assert RunFolder("mixtures/runs/v1-seed1").model().settings.components == 2


def test_a_member_is_the_run_that_train_would_make(home):
    shutil.copytree("whole/runs/v1-seed1", "taken")
    assert command("train --config taken --out alone") == 0
    np.testing.assert_allclose(weights("taken"), weights("alone"), atol=2e-3)
    assert np.abs(weights("taken") - weights("whole/runs/v1-seed0")).max() > 0.1


@pytest.mark.slow
def test_a_stopped_sweep_resumes_to_the_same_runs(home, monkeypatch):
    with monkeypatch.context() as patch:

        def advance(group, count, real=Group.advance):
            real(group, 1)
            if group.step == 4:
                signal.raise_signal(signal.SIGTERM)

        patch.setattr(Group, "advance", advance)
        assert command("sweep --config sweep.json --out broken --at 3 --at 13") == 130
    shutil.rmtree("broken/runs/v2-seed0/checkpoints")  # As if the kill came between two saves.
    assert command("sweep --out broken --resume") == 0
    assert Path("broken/results.csv").read_text() == Path("whole/results.csv").read_text()


@pytest.mark.slow
def test_what_does_not_fit_is_split_and_seeds_can_be_added(home, capsys):
    shutil.copytree("whole", "more")
    assert command("sweep --out more --resume --seeds 3 --memory 0.000001 --at 3") == 0
    assert capsys.readouterr().err.count("A batch of 1,") == 4
    assert pd.read_csv("more/summary.csv").seeds.eq(3).all()
    np.testing.assert_array_equal(weights("more/runs/v0-seed0"), weights("whole/runs/v0-seed0"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out whole", "already holds a sweep"),
        ("--out whole --resume --vary epsilon=0.1,0.2", "another sweep"),
        ("--out whole --overwrite --vary epsilon=0.1,7", "cannot be 7"),
        ("--out new --vary costs=dear.json,gone.json", "gone.json"),
        ("--out new --vary epsilon=0.1,0.1", "only once"),
        ("--out new --vary seed=1,2", "--seeds"),
        ("--out new --devices 99", "cannot be had"),
        ("--out new --vary reward=kl,mine:gain", "functions of your own"),
        ("--out . --overwrite", "not a sweep"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(home, capsys, flags, message):
    assert command(f"sweep --config sweep.json {flags}") == 2
    assert message in capsys.readouterr().err
    assert Path("whole/results.csv").exists()
    assert not Path("new").exists()


def test_a_resumed_sweep_keeps_its_limits_and_leaves_out_a_run_that_diverges(home, capsys, monkeypatch):
    shutil.copytree("whole", "rash")
    shutil.rmtree("rash/runs/v1-seed1/model")
    monkeypatch.setattr(Fit, "final_model", mock.Mock(side_effect=Diverged))
    assert command("sweep --out rash --resume") == 0
    assert "v1-seed1 diverged" in capsys.readouterr().err
    results = pd.read_csv("rash/results.csv")
    assert (results.run.nunique(), set(results.at_budget)) == (7, {3, 13})


def test_new_limits_replace_all_the_stored_ones(write):
    first = Scoring((3, np.inf), (2,), {"confidence": 0.8, "max_rounds": 2}, ("random",))
    stored = read_grid(write(Grid(Config("digits"), scoring=first).to_json().decode())).scoring
    assert Scoring().over(stored) == first
    assert stored.limits == Limits(confidence=0.8, max_rounds=2)
    assert Scoring(at=(5,)).over(stored) == Scoring(at=(5,), baselines=("random",))


def test_values_are_json_or_text():
    parsed = parse_variations(["p_widths=[8,4],[16]", "reward=kl,loss", "budget=5,null"])
    assert parsed == {"p_widths": [[8, 4], [16]], "reward": ["kl", "loss"], "budget": [5, None]}


def test_a_sweep_of_format_1_opens_and_a_later_one_is_refused(write):
    text = '{"base": {"data": "digits", "settings": {"rounds": 9}}, '
    text += '"seeds": [0, 4], "vary": {"budget": [2]}, "format": 1}'
    assert [point.config.settings for point in read_grid(write(text)).points()] == [
        {"rounds": 9, "budget": 2, "seed": seed} for seed in (0, 4)
    ]
    with pytest.raises(InputError, match="later ol_jax"):
        read_grid(write(text.replace('"format": 1', '"format": 2')))

import json
import sys

import jax
import pytest

from ol_jax.cli import main
from ol_jax.methods.opportunistic.recipes import TABLE_1
from ol_jax.research.bench import scaling, timing
from ol_jax.research.bench.timing import certainty_flops
from tests import probes


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "matmul_sides", lambda: (64,))

    def run(arguments, status=0):
        with pytest.raises(SystemExit, match=f"^{status}$"):
            main(["bench", *arguments.split()])
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_compiling_and_warming_up_are_left_out_of_the_rate(monkeypatch):
    now, durations = [0.0], iter([12.0, 9.0, 1.0, 4.0, 2.0])
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    rate = timing.measure(lambda: next(durations), 8, 3, wait=lambda took: now.insert(0, now[0] + took))
    assert rate == timing.Rate(median=4, low=2, high=8, repeats=3, size=8, compile_s=10)


def test_the_compilation_cache_is_off_while_measuring_and_only_then():
    before = jax.config.jax_enable_compilation_cache
    with timing.without_compilation_cache():
        assert not jax.config.jax_enable_compilation_cache
    assert jax.config.jax_enable_compilation_cache == before


def test_only_kept_units_count_as_work():
    assert certainty_flops(TABLE_1["diabetes"], 10) == 2 * (45 * 64 + 10 * (32 * 16 + 16 * 8 + 8 * 3))


def test_certainty_reports_what_it_ran_and_why_not_pytorch(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    found = json.loads(bench("certainty --states 8 --samples 1 --repeats 2 --torch --json"))
    ours, naive = found["rates"].values()
    assert (found["samples"], found["states_per_s"]) == (1, ours["median"])
    assert found["speedup"] == pytest.approx(ours["median"] / naive["median"])
    assert ours["low"] <= ours["median"] <= ours["high"]
    assert min(ours["memory_mb"], found["peak_memory_mb"], found["share_of_peak"]) > 0
    assert found["mean_error"] < 0.005
    assert found["machine"]["versions"]["jax"] == jax.__version__
    assert "`torch` extra" in found["skipped"]["torch.compile"]


def test_training_keeps_the_papers_replay_ratio(bench):
    printed = bench("train --envs 5 --samples 1 --repeats 1")
    fields = dict(line.split() for line in printed.partition("\n\n")[0].splitlines())
    assert float(fields["replayed_rows_per_transition"]) == pytest.approx(128 / 1.45, rel=0.02)
    assert "sequential PyTorch was skipped: add --torch" in printed


def test_scaling_is_plotted(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    monkeypatch.setattr(scaling, "our_rate", lambda *_: timing.Rate(5.0, 4.0, 7.0, 3, 8, 0.1))
    found = json.loads(bench("scaling --samples 2,1 --repeats 1 --plot scaling.png --json"))
    assert {name: list(curve) for name, curve in found["curves"].items()} == {"samples": ["1", "2"]}
    assert (tmp_path / "scaling.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("scaling --envs 4,0", "whole numbers above 0"),
        ("scaling --seeds many", "whole numbers above 0"),
        ("scaling --devices 1,999", "--devices 999 cannot be had"),
        ("scaling --plot scaling.txt", "names no format"),
        ("scaling --plot nowhere/scaling.png", "folder that exists"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_measured(bench, arguments, message):
    printed = bench(arguments, status=2)
    assert message in printed
    assert "Measuring" not in printed


def test_algorithm_1_in_pytorch_updates_as_often_as_the_paper():
    torch = pytest.importorskip("torch")
    from ol_jax.research.bench.pytorch import Algorithm1, TorchNetworks

    algorithm = Algorithm1(TorchNetworks(*TABLE_1["diabetes"]), 45, 2, "cpu")
    assert len(list(algorithm.play(torch.ones(45), 0))) == algorithm.updates == int(45 / 1.45)
    assert sorted(algorithm.actions[:45].tolist()) == list(range(45))


@pytest.fixture
def patients(write):
    X, y = probes.patients(300)
    return write(X.assign(y=y).to_csv(index=False))


@pytest.mark.slow
def test_predict_gives_scores_beside_rates(bench, patients):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(f"train {patients} --target y --method mixture --set components=1 --out run".split())
    printed = bench(f"predict {patients} --target y --run run --budget 1 --rows 20 --repeats 1 --json")
    found = json.loads(printed[printed.index("{") :])
    rates = {name: rate["median"] for name, rate in found["rates"].items()}
    assert found["row_time_over_lightgbm"] == rates["one row, LightGBM"] / rates["one row, no limit"]
    assert found["metric"] == "auroc"
    assert found["score_at_budget"] <= found["score"]
    assert min(found["score"], found["lightgbm_score"]) > 0.9


@pytest.mark.slow
def test_fit_is_timed_with_an_empty_and_a_full_cache(bench, patients):
    found = json.loads(bench(f"fit {patients} --target y --json"))
    assert min(found["cold_s"], found["warm_s"], found["lightgbm_s"]) > 0
    assert min(found["score"], found["lightgbm_score"]) > 0.9

"""Each count of devices needs a process of its own, so these tests run the command."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pandas as pd
import pytest

from ol_jax.cli import main
from ol_jax.storage import checkpoint
from ol_jax.storage.folder import RunFolder
from ol_jax.training.driver import PROFILED_STEPS
from ol_jax.training.members import FIRST
from tests import probes
from tests.training.test_driver import EXAMPLE, OWN, SMALL

ROUNDS = 40
SETTINGS = probes.QUICK | {"folds": 1, "rounds": ROUNDS, "envs": 50, "updates": 4, "calibrate": False}
SETTINGS |= {"certainty": "dropout", "samples": 10, "predict_samples": 10, "bins": 0}
TRAIN = [
    "train",
    "table.csv",
    "--target=y",
    *(f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items()),
]
ON_FOUR = """
import sys
import numpy as np
from ol_jax.cli import main
from ol_jax.training.programs import Group

def advance(group, count, real=Group.advance):
    if not group.step or not seen:
        span = group.placement.whole(np.zeros(3, "i"))
        with group.placement.active():
            arguments = group._functions, group._layout, group._inputs, group._window(), group.state, span
            text = group._advance.jitted.lower(*arguments).compile().as_text()
        seen.append(("num_partitions=4" in text, "all-reduce" in text or "all-gather" in text))
    real(group, count)

seen, Group.advance = [], advance
try:
    main(sys.argv[1:])
finally:
    assert seen and all(all(each) for each in seen), seen
"""
"""Runs the command, and checks that each stage's steps are divided among four devices, which then talk."""
KILLED = """
import os, signal, sys
from ol_jax.cli import main
from ol_jax.training.checkpoints import Checkpointer

def save(self, fit, step, under_way, real=Checkpointer.save):
    real(self, fit, step, under_way)
    if step > {step}:
        os.kill(os.getpid(), signal.SIGKILL)
    self.wait()

Checkpointer.save = save
main(sys.argv[1:])
"""
"""Runs the command, and kills it while it writes the first checkpoint after a step."""
COUNTING = """
import sys, jax
from ol_jax.cli import main

compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, fun_name="", **more: compiled.append(fun_name if "backend_compile" in event else None)
)
try:
    main(sys.argv[2:])
finally:
    assert compiled.count("jit(_advance)") == int(sys.argv[1])
"""
ON_A_TOY = """
import sys
from ol_jax.cli import main
from ol_jax.research.reproduce import figures, problems

toy = problems.PaperProblem("digits", problems.Spec("A toy", "diabetes", (1, 5, 20)), 0.01)
figures.plan_figures = lambda names, _: {name: [toy] for name in names}
main(sys.argv[1:])
"""
"""Runs the command, with a small table in place of the paper's."""
EACH = {
    "auto": (probes.QUICK_AUTO, 4),
    "mixture": ({}, 2),
    "opportunistic": (probes.QUICK | {"folds": 1}, 1),
    **{
        name: ({"width": 32, "epochs": 8, "patience": 9, "learning_rate": 0.01} | own, 1 + ("stages" in own))
        for name, own in probes.QUICK_PUBLISHED.items()
    },
    OWN: (SMALL, 1),
}
"""Each method's settings, and how many different loops its stages have."""


def python(home, *arguments, devices):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen([sys.executable, *arguments], cwd=home, env=environment)


def two_processes(home, *flags, program=("-m", "ol_jax"), devices=1):
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = *flags, "--processes=2", f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    return [python(home, *program, *flags, f"--process-id={id}", devices=devices) for id in range(2)]


def assert_all_succeed(processes):
    try:
        assert not any(process.wait(600) for process in processes)
    finally:
        for process in processes:
            process.kill()


def log(run):
    return pd.read_json(run / "log.jsonl", lines=True).set_index("round")[["p_loss", "q_loss", "purchases"]]


def assert_same_to_rounding(run, reference):
    assert list(log(run).index) == list(range(1, ROUNDS + 1))
    pd.testing.assert_frame_equal(log(run), log(reference), rtol=2e-3)
    ours, theirs = checkpoint.read(run / "model"), checkpoint.read(reference / "model")
    for name in (name for name in theirs if "tallies" not in name):  # They hold a hash of the weights.
        np.testing.assert_allclose(ours[name], theirs[name], atol=2e-3)


@pytest.fixture(scope="module")
def home(tmp_path_factory, clinic):
    """A table, and its run on one device."""
    home = tmp_path_factory.mktemp("devices")
    pd.DataFrame(clinic.train.cells).add_prefix("x").assign(y=clinic.train.labels).to_csv(
        home / "table.csv", index=False
    )
    (home / "two_heads.py").write_text(EXAMPLE)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match=r"^0$"):  # noqa: PT012
        patch.chdir(home)
        main([*TRAIN, "--out=one", "--devices=1", "--profile"])
    return home


@pytest.mark.slow
def test_a_run_has_logs_and_a_trace(home):
    assert log(home / "one").p_loss.iloc[-1] < 0.9 * log(home / "one").p_loss.iloc[0]
    assert b"p_loss/member_0" in next((home / "one/tensorboard").iterdir()).read_bytes()
    assert list((home / "one/profile").rglob("*.xplane.pb"))


@pytest.mark.slow
def test_two_processes_survive_a_kill_and_resume_on_four_devices_and_on_two_processes(home):
    flags = *TRAIN, "--out=two", "--checkpoint-every=0", "--profile"
    leader, follower = two_processes(home, *flags)
    try:
        while max((run := RunFolder(home / "two")).steps, default=0) <= PROFILED_STEPS + 1:
            assert (leader.poll(), follower.poll()) == (None, None)
            time.sleep(0.005)
        follower.send_signal(signal.SIGKILL)
        time.sleep(0.5)
    finally:
        for process in (follower, leader):
            process.kill()
            process.wait()
    assert 0 < run.steps[-1] < ROUNDS
    assert len([*(run.checkpoints / str(run.steps[-1])).glob("*replay.episodes.cells/[0-9]*")]) == 2, (
        "a shard each"
    )

    shutil.copytree(home / "two", home / "four")
    resumed = two_processes(home, "train", "--out=two", "--resume")
    assert_all_succeed([python(home, "-c", ON_FOUR, "train", "--out=four", "--resume", devices=4), *resumed])
    assert_same_to_rounding(home / "four", home / "one")
    assert_same_to_rounding(home / "two", home / "one")


@pytest.mark.slow
def test_each_of_two_processes_saves_its_own_members_of_a_sweep(home):
    assert_all_succeed(two_processes(home, "sweep", *TRAIN[1:], "--seeds=2", "--out=swept", "--at=3"))
    first, second = sorted(path.parent for path in (home / "swept").rglob("run.json"))
    assert_same_to_rounding(first, home / "one")
    assert RunFolder(second).model().settings.seed == 1


def flags_of(method, out):
    settings = (f"--set={key}={json.dumps(value)}" for key, value in EACH[method][0].items())
    return "table.csv", "--target=y", f"--method={method}", f"--out={method[:3]}-{out}", *settings


def accuracy(run):
    return json.loads((run / "evaluation.json").read_text())["by_budget"][0]["points"][-1]["accuracy"][
        "value"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("method", EACH)
def test_every_method_survives_three_kills_and_uses_four_devices_and_sweeps_in_one_program(home, method):
    whole, hit, four = (home / f"{method[:3]}-{out}" for out in ("whole", "hit", "four"))
    assert_all_succeed(
        [python(home, "-m", "ol_jax", "train", *flags_of(method, "whole"), "--keep-checkpoints=1", devices=1)]
    )
    again, last = (
        ("-m", "ol_jax", "train", *flags_of(method, "hit"), "--resume", "--checkpoint-every=0"),
        RunFolder(whole).steps[-1],
    )
    for share in (0.1, 0.4, 0.7):
        process = python(home, "-c", KILLED.format(step=int(share * last)), *again[2:], devices=1)
        assert process.wait(600) == -signal.SIGKILL
    assert RunFolder(hit).steps
    assert_all_succeed([python(home, *again, devices=1)])
    np.testing.assert_equal(checkpoint.read(hit / "model"), checkpoint.read(whole / "model"))

    sweep = python(
        home,
        "-c",
        COUNTING,
        str(EACH[method][1]),
        "sweep",
        *flags_of(method, "swept"),
        "--seeds=8",
        "--at=3",
        devices=1,
    )
    assert_all_succeed([python(home, "-c", ON_FOUR, "train", *flags_of(method, "four"), devices=4), sweep])
    assert accuracy(four) == pytest.approx(accuracy(whole), abs=0.04)
    assert len([*(home / f"{method[:3]}-swept").glob("runs/*/model")]) == 8


@pytest.mark.slow
def test_the_default_trains_in_two_processes_and_sweeps_on_four_devices(home):
    flags = *flags_of("auto", "hosts"), "--keep-checkpoints=1", "--checkpoint-every=0"
    sweep = python(
        home, "-m", "ol_jax", "sweep", *flags_of("auto", "spread"), "--seeds=3", "--at=3", devices=4
    )
    assert_all_succeed([*two_processes(home, "train", *flags), sweep])
    assert accuracy(home / "aut-hosts") > 0.8
    assert len([*(home / "aut-spread").glob("runs/*/model")]) == 3


def test_a_round_lowers_for_eight_tpu_cores(clinic):
    group = probes.rounds(clinic, probes.quick_paper(clinic, precision="bfloat16", envs=48))
    stage, mesh = group.stage, jax.sharding.AbstractMesh((8,), ("devices",))
    whole = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())

    def step(inputs, state):
        return stage.arrange(stage.step(inputs.given(None, FIRST, 9), state)[0])

    shapes = jax.eval_shape(lambda *own: own, group.members[0].inputs(stage), group.state)
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=whole), shapes)
    with jax.sharding.use_abstract_mesh(mesh):
        exported = jax.export.export(jax.jit(step), platforms=["tpu"])(*shapes)
    assert (exported.platforms, exported.nr_devices) == (("tpu",), 8)


@pytest.mark.slow
def test_hosts_share_out_the_seeds_of_a_figure(tmp_path, capfd):
    flags = "reproduce", "8b", "--seeds=4", "--out=paper"
    assert_all_succeed(two_processes(tmp_path, *flags, program=("-c", ON_A_TOY), devices=2))
    assert sorted(re.findall(r"Training paper on digits, seed (.*)\.", capfd.readouterr().err)) == [
        "0, 2",
        "1, 3",
    ]
    curves = pd.read_csv(tmp_path / "paper/figure8b.csv")
    assert curves.groupby("seed").score.mean().nunique() == 4
    assert "Seeds: paper 4." in (tmp_path / "paper/index.html").read_text()

"""Each count of devices needs a process of its own, so these tests run the command."""

import json
import os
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
from ol_jax.methods.opportunistic.learner import train_round
from ol_jax.storage.arrays import load_arrays
from ol_jax.storage.folder import RunFolder
from ol_jax.training.checkpoints import restore, rounds_saved
from ol_jax.training.devices import arranged
from ol_jax.training.driver import PROFILED_ROUNDS
from ol_jax.training.trainer import Trainer
from tests import probes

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
import jax
from ol_jax.model.folder import RunFolder
from ol_jax.training import driver
from ol_jax.training.checkpoints import restore
from ol_jax.training.trainer import Trainer

run = RunFolder("four")
trainer = Trainer(run.dataset(), run.manifest.settings)
restore(run, trainer)
cells = trainer.state[0].learning.replay.episodes.cells
assert [len(shard.data) for shard in cells.addressable_shards] == [len(cells) // 4] * 4
driver.train(trainer, [run], lambda: True, 1000)
"""


def python(home, *arguments, devices):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen([sys.executable, *arguments], cwd=home, env=environment)


def two_processes(home, *flags, elsewhere=None):
    """The second may work `elsewhere`, where it sees nothing that the first writes."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = *flags, "--processes=2", f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    return [
        python(own, "-m", "ol_jax", *flags, f"--process-id={id}", devices=1)
        for id, own in enumerate([home, elsewhere or home])
    ]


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
    ours, theirs = load_arrays(run / "model"), load_arrays(reference / "model")
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=2e-3)


@pytest.fixture(scope="module")
def home(tmp_path_factory, clinic):
    """A table, and its run on one device."""
    home = tmp_path_factory.mktemp("devices")
    pd.DataFrame(clinic.train.cells).add_prefix("x").assign(y=clinic.train.labels).to_csv(
        home / "table.csv", index=False
    )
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
def test_two_processes_survive_a_kill_and_resume_on_four_devices_and_on_two_processes(home, tmp_path):
    shutil.copy(home / "table.csv", tmp_path)
    flags = *TRAIN, "--out=two", "--checkpoint-every=0", "--profile"
    leader, follower = two_processes(home, *flags, elsewhere=tmp_path)
    try:
        while rounds_saved(run := RunFolder(home / "two")) <= PROFILED_ROUNDS + 1:
            assert (leader.poll(), follower.poll()) == (None, None)
            time.sleep(0.005)
        follower.send_signal(signal.SIGKILL)
        time.sleep(0.5)
    finally:
        for process in (follower, leader):
            process.kill()
            process.wait()
    restore(run, trainer := Trainer(run.dataset(), run.manifest.settings))
    assert 0 < trainer.rounds_done < ROUNDS
    assert not (tmp_path / "two").exists()

    shutil.copytree(home / "two", home / "four")
    resumed = two_processes(home, "train", "--out=two", "--resume")
    assert_all_succeed([python(home, "-c", ON_FOUR, devices=4), *resumed])
    assert_same_to_rounding(home / "four", home / "one")
    assert_same_to_rounding(home / "two", home / "one")


@pytest.mark.slow
def test_each_of_two_processes_saves_its_own_members_of_a_sweep(home):
    assert_all_succeed(two_processes(home, "sweep", *TRAIN[1:], "--seeds=2", "--out=swept", "--at=3"))
    first, second = sorted(path.parent for path in (home / "swept").rglob("run.json"))
    assert_same_to_rounding(first, home / "one")
    assert RunFolder(second).model().settings.seed == 1


def test_a_round_lowers_for_eight_tpu_cores(clinic):
    trainer = Trainer(clinic, probes.quick_paper(clinic, precision="bfloat16"))
    member, mesh = trainer.members[0], jax.sharding.AbstractMesh((8,), ("devices",))
    whole = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())

    def step(learner, state, cells, labels):
        return arranged(train_round(learner, state, cells, labels)[0])

    shapes = member.round_shapes()
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=whole), shapes)
    with jax.sharding.use_abstract_mesh(mesh):
        exported = jax.export.export(jax.jit(step), platforms=["tpu"])(*shapes)
    assert (exported.platforms, exported.nr_devices) == (("tpu",), 8)

"""What training does on an accelerator or among hosts, as far as a CPU can show it."""

import os
import re
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

from ol_jax import InputError, InputWarning
from ol_jax.core import backend
from ol_jax.core.backend import Program, compiling_for
from ol_jax.inference.user_code import NO_CODE
from ol_jax.methods.opportunistic import kernels
from ol_jax.online.stream import learner as online
from ol_jax.research.sweep.training import free_bytes
from ol_jax.storage.arrays import flatten
from ol_jax.storage.folder import RunFolder
from ol_jax.training import driver, hosts, members, planning, runs
from ol_jax.training import trainer as training
from ol_jax.training.checkpoints import restore
from ol_jax.training.config import Config
from ol_jax.training.trainer import Trainer
from tests.probes import quick


def precisions(jaxpr):
    return set(re.findall(r"dot_general\[.*?precision=\(?([\w.]+)", str(jaxpr), re.DOTALL))


@pytest.mark.slow
def test_stacked_members_learn_as_they_do_apart_and_resume_exactly(clinic, tmp_path):
    settings, run = quick(clinic, rounds=4, updates=2, checks=2), RunFolder(tmp_path)
    runs.start(run, Config(), clinic, settings)
    apart = Trainer(clinic, settings)
    with compiling_for("gpu"):
        unbroken, first, second = (Trainer(clinic, settings) for _ in range(3))
        driver.train(first, [run], lambda: first.rounds_done < 2, np.inf)
        restore(run, second)
        for trainer in (unbroken, second):
            while not trainer.done:
                assert len(trainer.step()) == 2
    while not apart.done:
        apart.step()
    assert (apart.stack, second.stack.is_loaded) == (None, True)
    np.testing.assert_equal(flatten(second.copy()), found := flatten(unbroken.copy()))
    for name, expected in flatten(apart.copy()).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-3)


def test_a_program_multiplies_in_float32_unless_it_says_otherwise():
    assert precisions(Program(lambda x: x @ x).jitted.trace(np.eye(2)).jaxpr) == {"Precision.HIGHEST"}


def test_all_learning_follows_the_precision(clinic, model, monkeypatch):
    settings = replace(model.settings, precision="bfloat16", planner_updates=2)
    model, member = replace(model, settings=settings), Trainer(clinic, settings).members[0]
    stream = online.QLearner(model, None, None, NO_CODE)
    cells, labels = member.batch(0)
    purchases = np.zeros((len(cells), settings.horizon), np.int32)
    traced = [
        online._learn.jitted.trace(stream._learner, stream.states, cells, purchases, labels),
        members._path_losses.jitted.trace(member.learner, member.init().best, cells, labels),
    ]
    fit = planning._fit_planner.jitted
    monkeypatch.setattr(planning, "_fit_planner", lambda *given: traced.append(fit.trace(*given)))
    planning.add_planner(model, clinic, settings, jax.random.key(0))
    assert len(traced) == 3
    assert all("BF16_BF16_F32" in str(precisions(each.jaxpr)) for each in traced)


def test_a_bfloat16_run_goes_on_in_float32_on_an_old_gpu(clinic, monkeypatch):
    for module in (backend, kernels, training):
        monkeypatch.setattr(module, "is_old_gpu", lambda: True)
    with pytest.warns(InputWarning, match="goes on in float32"):
        member = Trainer(clinic, quick(clinic, precision="bfloat16", updates=1, batch=3)).members[0]
    with compiling_for("gpu"):
        assert not kernels.can_fuse()
        assert precisions(member.round_program.jitted.trace(*member.round_shapes()).jaxpr) == {
            "Precision.HIGHEST"
        }


def test_a_run_resumes_with_another_precision_and_records_it(clinic, tmp_path):
    run, settings = RunFolder(tmp_path), quick(clinic)
    runs.start(run, Config(), clinic, replace(settings, precision="bfloat16"))
    with pytest.raises(InputError, match="began with other seed"):
        runs.check_unchanged(run, clinic, replace(settings, precision="bfloat16", seed=3))
    with pytest.warns(InputWarning, match="another precision"):
        runs.check_unchanged(run, clinic, settings)
    runs.resume(run, settings)
    assert RunFolder(tmp_path).manifest.settings == settings


@pytest.mark.parametrize(
    ("coordinator", "chosen", "expected"),
    [
        ("127.0.0.1:1", {}, 1),
        ("127.0.0.1:1", {"CUDA_VISIBLE_DEVICES": "2,3"}, None),
        ("node.invalid:1", {}, None),
    ],
)
def test_processes_on_one_host_take_a_gpu_each_and_use_no_cache(monkeypatch, coordinator, chosen, expected):
    told = {}
    monkeypatch.setattr(os, "environ", chosen)
    monkeypatch.setattr(jax.config, "update", told.__setitem__)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: told.update(options))
    hosts.join(coordinator, 2, 1)
    assert (told["local_device_ids"], told["jax_enable_compilation_cache"]) == (expected, False)


def test_sigterm_ends_a_process_that_has_joined_and_is_not_yet_training():
    with socket.create_server(("127.0.0.1", 0)) as free:
        join = f"hosts.join('127.0.0.1:{free.getsockname()[1]}', 1, 0)"
    script = f"import signal; from ol_jax.training import hosts; {join}; signal.raise_signal(signal.SIGTERM)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGTERM


def test_a_sweep_finds_the_memory_without_sysconf(monkeypatch):
    monkeypatch.delattr(os, "sysconf")
    assert free_bytes(jax.devices("cpu")[:1]) > 10**8

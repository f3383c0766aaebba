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

from ol_jax import InputError, InputWarning, hosts
from ol_jax.core import backend
from ol_jax.core.backend import Program, compiling_for
from ol_jax.inference.user_code import NO_CODE
from ol_jax.methods.opportunistic import kernels, method, online
from ol_jax.methods.protocol import Bought
from ol_jax.storage.folder import RunFolder
from ol_jax.training import runs
from ol_jax.training.devices import free_bytes
from tests import probes
from tests.probes import quick


def precisions(jaxpr):
    return set(re.findall(r"dot_general\[.*?precision=\(?([\w.]+)", str(jaxpr), re.DOTALL))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["opportunistic", "dime", "mixture", "auto"])
def test_members_under_vmap_learn_as_they_do_in_turn(clinic, name):
    more = {"opportunistic": {"rounds": 4, "updates": 2}, "dime": {"patience": 0, "epochs": 8}}.get(name, {})
    in_turn = probes.METHODS[name](clinic, folds=2, **more)
    with compiling_for("gpu"):
        side_by_side = probes.METHODS[name](clinic, folds=2, **more)
    everything = np.ones(clinic.test.cells.shape, bool)
    ours, theirs = (each.probs(clinic.test.cells, everything) for each in (side_by_side, in_turn))
    assert np.abs(ours - theirs).mean() < 0.01


def round_of(group):
    return group.traced(lambda *_: None)[1].jaxpr


def test_a_program_multiplies_in_float32_unless_it_says_otherwise():
    assert precisions(Program(lambda x: x @ x).jitted.trace(np.eye(2)).jaxpr) == {"Precision.HIGHEST"}


def test_all_learning_follows_the_precision(clinic, model):
    model = replace(model, settings=replace(model.settings, precision="bfloat16"))
    update, memory, constants, *_ = online.begin(model, None, NO_CODE)
    rows = clinic.train.take(slice(model.settings.envs))
    bought = Bought(None, None, rows.cells, None, np.zeros((len(rows), 7), np.int32), rows.labels)
    on_a_stream = jax.make_jaxpr(update)(constants, model.value_model, memory, bought)
    assert "BF16_BF16_F32" in str(precisions(on_a_stream))
    assert "BF16_BF16_F32" in str(precisions(round_of(probes.rounds(clinic, model.settings))))


def test_a_bfloat16_run_goes_on_in_float32_on_an_old_gpu(clinic, monkeypatch):
    for module in (backend, kernels, method):
        monkeypatch.setattr(module, "is_old_gpu", lambda: True)
    with pytest.warns(InputWarning, match="goes on in float32"):
        group = probes.rounds(clinic, quick(clinic, precision="bfloat16", updates=1, batch=3))
    with compiling_for("gpu"):
        assert not kernels.can_fuse()
        assert precisions(round_of(group)) == {"Precision.HIGHEST"}


def test_a_run_resumes_with_another_precision_and_records_it(clinic, tmp_path):
    run, settings = RunFolder(tmp_path), quick(clinic)
    probes.begun(run, clinic, replace(settings, precision="bfloat16"))
    with pytest.raises(InputError, match="began with other seed"):
        runs.resumed(run, clinic, replace(settings, precision="bfloat16", seed=3))
    with pytest.warns(InputWarning, match="another precision"):
        runs.resumed(run, clinic, settings)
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
    script = f"import signal; from ol_jax import hosts; {join}; signal.raise_signal(signal.SIGTERM)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGTERM


def test_a_sweep_finds_the_memory_without_sysconf(monkeypatch):
    monkeypatch.delattr(os, "sysconf")
    assert free_bytes(jax.devices("cpu")[:1]) > 10**8

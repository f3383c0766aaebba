import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

from ol_jax.core.arrays import DamagedArrays
from ol_jax.errors import InputError
from ol_jax.storage import checkpoint

ARRAYS = {
    "layers-0-kernel": np.arange(12, dtype=np.float32).reshape(3, 4).T,
    "layers-0-bias": np.array([np.nan, -0.0, np.inf], np.float32),
    "layers-1-none": np.zeros((0, 3), np.float32),
    "round": np.array(7, np.int16),
    "known": np.array([False, False]),
    "bins": np.array([0, 255], np.uint8),
    "key": np.array([0, 2**32 - 1], np.uint32),
    "wide": np.array([1e-300]),
}
SMALL = {"a-b": np.arange(5.0)}
PRELUDE = """
import logging, os, resource, signal, sys
from pathlib import Path
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ol_jax.storage import checkpoint

whole = np.random.default_rng(0).random((8, 1000), np.float32)
compiled = []
listen = jax.monitoring.register_event_duration_secs_listener
listen(lambda name, *_, **__: compiled.append("compile" in name))

def spread(devices, *axes):
    sharding = NamedSharding(Mesh(np.reshape(devices, (2, -1)), ("x", "y")), PartitionSpec(*axes))
    return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)

def assert_whole(folder, names):
    found = checkpoint.read(Path(folder))
    assert found.keys() == set(names) and all(np.array_equal(one, whole) for one in found.values())

def failure(*arguments):
    error = checkpoint.start_writing(*arguments).exception()
    print(type(error).__name__, error)

def fill_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
"""


def start(folder, script, *arguments, devices=1):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-c", PRELUDE + script, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(ours, np.ndarray)
        np.testing.assert_array_equal(ours, theirs, strict=True)


def plain_load(folder):
    from orbax.checkpoint import v1

    return v1.load(folder)


def test_every_kind_of_leaf_comes_back_here_and_in_plain_orbax(tmp_path, caplog):
    arrays = ARRAYS | {"device": jax.device_put(np.ones(3, np.float32))}
    checkpoint.write(tmp_path / "new" / "model", arrays)
    assert_same(checkpoint.read(tmp_path / "new" / "model"), arrays)
    tree = plain_load(tmp_path / "new" / "model")
    assert not caplog.records
    assert set(tree["layers"]["0"]) == {"kernel", "bias"}
    assert_same(tree, checkpoint.nested(arrays))
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["model"]


def test_a_model_may_have_no_arrays(tmp_path):
    checkpoint.write(tmp_path / "model", {})
    assert checkpoint.read(tmp_path / "model") == {}


@pytest.mark.parametrize(
    "name", ["Project [2024]", "back\\slash", "what? *", "a**b", "50% #1 {x}", "données", "gs:", "x/../y"]
)
def test_any_path_will_do(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    folder = Path(name, Path(name).name)
    checkpoint.write(folder, SMALL)
    assert_same(checkpoint.read(folder), SMALL)
    assert list(folder.parent.iterdir()) == [folder]


def test_it_works_in_a_running_event_loop(tmp_path):
    async def cell():
        checkpoint.write(tmp_path / "model", SMALL)
        return checkpoint.read(tmp_path / "model")

    assert_same(asyncio.run(cell()), SMALL)


def test_the_caller_goes_on_and_the_folder_appears_last(tmp_path, monkeypatch):
    reached, release, verify = threading.Event(), threading.Event(), checkpoint._verify
    monkeypatch.setattr(
        checkpoint, "_verify", lambda *given: (reached.set(), release.wait(60), verify(*given))
    )
    monkeypatch.chdir(tmp_path)
    values = np.zeros(3)
    writes = [checkpoint.start_writing(Path(name), {"values": values}) for name in "ab"]
    values += 1
    monkeypatch.chdir(tmp_path.parent)
    assert reached.wait(60)
    assert not (tmp_path / "a").exists()
    release.set()
    for name, write in zip("ab", writes, strict=True):
        write.result()
        assert_same(checkpoint.read(tmp_path / name), {"values": np.zeros(3)})


def test_damage_to_any_file_is_noticed(tmp_path):
    checkpoint.write(folder := tmp_path / "model", SMALL)
    files = list(filter(Path.is_file, folder.rglob("*")))
    assert len(files) >= 4
    for path in files:
        whole = path.read_bytes()
        flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 7)]
        for damaged in [*flipped, whole[:-1], b"", None]:
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(DamagedArrays):
                checkpoint.read(folder)
        path.write_bytes(whole)
    (folder / ".DS_Store").touch()
    assert_same(checkpoint.read(folder), SMALL)


@pytest.mark.parametrize("names", [("a", "a-b"), ("a.b", "a-b")])
def test_names_that_clash_on_disk_are_refused(tmp_path, names):
    with pytest.raises(InputError, match="model was not saved"):
        checkpoint.write(tmp_path / "model", {name: np.full(2, index) for index, name in enumerate(names)})
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_is_never_written_over(tmp_path):
    checkpoint.write(tmp_path / "model", SMALL)
    with pytest.raises(OSError, match=r"/model'$"):
        checkpoint.write(tmp_path / "model", {"other": np.ones(1)})
    assert_same(checkpoint.read(tmp_path / "model"), SMALL)


def test_shards_a_full_disk_and_a_kill_in_a_fresh_process(tmp_path):
    script = """
assert "orbax.checkpoint" not in sys.modules
arrays = {"rows": spread(jax.devices(), ("x", "y")), "half": spread(jax.devices(), None, "x")}
checkpoint.write(Path("sharded"), arrays | {"copies": spread(jax.devices())})
fill_disk()
failure(Path("full"), arrays)
failure(Path("full"), {"host": whole})
print(sorted(os.listdir()), logging.root.handlers, any(compiled), flush=True)
checkpoint._verify = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
checkpoint.write(Path("killed"), {"old": np.ones(1)})
"""
    process = start(tmp_path, script, devices=4)
    out, err = process.communicate(timeout=120)
    assert (err, process.returncode) == ("", -signal.SIGKILL)
    assert out.splitlines() == [*["OSError [Errno 27] File too large: 'full'"] * 2, "['sharded'] [] False"]

    expected = dict.fromkeys(
        ["rows", "half", "copies"], np.random.default_rng(0).random((8, 1000), np.float32)
    )
    assert_same(checkpoint.read(tmp_path / "sharded"), expected)
    assert_same(plain_load(tmp_path / "sharded"), expected)
    assert len(list(tmp_path.glob("sharded/rows/?.0"))) == 4

    assert not (tmp_path / "killed").exists()
    checkpoint.write(tmp_path / "killed", SMALL)
    assert_same(checkpoint.read(tmp_path / "killed"), SMALL)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["killed", "sharded"]


@pytest.mark.slow
def test_two_processes_write_together_and_alone(tmp_path):
    script = """
address, me = sys.argv[1], int(sys.argv[2])
on_loopback = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
jax.distributed.initialize(address, 2, me, **on_loopback)
everywhere = {"copies": spread(jax.devices()), "host": whole}
arrays = everywhere | {"rows": spread(jax.devices(), ("x", "y")), "first": spread(jax.devices(), "y")}
if me == 1:
    checkpoint.write(Path("alone"), everywhere | {"own": spread(jax.local_devices(), "x")})
    assert_whole("alone", [*everywhere, "own"])
for write in [checkpoint.start_writing(Path("a**b [1]", name), arrays, together=True) for name in "12"]:
    write.result()
assert_whole("a**b [1]/2", arrays)
failure(Path(f"part{me}"), arrays)

os.mkdir(f"disk{me}")
os.chdir(f"disk{me}")
checkpoint.write(Path("copies"), everywhere, together=True)
failure(Path("apart"), arrays, True)
os.chdir("..")
if me == 1:
    fill_disk()
failure(Path("full"), arrays, True)
assert not logging.root.handlers and not any(compiled)
"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = [start(tmp_path, script, address, me, devices=2) for me in range(2)]
    try:
        for process in processes:
            out, err = process.communicate(timeout=120)
            assert process.returncode == 0, err
            part, apart, full = out.splitlines()[-3:]
            assert "all must write together" in part
            assert apart.startswith("InputError apart was not saved")
            assert "do not share this folder" in apart
            assert full == "OSError [Errno 27] File too large: 'full'"
    finally:
        for process in processes:
            process.kill()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a**b [1]", "alone", "disk0", "disk1"]
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("disk*/*")] == ["disk0/copies"]
    (tmp_path / "a**b [1]" / "1").rename(tmp_path / "plain")
    assert_same(plain_load(tmp_path / "plain"), checkpoint.read(tmp_path / "plain"))


def test_no_file_says_where_it_was_written(tmp_path):
    checkpoint.write(folder := tmp_path / "a-users-name" / "model", SMALL)
    contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    assert contents
    assert not any(b"a-users-name" in content for content in contents)

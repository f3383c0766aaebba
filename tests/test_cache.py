import os
import subprocess
import sys
import zlib
from types import SimpleNamespace as Namespace

import pyarrow as pa
import pytest

from ol_jax import cache


def test_pruning_reaches_into_subfolders_and_keeps_the_latest(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    (tmp_path / "autotuning").mkdir()
    for age, name in enumerate(["newest", "autotuning/new", "autotuning/old", "oldest"]):
        (tmp_path / name).write_bytes(bytes(1000))
        os.utime(tmp_path / name, (100 - age, 100 - age))
    cache._prune(tmp_path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["autotuning", "new", "newest"]


@pytest.mark.parametrize(
    "compress", [zlib.compress, lambda content: pa.compress(content, "zstd", asbytes=True)]
)
def test_an_entry_that_was_cut_short_is_dropped(tmp_path, compress):
    cache._drop_cut_entries(tmp_path)
    entry = compress(os.urandom(1000))
    (tmp_path / "whole-cache").write_bytes(entry)
    (tmp_path / "cut-cache").write_bytes(entry[:500])
    cache._drop_cut_entries(tmp_path)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["whole-cache"]


@pytest.fixture(params=["variable", "variable, before JAX is imported", "jax.config"])
def after_setting(request, tmp_path, monkeypatch):
    """Sets one of JAX's options as a user might, turns the cache on, and gives all that JAX has been told."""
    values = cache.JAX_DEFAULTS | {cache.ENABLED: True}
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    monkeypatch.setitem(
        sys.modules, "jax", Namespace(config=Namespace(values=values, update=values.__setitem__))
    )

    def after_setting(name, own):
        if request.param != "jax.config":
            os.environ[name.upper()] = str(own)
        if "before" not in request.param:
            values[name] = own
            cache.use_compilation_cache()
            return {name: str(value) for name, value in values.items()}
        del sys.modules["jax"]
        cache.use_compilation_cache()
        return {name: os.environ.get(name.upper(), str(value)) for name, value in values.items()}

    return after_setting


@pytest.mark.parametrize(("name", "own"), [(cache.FOLDER, "mine"), (cache.ENABLED, False)])
def test_a_cache_that_is_elsewhere_or_off_is_left_alone(after_setting, tmp_path, name, own):
    told = after_setting(name, own)
    assert (told[name], told[cache.LEAST_SECONDS], [*tmp_path.iterdir()]) == (str(own), "1.0", [])


@pytest.mark.parametrize(("name", "own"), [(cache.LEAST_SECONDS, 5.0), (cache.MAX_SIZE, 10**10)])
def test_the_users_limits_hold_in_our_folder(after_setting, tmp_path, monkeypatch, name, own):
    monkeypatch.setattr(cache, "_prune", (pruned := []).append)
    told = after_setting(name, own)
    assert told[name] == str(own)
    assert told[cache.FOLDER].startswith(str(tmp_path))
    assert bool(pruned) == (name != cache.MAX_SIZE)


def test_the_defaults_that_tell_what_was_set_are_jaxs_own():
    code = f"import jax; print([jax.config.values[name] for name in {[*cache.JAX_DEFAULTS]}])"
    plain = {key: value for key, value in os.environ.items() if key.lower() not in cache.JAX_DEFAULTS}
    printed = subprocess.check_output([sys.executable, "-c", code], env=plain, text=True)
    assert printed.strip() == str([*cache.JAX_DEFAULTS.values()])

import os
import subprocess
import sys
import zlib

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


@pytest.mark.parametrize(("name", "own"), [(cache.FOLDER, "mine"), (cache.LEAST_SECONDS, 5.0)])
def test_what_the_user_told_jax_stands(tmp_path, name, own):
    code = f"import jax, ol_jax; jax.config.update({name!r}, {own!r}); ol_jax.use_compilation_cache()"
    command = [sys.executable, "-c", f"{code}; print(jax.config.values[{name!r}])"]
    plain = {key: value for key, value in os.environ.items() if key.lower() not in cache.JAX_DEFAULTS}
    assert subprocess.check_output(command, env=plain, cwd=tmp_path, text=True).strip() == str(own)

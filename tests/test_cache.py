import os

from ol_jax import cache


def test_pruning_reaches_into_subfolders_and_keeps_the_latest(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    (tmp_path / "autotuning").mkdir()
    for age, name in enumerate(["newest", "autotuning/new", "autotuning/old", "oldest"]):
        (tmp_path / name).write_bytes(bytes(1000))
        os.utime(tmp_path / name, (100 - age, 100 - age))
    cache._prune(tmp_path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["autotuning", "new", "newest"]

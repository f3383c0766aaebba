from typing import NamedTuple

import pytest

from ol_jax.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a command in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([*command.split(), *more])
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run

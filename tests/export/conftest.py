import re
from pathlib import Path

import pytest

from ol_jax.export import export

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "export.md"


@pytest.fixture(scope="session")
def manual():
    """The manual's code: the ONNX driver, the choice of threshold, the StableHLO loader, and Orbax's."""
    return re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def driver(manual, tmp_path, monkeypatch):
    """Exports to ONNX, runs the manual's code on the file, and gives the names that it defines."""
    monkeypatch.chdir(tmp_path)

    def driver(point):
        export(point, "onnx", Path("model.onnx"))
        exec(manual[0] + manual[1], names := {})
        return names

    return driver

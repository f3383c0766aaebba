"""Fixtures for the real data sets, which are not part of the repository."""

import os
from pathlib import Path

import pytest

BESIDE_THE_CHECKOUT = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data_dir() -> Path:
    folder = Path(os.environ.get("OL_JAX_DATA") or BESIDE_THE_CHECKOUT)
    if not folder.is_dir():
        pytest.skip("needs the real data sets: put shared/data beside the checkout, or set OL_JAX_DATA")
    return folder

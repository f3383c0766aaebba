import functools
import gc
import os
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path

import jax
import jaxlib
import pytest
from hypothesis import settings

from ol_jax.cache import free_programs, use_compilation_cache
from ol_jax.errors import in_command
from ol_jax.methods.auto.method import SMALL_TABLE
from tests import probes

os.environ["OL_JAX_OFFLINE"] = "1"  # No test may reach a real host.

# Nearly all of the tests' time would go to optimising programs that run for a moment.
QUICK_COMPILER = ["--xla_backend_optimization_level=0"]
QUICK_COMPILER += ["--xla_cpu_use_fusion_emitters=false"] * jaxlib.__version__.startswith("0.10.")
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILER))

# As in the command: tracing makes millions of objects, and collecting or locating them is slow.
gc.set_threshold(200_000)
jax.config.update("jax_traceback_in_locations_limit", 0)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

QUICK_FOLDERS = {"core", "data", "datasets", "evaluation", "io", "opportunistic"}
READ_AS_COMMANDS_DO = {"data", "datasets", "io"}
TURNS = 50
"""CI has time for about this part of the slow tests."""
BESIDE_THE_CHECKOUT = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_configure(config):
    """Workers, and the commands that tests start, share one compilation cache, which is not the user's."""
    if not hasattr(config, "workerinput"):
        os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = "-1"  # It lasts for one run, and needs no pruning.
        os.environ["XDG_CACHE_HOME"] = folder = tempfile.mkdtemp()
        config.add_cleanup(lambda: shutil.rmtree(folder))
    use_compilation_cache()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Workers take files in this order. With the quick ones last, they finish together."""
    items.sort(key=lambda item: item.path.parent.name in QUICK_FOLDERS)
    if turn := os.environ.get("TURN"):
        for item in [item for item in items if item.get_closest_marker("slow")][int(turn) % TURNS :: TURNS]:
            item.add_marker("due")


@pytest.fixture(scope="module", autouse=True)
def room_to_compile():
    free_programs()


@pytest.fixture(scope="session", autouse=True)
def _one_fold():
    """Most tables here are small only to be quick, and five folds would undo that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ol_jax.methods.auto.method.SMALL_TABLE", (0, 0))
        yield


@pytest.fixture
def cross_fitting(monkeypatch):
    """The default as users get it."""
    monkeypatch.setattr("ol_jax.methods.auto.method.SMALL_TABLE", SMALL_TABLE)


@pytest.fixture(autouse=True)
def _messages_name_flags(request):
    with in_command() if request.path.parent.name in READ_AS_COMMANDS_DO else nullcontext():
        yield


@pytest.fixture(scope="session")
def data_dir() -> Path:
    folder = Path(os.environ.get("OL_JAX_DATA") or BESIDE_THE_CHECKOUT)
    if not folder.is_dir():
        pytest.skip("needs the real data sets: put shared/data beside the checkout, or set OL_JAX_DATA")
    return folder


@pytest.fixture
def write(tmp_path):
    """Save text or bytes as a file, and give its path."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def clinic():
    return probes.clinic()


@pytest.fixture(scope="session")
def fitted(clinic):
    """The model of a method, trained once."""
    return functools.cache(lambda method: probes.METHODS[method](clinic))


@pytest.fixture(scope="session")
def model(fitted):
    """A small ensemble."""
    return fitted("opportunistic")

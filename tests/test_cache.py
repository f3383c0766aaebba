import os
import subprocess
import sys
from types import SimpleNamespace as Namespace

import pytest

from ol_jax import cache


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's memory maps")
def test_programs_give_their_memory_maps_back_when_those_run_short():
    code = """
import jax, pathlib
from ol_jax import cache
maps = lambda: pathlib.Path("/proc/self/maps").read_text().count("\\n")
double = jax.jit(lambda x: 2 * x)
double(1.0)
counts = [maps()]
for size in range(2, 30):
    double(jax.numpy.ones(size))
for cache.MAPS_SHARE in (1, 0):
    cache.free_programs()
    counts.append(maps())
print(*counts)
"""
    before, kept, freed = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert freed - before < (kept - before) / 2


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
def test_the_users_limits_hold_in_our_folder(after_setting, tmp_path, name, own):
    told = after_setting(name, own)
    assert told[name] == str(own)
    assert told[cache.FOLDER].startswith(str(tmp_path))
    assert int(told[cache.MAX_SIZE]) > 0


def test_the_defaults_that_tell_what_was_set_are_jaxs_own():
    code = f"import jax; print([jax.config.values[name] for name in {[*cache.JAX_DEFAULTS]}])"
    plain = {key: value for key, value in os.environ.items() if key.lower() not in cache.JAX_DEFAULTS}
    printed = subprocess.check_output([sys.executable, "-c", code], env=plain, text=True)
    assert printed.strip() == str([*cache.JAX_DEFAULTS.values()])

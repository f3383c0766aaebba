"""`make check-gpu` runs those that need the `compile` extra."""

import json
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from ol_jax.research.bench.compile import Loop, launches
from ol_jax.research.bench.timing import traced_flops

COMMAND = [sys.executable, "-m", "ol_jax", "bench", "compile", "--json"]
HLO = """
%fused (a: f32[2]) -> f32[2] {
  ROOT %inside = f32[2]{0} copy(%a)
}
%body (s: (s32[], f32[2])) -> (s32[], f32[2]) {
  %part = f32[2]{0} get-tuple-element(%s), index=1
  %one = (s32[], f32[2]{0}) fusion(%part), kind=kLoop, calls=%fused
  ROOT %two = f32[2]{0} custom-call(%one), custom_call_target="gemm"
}
ENTRY %main (x: f32[2]) -> f32[2] {
  %copied = f32[2]{0} copy(%x)
  ROOT %loop = (s32[], f32[2]{0}) while(%copied), body=%body, metadata={op_name="play/while"}, CONFIG
}
""".replace("CONFIG", 'backend_config={"known_trip_count":{"n":"7"}}')

has_compiler = any(find_spec(f"jax_cuda{generation}_plugin") for generation in (12, 13))
needs_compiler = pytest.mark.skipif(not has_compiler, reason="needs the `compile` extra: make check-gpu")


@cache
def compiled(*flags):
    return json.loads(subprocess.run([*COMMAND, *flags], check=True, capture_output=True).stdout)


def test_a_loops_kernels_count_once_a_trip_and_a_fusions_parts_do_not():
    found = launches(SimpleNamespace(as_text=lambda: HLO))
    assert (found.kernels, found.loops) == (15, [Loop("play/while", 7, 2)])


def test_products_count_once_a_trip():
    def five_products(left):
        return jax.lax.scan(lambda left, _: (left @ np.eye(3), None), left, length=5)

    assert traced_flops(jax.make_jaxpr(five_products)(np.ones((4, 3)))) == 5 * 2 * 4 * 3 * 3


@pytest.mark.skipif(has_compiler, reason="the `compile` extra is installed")
def test_without_the_compiler_the_extra_is_named():
    refused = subprocess.run(COMMAND, check=False, capture_output=True, text=True)
    assert (refused.returncode, "'.[compile]'" in refused.stderr) == (2, True)


@needs_compiler
@pytest.mark.parametrize(
    ("net", "recipe", "an_update"),
    [("diabetes", "paper", 40), ("mnist", "paper", 55), ("diabetes", "tuned", 110)],
)
def test_a_round_launches_few_kernels(net, recipe, an_update):
    found = compiled(f"--net={net}", f"--recipe={recipe}")
    assert 10 < found["kernels_per_update"] <= an_update
    assert 5 < found["kernels_per_step"] <= 15
    assert 0 < found["fused_registers"] <= 255


@needs_compiler
def test_members_share_their_kernels():
    """XLA fuses a little differently at each size, so the counts are not equal."""
    few, many = (compiled("--net=diabetes", "--recipe=tuned", *more) for more in ((), ("--set=folds=4",)))
    assert many["members"] == 4 * few["members"]
    assert many["kernels_per_round"] < 1.1 * few["kernels_per_round"]


@needs_compiler
def test_every_stage_of_the_default_compiles():
    programs = compiled("--default")["programs"]
    assert {"mixture", "episodes", "network", "pools", "buying", "predicting"} <= programs.keys()
    assert all(cost["kernels"] > 0 for cost in programs.values())

from functools import partial

import jax.numpy as jnp
import pytest

from ol_jax.errors import InputWarning
from ol_jax.methods.opportunistic import fused, kernels
from ol_jax.methods.opportunistic.kernels import Workload, choose_kernel
from ol_jax.methods.protocol import Shape
from ol_jax.training.resolve import resolve

SHAPE = Shape((50, 50), 4, 4)
SMALL = {"p_widths": [8], "q_widths": [8], "samples": 2, "envs": 2, "precision": "bfloat16"}
WORK = Workload((8,), 2, 0.5, 2, 10, "bfloat16")


@pytest.fixture(autouse=True)
def forgetful():
    yield
    choose_kernel.cache_clear()


@pytest.fixture
def gpu(monkeypatch):
    for module in (kernels, kernels):
        monkeypatch.setattr(module, "can_fuse", lambda: True)


@pytest.mark.parametrize(("fused_seconds", "chosen"), [(0.5, "fused"), (0.95, "xla")])
def test_the_recipe_records_a_clear_winner_and_measures_once(gpu, monkeypatch, fused_seconds, chosen):
    seconds = iter([fused_seconds, 1.0])
    monkeypatch.setattr(fused, "fused_certainty", partial(fused.fused_certainty, interpret=True))
    monkeypatch.setattr(kernels, "_seconds", lambda _: next(seconds))
    assert [resolve("paper", SHAPE, SMALL | {"seed": seed}).kernel for seed in range(2)] == [chosen] * 2
    assert choose_kernel(WORK) == chosen


def test_a_kernel_that_does_not_compile_gives_way(gpu):
    with pytest.warns(InputWarning, match="does not run here"):
        assert choose_kernel(WORK) == "xla"


@pytest.mark.parametrize("probs", [0.5, jnp.nan])
def test_a_kernel_that_is_wrong_gives_way(gpu, monkeypatch, probs):
    monkeypatch.setattr(fused, "fused_certainty", lambda classes, _, first: jnp.full((10, classes), probs))
    with pytest.warns(InputWarning, match="disagrees"):
        assert choose_kernel(WORK) == "xla"


@pytest.mark.parametrize(
    "given",
    [
        {"kernel": "xla"},
        {"kernel": "fused"},
        {"certainty": "softmax"},
        {"precision": "float32"},
        {"p_widths": [2000]},
    ],
)
def test_nothing_is_measured_when_there_is_no_choice(gpu, monkeypatch, given):
    monkeypatch.delattr(kernels, "_wins")
    assert resolve("paper", SHAPE, SMALL | given).kernel == given.get("kernel", "xla")


def test_nothing_is_measured_without_a_gpu(monkeypatch):
    monkeypatch.setattr(kernels, "can_fuse", lambda: False)
    monkeypatch.delattr(kernels, "_wins")
    assert resolve("paper", SHAPE, SMALL).kernel == "xla"


@pytest.mark.parametrize(("seconds", "chosen"), [(0.5, "bfloat16"), (2.0, "xla")])
def test_a_cpu_takes_a_wide_network_in_bfloat16_if_that_agrees_and_is_faster(monkeypatch, seconds, chosen):
    times = iter([seconds, 1.0])
    monkeypatch.setattr(kernels, "_seconds", lambda _: next(times))
    assert choose_kernel(Workload((512, 8), 3, 0.5, 1000, 10, "float32")) == chosen

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, PartitionSpec

from ol_jax.core.rollout import rollout
from ol_jax.core.task import Classification
from ol_jax.methods.opportunistic import certainty, fused, kernels
from ol_jax.methods.opportunistic import learner as core
from ol_jax.methods.opportunistic.gains import episode_gains
from ol_jax.methods.opportunistic.kernels import random_p_network
from ol_jax.training.trainer import new_learner
from tests.probes import quick_paper

H100 = AbstractDevice("NVIDIA H100", None, "gpu")
TRITON_CALL = "xla.gpu.triton"

pytestmark = pytest.mark.filterwarnings("ignore:The Pallas Triton backend is deprecated")


def problem(widths, classes, states, samples, seed=0):
    rng = np.random.default_rng(seed)
    p_network = random_p_network(1, widths, classes, seed)
    bank = tuple(rng.random((samples, width)).argsort()[:, : (width + 1) // 2] for width in widths)
    return p_network, bank, rng.standard_normal((states, widths[0]))


def by_kernel(p_network, bank, first, dtype="bfloat16", interpret=True):
    classes = p_network.rest[-1].out_features
    return fused.fused_certainty(classes, fused.pack(p_network, bank, dtype), first, interpret)


def by_xla(p_network, bank, first, dtype="bfloat16"):
    task = Classification(p_network.rest[-1].out_features)
    return certainty.certainty(task, certainty.narrow(p_network, bank, dtype), first)


@pytest.fixture(autouse=True)
def rolled(monkeypatch):
    """Unrolled samples are slow to compile."""
    monkeypatch.setattr(certainty, "tiling", lambda: certainty.Tiling(1024, 1, 1, 1024))


@pytest.mark.parametrize(
    ("widths", "classes", "states", "samples", "dtype", "tolerance"),
    [
        pytest.param((64, 32, 16), 3, 130, 53, "bfloat16", 1e-3, id="ragged tiles and groups"),
        pytest.param((1,), 2, 1, 1, "float32", 1e-5, id="one of everything"),
        pytest.param((520, 270), 130, 3, 2, "float32", 1e-5, id="several blocks a layer"),
    ],
)
def test_the_kernel_equals_xla_on_the_same_masks(widths, classes, states, samples, dtype, tolerance):
    given = problem(widths, classes, states, samples)
    found, expected = (jax.jit(partial(way, dtype=dtype))(*given) for way in (by_kernel, by_xla))
    np.testing.assert_allclose(found, expected, atol=tolerance)


def test_members_under_vmap_and_shard_map_keep_their_own_weights_and_masks():
    members = [problem((20, 9), 3, 5, 51, seed) for seed in range(2)]
    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], ("rows",)), PartitionSpec("rows")
    each = jax.shard_map(jax.vmap(by_kernel), mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
    found = jax.jit(each)(*jax.tree.map(lambda *leaves: np.stack(leaves), *members))
    np.testing.assert_allclose(found, [jax.jit(by_xla)(*member) for member in members], atol=1e-3)


def for_cuda(function, *arguments, devices=1):
    mesh = AbstractMesh((devices,), ("devices",), (AxisType.Auto,), abstract_device=H100)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(("widths", "classes"), [((512, 512, 128, 64), 10), ((300, 7), 130)])
def test_the_kernel_lowers_for_cuda_under_vmap_and_a_checked_shard_map(widths, classes):
    def spread(p_network, bank, firsts):
        members = jax.vmap(partial(by_kernel, p_network, bank, interpret=False))
        return jax.shard_map(members, in_specs=jax.P("devices"), out_specs=jax.P("devices"))(firsts)

    p_network, bank, first = problem(widths, classes, 3, 2)
    assert TRITON_CALL in for_cuda(spread, p_network, bank, np.stack([first] * 4), devices=2)


@pytest.fixture(scope="module")
def learner(clinic):
    return new_learner(clinic, quick_paper(clinic, kernel="fused", precision="bfloat16", envs=6, samples=5))


def test_a_round_over_two_devices_lowers_for_cuda_with_the_kernel(learner, clinic, monkeypatch):
    monkeypatch.setattr(kernels, "can_fuse", lambda: True)
    cells, labels = clinic.train.cells[:6], clinic.train.labels[:6]
    state = jax.eval_shape(core.init, learner, cells[0], labels[0])
    assert TRITON_CALL in for_cuda(core.train_round, learner, state, cells, labels, devices=2)


def test_gains_follow_the_setting_on_a_gpu_alone(learner, clinic, monkeypatch):
    cells, labels = clinic.train.cells[:6], clinic.train.labels[:6]
    inputs = jax.eval_shape(core.init, learner, cells[0], labels[0]).networks.p_network.first.in_features

    @jax.jit
    def played():
        play = partial(rollout, learner.agent.env_params, lambda _: jnp.arange(7.0), budget=60, steps=4)
        return jax.vmap(play)(cells)

    def traced(kernel):
        agent = replace(learner.agent, settings=replace(learner.agent.settings, kernel=kernel))
        return jax.jit(partial(episode_gains, agent, learner.inputs_of)).trace(*given)

    _, bank, _ = problem((32, 16), 3, 1, 2)
    given = random_p_network(inputs, (32, 16), 3), bank, played(), labels
    assert "pallas_call" not in str(traced("fused").jaxpr)
    monkeypatch.setattr(kernels, "can_fuse", lambda: True)
    monkeypatch.setattr(fused, "fused_certainty", partial(fused.fused_certainty, interpret=True))
    monkeypatch.setattr(kernels, "FUSED_STATES", 20)
    ways = traced("xla"), traced("fused")
    assert ["pallas_call" in str(way.jaxpr) for way in ways] == [False, True]
    expected, found = (way.lower().compile()(*given) for way in ways)
    assert expected.max() > 0.05
    np.testing.assert_allclose(found, expected, atol=2e-3)

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from ol_jax.core.backend import compiling_for
from ol_jax.core.task import Classification
from ol_jax.core.tiles import map_tiles
from ol_jax.methods.opportunistic import certainty as module
from ol_jax.methods.opportunistic.certainty import as_masks, certainty, draw_bank, narrow, softmax_certainty
from ol_jax.methods.opportunistic.networks import PNetwork
from ol_jax.research.bench.certainty import fast, naive

TASK, WIDTHS, KEY = Classification(3), (64, 32, 15), jax.random.key(0)


@pytest.fixture(scope="module")
def p_network():
    return jax.tree.map(lambda leaf: leaf + 0.05, PNetwork(5, WIDTHS, 3, nnx.Rngs(0)))  # No bias stays 0.


@pytest.fixture(scope="module")
def inputs():
    return jax.random.normal(KEY, (9, 5)) / 2


def masked_passes(p_network, first, bank):
    def probs(first, masks):
        return jax.nn.softmax(p_network(first, masks)[0])

    return jax.vmap(jax.vmap(probs, (None, 0)), (0, None))(first, as_masks(bank, WIDTHS)).mean(1)


@pytest.mark.parametrize(
    ("rate", "tile", "dtype", "tolerance"),
    [
        (0.5, 1, "float32", 1e-5),
        (0.2, 1, "float32", 1e-5),
        (0.2, 50, "float32", 1e-5),
        (0.0, 50, "float32", 1e-5),
        (0.5, 50, "bfloat16", 5e-3),
    ],
)
def test_narrowed_networks_equal_masked_ones(p_network, inputs, monkeypatch, rate, tile, dtype, tolerance):
    monkeypatch.setattr(module, "BLOCK_BYTES", 400 if rate == 0.2 else 2**18)
    monkeypatch.setattr(module, "tiling", lambda: module.Tiling(16, tile, 7, 1024))
    bank, first = draw_bank(KEY, WIDTHS, rate, 120), jax.vmap(p_network.first)(inputs)
    found = jax.jit(lambda: certainty(TASK, narrow(p_network, bank, dtype), first))()
    np.testing.assert_allclose(found, jax.jit(masked_passes)(p_network, first, bank), atol=tolerance)


def test_a_fixed_number_of_kept_units_agrees_with_bernoulli_dropout(p_network, inputs):
    expected = jax.jit(naive, static_argnums=3)(p_network, inputs, KEY, 8000)
    found = jax.jit(fast, static_argnums=(3, 4))(p_network, inputs, KEY, 8000, "float32")
    np.testing.assert_allclose(found, expected, atol=0.025)
    without_dropout = softmax_certainty(TASK, p_network, jax.vmap(p_network.first)(inputs))
    assert jnp.abs(without_dropout - expected).max() > 0.05


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_each_sample_keeps_distinct_units_and_each_unit_and_pair_is_kept_as_often(platform):
    with compiling_for(platform):
        (kept,) = bank = draw_bank(KEY, (10,), 0.3, 4000)
    assert {len(set(row)) for row in kept.tolist()} == {7}
    is_kept = np.float32(as_masks(bank, (10,))[0] > 0)
    np.testing.assert_allclose(is_kept.T @ is_kept / 4000, np.where(np.eye(10), 0.7, 0.7 * 6 / 9), atol=0.03)


@pytest.mark.parametrize("most", [0, 1, 4, 11, 50])
def test_tiles_cover_every_row_in_order(most):
    np.testing.assert_array_equal(map_tiles(lambda tile: tile * 2, jnp.arange(11), most), np.arange(11) * 2)

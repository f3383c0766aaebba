import jax
import numpy as np

from ol_jax.core.encoder import encode
from ol_jax.data.encoding import fit_encoder, inputs_of_actions
from ol_jax.data.schema import UNSEEN, Feature, Rows, Schema, TableOptions
from tests.probes import price_list


def fitted(cells, labels=None, categories=None, bins=0, cuts=0, flags=False):
    cells = np.asarray(cells, np.float32)
    features = tuple(Feature(f"x{n}", (categories or {}).get(n)) for n in range(cells.shape[1]))
    rows = Rows(cells, np.zeros(len(cells), np.int32) if labels is None else labels, np.arange(len(cells)))
    return fit_encoder(
        Schema(features, ("a", "b"), TableOptions()), rows, np.ones(len(cells)), bins, cuts, flags, flags
    )


def encoded(encoder, cells, known=True):
    cells = np.asarray(cells, np.float32)
    return np.asarray(jax.vmap(encode, (None, 0, 0))(encoder, cells, np.broadcast_to(known, cells.shape)))


def test_z_scores_with_zero_for_gaps_and_the_unknown():
    cells = [[1, 0], [5, 1], [np.nan, np.nan], [3, UNSEEN]]
    encoder = fitted(cells, categories={1: ("red", "green")})
    root = 2**0.5
    np.testing.assert_allclose(
        encoded(encoder, cells), [[-root, 1, 0], [root, 0, 1], [0, 0, 0], [0, 0, 0]], atol=1e-6
    )
    assert not encoded(encoder, cells, known=False).any()


def test_flags_tell_unknown_empty_and_average_apart():
    encoder = fitted([[1], [3], [np.nan]], flags=True)
    assert encoded(encoder, [[2], [np.nan]]).tolist() == [[0, 1, 0], [0, 1, 1]]
    assert encoded(encoder, [[2]], known=False).tolist() == [[0, 0, 0]]


def test_ramps_rise_are_centred_and_resolve_a_column_of_mostly_zeros():
    rng = np.random.default_rng(0)
    column = np.sort(np.where(rng.random(5000) < 0.9, 0, rng.lognormal(size=5000)))[:, None]
    inputs = encoded(fitted(column, bins=8), column)
    assert inputs.shape[1] >= 6
    assert (np.diff(inputs, axis=0) >= 0).all()
    np.testing.assert_allclose(inputs.mean(0), 0, atol=1e-4)


def test_a_sharp_threshold_gets_a_step_and_noise_gets_none():
    cells = np.random.default_rng(0).random((2000, 2))
    labels = (cells[:, 0] > 0.93).astype(np.int32)
    plain, cut = (fitted(cells, labels, bins=4, cuts=cuts) for cuts in (0, 2))
    assert (np.bincount(cut.feature) - np.bincount(plain.feature)).tolist() == [1, 0]
    np.testing.assert_array_equal(encoded(cut, cells)[:, 4] > 0, labels)


def test_constant_empty_and_extreme_columns_stay_finite():
    cells = [[7, np.nan, 3e38, 1e-44], [7, np.nan, -3e38, 0], [7, np.nan, 0, 0]]
    for bins in (0, 8):
        encoder = fitted(cells, bins=bins, cuts=2)
        assert set(encoder.feature.tolist()) == {0, 1, 2, 3}
        assert np.isfinite(encoded(encoder, [*cells, [3e38] * 4, [-3e38] * 4])).all()


def test_an_action_reveals_the_inputs_of_its_whole_bundle():
    encoder = fitted(np.eye(3), categories={2: ("a", "b")})
    prices = price_list([1, 1, 1], bundle={0: "kit", 2: "kit"}).arrays()
    assert inputs_of_actions(encoder, prices).tolist() == [[0, 2, 3], [1, 4, 4]]

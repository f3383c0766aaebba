"""The mixture's algebra, against sums written out in full."""

import jax
import numpy as np
import pytest
from scipy.stats import entropy

from ol_jax.core.encoder import binned
from ol_jax.core.env import state_knowing
from ol_jax.methods.mixture import Mixture
from tests import probes

probs, gains = jax.jit(Mixture.probs), jax.jit(Mixture.gains)


@pytest.fixture(scope="module")
def mixture(fitted):
    return fitted("mixture").value_model.mixture


def components_given(mixture, cells, known):
    codes, weights = np.asarray(binned(mixture.bins, cells)), np.exp(np.asarray(mixture.log_weights, float))
    for feature in np.flatnonzero(known):
        weights = weights * np.asarray(mixture.table)[:, :, feature, codes[feature]]
    return weights / weights.sum()


@pytest.mark.parametrize("known", [[0], [0, 1, 7], [0, 1, 2, 4, 5]], ids=str)
def test_probabilities_follow_bayes_and_gains_are_mutual_information(mixture, clinic, known):
    known = np.isin(np.arange(8), known)
    for cells in clinic.test.cells[:5]:
        state, weights = (
            state_knowing(clinic.prices.arrays(), cells, known),
            components_given(mixture, cells, known),
        )
        np.testing.assert_allclose(probs(mixture, state), weights.sum(1), atol=1e-5)
        joint = np.einsum("ck,ckb->cb", weights, mixture.table[:, :, 3])
        information = entropy(joint.sum(0)) + entropy(joint.sum(1)) - entropy(joint.ravel())
        assert gains(mixture, state)[3] == pytest.approx(information, abs=1e-5)


def test_a_bundles_sampled_gain_is_near_its_exact_one(mixture, clinic):
    state = state_knowing(clinic.prices.arrays(), clinic.test.cells[0], np.zeros(8, bool))
    weights, table = np.exp(np.asarray(mixture.log_weights, float)), np.asarray(mixture.table)
    joint = np.einsum("ck,cka,ckb->cab", weights, table[:, :, 4], table[:, :, 5]).reshape(3, -1)
    information = entropy(joint.sum(0)) + entropy(joint.sum(1)) - entropy(joint.ravel())
    assert gains(mixture, state)[4] == pytest.approx(information, rel=0.25)


def test_components_find_a_pair_that_helps_only_together():
    data = probes.parity(features=4, bits=2)
    several, one = (probes.METHODS["mixture"](data, components=count) for count in (None, 1))
    assert probes.accuracy(several.run(data.test.cells), data.test) > 0.97
    assert probes.accuracy(one.run(data.test.cells), data.test) < 0.8

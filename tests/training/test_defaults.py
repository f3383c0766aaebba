"""The default settings, with nothing cut down, on tables at the edges of what can be learned."""

import jax
import numpy as np
import pytest
from sklearn.datasets import load_iris

from ol_jax import FeatureSelector, OpportunisticClassifier
from ol_jax.methods.opportunistic.method import path_losses
from ol_jax.training.resolve import resolve, shape_of
from tests import probes

RNG = np.random.default_rng(0)
LABELS = np.arange(400) % 2
NOISE = RNG.choice([-1.0, 1.0], (2, 400, 3))


@pytest.mark.slow
def test_separable_classes_are_told_apart_with_one_purchase():
    seen, new = (np.column_stack([LABELS, noise[:, 1:]]) for noise in NOISE)
    model = OpportunisticClassifier(random_state=0).fit(seen, LABELS)
    assert model.score(new, LABELS, budget=1) == 1


@pytest.mark.parametrize(
    ("seen", "new"), [NOISE, np.ones_like(NOISE), (NOISE[0, :8], NOISE[1])], ids=["noise", "constant", "tiny"]
)
@pytest.mark.slow
def test_with_nothing_to_learn_the_answer_is_the_class_shares(seen, new):
    model = OpportunisticClassifier(random_state=0).fit(seen, LABELS[: len(seen)])
    np.testing.assert_allclose(model.predict_proba(new, budget=0), 0.5, atol=0.15)
    assert np.isfinite(model.predict_proba(new)).all()


def test_sure_and_right_answers_have_a_loss_of_zero():
    data = probes.dataset(np.column_stack([LABELS, NOISE[0, :, 1:]]), LABELS)
    learner, state = probes.learner(data, resolve("tuned", shape_of(data)))
    state.target.p_network.rest[-1].bias[...] = np.array([99, 0], np.float32)
    assert not jax.jit(path_losses)(
        learner, state.target, data.validation.cells, 0 * data.validation.labels
    ).any()


def test_selection_chooses_its_own_size_on_separable_classes():
    cells, labels = load_iris(return_X_y=True)
    kept = FeatureSelector().fit(cells[:100], labels[:100]).get_support(indices=True)
    assert set(kept) in ({2}, {3}, {2, 3}), "the petals"

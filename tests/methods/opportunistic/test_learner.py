from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ol_jax.core import env
from ol_jax.core.encoder import encode
from ol_jax.core.task import NO_LABEL
from ol_jax.inference.user_code import UserCode
from ol_jax.methods.opportunistic import learner as core
from ol_jax.methods.opportunistic.certainty import as_masks, draw_bank
from ol_jax.methods.opportunistic.gains import candidate_gains, episode_gains
from ol_jax.methods.opportunistic.losses import MIN_LOGIT, _error, losses
from ol_jax.methods.opportunistic.replay import cells_of, draw_minibatches
from ol_jax.methods.opportunistic.rewards import REWARDS
from ol_jax.training.trainer import new_learner
from tests.probes import learner, quick, quick_paper

train_round = jax.jit(core.train_round)


class Bench:
    """One learner after one round of the paper's recipe, under a budget that leaves cells unbought."""

    def __init__(self, clinic):
        self.learner, self.start = learner(clinic, quick_paper(clinic, budget=6, warm_up=0, updates=3))
        self.learner = jax.device_put(self.learner)
        self.agent = self.learner.agent
        self.cells, self.labels = clinic.train.cells[:50], clinic.train.labels[:50]
        self.state, _ = train_round(self.learner, self.start, self.cells, self.labels)
        self.bank = draw_bank(jax.random.key(1), (32, 16), 0.5, 50)
        self.episodes = jax.jit(core.play)(self.learner, self.state, self.bank, self.cells, jnp.arange(50))


@pytest.fixture(scope="module")
def bench(clinic):
    return Bench(clinic)


def test_the_paper_recipe_learns_nothing_from_cells_that_it_did_not_buy(bench):
    known = np.asarray(bench.state.replay.episodes.known_after[:50]) <= 8
    assert 0.2 < known.mean() < 0.8
    changed, _ = train_round(bench.learner, bench.start, np.where(known, bench.cells, 1e30), bench.labels)
    np.testing.assert_equal(
        jax.device_get(jax.tree.leaves(changed)), jax.device_get(jax.tree.leaves(bench.state))
    )


def test_labels_change_no_purchase_of_their_own_episode(bench):
    other, _ = train_round(bench.learner, bench.start, bench.cells, (bench.labels + 1) % 3)
    np.testing.assert_array_equal(other.replay.episodes.purchases, bench.state.replay.episodes.purchases)
    assert not np.array_equal(
        other.networks.p_network.first.kernel[...], bench.state.networks.p_network.first.kernel[...]
    )


def test_rows_with_no_label_teach_q_and_not_p(bench):
    state, _ = train_round(bench.learner, bench.start, bench.cells, np.full(50, NO_LABEL, np.int32))
    chex.assert_trees_all_equal(state.networks.p_network, bench.start.networks.p_network)
    assert np.abs(state.networks.q_network.head[...]).max() > 0


def test_q_sends_no_gradient_into_p(bench):
    settings, networks = bench.agent.settings, bench.state.networks

    def q_loss(trained):
        shuffled, each = draw_minibatches(bench.agent, bench.state.replay, jax.random.key(0))
        minibatch = jax.tree.map(lambda leaf: leaf[0], each)
        masks = [jnp.ones((width, settings.batch)) for width in settings.p_widths]
        cells = cells_of(bench.agent, shuffled, minibatch)
        return losses(bench.agent, bench.learner.inputs_of, trained, minibatch, cells, masks).q.sum()

    gradients = jax.jit(jax.grad(q_loss))(networks)
    assert not any(leaf.any() for leaf in jax.tree.leaves(gradients.p_network))
    assert all(leaf.any() for leaf in jax.tree.leaves(gradients.q_network))


def test_gains_equal_equation_7_worked_out_state_by_state(bench):
    agent, p_network = bench.agent, bench.state.networks.p_network
    gains = jax.jit(episode_gains)(
        agent, bench.learner.inputs_of, p_network, bench.bank, bench.episodes, bench.labels
    )

    @jax.jit
    def certainty(state):
        first = p_network.first(encode(agent.encoder, state.cells, state.known))
        return jax.vmap(lambda masks: jax.nn.softmax(p_network(first, masks)[0]))(
            as_masks(bench.bank, (32, 16))
        ).mean(0)

    for row in range(6):
        state, expected = env.reset(agent.env_params, bench.cells[row], 60), np.zeros(7)
        for step in range(int(bench.episodes.final.step[row])):
            after = env.step(agent.env_params, state, bench.episodes.purchases[row, step], bench.cells[row])
            expected[step], state = np.abs(certainty(after) - certainty(state)).sum(), after
        assert expected.any()
        np.testing.assert_allclose(gains[row], expected, atol=1e-5)


def test_candidate_gains_equal_those_of_whole_forward_passes(bench):
    agent, p_network = replace(bench.agent, reward=REWARDS["loss"]), bench.state.networks.p_network
    action_of = np.asarray(agent.prices.action_of)

    def forward(known):
        first = jax.vmap(lambda cells: p_network.first(encode(agent.encoder, cells, known)))(bench.cells)
        return first, jax.nn.softmax(jax.vmap(p_network)(first)[0])

    first, before = forward(action_of == 1)
    gains = candidate_gains(
        agent, p_network, first.T, before.T, bench.cells.T, bench.labels, bench.learner.inputs_of[2:]
    ).T
    for action in range(2, 7):
        after = forward((action_of == 1) | (action_of == action))[1]
        np.testing.assert_allclose(
            gains[:, action - 2], np.log(after / before)[np.arange(50), bench.labels], atol=1e-5
        )


def test_budgets_prices_seeds_and_rates_compile_nothing(bench, clinic):
    compiled = train_round._cache_size()
    dearer = replace(clinic, prices=clinic.prices.without_discounts())
    settings = quick_paper(dearer, budget=3, warm_up=0.5, updates=3, seed=5, learning_rate=0.1, rounds=7)
    train_round(jax.device_put(learner(dearer, settings)[0]), bench.start, bench.cells, bench.labels)
    assert train_round._cache_size() == compiled


def test_a_round_can_be_vmapped_over_seeds(bench):
    keys = jnp.stack([bench.learner.key, jax.random.key(9)])
    run = jax.vmap(
        lambda key: core.train_round(bench.learner._replace(key=key), bench.start, bench.cells, bench.labels)
    )
    purchases = jax.jit(lambda keys: run(keys)[0].replay.episodes.purchases)(keys)
    np.testing.assert_array_equal(purchases[0], bench.state.replay.episodes.purchases)
    assert not np.array_equal(purchases[0], purchases[1])


def test_the_target_moves_softly(clinic):
    own, start = learner(clinic, quick(clinic, updates=1, folds=1, precision="bfloat16"))
    state, _ = train_round(own, start, clinic.train.cells[:64], clinic.train.labels[:64])
    expected = jax.tree.map(lambda new, old: 0.05 * new + 0.95 * old, state.networks, start.networks)
    chex.assert_trees_all_close(state.target, expected, atol=1e-6)
    assert np.abs(state.networks.q_network.head[...]).max() > 1e-3


def test_the_paper_schedules(clinic):
    settings, rounds = quick_paper(clinic, rounds=100), jnp.array([0, 9, 11, 61, 99])
    assert settings.teaches_q(rounds).tolist() == [False, False, True, True, True]
    np.testing.assert_allclose(
        settings.epsilon_at(rounds), [1, 1, 0.1**0.01, 0.1**0.51, 0.1**0.89], rtol=1e-5
    )
    np.testing.assert_allclose(settings.learning_rate_at(rounds) / 5e-3, [1, 1, 1, 0.1, 0.01], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "label", "gain"),
    [
        ("l1", 0, 0.8),
        ("kl", 1, 0.368064),
        ("loss", 0, np.log(1.8)),
        ("loss", 1, np.log(0.2)),
        ("loss", NO_LABEL, 0.368064),
    ],
)
def test_rewards(name, label, gain):
    assert REWARDS[name].gain(jnp.array([0.5, 0.5]), jnp.array([0.9, 0.1]), label) == pytest.approx(
        gain, abs=1e-5
    )


def test_a_bounded_q_learns_a_mean_gain_and_stays_in_range_when_that_is_negative(clinic):
    agent, probs = new_learner(clinic, quick(clinic)).agent, jnp.full(3, 1 / 3)
    gains = jnp.array([[0.5, -0.3], [0.1, -0.3]])
    slope = jax.grad(lambda raw: _error(agent, raw[:, None], gains, probs).sum())
    useful, harmful = jax.lax.fori_loop(0, 2000, lambda _, raw: raw - slope(raw), jnp.zeros(2))
    assert jax.nn.sigmoid(useful) * np.log(3) == pytest.approx(0.1, abs=1e-3)
    assert harmful == pytest.approx(MIN_LOGIT, abs=0.5)


def test_a_stopping_rule_sees_probabilities_without_the_class_weights(clinic):
    """Untrained, P gives each class about a third, and without the weights the commonest has far more."""
    settings, cells = quick_paper(clinic, random_stops=False, stop="own:rule"), clinic.train.cells[:50]
    own, state = learner(clinic, settings, UserCode(stop=lambda state, probs: probs[0] > 4 * probs[2]))
    episodes = jax.jit(core.play)(own, state, core.bank_of_round(own, 0), cells, jnp.arange(50))
    assert np.median(episodes.final.step) == 1  # The required purchase.

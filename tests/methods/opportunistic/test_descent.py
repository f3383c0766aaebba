"""The fast forms of a round against plain ones: a CPU's, an accelerator's, and Algorithm 1's own."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from ol_jax.core.backend import compiling_for
from ol_jax.core.encoder import encode
from ol_jax.core.rollout import NO_ACTION
from ol_jax.methods.opportunistic import learner as core
from ol_jax.methods.opportunistic.certainty import as_masks
from ol_jax.methods.opportunistic.replay import cells_of, draw_minibatches
from ol_jax.methods.opportunistic.update import Weights, descend
from tests.probes import learner, quick, quick_paper

RECIPES = {
    "paper": lambda data: quick_paper(data, warm_up=0, updates=3, sparsity=0.01, weight_decay=0.1, budget=9),
    "tuned": lambda data: quick(data, updates=3, folds=1, rounds=3),
}


@pytest.fixture(scope="module")
def trained(clinic):
    """The learner of each recipe, its state after a round, and the next round's rows."""

    def after_a_round(settings):
        own, start = jax.device_put(learner(clinic, settings))
        first, second = (
            clinic.train.take(slice(start, start + settings.envs)) for start in (0, settings.envs)
        )
        return (
            own,
            jax.jit(core.train_round)(own, start, first.cells, first.labels)[0],
            second.cells,
            second.labels,
        )

    return {name: after_a_round(recipe(clinic)) for name, recipe in RECIPES.items()}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.slow
def test_an_accelerators_round_equals_a_cpus_and_has_no_scatter_add(trained, recipe):
    traced = jax.jit(core.train_round).trace(*trained[recipe])
    with compiling_for("gpu"):
        fewer_launches = jax.jit(core.train_round).trace(*trained[recipe])
    assert "scatter-add" in str(traced.jaxpr)
    assert "scatter-add" not in str(fewer_launches.jaxpr), "a GPU sums it in another order each time"
    expected, found = (each.lower().compile()(*trained[recipe]) for each in (traced, fewer_launches))
    np.testing.assert_array_equal(found[0].replay.episodes.purchases, expected[0].replay.episodes.purchases)
    chex.assert_trees_all_close(
        *((state.networks, state.target, state.optimiser, info) for state, info in (found, expected)),
        atol=2e-5,
    )


def test_updates_equal_adam_on_the_losses_of_section_3_2(trained):
    learner, state, *_ = trained["paper"]
    agent, settings, episodes = learner.agent, learner.agent.settings, state.replay.episodes
    bank, minibatches = core.bank_of_round(learner, 1), draw_minibatches(agent, state.replay, learner.key)
    optimiser = optax.adamw(settings.learning_rate, weight_decay=settings.weight_decay)

    def loss(networks, slot, step, mask):
        inputs = encode(agent.encoder, episodes.cells[slot], episodes.known_after[slot] <= step)
        masks = [layer[mask % settings.samples] for layer in as_masks(bank, settings.p_widths)]
        outputs, activations = networks.p_network(networks.p_network.first(inputs), masks)
        value = networks.q_network(networks.q_network.summarise(inputs, activations))[
            episodes.purchases[slot, step]
        ]
        q_loss = jnp.where(step < episodes.length[slot], (value - episodes.gains[slot, step]) ** 2, 0)
        norms = jnp.linalg.norm(networks.p_network.first.kernel[...], axis=1)
        return q_loss - jax.nn.log_softmax(outputs)[episodes.label[slot]] + settings.sparsity * norms.sum()

    def step(weights, minibatch):
        rows = (
            minibatch.transitions.slot,
            minibatch.transitions.step,
            minibatch.first_mask + jnp.arange(settings.batch),
        )
        gradients = jax.grad(lambda own: jax.vmap(loss, (None, 0, 0, 0))(own, *rows).mean())(weights.networks)
        changes, moments = optimiser.update(gradients, weights.optimiser, weights.networks)
        networks = optax.apply_updates(weights.networks, changes)
        return Weights(networks, optax.incremental_update(networks, weights.target, 0.02), moments), None

    start = Weights(state.networks, state.target, state.optimiser)
    found, _ = jax.jit(descend)(agent, learner.inputs_of, start, state.replay, minibatches, bank, state.round)
    chex.assert_trees_all_close(found, jax.lax.scan(step, start, minibatches.each)[0], atol=2e-5)


@pytest.mark.parametrize("updates", [1, 40])
def test_minibatches_go_through_the_stored_episodes_evenly(trained, updates):
    learner, state, *_ = trained["tuned"]
    settings = replace(learner.agent.settings, updates=updates, batch=24, masked=16)
    agent, episodes = replace(learner.agent, settings=settings), jax.device_get(state.replay.episodes)
    drawn = jax.jit(draw_minibatches)(agent, state.replay, learner.key)
    counts = np.bincount(drawn.each.transitions.slot.ravel(), minlength=64)
    assert (len(counts), counts.sum(), np.ptp(counts) <= 1) == (64, 40 * updates, True)

    last = jax.device_get(jax.tree.map(lambda leaf: leaf[-1], drawn.each))
    cells, (slot, step, label, _, action, _) = cells_of(agent, drawn.shuffled, last), last.transitions
    np.testing.assert_array_equal(cells.values.T, episodes.cells[slot])
    np.testing.assert_array_equal(label, episodes.label[slot])
    np.testing.assert_array_equal(cells.known.T[:24], (episodes.known_after[slot] <= step[:, None])[:24])
    assert (action[24:] == NO_ACTION).all()
    assert 0.3 < cells.known.T[24:].mean() < 0.8

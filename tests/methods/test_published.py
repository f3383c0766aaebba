"""GDFS, DIME, SEFA and AACO, each beside a slow and obvious form of its rule."""

from itertools import combinations

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ol_jax.core.env import state_knowing
from ol_jax.core.noise import Noise
from ol_jax.core.value_model import entropy
from ol_jax.errors import InputError
from ol_jax.evaluation.study import run_study
from ol_jax.methods import dime, gdfs, sefa
from ol_jax.methods.epochs import weights_of, with_weights
from ol_jax.methods.masked import PricedRows
from ol_jax.methods.registry import PUBLISHED
from ol_jax.research.baselines import registry
from ol_jax.storage.folder import RunFolder
from ol_jax.training import fitting, runs
from ol_jax.training.driver import Options
from ol_jax.training.progress import Clock
from tests import probes

QUIET, STEPS = Noise(np.uint32(5), None), 3


@pytest.fixture(scope="module")
def batch(clinic):
    start = np.tile(np.arange(7) < 2, (16, 1))
    return PricedRows(clinic.train.cells[:16], clinic.train.labels[:16], start, ~start)


def loss_and_gradients(loss, model):
    return jax.jit(jax.value_and_grad(lambda own: loss(with_weights(model, own)).mean()))(weights_of(model))


def test_the_noise_is_uniform_and_its_streams_are_unrelated():
    first, second = (np.asarray(QUIET.fold(number).uniform((50_000,))) for number in (0, 1))
    assert stats.kstest(first, "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef([first[1:], first[:-1], second[1:]])[np.triu_indices(3, 1)]).max() < 0.02
    thinned = Noise(np.uint32(1), 0.3).thinned(jnp.ones(50_000))
    assert (np.mean(thinned == 0), thinned.mean()) == pytest.approx((0.3, 1), abs=0.01)


def test_gdfs_equals_its_episode_taken_a_step_at_a_time(fitted, batch):
    model = fitted("gdfs").value_model
    gumbels = -jnp.log(-jnp.log(QUIET.fold(2).uniform((STEPS, *batch.start.shape))))

    def plain(model):
        mask, total = jnp.float32(batch.start), 0
        for gumbel in gumbels:
            logits = model.selector(batch.cells, mask)
            outputs = model.predictor(batch.cells, jnp.maximum(mask, jax.nn.softmax((logits + gumbel) / 0.5)))
            total -= jax.nn.log_softmax(outputs)[np.arange(16), batch.labels]
            mask += jax.nn.one_hot(jnp.argmax(logits - 1e6 * mask, 1), mask.shape[1])
        return total / STEPS

    found = loss_and_gradients(lambda own: gdfs.soft_loss(own, batch, QUIET, jnp.full(STEPS, 0.5)), model)
    chex.assert_trees_all_close(found, loss_and_gradients(plain, model), atol=1e-5)


def test_dime_equals_its_episode_taken_a_step_at_a_time(fitted, batch):
    model, rows, costs = fitted("dime").value_model, np.arange(16), np.linspace(0.2, 2, 7, dtype="f")

    def plain(model):
        mask, errors = jnp.float32(batch.start), 0
        probs = jax.nn.softmax(model.predictor(batch.cells, mask))
        losses = [-jnp.log(probs[rows, batch.labels])]
        for _ in range(STEPS):
            values = jax.nn.sigmoid(model.values(batch.cells, mask))
            values *= jax.lax.stop_gradient(jax.vmap(entropy)(probs))[:, None]
            action = jnp.argmax(values / costs - 1e6 * mask, 1)
            mask += jax.nn.one_hot(action, mask.shape[1])
            probs = jax.nn.softmax(model.predictor(batch.cells, mask))
            losses.append(-jnp.log(probs[rows, batch.labels]))
            errors += (values[rows, action] - jax.lax.stop_gradient(losses[-2] - losses[-1])) ** 2
        return sum(losses) / len(losses) + errors / STEPS

    terms = dime.DimeTerms(jnp.zeros(STEPS), costs)
    found = loss_and_gradients(lambda own: dime.loss(own, batch, QUIET, terms), model)
    chex.assert_trees_all_close(found, loss_and_gradients(plain, model), atol=1e-5)


def test_sefa_scores_by_each_classs_normalised_gradients(fitted, clinic):
    model = fitted("sefa").value_model
    state = state_knowing(clinic.prices.arrays(), clinic.test.cells[0], jnp.arange(8) < 2)
    samples = jax.jit(sefa.Sefa._samples)(model, state)
    slopes = np.asarray(jax.jit(jax.vmap(jax.jacrev(model._classify)))(samples))
    norms = np.linalg.norm(slopes.reshape(len(samples), 3, len(state.on_sale), -1), axis=-1)
    gains, probs = jax.jit(lambda own: (own.gains(state), own.probs(state)))(model)
    scores = np.asarray(probs) @ np.mean(norms / norms.sum(2, keepdims=True), 0) * np.asarray(state.on_sale)
    np.testing.assert_allclose(gains / gains.max(), scores / scores.max(), rtol=1e-4)


def test_sefas_quantiles_are_normal_scores_and_a_tie_takes_the_middle():
    knots = np.quantile([np.arange(1001), np.repeat([0, 1], [801, 200])], sefa.LEVELS, axis=1).T
    found = jax.jit(sefa.Quantiles(np.float32(knots), np.zeros(2, bool)).scores)(np.float32([900, 0]))
    assert found[0] == pytest.approx(stats.norm.ppf(0.9), abs=0.01)
    assert stats.norm.ppf(0.001) < found[1] < stats.norm.ppf(0.4)


def test_aaco_buys_the_best_member_of_the_best_of_all_sets(clinic):
    model = probes.published("aaco", clinic, sets=128, alpha=0.002)
    own, known, prices = model.value_model, np.arange(8) < 2, clinic.prices.on_host
    inputs = np.asarray(
        jax.vmap(lambda row: own.predictor.encoder.slope * row[own.predictor.encoder.feature])(own.cells)
    )
    inputs = inputs[
        :, np.asarray(own.predictor.encoder.feature < 2) & np.asarray(own.predictor.encoder.slope > 0)
    ]
    sets = [chosen for size in range(1, 6) for chosen in combinations(range(2, 7), size)]
    masks = np.array([np.isin(prices.action_of, (0, 1, *chosen)) for chosen in sets])
    whole = np.flatnonzero(~np.isnan(inputs).any(1))[:6]
    chosen = set()
    for row in whole:
        near = np.argsort(np.nan_to_num(np.sum((inputs - inputs[row]) ** 2, 1), nan=np.inf))[:5]
        probs = model.probs(np.repeat(own.cells[near], len(sets), 0), np.tile(masks, (5, 1)))
        losses = -np.log(probs.reshape(5, len(sets), 3)[np.arange(5), :, own.labels[near]]).mean(0)
        costs = [prices.full[[*each]].sum() / prices.full.mean() for each in sets]
        plan = sets[np.argmin(losses + 0.002 * np.array(costs))]
        gains = jax.jit(type(own).gains)(
            own, state_knowing(clinic.prices.arrays(), own.cells[row], jnp.array(known))
        )
        chosen.add(best := min(plan, key=lambda action: losses[sets.index((action,))]))
        assert np.argmax(gains[2:] / prices.full[2:]) + 2 == best
    assert len(chosen) > 1


@pytest.mark.parametrize("method", PUBLISHED)
def test_it_learns_and_is_stored_whole(fitted, clinic, method, tmp_path):
    runs.save(RunFolder(tmp_path), model := fitted(method), clinic, "tuned")
    probes.assert_same(
        RunFolder(tmp_path).model().run(clinic.test.cells), trace := model.run(clinic.test.cells)
    )
    assert probes.accuracy(trace, clinic.test) > 0.78


@pytest.mark.parametrize("method", PUBLISHED)
@pytest.mark.slow
def test_it_follows_the_signpost(method):
    data = probes.signpost()
    more = {"sefa": {"epochs": 25}, "aaco": {"neighbours": 40, "epochs": 10}}.get(method, {"epochs": 8})
    model = probes.published(method, data, budget=2, **more)
    assert probes.accuracy(model.run(data.test.cells, budget=2), data.test) > (
        0.9 if method == "sefa" else 0.96
    )


def test_a_time_limit_is_recorded_as_steps_that_repeat_the_fit(clinic):
    small = {"width": 32, "epochs": 3, "learning_rate": 0.01, "stages": 2}
    hurried = fitting.fit(clinic, "dime", overrides=small, options=Options(Clock.start(0)))
    assert hurried.settings.stage_steps == (("predictor", 1), ("stage_1", 1), ("stage_2", 1))
    again = fitting.fit(clinic, "dime", overrides=small | {"epochs": [1, 1, 1]})
    chex.assert_trees_all_equal(again.value_model, hurried.value_model)


def test_as_a_baseline_it_takes_the_models_terms(fitted, clinic, monkeypatch):
    def quickly(dataset, method, overrides):
        assert (method, overrides["budget"], overrides["gaps"], len(dataset.test)) == (
            "dime",
            6,
            "charged",
            225,
        )
        return fitted(method)

    monkeypatch.setattr(registry, "fit", quickly)
    study = run_study(fitted("mixture"), clinic, clinic.test, [3, 6], (), registry.find_baselines("dime"))
    probes.assert_same(study.traces["DIME"].by_budget[1], fitted("dime").run(clinic.test.cells, budget=6))


def test_a_setting_of_another_method_is_refused(clinic):
    with pytest.raises(InputError, match="beta is for the method sefa"):
        fitting.fit(clinic, "dime", overrides={"beta": 0.1})
    with pytest.raises(InputError, match="sefa needs classes"):
        fitting.fit(probes.skewed(200), "sefa")

from dataclasses import replace

import numpy as np
import pytest

from ol_jax.core.task import NO_LABEL
from ol_jax.data.draws import Draws, row_weights
from ol_jax.data.encoding import fit_encoder
from ol_jax.errors import InputError, InputWarning
from ol_jax.preprocessing.imbalance.remedies import class_weights
from ol_jax.storage.arrays import flatten
from ol_jax.storage.folder import RunFolder
from ol_jax.training import driver, members, runs, time_limit
from ol_jax.training.checkpoints import restore
from ol_jax.training.config import Config
from ol_jax.training.driver import fit
from ol_jax.training.planning import money_levels
from ol_jax.training.trainer import Trainer
from tests.probes import price_list, quick


def arrays(model):
    return flatten((model.encoder, model.value_model.members, model.value_model.bank, model.calibration))


def test_test_rows_choose_nothing_and_a_seed_repeats(clinic, model):
    spoiled = replace(
        clinic, test=replace(clinic.test, cells=clinic.test.cells * -9, labels=clinic.test.labels[::-1])
    )
    np.testing.assert_equal(arrays(fit(spoiled, quick(spoiled))), arrays(model))


def test_another_seed_gives_another_model(clinic, model):
    other = fit(clinic, quick(clinic, seed=1))
    assert not np.array_equal(
        other.value_model.members.q_network.head[...], model.value_model.members.q_network.head[...]
    )


def test_a_resumed_run_equals_an_unbroken_one(clinic, model, tmp_path):
    run = RunFolder(tmp_path)
    runs.start(run, Config(), clinic, model.settings)
    first = Trainer(clinic, model.settings)
    driver.train(first, [run], go_on=lambda: first.rounds_done < 17, checkpoint_every=np.inf)
    assert not run.finished
    (run.checkpoints / "18.orbax-checkpoint-tmp").mkdir()  # As a kill in the middle of a save leaves it.

    run = RunFolder(tmp_path)
    second = Trainer(run.dataset(), run.manifest.settings)
    restore(run, second)
    assert second.rounds_done == 17
    driver.train(second, [run], go_on=lambda: True, checkpoint_every=np.inf)
    np.testing.assert_equal(arrays(run.model()), arrays(model))
    assert not run.checkpoints.exists()


def test_a_member_never_trains_on_the_rows_that_judge_it(clinic):
    members = Trainer(clinic, quick(clinic, folds=3)).members
    trained = [{row.tobytes() for row in member.rows.cells[member.draws(0, 50_000)]} for member in members]
    for member, seen in zip(members, trained, strict=True):
        assert not seen & {row.tobytes() for row in member.held_out.cells}
        assert len(seen) == pytest.approx(len(clinic.train) * 2 / 3, abs=1)
    assert len(set.union(*trained)) == len(clinic.train)


def test_a_trial_that_does_badly_on_held_out_rows_is_left_out(clinic):
    trainer = Trainer(clinic, quick(clinic, trials=[("kl", 1.0, 0), ("loss", 1e-3, 0)]))
    while not trainer.done:
        trainer.step()
    crushed, sound = trainer.trial_losses()
    assert crushed > 1.2 * sound
    kept = [state.best.q_network.head[...] for state in trainer.state[2:]]
    np.testing.assert_array_equal(trainer.model().value_model.members.q_network.head[...], kept)


def test_a_check_keeps_the_best_networks_and_not_the_latest(clinic):
    trainer = Trainer(clinic, quick(clinic))
    member, untrained = trainer.members[0], trainer.members[0].init()
    for _ in range(15):
        trainer.step()
    good = member.check(trainer.state[0], trainer.copy()[0].learning.target)
    assert member.check(good, untrained.best).best is good.best
    assert member.check(untrained, untrained.best).best_loss > good.best_loss


def test_balancing_draws_each_class_as_often_and_unlabelled_rows_do_not_crowd_them_out():
    labels = np.repeat([0, 1, 2, NO_LABEL], [900, 90, 10, 50_000])
    weights = class_weights(np.bincount(labels[labels >= 0]), "weights")
    np.testing.assert_allclose(weights, 1000 / (3 * np.array([900, 90, 10])))
    drawn = labels[Draws(row_weights(labels, weights), (0,))(0, 30_000)]
    np.testing.assert_allclose(np.bincount(drawn + 1) / 30_000, [1 / 3, 2 / 9, 2 / 9, 2 / 9], atol=0.01)


def test_levels_of_money_hold_the_exact_fits():
    levels = money_levels(price_list([1] * 16 + [22.78, 11.41, 14.51]).arrays())
    assert {0, 100, 200, 1141, 1451, 2278} <= set(levels.tolist())
    assert (np.diff(levels) >= 0).all()


@pytest.mark.parametrize(("seconds", "rounds"), [(np.inf, 1000), (100, 72), (1, 5)])
def test_a_time_limit_cuts_the_rounds(clinic, monkeypatch, recwarn, seconds, rounds):
    ticks = iter(range(100))  # Every step and check seems to take a second, and starting takes eight.
    monkeypatch.setattr(time_limit, "monotonic", lambda: next(ticks))
    assert time_limit.within(seconds, clinic, quick(clinic, rounds=1000), began=0).rounds == pytest.approx(
        rounds, abs=1
    )
    assert any(warning.category is InputWarning for warning in recwarn) == (seconds == 1)


def test_divergence_is_reported(clinic):
    trainer = Trainer(clinic, replace(quick(clinic, rounds=1), learning_rate=float("nan")))
    trainer.step()
    with pytest.raises(InputError, match="diverged"):
        trainer.model()


def test_another_split_of_a_table_compiles_nothing(clinic, model):
    fewer = replace(clinic, train=clinic.train.sample(700), validation=clinic.validation.sample(99))
    inputs = [
        fit_encoder(each.schema, each.train, np.ones(len(each.train)), 8, 2, True, True).inputs
        for each in (clinic, fewer)
    ]
    assert inputs[0] != inputs[1]
    programs = members._short_round.jitted, members._path_losses.jitted
    compiled = [program._cache_size() for program in programs]
    trainer = Trainer(fewer, quick(fewer))
    trainer.step()
    trainer.check()
    assert [program._cache_size() for program in programs] == compiled

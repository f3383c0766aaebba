"""What the driver gives every method, the manual's own example among them."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import jax
import numpy as np
import pytest

from ol_jax import InputError, InputWarning, OpportunisticClassifier, Stage, Stream, load
from ol_jax.core.arrays import flatten
from ol_jax.core.noise import Noise
from ol_jax.core.task import NO_LABEL
from ol_jax.methods.protocol import Method
from ol_jax.methods.registry import METHODS as BUILT_IN
from ol_jax.storage import checkpoint
from ol_jax.storage.folder import RunFolder
from ol_jax.storage.packing import arrays_of
from ol_jax.training import fits, fitting, members, runs
from ol_jax.training.driver import Options, Stopped
from ol_jax.training.fits import Fit
from ol_jax.training.fitting import Brief, fit_brief
from ol_jax.training.progress import Clock
from tests import probes
from tests.probes import accuracy, fit, quick
from tests.released.answers import command

PAGE = (Path(__file__).parents[2] / "docs" / "new-method.md").read_text(encoding="utf-8")
EXAMPLE, COMMANDS = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
OWN, SMALL = "two_heads:TwoHeads", {"passes": 12, "rate": 0.01}


@pytest.fixture(scope="module", autouse=True)
def two_heads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "two_heads", module := ModuleType("two_heads"))
        exec(EXAMPLE, vars(module))
        yield module


@pytest.fixture(scope="module")
def own(clinic):
    return fitting.fit(clinic, OWN, overrides=SMALL)


def stop(*_):
    raise Stopped


def request_for(model):
    return Brief(model.own_method or probes.method_with(model.settings), overrides=vars(model.settings))


@pytest.mark.parametrize(
    "name",
    [
        "auto",
        OWN,
        *(pytest.param(each, marks=pytest.mark.slow) for each in BUILT_IN if each != "auto"),
    ],
)
def test_stopped_at_three_moments_it_has_a_model_each_time_and_ends_as_if_unbroken(
    clinic, fitted, own, name, tmp_path
):
    model, run = own if name == OWN else fitted(name), RunFolder(tmp_path / "Project [2024]")
    for moment in {"auto": (2, 13, 42), "opportunistic": (1, 9, 17), "dime": (1, 3, 8)}.get(name, (1, 2, 3)):
        with pytest.raises(KeyboardInterrupt):
            fit_brief(clinic, request_for(model), Options(pauses={moment}, at_pause=stop), run)
        assert (run.steps, run.finished) == ([moment], False)
        assert RunFolder(run.path, model.own_method).model(moment).schema == model.schema
    (run.checkpoints / ".99.0.partial").mkdir()  # As a kill in the middle of a save leaves it.
    resumed, log = fit_brief(clinic, request_for(model), Options(), run)
    np.testing.assert_equal(arrays_of(replace(resumed, summary=None, tallies=None)), arrays_of(model))
    assert len({(record["round"], record["member"]) for record in log}) == len(log)
    assert not run.checkpoints.exists()


def test_the_last_checkpoints_and_the_best_are_kept_and_each_predicts(clinic, own, tmp_path):
    run, options = RunFolder(tmp_path, own.own_method), Options(checkpoint_every=0, keep_checkpoints=2)
    ruined = replace(request_for(own), overrides=SMALL | {"rate": 0.3, "passes": 40})
    fit_brief(clinic, ruined, options, run)
    losses = run.checkpoint_losses
    assert (run.steps, run.steps[-1]) == (sorted(losses), 40)
    assert run.steps == sorted({*run.steps[-2:], min(losses, key=losses.get)})
    first, last = (
        load(tmp_path, step=step, method=OWN).model_.run(clinic.test.cells) for step in (run.steps[0], 40)
    )
    assert not np.allclose(first.probs, last.probs)
    np.testing.assert_array_equal(last.purchases, run.model().run(clinic.test.cells).purchases)
    with pytest.raises(InputError, match=r"no checkpoint at step 41\. It has checkpoints at the steps"):
        run.model(41)


def test_plain_orbax_restores_a_model(model, tmp_path):
    from orbax.checkpoint import v1

    checkpoint.write(tmp_path / "model", arrays_of(model))
    kernel = v1.load(tmp_path / "model")["model"]["members"]["p_network"]["first"]["kernel"]
    np.testing.assert_array_equal(kernel, model.value_model.members.p_network.first.kernel[...])


@pytest.mark.slow
def test_the_manuals_method_trains_sweeps_compares_and_streams(tmp_path, monkeypatch, capsys):
    assert len(EXAMPLE.splitlines()) < 110
    monkeypatch.chdir(tmp_path)
    X, y = probes.patients(300)
    X.assign(y=y).to_csv("digits.csv", index=False)
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        listen := lambda event, _, fun_name="", **more: compiled.append((event, fun_name))
    )
    for line in (
        COMMANDS.replace("digits", "digits.csv --target y --set passes=9")
        .replace(" auto", "")
        .replace("10", "2")
        .splitlines()
    ):
        compiled.clear()
        command(*line.split()[1:])
        assert "evaluate" in line or OWN in capsys.readouterr().err.splitlines()[0]
        loops = sum("backend_compile" in event and name == "jit(_advance)" for event, name in compiled)
        assert loops == 1 or "sweep" not in line
    jax.monitoring.unregister_event_duration_listener(listen)
    assert len([*Path("runs/digits-sweep/runs").glob("*/model")]) == 16

    with pytest.raises(InputError, match=f"imported only when you ask.*{OWN}"):
        load("runs/heads")
    model = load("runs/heads", method=OWN)
    assert (model.settings, model.score(X, y) > 0.85) == ({"units": 128, "passes": 9}, True)
    before = model.predict_proba(X)
    assert 0 < np.abs(model.partial_fit(X[:64], y[:64]).predict_proba(X) - before).mean() < 0.1


def test_a_stream_refuses_a_method_with_no_update_by_name(fitted, clinic, tmp_path):
    runs.save(RunFolder(tmp_path), fitted("dime"), clinic, "tuned")
    with pytest.raises(InputError, match="dime has no `update`"):
        Stream(load(tmp_path))


@pytest.mark.parametrize("name", ["auto", "opportunistic", pytest.param("dime", marks=pytest.mark.slow)])
def test_going_on_from_a_model_keeps_what_it_knew(clinic, fitted, name):
    start, few = fitted(name), replace(clinic, train=clinic.train.sample(60))
    little = {
        "auto": {"first_rounds": 1, "later_rounds": 1, "trees": 2, "plans": "none"},
        "opportunistic": {"rounds": 1},
        "dime": {"epochs": 1, "learning_rate": 1e-4},
    }[name]
    warm = fit_brief(
        few, replace(request_for(start), overrides=vars(start.settings) | little, start=start), Options()
    )[0]
    assert warm.fingerprint != start.fingerprint
    assert (
        accuracy(warm.run(clinic.test.cells), clinic.test)
        > accuracy(start.run(clinic.test.cells), clinic.test) - 0.04
    )
    if name == "auto":
        assert warm.value_model.forest.roots.shape[2] > start.value_model.forest.roots.shape[2]
    with pytest.raises(InputError, match=f"of the method {name}, not mixture"):
        fit_brief(few, Brief("mixture", start=start), Options())


@pytest.mark.slow
def test_new_rows_are_read_as_the_models_own_were(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (X, y), (new, labels) = probes.patients(300), probes.patients(300, seed=1)
    new = new[new.columns[::-1]].assign(cough="none")
    model = OpportunisticClassifier(probes.PATIENT_COSTS, method="mixture", warm_start=True).fit(X, y)
    model.save("first")
    new.assign(outcome=labels).to_csv("new.csv", index=False)
    command("train", "new.csv", "--init", "first", "--out", "second")
    for second in (
        load("second"),
        OpportunisticClassifier().fit(new, labels, init="first"),
        model.fit(new, labels),
    ):
        assert second.model_.schema.features == load("first").model_.schema.features
        assert (second.model_.prices.total, second.score(X, y) > 0.9) == (15.5, True)
        assert second.model_.fingerprint != load("first").model_.fingerprint


@pytest.mark.parametrize("name", ["opportunistic", "auto"])
@pytest.mark.slow
def test_a_table_larger_than_the_device_trains_on_all_its_rows(monkeypatch, name):
    data, drawn = probes.signpost(), []
    monkeypatch.setattr(fits, "room_for_cells", lambda: 6 * 200)
    monkeypatch.setattr(members, "WINDOW_CELLS", 6 * 640)
    monkeypatch.setattr(
        members.Draws,
        "__call__",
        lambda self, *more, real=members.Draws.__call__: drawn.append(real(self, *more)) or drawn[-1],
    )
    model = probes.METHODS[name](data, folds=1)
    assert len(np.unique(np.concatenate(drawn))) > 1000
    assert accuracy(model.run(data.test.cells, budget=2), data.test) == 1


def test_test_rows_choose_nothing_and_another_seed_gives_another_model(clinic, model):
    spoiled = replace(
        clinic, test=replace(clinic.test, cells=clinic.test.cells * -9, labels=clinic.test.labels[::-1])
    )
    np.testing.assert_equal(arrays_of(fit(spoiled, quick(spoiled))), arrays_of(model))
    assert fit(clinic, quick(clinic, seed=1)).fingerprint != model.fingerprint


def test_a_fold_never_trains_on_the_rows_that_judge_it(clinic):
    settings = quick(clinic, folds=3)
    inputs = [
        each.inputs(each.stages[0]) for each in Fit(clinic, probes.method_with(settings), settings).members
    ]
    draw = jax.jit(lambda table: table.draw(Noise(np.uint32(0)), 50_000).cells)
    trained = [{row.tobytes() for row in np.asarray(draw(each.train))} for each in inputs]
    for own, seen in zip(inputs, trained, strict=True):
        assert not seen & {row.tobytes() for row in own.validation.rows.cells}
        assert len(seen) == pytest.approx(len(clinic.train) * 2 / 3, abs=1)
    assert len(set.union(*trained)) == len(clinic.train)


def test_folds_of_any_method_are_averaged_and_stored(clinic, tmp_path):
    model = fit_brief(clinic, Brief("mixture", overrides={"folds": 2}), Options(), RunFolder(tmp_path))[0]
    first, second = model.value_model.folds
    assert not np.array_equal(first.mixture.log_weights, second.mixture.log_weights)
    assert accuracy(model.run(clinic.test.cells), clinic.test) > 0.8


@pytest.mark.parametrize(("learns_unlabelled", "shares"), [(True, [3, 2, 2, 2]), (False, [0, 3, 3, 3])])
def test_balancing_draws_each_class_as_often_and_unlabelled_rows_do_not_crowd_them_out(
    learns_unlabelled, shares
):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, NO_LABEL], [900, 90, 20, 50_000]))
    data = probes.dataset(np.zeros((len(labels), 1)), labels)
    settings = quick(data, balance="weights", folds=1)
    problem = members.as_taught(
        fits.Problem(data, settings, data.train, None, data.validation), learns_unlabelled
    )
    drawn = jax.jit(lambda table: table.draw(Noise(np.uint32(0)), 30_000))(
        members.training_rows(problem)
    ).labels
    np.testing.assert_allclose(np.bincount(drawn + 1) / 30_000, np.divide(shares, 9), atol=0.01)


def test_a_check_keeps_the_best_networks_and_not_the_latest(clinic):
    settings = quick(clinic, folds=1, schedule="constant")
    group = probes.rounds(clinic, settings)
    group.advance(14)  # The second check.
    best = group.wait()[0].metrics["best_held_out_loss"][-1]
    kept = jax.device_get(group.finish())
    ruined = jax.tree.map(lambda leaf: leaf * 30, group.state.learning.networks)
    group.state = group.state._replace(learning=group.state.learning._replace(networks=ruined, target=ruined))
    group.advance(16)
    assert group.wait()[0].metrics["best_held_out_loss"][-1] == best < np.inf
    np.testing.assert_equal(flatten(group.finish()), flatten(kept))


def test_a_time_limit_shortens_a_schedule_and_its_settings_repeat_the_fit(clinic):
    with pytest.warns(InputWarning, match="too short"):
        hurried = fitting.fit(clinic, overrides=probes.QUICK, options=Options(Clock.start(0)))
    assert hurried.settings.stage_steps == (("rounds", 5),)
    assert (
        fit(clinic, hurried.settings).fingerprint
        == fit(clinic, quick(clinic, rounds=5)).fingerprint
        == hurried.fingerprint
    )
    assert (
        fitting.fit(clinic, overrides=probes.QUICK, options=Options(Clock.start(1e6))).settings.stage_steps
        is None
    )


def test_divergence_is_reported(clinic):
    with pytest.raises(InputError, match="diverged"):
        fit(clinic, replace(quick(clinic, rounds=1), learning_rate=float("nan")))


@pytest.mark.slow
def test_another_split_of_a_table_compiles_nothing(clinic, model):
    fewer, compiled = (
        replace(clinic, train=clinic.train.sample(1040), validation=clinic.validation.sample(199)),
        [],
    )
    jax.monitoring.register_event_duration_secs_listener(
        listen := lambda event, _, fun_name="", **more: compiled.append(fun_name)
    )
    fit(fewer, quick(fewer))
    jax.monitoring.unregister_event_duration_listener(listen)
    assert "jit(_advance)" not in compiled


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([print], "only Stage or HostStage"),
        ([Stage("a b", print)], "one word"),
        ([Stage("a", print, needs=("b",))], "needs 'b'"),
    ],
)
def test_stages_that_cannot_run_are_refused(clinic, stages, message):
    class Faulty(Method):
        def stages(self, problem):
            return stages

    with pytest.raises(InputError, match=message):
        fitting.fit(clinic, Faulty)

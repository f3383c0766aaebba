import re
from dataclasses import asdict, fields
from pathlib import Path

import pytest

from ol_jax.errors import InputError
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.methods.protocol import Shape
from ol_jax.methods.registry import method_for
from ol_jax.training.config import Config, read_config
from ol_jax.training.resolve import parse_assignments, resolve, shape_of
from tests import probes

TABLE = Shape((5000, 5000), 20, 20)


@pytest.mark.parametrize(
    ("features", "p_widths"), [(45, (64, 32, 16)), (519, (128, 32)), (784, (512, 512, 128, 64))]
)
@pytest.mark.parametrize("overrides", [{}, {"batch": 128}, {"envs": 50}])
def test_the_paper_recipe_keeps_the_papers_ratios(features, p_widths, overrides):
    settings = resolve("paper", Shape((100, 100), features, features), overrides | {"random_stops": False})
    transitions = settings.envs * settings.horizon
    assert (settings.p_widths, settings.samples, settings.predict_samples) == (p_widths, 1000, 100)
    assert settings.updates * settings.batch / transitions == pytest.approx(
        128 / (1 + features / 100), rel=0.01
    )
    assert settings.replay_rounds * transitions == 1000 * features
    assert settings.replay_rounds >= 10
    assert 1 - settings.target_rate == pytest.approx(0.999 ** (settings.batch / 128))
    assert settings.rounds * settings.envs == 40_000
    assert not settings.reads_whole_rows


def test_the_paper_recipe_replays_by_the_purchases_that_exploring_episodes_make():
    data = probes.signpost()
    small = {"p_widths": [4], "q_widths": [4], "samples": 2, "envs": 20, "rounds": 50, "batch": 32}
    group = probes.rounds(data, settings := resolve("paper", shape_of(data), small))
    group.advance(settings.rounds)
    purchases = group.wait()[0].metrics["purchases"].mean()
    assert purchases < 0.85 * settings.envs * settings.horizon
    papers = 128 / (1 + len(data.schema.features) / 100)
    assert settings.updates * settings.batch / purchases == pytest.approx(papers, rel=0.04)


def test_tuned_follows_the_data():
    small, rare = resolve("tuned", Shape((50, 55), 5, 5)), resolve("tuned", Shape((20_000, 60), 20, 20))
    large = resolve("tuned", Shape((350_000, 350_000), 1000, 1000))
    assert small.weight_decay == rare.weight_decay > large.weight_decay
    assert small.rounds < large.rounds
    assert small.bins > large.bins
    assert small.p_widths < large.p_widths


def test_assignments():
    parsed = parse_assignments(
        ["p_widths=8,4", "q_widths=[2, 2]", "reward = l1", "shared=false", "learning_rate=1e-2"]
    )
    settings = resolve("paper", TABLE, parsed)
    assert (settings.p_widths, settings.q_widths, settings.shared, settings.learning_rate) == (
        (8, 4),
        (2, 2),
        False,
        0.01,
    )


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("rounds", "has no value"),
        ("round=5", "Did you mean 'rounds'"),
        ("rounds=0", "rounds cannot be 0"),
        ("rounds=2.5", "rounds cannot be 2.5"),
        ("dropout=1", "less than 1"),
        ("learning_rate=NaN", "learning_rate cannot be"),
        ("seed=99999999999", "seed cannot be"),
        ("reward=best", "no reward 'best'"),
        ("planner_updates=0", "planner_updates is gone"),
        ("p_widths=8", "same number of layers"),
        ("bootstrap=true", "no bound"),
    ],
)
def test_bad_settings_are_refused(assignment, message):
    with pytest.raises(InputError, match=message):
        resolve("tuned", TABLE, parse_assignments([assignment]))


def test_a_config_file_takes_settings_at_either_level(write):
    config = read_config(
        write('recipe = "paper"\nrounds = 3\n[settings]\nseed = 2\n[table]\ntarget = "y"', "c.toml")
    )
    assert (config.recipe, config.settings, config.table.target) == ("paper", {"rounds": 3, "seed": 2}, "y")
    for text, message in [
        ('{"recipy": 1}', "recipy: There is no such key"),
        ('{"table": {"taget": "y"}}', "taget"),
        ("{", "cannot be read"),
    ]:
        with pytest.raises(InputError, match=message):
            read_config(write(text, "c.json"))


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
    assert {field.name for field in fields(OpportunisticSettings)} <= set(re.findall(r"`(\w+)`", page))


def test_folds_must_fit_the_rows():
    assert resolve("tuned", Shape((50, 50), 5, 5, grouped=True)).folds == 1
    for shape, message in (
        (Shape((50, 50), 5, 5, grouped=True), "a group keeps together"),
        (Shape((2, 2), 5, 5), "more folds"),
    ):
        with pytest.raises(InputError, match=message):
            resolve("tuned", shape, {"folds": 5})


@pytest.mark.parametrize(
    ("recipe", "keys", "chosen"),
    [
        (None, ["seed", "effort", "folds", "balance"], "auto"),
        (None, ["p_widths", "learning_rate"], "opportunistic"),
        (None, ["beta"], "sefa"),
        (None, ["learning_rate"], "auto"),
        ("tuned", [], "opportunistic"),
    ],
)
def test_only_a_recipe_or_a_setting_of_one_method_changes_the_default(recipe, keys, chosen):
    assert method_for("auto", recipe, keys).name == chosen


def test_a_repeated_run_keeps_only_the_terms_under_another_method():
    stored = Config(method="opportunistic", settings=asdict(resolve("tuned", TABLE, {"seed": 4})))
    assert stored.overridden({}, {}, {"folds": 2}).method == "opportunistic"
    assert stored.overridden({}, {}, {"beta": 0.1}).method == "sefa"
    other = stored.overridden({"method": "auto"}, {}, {"trees": 3})
    assert other.settings == {"gaps": "charged", "balance": "none", "seed": 4, "stop": None, "trees": 3}

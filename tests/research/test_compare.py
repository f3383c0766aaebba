import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ol_jax.cli import main
from ol_jax.data.schema import TableOptions
from ol_jax.research.compare.running import SplitRunner
from ol_jax.research.compare.terms import Terms
from ol_jax.training.config import Config
from tests import probes

TABLE = "compare table.csv --target outcome"
COMPARE = f"{TABLE} --method mixture random --splits 2 --budget 1 --budget 3 --mean-cost 2"


def command(text):
    with pytest.raises(SystemExit) as stopped:
        main(text.split())
    return stopped.value.code


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home := tmp_path_factory.mktemp("compare"))
        X, y = probes.patients(500)
        X.assign(outcome=y).to_csv("table.csv", index=False)
        X.assign(outcome=y)[1:].to_csv("other.csv", index=False)
        assert command(f"{COMPARE} --out whole") == 0
        yield home


@pytest.mark.parametrize(("protocol", "sizes"), [("afabench", [300, 100, 100]), ("sefa", [400, 50, 50])])
def test_a_protocol_splits_anew_by_its_shares(home, protocol, sizes):
    first, second = map(
        Terms(Config("table.csv", table=TableOptions(target="outcome")), protocol).split, (0, 1)
    )
    assert [len(first.train), len(first.validation), len(first.test)] == pytest.approx(sizes, abs=1)
    assert len({*first.train.ids, *first.validation.ids, *first.test.ids}) == 500
    assert len({*first.test.ids} & {*second.test.ids}) < sizes[2] / 2


def test_traces_have_afabenchs_columns_and_give_the_scores(home):
    steps, results = pd.read_parquet("whole/traces/mixture-split1.parquet"), pd.read_csv("whole/results.csv")
    assert [*steps][:8] == [
        *("episode_id", "step", "action_performed", "builtin_predicted_probabilities"),
        *("external_predicted_probabilities", "true_class", "accumulated_cost", "forced_stop"),
    ]
    hard, soft = (
        steps.query("limit_kind == 'budget' and limit == 3"),
        steps.query("limit_kind == 'mean_cost'"),
    )
    episode = hard.query("episode_id == 7")
    assert episode[["step", "accumulated_cost", "forced_stop"]].to_numpy().tolist() == [
        [0, 1, False], [1, 2, False], [2, 3, False], [3, 3, True]
    ]  # fmt: skip
    assert episode.action_performed.iloc[[0, -1]].tolist() == [3, 0], "the lab test, and at last a stop"
    assert not soft.query("action_performed == 0").forced_stop.all()

    ends, own = (
        hard.query("action_performed == 0"),
        results.query("method == 'mixture' and split == 1 and limit == 3"),
    )
    for predictor, column in (("own", "builtin"), ("shared", "external")):
        probs = np.stack(ends[f"{column}_predicted_probabilities"])[np.arange(len(ends)), ends.true_class]
        assert own[own.predictor == predictor].log_loss.item() == pytest.approx(
            -np.log(probs).mean(), rel=1e-4
        )
    assert own.log_loss.nunique() == 2
    first = hard.query("step == 0").external_predicted_probabilities
    alone = steps.query(
        "limit_kind == 'budget' and limit == 1 and step == 1"
    ).external_predicted_probabilities
    np.testing.assert_array_equal(np.stack(first), np.stack(alone))


def test_differences_are_paired_by_split_and_stay_in_range(home, capsys):
    assert command(f"{COMPARE} --out whole --json --metric brier") == 0
    summary, results = pd.DataFrame(json.loads(capsys.readouterr().out)), pd.read_csv("whole/results.csv")
    at_one = "predictor == 'own' and limit_kind == 'budget' and limit == 1"
    apart = results.query(at_one).pivot(index="split", columns="method").brier.diff(axis=1)["random"]
    (row,) = summary.query(f"{at_one} and method == 'random'").itertuples()
    margin = stats.t.ppf(0.975, 1) * apart.std() * np.sqrt(1 / 2 + 20 / 60)
    assert (row.difference, row.difference_high) == pytest.approx(
        (apart.mean(), apart.mean() + margin), abs=1e-3
    )
    assert row.difference > 0.1
    assert summary.low.min() == 0
    assert (summary.fit_seconds > 0).all()
    assert Path("whole/curves.png").read_bytes().startswith(b"\x89PNG")


def test_it_goes_on_after_a_kill_with_only_what_is_missing(home, capsys, monkeypatch):
    real = SplitRunner.run

    def killed(split, entry):
        if (split.number, entry.name) == (1, "random"):
            raise KeyboardInterrupt
        return real(split, entry)

    shutil.copytree("whole", "broken")
    for path in Path("broken/traces").glob("*split1*"):
        path.unlink()
    with monkeypatch.context() as patch:
        patch.setattr(SplitRunner, "run", killed)
        assert command(f"{COMPARE} --out broken") == 130
    capsys.readouterr()
    assert command(f"{COMPARE} --out broken") == 0
    assert capsys.readouterr().err.count("Split ") == 1
    whole, broken = (
        pd.read_csv(f"{name}/results.csv").filter(regex="^(?!.*seconds)") for name in ("whole", "broken")
    )
    pd.testing.assert_frame_equal(whole, broken)


def test_sefas_protocol_scores_each_purchase_of_a_method_of_ones_own(home, capsys):
    Path("mine.py").write_text(
        "from ol_jax import Custom\nshoe_first = Custom(policy=lambda state, probs: state.on_sale.cumsum())\n"
    )
    flags = "--protocol sefa --splits 1 --method mixture mine:shoe_first --set mine:shoe_first.epochs=5"
    assert command(f"{TABLE} {flags} --out sefa") == 0
    assert "AUROC" in capsys.readouterr().out
    own = pd.read_csv("sefa/summary.csv").query("method == 'mine:shoe_first' and predictor == 'own'")
    assert own.limit.fillna(0).tolist() == [1, 2, 3, 4, 0]
    assert own.score.iloc[0] < 0.7 < 0.95 < own.score.iloc[1]
    assert own.score.iloc[-1] == pytest.approx(own.score.iloc[:4].mean(), abs=1e-5)
    assert own.difference_high.iloc[0] < 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{COMPARE} --out whole --budget 2", "other budgets"),
        (f"{COMPARE} --out whole --set components=2", "other settings for mixture"),
        (f"{COMPARE} --out whole".replace("table.csv", "other.csv"), "other data"),
        (f"{COMPARE} --out . --overwrite", "not a comparison"),
        (f"{COMPARE} --out new --set beta=1", "None of these methods has the setting 'beta'"),
        (f"{COMPARE} --out new --protocol sefa", "no mean costs"),
        (f"{COMPARE} --out new --metric f2", "no metric"),
        (f"{TABLE} --out new --method dim", "dime"),
        (f"{TABLE} --out new --method cegb --protocol sefa", "in no order"),
        (f"{TABLE} --out new", "nothing to compare"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(home, capsys, flags, message):
    assert command(flags) == 2
    assert message in capsys.readouterr().err
    assert len([*Path("whole/traces").iterdir()]) == 4
    assert not Path("new").exists()

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import average_precision_score

from tests import probes

QUICK = [f"--set={key}={json.dumps(value)}" for key, value in (probes.QUICK | {"folds": 1}).items()]
PNG = b"\x89PNG"


def csv(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


@pytest.fixture
def visits(shell):
    """One row in 25 is ill, which '=lab' hints at."""
    rng = np.random.default_rng(0)
    ill = np.arange(1000) % 25 == 0
    table = pd.DataFrame(rng.normal(size=(1000, 5)), columns=["=lab", *"abcd"]).round(3)
    table = table.assign(**{"=lab": table["=lab"] + 2 * ill, "y": np.where(ill, "ill", "well")})
    table.to_csv("visits.csv", index=False)
    return table


def test_select_ranks_picks_and_plots(shell, visits):
    done = shell("select visits.csv --target y --method mi,trees,pca --keep 1 --out ranks.csv --plot p.png")
    assert "mi, best first: =lab\n" in done.out
    assert "balanced accuracy" in done.out
    assert next(line for line in done.out.splitlines() if line.startswith("pca")).split()[3] == "5"
    ranks = pd.read_csv("ranks.csv")
    assert ranks[ranks.kept == 1].feature.tolist() == ["'=lab"] * 2
    assert Path("p.png").read_bytes().startswith(PNG)


@pytest.mark.slow
def test_a_pruned_run_says_so_resumes_and_reports_its_rare_class(shell, visits):
    train = "train visits.csv --target y --select mi --keep 2 --drop-outliers 0.01 --out run"
    done = shell(train, *QUICK)
    pruned = json.loads(Path("run/pruned.json").read_text())
    assert f"outliers: {len(pruned['outliers']['ill'])} of 'ill', " in done.err
    assert "always answering 'well' scores 96.0%" in done.err
    assert "Recall / precision / PR-AUC of each class" in done.out
    assert shell(f"{train} --resume", *QUICK).status == 0
    assert "began with other" in shell("train --out run --resume --keep 3").err

    visits.loc[1, "=lab"] = 50
    visits.drop(columns=pruned["features"]).to_csv("new.csv", index=False)
    said = csv(shell("predict run new.csv --unusual"))
    assert (said.cost.max(), said.unusual[1]) == (2, 1)
    assert said.unusual.mean() < 0.06
    point = json.loads(shell("evaluate run new.csv --budget 2 --json").out)["by_budget"][0]["points"][0]
    assert point["pr_auc"]["ill"] == pytest.approx(
        average_precision_score(visits.y == "ill", said.p_ill), abs=1e-3
    )


@pytest.mark.slow
def test_a_number_goes_through_every_command(shell, monkeypatch):
    rows = probes.skewed().train
    pd.DataFrame(rows.cells, columns=list("abcde")).assign(y=rows.values).to_csv("table.csv", index=False)
    done = shell("train table.csv --target y --task regression --out run", *QUICK)
    assert "90% intervals cover" in done.out
    said = csv(shell("predict run table.csv --budget 2"))
    assert list(said) == ["prediction", "certainty", "cost", "acquired", "low", "high", "unusual"]

    curves = json.loads(shell("evaluate run table.csv --budget 2 --baselines --json").out)["by_budget"]
    points = {curve["policy"]: curve["points"][0] for curve in curves}
    squares = (said.prediction - rows.values) ** 2
    assert points["learned"]["r2"]["value"] == pytest.approx(1 - squares.mean() / rows.values.var(), abs=1e-5)
    assert points["random order"]["learned_lead"]["low"] > 0
    assert points["CEGB"]["r2"]["value"] > 0.8

    narrow = json.loads(shell("evaluate run table.csv --budget 2 --width 1e9 --json").out)["by_budget"][0]
    assert narrow["points"][0]["mean_cost"] == 0 < points["learned"]["mean_cost"]

    monkeypatch.setattr("sys.stdin", io.StringIO("0.5\n"))
    assert "interval: " in shell("ask run --budget 1 --unusual").out
    assert shell("export run --format stablehlo --out model --width 1").status == 0
    assert shell("sweep --config run --seeds 1 --at 2 --out sweep").status == 0
    assert pd.read_csv("sweep/results.csv").r2.min() > 0.7
    for refused in (
        "predict run table.csv --confidence 0.9",
        "evaluate run --baseline cstc",
        "evaluate run --ndcg 5",
        "evaluate run --confidence 0.9",
        "evaluate run --metric auroc",
    ):
        assert "predicts a number" in shell(refused).err


def test_anomalies_scores_its_own_rows_or_new_ones(shell, visits):
    done = shell("anomalies visits.csv --target y --method knn --plot p.png")
    scores = csv(done)
    assert (len(scores), scores.anomaly.sum()) == (1000, 49)
    assert f"{average_precision_score(visits.y == 'ill', scores.score):.3f}" in done.err
    assert Path("p.png").read_bytes().startswith(PNG)

    visits.drop(columns="y")[:30].iloc[:, ::-1].to_csv("new.csv", index=False)
    done = shell("anomalies visits.csv --target y --method knn --score new.csv --out scores.csv")
    assert "ROC-AUC" not in done.out
    pd.testing.assert_frame_equal(pd.read_csv("scores.csv"), scores[:30])


def test_anomalies_fits_on_clean_rows_and_is_measured_on_labelled_ones(shell, visits):
    visits[visits.y == "well"].to_csv("labelled.csv", index=False)
    visits[visits.y == "well"].drop(columns="y").to_csv("bare.csv", index=False)
    labelled, bare = (
        shell(f"anomalies {name}.csv --score visits.csv --target y --method gmm")
        for name in ("labelled", "bare")
    )
    assert labelled == bare
    assert f"{average_precision_score(visits.y == 'ill', csv(bare).score):.3f}" in bare.err


def test_a_label_that_a_format_keeps_apart_is_no_feature(shell, visits):
    X = visits.drop(columns="y").to_numpy()
    np.savez("with.npz", X=X, y=visits.y == "ill")
    np.savez("without.npz", X=X)
    dump_svmlight_file(X, visits.y == "ill", "rows.txt", zero_based=False)
    assert "'y' is left out" in shell("anomalies rows.txt --method pca").err
    assert csv(shell("anomalies with.npz --method pca")).equals(
        csv(shell("anomalies without.npz --method pca"))
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("anomalies visits.csv --method supervised", "--target"),
        ("anomalies visits.csv --out visits.csv", "would be lost"),
        ("anomalies visits.csv --share 0.1 --threshold 1", "either"),
        ("anomalies visits.csv --positive ill", "--target"),
        ("anomalies visits.csv --target z", "no column 'z'"),
        ("select visits.csv", "--target"),
        ("select visits.csv --target y --plot p.jpeg", "names no format"),
        ("train visits.csv --target y --task regression", "holds text"),
        ("train visits.csv --target y --drop-outliers 5", "from 0 to 0.5"),
    ],
)
def test_bad_input_is_told(shell, visits, line, cause):
    done = shell(line)
    assert done.status == 2
    assert cause in done.err


@pytest.mark.slow
def test_a_ranking_is_scored_by_ndcg(shell):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, 5)), columns=list("abcde"))
    table.assign(query=np.arange(1000) // 10, y=np.digitize(table.a, [0, 1])).to_csv("rows.csv", index=False)
    assert shell("train rows.csv --target y --split-by query --out run", *QUICK).status == 0
    curves = json.loads(shell("evaluate run --ndcg 3 --budget 1 --json").out)["by_budget"]
    learned, random, _ = (curve["points"][0]["ndcg"]["value"] for curve in curves)
    assert random + 0.2 < learned <= 1

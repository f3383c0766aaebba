"""What a study reads: AUROC, risks, subgroups, and estimates under gaps."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from ol_jax import InputError, InputWarning, OpportunisticClassifier
from ol_jax.evaluation import metrics
from ol_jax.evaluation.metrics import decision_curve, risk_groups
from ol_jax.inference.trace import Trace


def ward(rows, seed):
    """Whole rows, the rows as recorded, and the labels. The old are ill more often, and tested more often."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=rows)
    ill = rng.random(rows) < expit(1.2 * age - 1.8)
    whole = pd.DataFrame({"age": age, "lab": rng.normal(2.5 * ill), "scan": rng.normal(2 * ill)})
    has_lab = rng.random(rows) < expit(1.2 * age + 0.5)
    has_scan = has_lab & (rng.random(rows) < expit(age + 1))
    return whole, whole.assign(lab=whole.lab.where(has_lab), scan=whole.scan.where(has_scan)), ill


@pytest.fixture(scope="module")
def model():
    _, recorded, ill = ward(4000, 0)
    settings = {"components": 2, "mixtures": 1}
    estimator = OpportunisticClassifier([0, 1, 3], method="mixture", gaps="unavailable", settings=settings)
    with pytest.warns(InputWarning, match="gaps alone predict the label, with an AUROC of 0.6"):
        return estimator.fit(recorded, ill)


@pytest.mark.slow
def test_the_weighted_estimate_covers_the_truth_where_the_plain_one_misses(model):
    whole, _, ill = ward(100_000, 1)
    true = model.trace(whole, mean_cost=1)
    truths = {"cost": true.cost.mean(), "error": np.mean(true.prediction != ill)}
    found = pd.concat(model.evaluate(*ward(4000, seed)[1:], mean_cost=1).weighted for seed in range(2, 12))
    for name, truth in truths.items():
        assert np.sum((found[f"{name}_low"] <= truth) & (truth <= found[f"{name}_high"])) >= 9
        assert np.sum((found[f"plain_{name}_low"] <= truth) & (truth <= found[f"plain_{name}_high"])) <= 1
    assert found.effective_rows.between(500, 3500).all()


def test_a_rare_outcome_is_judged_by_auroc_in_each_subgroup(model):
    _, recorded, ill = ward(1500, 2)
    recorded["<site>"] = np.resize(["north", "south", None], len(ill))
    results = model.evaluate(recorded, ill, budget=[1, 4], by=["<site>", "age"])
    trace, learned = model.trace(recorded, budget=4), results.frame.iloc[1]
    assert learned.score == pytest.approx(roc_auc_score(ill, trace.p_True))
    assert results.frame.policy.unique().tolist() == ["learned", "random order", "fixed order"]
    groups = results.subgroups.query("limit == 4").set_index("level")
    assert (groups.index[:3].tolist(), groups.rows.sum()) == (["north", "south", "(empty)"], 3000)
    own, south = recorded["<site>"] == "south", groups.loc["south"]
    assert south.score == pytest.approx(roc_auc_score(ill[own], trace.p_True[own]))
    assert (south.recall, south.cost) == (trace.prediction[own & ill].mean(), trace.cost[own].mean())
    assert (
        results.empty.query("limit == 4 and purchase == 'lab'")["empty"].item() == recorded.lab.isna().mean()
    )
    assert len(results.plot().axes) == 3
    assert "<img" in results._repr_html_()
    assert model.without_rows().evaluate(recorded, ill, budget=4).frame.score[0] == learned.score
    with pytest.raises(InputError, match="no column 'sex'"):
        model.evaluate(recorded, ill, by="sex")


def test_the_interval_of_auroc_is_as_wide_as_its_spread():
    rng, estimates = np.random.default_rng(0), []
    for _ in range(400):
        labels = (rng.random(300) < 0.2).astype(int)
        risks = expit(rng.normal(labels).round())
        estimates.append(metrics.auroc_estimate(Trace(None, None, np.c_[1 - risks, risks], None), labels))
    assert estimates[-1].value == pytest.approx(roc_auc_score(labels, risks))
    widths = [(each.high - each.low) / 2 / metrics.Z for each in estimates]
    assert np.mean(widths) == pytest.approx(np.std([each.value for each in estimates]), rel=0.1)


def test_net_benefit_and_risk_groups():
    risks, outcomes = np.repeat([0.05, 0.5], [60, 40]), np.r_[np.arange(60) < 3, np.arange(40) < 20]
    point = next(each for each in decision_curve(risks, outcomes) if each.threshold == 0.2)
    assert (point.model.value, point.everyone) == pytest.approx((0.2 - 0.2 / 4, 0.23 - 0.77 / 4))
    groups = [(each.rows, each.predicted, each.observed.value) for each in risk_groups(risks, outcomes)]
    np.testing.assert_allclose(groups, [(60, 0.05, 0.05), (40, 0.5, 0.5)])

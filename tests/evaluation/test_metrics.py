import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as reference

from ol_jax.evaluation import metrics
from ol_jax.evaluation.curves import point
from ol_jax.evaluation.metrics import paired_lead
from ol_jax.inference.budgets import MAX_BUDGETS, default_budgets
from ol_jax.inference.trace import Trace
from tests.probes import price_list


@pytest.mark.parametrize("hits", [0, 13, 40])
def test_the_interval_of_a_proportion_is_wilsons(hits):
    estimate, expected = (
        metrics.proportion(np.arange(40) < hits),
        binomtest(hits, 40).proportion_ci(method="wilson"),
    )
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected), abs=1e-6)


def test_a_point_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels, probs = rng.choice(3, 300, p=[0.7, 0.2, 0.1]), rng.dirichlet(np.ones(3), 300)
    guess = probs.argmax(1)
    found = point(1, Trace(np.zeros((300, 0)), np.ones(300), probs, guess), labels, "abc")
    assert found.balanced_accuracy.value == pytest.approx(reference.balanced_accuracy_score(labels, guess))
    assert [each.value for each in found.recall.values()] == pytest.approx(
        reference.recall_score(labels, guess, average=None)
    )
    assert [each.value for each in found.precision.values()] == pytest.approx(
        reference.precision_score(labels, guess, average=None)
    )


def scores(labels, probs):
    trace = Trace(np.zeros((len(labels), 0)), np.ones(len(labels)), probs, probs.argmax(1))
    return {name: metric.score(trace, labels) for name, metric in metrics.METRICS.items()}


@pytest.mark.parametrize("classes", [2, 4])
def test_every_metric_agrees_with_scikit_learn_with_ties_and_zeros(classes):
    rng = np.random.default_rng(0)
    probs = rng.multinomial(8, rng.dirichlet(np.ones(classes), 300)) / 8
    labels, guess = np.argmax(probs + rng.random(probs.shape), axis=1), probs.argmax(1)
    given = probs[:, 1] if classes == 2 else probs
    briers = [reference.brier_score_loss(labels == at, probs[:, at]) for at in range(classes)]
    assert scores(labels, probs) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, guess),
            "balanced_accuracy": reference.balanced_accuracy_score(labels, guess),
            "auroc": reference.roc_auc_score(labels, given, multi_class="ovr"),
            "macro_f1": reference.f1_score(labels, guess, average="macro"),
            "log_loss": reference.log_loss(labels, probs),
            "brier": briers[1] if classes == 2 else sum(briers),
        }
    )


def test_auroc_leaves_out_classes_that_have_no_rows():
    probs = np.array([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3]])
    assert scores(np.array([0, 2]), probs)["auroc"] == 1
    assert scores(np.array([2, 2]), probs)["auroc"] is None


def test_intervals_cover_the_truth_about_95_times_in_100():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [400, 60, 25])
    recall = np.array([0.95, 0.8, 0.6])
    covered = []
    for _ in range(1000):
        luck = rng.random(len(labels))
        correct, rival = luck < recall[labels], luck < recall[labels] - 0.2
        balanced, lead = (
            metrics.balanced_accuracy(correct, labels),
            paired_lead(1.0 * correct - rival, labels, True),
        )
        covered.append([balanced.low <= recall.mean() <= balanced.high, lead.low <= 0.2 <= lead.high])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.025)


def test_calibration_error_weighs_each_bin_by_its_rows():
    certainty, correct = np.array([1.0, 1.0, 1.0, 0.55]), np.array([True, True, False, True])
    assert metrics.calibration_error(metrics.reliability(certainty, correct)) == pytest.approx((1 + 0.45) / 4)


def test_auacc_is_the_mean_height_of_the_curve():
    assert metrics.area_under([4, 0, 1], [1.0, 0.5, 1.0]) == pytest.approx((0.75 + 3) / 4)
    assert metrics.area_under([3], [0.9]) is None


@pytest.mark.parametrize(
    ("costs", "ends"),
    [
        ([1] * 64, (0, 64)),
        ([1] * 784, (0, 50)),
        ([0.001, 5000], (0, 5000.001)),
        ([0, 0], (0, 0)),
        ([7], (0, 7)),
        ([0] * 199 + [10], (0, 10)),
    ],
)
def test_default_budgets_span_the_prices(costs, ends):
    budgets = default_budgets(price_list(costs))
    assert (budgets[0], budgets[-1]) == ends
    assert budgets == sorted(set(budgets))
    assert len(budgets) <= MAX_BUDGETS

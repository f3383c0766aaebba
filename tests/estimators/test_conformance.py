import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from ol_jax import AnomalyDetector, FeatureSelector, OpportunisticClassifier, OpportunisticRegressor

# Every new shape of table is compiled anew, so the encoding is one that depends on the width alone.
TINY = {
    "bins": 0,
    "p_widths": (16,),
    "q_widths": (8,),
    "rounds": 6,
    "envs": 32,
    "batch": 32,
    "masked": 32,
    "candidates": 0,
    "learning_rate": 0.03,
    "target_rate": 0.2,
    "folds": 1,
    "checks": 0,
    "calibrate": False,
}


pytestmark = pytest.mark.filterwarnings("ignore::ol_jax.InputWarning")


@parametrize_with_checks([OpportunisticClassifier(settings=TINY), FeatureSelector(), AnomalyDetector()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([OpportunisticRegressor(settings=TINY)])
def test_scikit_learns_checks_of_a_regressor(estimator, check):
    check(estimator)

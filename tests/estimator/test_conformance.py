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
    "trials": (),
    "folds": 1,
    "checks": 0,
    "calibrate": False,
    "planner_updates": 0,
}


@pytest.mark.filterwarnings("ignore::ol_jax.InputWarning")
@parametrize_with_checks(
    [
        OpportunisticClassifier(settings=TINY),
        OpportunisticRegressor(settings=TINY),
        FeatureSelector(),
        AnomalyDetector(),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)

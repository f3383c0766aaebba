"""Training with the network method gives the stored answers.

After a change that is meant to alter them, `python -m tests.released.test_pinned NAME...` pins the new ones.
"""

import sys

import pytest

from ol_jax import OpportunisticClassifier, OpportunisticRegressor, Stream
from tests.released.answers import PRICES, TINY, TINY_PLAY, TINY_TUNED, assert_as_stored, store, visits

X, OUTCOME, STAY = visits(300)
NEW = visits(40, seed=1)[0]


def classified(model, confidence):
    limits = {
        "budget": {"budget": 8},
        "confidence": {"confidence": confidence},
        "mean cost": {"mean_cost": 5},
    }
    return {name: model.trace(NEW, **limit) for name, limit in limits.items()}


def tuned():
    settings = TINY_TUNED | {"folds": 2, "planner_updates": 10}
    return classified(OpportunisticClassifier(PRICES, settings=settings).fit(X, OUTCOME), 0.7)


def paper():
    settings = TINY_PLAY | {"samples": 16, "predict_samples": 8, "kernel": "xla"}
    return classified(OpportunisticClassifier(PRICES, recipe="paper", settings=settings).fit(X, OUTCOME), 0.5)


def regression():
    model = OpportunisticRegressor(PRICES, settings=TINY_TUNED).fit(X, STAY)
    limits = {"budget": {"budget": 8}, "width": {"width": 3.5}, "mean cost": {"mean_cost": 5}}
    return {name: model.trace(NEW, **limit) for name, limit in limits.items()}


def stream():
    learner = Stream(costs=PRICES, features=list(X), budget=8, confidence=0.8, warm_up=60, settings=TINY)
    answers = learner.run(X[:160], OUTCOME[:160])
    return {"warm-up": answers[:60], "learning": answers[60:], "model": learner.model.trace(NEW)}


@pytest.mark.parametrize("train", [tuned, paper, regression, stream])
def test_training_gives_the_pinned_answers(train):
    # Another CPU rounds otherwise, which moves a probability a little and may turn a close choice.
    assert_as_stored(f"pinned-{train.__name__}", train(), tolerance=1e-3, may_differ=2)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        store(f"pinned-{name}", globals()[name]())

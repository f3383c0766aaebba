"""`fit` in Python has the command's progress, history and checkpoints."""

import signal

import numpy as np
import pytest

from ol_jax import InputError, OpportunisticClassifier, load
from ol_jax.training.programs import Group
from tests import probes
from tests.estimators.test_conformance import TINY

X, Y = probes.patients(200)


def test_an_interrupted_fit_goes_on_from_its_checkpoint_to_the_same_model(tmp_path, monkeypatch, capsys):
    unbroken, advance, rounds = OpportunisticClassifier(settings=TINY).fit(X, Y), Group.advance, []
    assert capsys.readouterr().err == ""

    def interrupted_once(group, count):
        rounds.append(group.step)
        if len(rounds) == 3:
            signal.raise_signal(signal.SIGINT)
        advance(group, 1)

    monkeypatch.setattr(Group, "advance", interrupted_once)
    model = OpportunisticClassifier(settings=TINY, verbose=True)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, checkpoint=tmp_path)
    with pytest.raises(InputError, match="began with other data"):
        model.fit(X.assign(age=X.age + 1), Y, checkpoint=tmp_path)
    model.fit(X, Y, checkpoint=tmp_path).fit(X, Y, checkpoint=tmp_path)
    assert rounds == [0, 1, 2, 3, 4, 5]
    assert "Resuming after step 3" in capsys.readouterr().err
    for own in (model, load(tmp_path)):
        np.testing.assert_array_equal(own.predict_proba(X), unbroken.predict_proba(X))
        assert own.history_["round"].tolist() == [1, 2, 3, 4, 5, 6]
        assert own.history_.p_loss.equals(unbroken.history_.p_loss)

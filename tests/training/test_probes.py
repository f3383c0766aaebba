"""The learner finds the best policy where that is known."""

import jax
import numpy as np
import pytest

from ol_jax.core import env
from ol_jax.errors import InputError
from ol_jax.methods.opportunistic.agent import output
from ol_jax.methods.opportunistic.building import new_agent
from tests import probes
from tests.probes import accuracy, fit, price_list, quick, quick_paper

RECIPES = {
    "paper": quick_paper,
    "paper, with softmax and no sharing": lambda data: quick_paper(data, certainty="softmax", shared=False),
    "tuned": quick,
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_follows_the_signpost(recipe):
    data = probes.signpost()
    trace = fit(data, RECIPES[recipe](data)).run(data.test.cells, budget=2)
    np.testing.assert_array_equal(trace.purchases, np.where(data.test.cells[:, :1] > 0, [0, 1], [0, 2]))
    assert accuracy(trace, data.test) == 1


@pytest.mark.parametrize("recipe", ["paper", "tuned"])
def test_takes_the_cheaper_of_two_equal_features_also_under_new_prices(recipe):
    data = probes.bargain()
    model = fit(data, RECIPES[recipe](data))
    assert set(model.run(data.test.cells).purchases[:, 0]) == {1}
    swapped = model.with_prices(price_list([1, 10, 1, 1, 1, 1]))
    assert set(swapped.run(data.test.cells).purchases[:, 0]) == {0}


@pytest.mark.slow
def test_a_discount_factor_sees_a_pair_that_helps_only_together():
    data = probes.parity(features=6, bits=2)
    model = fit(data, quick(data, discount=0.8, budget=2, reward="l1", epsilon=0.3, rounds=60, sparsity=0))
    trace = model.run(data.test.cells, budget=2)
    assert accuracy(trace, data.test) == 1

    # The first of the pair gains nothing and the second an L1 change of 1. A decoy leaves no room for them.
    agent = new_agent(model.schema, model.prices, model.settings, model.encoder)
    networks = jax.tree.map(lambda leaf: leaf[0], model.value_model.members)
    values = output(agent, networks, env.reset(agent.env_params, data.test.cells[0], 2)).gains
    assert values[:2].max() == pytest.approx(0.8, abs=0.12)
    with pytest.raises(InputError, match="learned its prices"):
        model.with_prices(price_list([2] * 6))


@pytest.mark.slow
def test_keeps_its_money_for_the_one_test_that_matters():
    data = probes.dear_test()
    model = fit(data, quick(data, rounds=50, folds=1))
    assert [accuracy(trace, data.test) for trace in model.run_budgets(data.test.cells, [20, 22])] == [1, 1]

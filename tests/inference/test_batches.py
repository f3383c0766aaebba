"""Each quick way to answer a batch, beside the plain one."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest

from ol_jax.core.rollout import rollout
from ol_jax.data.schema import Feature, Schema, TableOptions
from ol_jax.errors import InputError, InputWarning
from ol_jax.estimators.inputs import new_rows, rows_of
from ol_jax.estimators.loading import around
from ol_jax.estimators.storage import EstimatorInfo
from ol_jax.inference import batches
from ol_jax.inference.policy import make_policy
from ol_jax.inference.trace import Purchases
from ol_jax.io.frames import as_table


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0, 0))
def one_by_one(params, sample, budget, threshold):
    policy, stop = make_policy(params, threshold)
    return rollout(params.env, policy, sample, budget, stop=stop)[:2]


def assert_buys_as_one_by_one(model, cells, budget, threshold):
    found = model.buy(cells, budget, min_gain_per_cost=threshold)
    terms = model.prices.budgets(budget, len(cells)), np.broadcast_to(np.float32(threshold), len(cells))
    plain = Purchases(*map(np.asarray, one_by_one(model.params, cells, *terms))).trimmed()
    assert np.all((found.purchases == plain.purchases) & (found.paid == plain.paid), 1).mean() > 0.99
    return found


def test_lanes_and_running_sums_buy_as_a_plain_rollout_does(fitted, clinic, monkeypatch):
    """The episodes differ in length, and the rows take several calls."""
    monkeypatch.setattr(batches, "CELLS_A_CALL", 1)
    rng, cells = np.random.default_rng(0), clinic.train.cells[:700]
    budgets, thresholds = rng.choice([0.1, 3, 8, 30], len(cells)), rng.choice([0, 0.003, 0.05], len(cells))
    found = assert_buys_as_one_by_one(fitted("auto"), cells, budgets, thresholds)
    assert len(np.unique((found.purchases >= 0).sum(1))) > 4


def test_a_plan_that_is_a_fixed_order_is_bought_without_the_model(fitted, clinic):
    model = fitted("auto")
    plans = model.value_model.plans._replace(chosen=np.ones_like(model.value_model.plans.chosen))
    model = replace(model, value_model=model.value_model._replace(plans=plans))
    assert_buys_as_one_by_one(model, clinic.train.cells[:700], 8, 0)
    assert "_following" not in vars(model)


@pytest.mark.parametrize("gaps", ["charged", "unavailable"])
def test_with_no_limit_predict_skips_the_episode_and_answers_the_same(fitted, clinic, gaps, monkeypatch):
    model = fitted("mixture")
    estimator = around(
        replace(model, settings=replace(model.settings, gaps=gaps)), None, EstimatorInfo("int")
    )
    X = pd.DataFrame(clinic.test.cells, columns=clinic.schema.names)
    played = estimator.trace(X)[["p_0", "p_1", "p_2"]]
    monkeypatch.delattr(batches, "buy")
    np.testing.assert_allclose(estimator.predict_proba(X), played, atol=1e-6)


SCHEMA = Schema(
    (
        Feature("age"),
        Feature("ward", ("1", "2", "10")),
        Feature("city", ("NA", "Oslo")),
        Feature("smokes", ("False", "True")),
        Feature("seen", time="duration"),
        Feature("chol"),
    ),
    ("a", "b"),
    TableOptions(id="id", missing=("chol=0",)),
)
FRAME = pd.DataFrame(
    {
        "id": ["p", "q", "r"],
        "chol": [0, 5.5, 4],
        "age": [30, 2**24 + 1, 50],
        "ward": [1.0, np.nan, 10.0],
        "city": ["Oslo", None, "NA"],
        "smokes": [True, False, True],
        "seen": pd.to_timedelta([1, None, 3], "min"),
    }
)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype({"ward": "category", "city": "category", "age": np.float32}),
        FRAME.assign(age=["30", " 40", "?"], city=["oslo ", "", "NA"], smokes=[1, 0, 1]),
        FRAME.rename(columns={"age": "Age"}).drop(columns="id"),
    ],
)
def test_a_few_rows_are_read_as_a_table_of_them_is(frame):
    np.testing.assert_equal(
        vars(new_rows(frame, list(frame), SCHEMA)), vars(rows_of(as_table(frame), SCHEMA))
    )


def test_a_few_rows_get_the_tables_own_complaints():
    with pytest.raises(InputError, match="row 2, column 'age'"):
        new_rows(FRAME.assign(age=[1, np.inf, 2]), list(FRAME), SCHEMA)
    with pytest.warns(InputWarning, match="'Bergen'"):
        new_rows(FRAME.assign(city="Bergen"), list(FRAME), SCHEMA)

import jax
import jax.numpy as jnp
import lightgbm
import numpy as np
import pytest
from flax import nnx
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from ol_jax import Custom, InputError, OpportunisticClassifier
from ol_jax.estimators import inputs
from ol_jax.io.frames import as_prices, as_table
from ol_jax.methods.custom import FittedClassifier
from tests import probes

X, Y = probes.patients(300)
FRAME = X.assign(cough=X.cough.astype("category"), shoe=X.shoe.astype("category")).rename(
    columns={"lab": "a lab"}
)
QUICK = {"stages": 1, "epochs": 5, "learning_rate": 0.03}


class Linear(nnx.Module):
    def __init__(self, outputs):
        self.layer = nnx.Linear(4, outputs, rngs=nnx.Rngs(0))

    def __call__(self, values, known):
        return self.layer(known)


def by_the_lab(values, known):
    ill = jax.nn.sigmoid(4 * (values[2] - 2) * known[2])
    return jnp.stack([ill, 1 - ill])


def test_a_q_learns_what_a_frozen_function_reads_and_is_itself_left_alone():
    q = Linear(4)
    before = np.array(q.layer.kernel[...])
    model = OpportunisticClassifier(method=Custom(q=q, frozen=by_the_lab, method="gdfs"), settings=QUICK).fit(
        X, Y
    )
    trace = model.trace(X, budget=1)
    assert set(map(tuple, trace.acquired)) == {("lab",)}
    expected = np.nan_to_num(1 / (1 + np.exp(8 - 4 * X.lab)), nan=0.5)
    np.testing.assert_allclose(model.predict_proba(X, budget=1)[:, 0], expected, atol=1e-5)
    np.testing.assert_array_equal(q.layer.kernel[...], before)


def booster(table):
    return lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(table, Y == "well"), 10)


@pytest.mark.parametrize(
    ("fit", "table", "order"),
    [
        (
            lambda table: lightgbm.LGBMClassifier(n_estimators=10, verbose=-1).fit(table, Y),
            FRAME,
            slice(None, None, -1),
        ),
        (
            lambda table: HistGradientBoostingClassifier(max_iter=10).fit(table, Y),
            FRAME,
            slice(None, None, -1),
        ),
        (booster, FRAME, slice(None)),
        (booster, X.drop(columns="cough").to_numpy(), slice(None)),
    ],
)
def test_a_fitted_classifier_is_given_its_own_columns_and_categories(fit, table, order):
    estimator = fit(table.iloc[:, order] if table is FRAME else table)
    own = as_table(table)
    data, _ = inputs.dataset_of(own, Y, inputs.table_options(own, Y, ()), as_prices(None, [*own.columns]), 0)
    found = FittedClassifier(estimator, data.schema)(inputs.rows_of(own, data.schema).cells)
    expected = getattr(estimator, "predict_proba", estimator.predict)(
        table.iloc[:, order] if table is FRAME else table
    )
    np.testing.assert_allclose(found[:, 1], expected.reshape(len(table), -1)[:, -1], atol=0.02)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda: {"p": Linear(3)}, r"p gives the shape \(3,\)"),
        (lambda: {"q": Linear(2)}, "a number for each action"),
        (lambda: {"frozen": lambda values, known: jnp.full(2, jnp.nan)}, "diverged"),
        (lambda: {"p": Linear}, "an instance"),
        (lambda: {"p": Linear(2), "frozen": by_the_lab}, "would both predict"),
        (lambda: {"policy": lambda state, probs: [1] * 4 if probs[0] > 0.5 else 0}, "runs under jax.jit"),
        (lambda: {"frozen": LogisticRegression().fit(np.eye(4), ["ill", "well"] * 2)}, "accept NaN"),
        (lambda: {"frozen": LogisticRegression().fit(np.eye(4), [0, 1] * 2)}, "has the classes"),
        (lambda: {"frozen": LogisticRegression(), "method": "gdfs"}, "gradients"),
    ],
)
def test_a_faulty_part_is_refused(parts, message):
    with pytest.raises(InputError, match=message):
        OpportunisticClassifier(method=Custom(**parts())).fit(X, Y)


def test_a_frozen_predictor_with_a_given_policy_has_nothing_to_train():
    method = Custom(frozen=by_the_lab, policy=lambda values, known: jnp.array([0.0, 0.0, 1.0, 0.0]))
    trace = OpportunisticClassifier(method=method).fit(X, Y).trace(X, budget=1)
    assert set(map(tuple, trace.acquired)) == {("lab",)}

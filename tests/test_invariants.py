"""The six invariants of `docs/methods.md`, under the same tests for every method."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ol_jax import Stream, load
from ol_jax.methods.registry import PUBLISHED
from ol_jax.storage.folder import RunFolder
from ol_jax.training import runs
from tests import probes
from tests.probes import assert_same

pytestmark = pytest.mark.parametrize("method", probes.METHODS, scope="module")
a_few = settings(max_examples=8)

budgets = st.integers(10, 1200).map(lambda cents: cents / 100)
# With all three given, every example shares one program. A confidence of 1 and a threshold of 0 stop nothing.
limits = st.fixed_dictionaries(
    {
        "budget": budgets,
        "confidence": st.sampled_from([1.0, 0.9, 0.7]),
        "min_gain_per_cost": st.sampled_from([0.0, 0.01, 0.1]).map(np.atleast_1d),
    }
)
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@a_few
@given(limits=limits, rng=seeds)
def test_nothing_is_seen_before_it_is_paid_for(fitted, method, clinic, limits, rng):
    model, cells = fitted(method), clinic.test.cells
    trace = model.run(cells, **limits)
    known = model.known(trace.purchases)
    assert not known.all()
    for filler in (np.nan, 3e38, rng.permutation(cells)):
        assert_same(model.run(np.where(known, cells, filler).astype(np.float32), **limits), trace)


@a_few
@given(budget=budgets | st.sampled_from([1.1, 2.3, 3.4]))
def test_a_budget_is_never_exceeded_and_nothing_affordable_is_left(fitted, method, clinic, budget):
    model = fitted(method)
    trace, exact = model.run_budgets(clinic.test.cells, [budget, 16.71])
    assert trace.cost.max() <= budget
    assert (trace.purchases[:, 0] == 1).all(), "the required feature comes first"
    assert (model.known(trace.purchases)[:, 6] | (trace.cost + 1 > budget)).all()
    assert exact.cost.max() <= 16.71
    assert model.known(model.run(clinic.test.cells).purchases).all()


def test_a_stream_learns_from_no_label_before_its_prediction_and_from_no_unbought_cell(
    fitted, method, clinic, tmp_path
):
    if method in PUBLISHED:
        pytest.skip("it learns only from a stored table")
    runs.save(RunFolder(tmp_path), fitted(method), clinic, "tuned")
    estimator, rows = load(tmp_path), clinic.test.take(slice(100))
    table, labels = pd.DataFrame(rows.cells, columns=clinic.schema.names), rows.labels.astype(str)
    answers = Stream(estimator, budget=6, recency=False).run(table, labels)
    frozen = Stream(estimator, budget=6, frozen=True).run(table, labels)
    assert np.mean(np.isclose(answers.certainty, frozen.certainty)[50:]) < 0.5, "it does learn"

    bought = np.array([[name in ["x0", *names] for name in table] for names in answers.acquired])
    other_last_label = np.append(labels[:-1], str((rows.labels[-1] + 1) % 3))
    again = Stream(estimator, budget=6, recency=False).run(table.where(bought, 1e6), other_last_label)
    pd.testing.assert_frame_equal(again, answers)


@a_few
@given(limits=limits, rng=seeds, count=st.sampled_from([1, 301]))
def test_a_result_depends_on_neither_neighbours_nor_batch_size(fitted, method, clinic, limits, rng, count):
    model, cells, rows = fitted(method), clinic.train.cells[:600], rng.permutation(600)[:count]
    assert_same(model.run(cells[rows], **limits), model.run(cells, **limits), rows, 1e-5 * (count == 1))


def test_the_same_seed_gives_the_same_model_whatever_the_test_rows(fitted, method, clinic):
    def arrays(model):
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves((model.params, model.encoder))])

    other_rows = replace(clinic.test, cells=-9 * clinic.test.cells, labels=clinic.test.labels[::-1])
    again = probes.METHODS[method](replace(clinic, test=other_rows))
    np.testing.assert_array_equal(arrays(again), arrays(fitted(method)))
    assert not np.array_equal(arrays(probes.METHODS[method](clinic, seed=1)), arrays(again), equal_nan=True)

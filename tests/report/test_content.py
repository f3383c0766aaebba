from dataclasses import replace

import numpy as np
import pytest

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.schema import NO_LABEL
from ol_jax.errors import InputError
from ol_jax.inference.trace import Purchases
from ol_jax.report import cases
from ol_jax.report.content import MAX_ACTIONS, spending, timing
from ol_jax.report.page import write_report
from tests import probes

BUDGETS = (0.1, 3, 8, 30)


def test_spending_and_timing_count_purchases():
    purchases = np.array([[0, 2, 1], [0, 1, NO_ACTION], [0, NO_ACTION, NO_ACTION], [2, 0, NO_ACTION]])
    paid = np.array([1, 10, 3, 0])[purchases]
    assert spending(probes.price_list([1, 10, 3, 5]), Purchases(purchases, paid)).largest == [
        (1, 0.5, 5),
        (2, 0.5, 1.5),
        (0, 1, 1),
    ]
    order = timing(purchases)
    assert order.commonest == [(0, [0.75, 0.25, 0]), (2, [0.25, 0.25, 0]), (1, [0, 0.25, 0.25])]
    assert order.anything == [1, 0.75, 0.25]


def test_many_features_are_summed_and_many_steps_share_columns():
    purchases = np.argsort(np.random.default_rng(0).random((100, 784)))[:, :50]
    spent, order = (
        spending(probes.price_list([1] * 784), Purchases(purchases, np.ones_like(purchases))),
        timing(purchases),
    )
    assert sum(each.spent for each in spent.largest) + spent.others_spent == pytest.approx(50)
    assert len(spent.largest) == len(order.commonest) == MAX_ACTIONS
    assert len(order.spans) <= 10
    assert [step for first, last in order.spans for step in range(first, last + 1)] == [*range(1, 51)]


def test_cases_retell_the_traces_with_right_and_wrong_ones_of_each_class(model, clinic):
    rows = clinic.test
    traces = list(model.run_budgets(rows.cells, BUDGETS))
    told = cases.sample_cases(model, rows, traces, opening=2)
    kinds = {(case.truth, case.outcomes[2].prediction.label == case.truth) for case in told}
    assert kinds == set(zip(rows.labels, traces[2].prediction == rows.labels, strict=True))
    for case in told:
        row = rows.ids.tolist().index(case.id)
        for outcome, trace in zip(case.outcomes, traces, strict=True):
            steps = case.routes[outcome.route][: outcome.purchases]
            assert [step.action for step in steps] == [a for a in trace.purchases[row] if a != NO_ACTION]
            assert sum(step.paid for step in steps) == pytest.approx(trace.cost[row])
            assert steps[-1].prediction == outcome.prediction


def test_a_case_holds_no_cell_that_was_not_bought(model, clinic):
    trace = model.run(clinic.test.cells, budget=3)
    for case in cases.sample_cases(model, clinic.test, [trace], opening=0):
        known = model.known(trace.purchases)[clinic.test.ids.tolist().index(case.id)]
        assert list(case.values) == np.flatnonzero(known).tolist()


def test_without_cases_the_file_holds_no_row(marked_up, tmp_path):
    for shown in (True, False):
        write_report(*marked_up, tmp_path / "page.html", cases=shown)
        assert ("\\u003cu>" in (tmp_path / "page.html").read_text("utf-8")) == shown


@pytest.mark.parametrize(
    ("name", "message"),
    [("table.csv", "End it with .html"), ("no/page.html", "no folder"), ("folder.html", "is a folder")],
)
def test_a_bad_path_is_refused(model, clinic, tmp_path, name, message):
    (tmp_path / "folder.html").mkdir()
    with pytest.raises(InputError, match=message):
        write_report(model, clinic, tmp_path / name)


def test_rows_with_no_label_are_refused(model, clinic, tmp_path):
    unlabelled = replace(clinic.test, labels=np.full_like(clinic.test.labels, NO_LABEL))
    with pytest.raises(InputError, match="no labelled test rows"):
        write_report(model, replace(clinic, test=unlabelled), tmp_path / "page.html")

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from ol_jax import UNAVAILABLE, FetchError
from ol_jax.inference.operating import OperatingPoint
from ol_jax.limits import Limits
from ol_jax.online.acquire import Acquisition
from ol_jax.online.fetching import Fetcher

IDS = list(range(100, 160))


class Lab:
    def __init__(self, cells, fails_at=None):
        self.cells, self.fails_at, self.calls, self.sold = cells, fails_at, [], Counter()

    def __call__(self, name, ids):
        self.calls.append(ids)
        if len(self.calls) == self.fails_at:
            raise TimeoutError("no answer")
        self.sold.update((id, name) for id in ids)
        return self.cells[np.array(ids) - 100, int(name[1])]


def run(model, fetcher):
    (job := Acquisition(OperatingPoint(model, Limits(budget=9)), IDS, fetcher)).run(None)
    return job.trace()


def test_only_what_is_bought_is_fetched_once_and_in_batches(model, clinic):
    cells = clinic.test.cells[: len(IDS)]
    trace, expected = run(model, Fetcher(lab := Lab(cells))), model.run(cells, budget=9)
    np.testing.assert_array_equal(trace.purchases, expected.purchases)
    np.testing.assert_array_equal(trace.cost, expected.cost)
    np.testing.assert_allclose(trace.probs, expected.probs, atol=1e-6)
    assert lab.sold == Counter((100 + row, f"x{at}") for row, at in np.argwhere(model.known(trace.purchases)))
    assert len(lab.calls) < lab.sold.total() / 10


def test_after_a_failure_nothing_is_paid_for_twice(model, clinic):
    lab = Lab(clinic.test.cells, fails_at=9)
    with pytest.raises(FetchError, match="TimeoutError: no answer") as failure:
        run(model, Fetcher(lab, batch_size=25))
    assert sum(map(len, failure.value.bought.values())) == lab.sold.total() > 0
    trace = run(model, Fetcher(lab, failure.value.bought, batch_size=25))
    assert set(lab.sold.values()) == {1}
    assert max(map(len, lab.calls)) == 25
    np.testing.assert_array_equal(trace.purchases, model.run(clinic.test.cells[:60], budget=9).purchases)


@pytest.mark.parametrize(
    "form", [lambda own: own, pd.Series, lambda own: pd.Series([own[id] for id in sorted(own)])]
)
def test_values_may_come_by_id(form):
    assert Fetcher(lambda name, ids: form({id: 2 * id for id in ids[::-1]}))("x", [5, 7]) == [10, 14]


def test_a_series_that_could_be_by_id_or_by_position_is_refused():
    with pytest.raises(FetchError, match="two ways"):
        Fetcher(lambda name, ids: pd.Series([10, 20, 30]))("x", [2, 0, 1])


@pytest.mark.parametrize(
    ("fetch", "message", "kept"),
    [
        (lambda name, ids: [1], "one value for each", 0),
        (lambda name, ids: [1, "high", *[1] * 58], "value 2.*'high'", 60),
    ],
)
def test_a_bad_answer_is_named_and_the_rest_is_kept(model, fetch, message, kept):
    with pytest.raises(FetchError, match=message) as failure:
        run(model, Fetcher(fetch))
    assert len(failure.value.bought) == kept


def test_what_is_unavailable_is_not_charged(model):
    trace = run(model, Fetcher(lambda name, ids: [1 if name in ("x0", "x6") else UNAVAILABLE] * len(ids)))
    assert set(trace.cost) == {1}

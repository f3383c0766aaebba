"""A client that follows the server's orders gets the answers of `predict`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import numpy as np
import pytest

from ol_jax import Price
from ol_jax.data.prices import PriceList
from ol_jax.inference.operating import OperatingPoint
from ol_jax.inference.predictions import prediction_columns
from ol_jax.limits import Limits
from ol_jax.online.case import Case
from ol_jax.online.session import answer
from ol_jax.serve import points, stepping
from ol_jax.serve.batching import Batcher
from ol_jax.serve.stepping import MAX_BATCH, Job
from tests import probes
from tests.serve.conftest import CATEGORIES, Client
from tests.test_prerequisites import with_requires

slow = pytest.mark.slow


def assert_as_predict(client, point, rows, limits, at_once=None):
    """Hands in `at_once` values of each order, or else all. Gives the last answers."""
    features = point.model.schema.features
    values = [
        {own.name: own.spelled(cell) for own, cell in zip(features, row, strict=True)} for row in rows.cells
    ]
    samples = [{"id": str(id), "known": {}} for id in rows.ids]
    for sample, own in (
        zip(samples, values, strict=True) if point.model.settings.gaps == "unavailable" else ()
    ):
        sample["unavailable"] = [name for name, value in own.items() if value is None]
    for _ in range(len(features) + 1):
        answers = client.ask(*samples, **limits).json()["samples"]
        for sample, own, given in zip(samples, answers, values, strict=True):
            sample["known"] |= {name: given[name] for name in own["order"][:at_once]}
    assert all(own["stopped"] and not own["order"] for own in answers)
    for name, column in prediction_columns(point.model, answer(point, rows)).items():
        given = [own["probabilities"][name[2:]] if name.startswith("p_") else own[name] for own in answers]
        if isinstance(column, list):
            assert [*map(tuple, given)] == column
        else:
            assert given == pytest.approx(column.tolist(), abs=1e-4)
    return answers


@pytest.fixture(scope="module")
def rows(clinic):
    return clinic.test.take(slice(2 * MAX_BATCH + 3))


@pytest.mark.parametrize(
    ("limits", "at_once"),
    [
        ({"budget": 8}, 1),
        pytest.param({"confidence": 0.8}, None, marks=slow),
        ({"mean_cost": 5}, None),
        ({"budget": 12, "max_rounds": 2, "confidence": 0.9}, None),
        pytest.param({"max_rounds": 3}, 1, marks=slow),
        pytest.param({"max_error": 0.2, "coverage": 0.8}, None, marks=slow),
        pytest.param({"min_recall": {"1": 0.7}}, None, marks=slow),
    ],
)
def test_rows_buy_and_predict_what_predict_does(client, mixture, find, rows, limits, at_once):
    answers = assert_as_predict(client, find(mixture, Limits(**limits)), rows, limits, at_once)
    assert len({tuple(own["acquired"]) for own in answers}) > 1


def overlapping(prices):
    panel = (Price(name, 6, "panel") for name in ("x2", "x5", "x7"))
    return PriceList(prices.entries, (*panel, Price("x4", 2.5)))


@slow
@pytest.mark.parametrize("terms", ["overlap", "prerequisites", "gaps", "error costs"])
def test_also_under_other_terms_of_sale(serve, mixture, clinic, find, rows, terms):
    model = {
        "overlap": lambda: probes.METHODS["mixture"](replace(clinic, prices=overlapping(clinic.prices))),
        "prerequisites": lambda: mixture.with_prices(with_requires(clinic.prices, {"x2": ["x6"]})),
        "gaps": lambda: replace(mixture, settings=replace(mixture.settings, gaps="unavailable")),
        "error costs": lambda: mixture.with_error_costs(30 * (1 - np.eye(3))),
    }[terms]()
    client = serve(model)
    for limits in ({"budget": 9}, {"budget": 14, "max_rounds": 2}):
        assert_as_predict(client, find(model, Limits(**limits)), rows, limits, at_once=1)
    if terms == "overlap":
        assert client.step({"x4": 1})["cost"] == 2.5
        assert client.step({"x4": 1, "x5": 1})["cost"] == 4
        assert client.step({"x5": 1, "x7": 1, "x2": 1})["cost"] == 6
    if terms == "prerequisites":
        assert client.step({"x2": 1})["acquired"] == ["x2"]


@slow
def test_a_number_comes_with_its_interval(serve, regression, find):
    model, rows = regression
    client = serve(model)
    for limits in ({"budget": 2}, {"width": 6}):
        answers = assert_as_predict(client, find(model, Limits(**limits)), rows, limits)
        assert all(own["low"] < own["prediction"] < own["high"] for own in answers)
    assert "predicts a number" in client.ask({}, confidence=0.9).json()["detail"]


def test_free_features_come_first_and_what_is_known_is_paid_for_in_order(client):
    assert (client.step()["order"], client.step()["price"]) == (["x0"], 0)
    assert (client.step({"x0": 1})["order"], client.step({"x0": 1})["price"]) == (["x1"], 0.1)
    assert client.step({"x2": 1, "x3": 1})["cost"] == 2.2
    assert client.step({"x3": 1, "x2": None})["cost"] == 4.4
    half = client.step({"x0": 1, "x5": "1.5"})
    assert (half["order"], half["price"], half["cost"]) == (["x4"], 0, 4)
    over = client.step({"x0": 1, "x7": 1}, budget=5)
    assert (over["order"], over["cost"]) == ([], 9.41)
    assert "0 left of its budget" in over["stopped"]


def test_what_cannot_be_had_is_neither_ordered_nor_charged(client):
    last = client.step({"x0": 1, "x1": "unavailable", "x6": 1}, ["x2", "x3", "scan", "x7"])
    assert (last["order"], last["cost"]) == ([], 1)
    assert "everything that can be had" in last["stopped"]


@pytest.mark.parametrize("lacking", ["x1", "x2", "x7"])
def test_an_order_that_failed_counts_as_in_a_live_case(client, mixture, lacking):
    limits, known = {"budget": 12, "max_rounds": 2}, {}
    case = Case.at(OperatingPoint(mixture, Limits(**limits)), None)
    while order := (own := client.step(known, **limits))["order"]:
        assert order == case.panel()
        case.tell(news := {name: "unavailable" if name == lacking else 0.5 for name in order})
        known |= news
    assert lacking in known
    assert (own["cost"], own["rounds"], own["stopped"]) == (case.cost, case.rounds, case.stopped)


def test_a_value_that_was_at_hand_uses_no_round(client):
    own = client.step({"x0": 1, "x7": 1}, max_rounds=1, budget=12)
    assert (own["rounds"], own["cost"]) == (0, 9.41)
    assert 0 < own["price"] <= 12 - 9.41


def test_a_request_overrides_the_defaults_and_compiles_nothing(serve, mixture):
    client, known = serve(mixture, Limits(budget=0.1)), {"x0": 1, "x1": 1}
    programs = stepping._advise.jitted._cache_size()
    assert client.step(known)["order"] == client.step(known, budget=None)["order"] == []
    assert client.step(known, budget=5)["order"] != []
    assert client.ask(*[{"known": known}] * 7, confidence=0.99, max_rounds=2).ok
    assert stepping._advise.jitted._cache_size() == programs


@pytest.mark.filterwarnings("ignore:known")
def test_an_unseen_category_is_read_and_reported(serve, marked_up):
    answers = serve(marked_up).ask({"known": {"kind": CATEGORIES[0]}}, {"known": {"kind": "secret"}})
    assert answers.json()["warnings"][0].startswith("samples.1.known.kind is none of")
    assert "secret" not in answers.text


def test_searches_stall_no_other_request_and_are_bounded_and_remembered(serve, mixture, monkeypatch):
    begun, released, sought = Event(), Event(), []

    def find(model, limits):
        if limits.mean_cost:
            sought.append(limits.mean_cost)
            begun.set()
            assert released.wait(30)
        return OperatingPoint(model, limits)

    monkeypatch.setattr(points, "MAX_SOUGHT", 1)
    monkeypatch.setattr(points, "MAX_KEPT", 2)
    client = serve(mixture, find=find)
    with ThreadPoolExecutor() as pool, Client(client.url) as other:
        waiting = pool.submit(other.step, mean_cost=1)
        assert begun.wait(30)
        assert client.step(budget=5)["order"] == ["x0"]
        assert client.ask({}, mean_cost=2).status_code == 429
        released.set()
        assert waiting.result()["order"] == ["x0"]
    for cost in (2, 1, 3, 1, 2):
        client.step(mean_cost=cost)
    assert sought == [1, 2, 3, 2]


@pytest.mark.parametrize("is_slow", [False, True])
def test_jobs_that_come_together_share_a_batch_and_a_fault_fails_only_its_own(mixture, is_slow):
    point, other, sizes = OperatingPoint(mixture, Limits()), OperatingPoint(mixture, Limits(confidence=1)), []

    def step(jobs):
        assert len({job.point.model for job in jobs}) == 1
        sizes.append(len(samples := [sample for job in jobs for sample in job.samples]))
        return [1 / sample for sample in samples]

    async def together(*jobs):
        return await asyncio.gather(*map(Batcher(step, is_slow).answers, jobs), return_exceptions=True)

    jobs = Job(point, [1]), Job(other, [5]), Job(point, [0]), Job(point, [2, 4]), Job(point, [1] * 40)
    first, apart, faulty, last, large = asyncio.run(together(*jobs))
    assert (first, apart, last, large) == ([1], [0.2], [0.5, 0.25], [1] * 40)
    assert isinstance(faulty, ZeroDivisionError)
    assert (sizes[0], max(sizes)) == (4, MAX_BATCH)

"""`acquire` behind sources that are slow, fail, and share a budget."""

import asyncio
import threading
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from ol_jax import UNAVAILABLE, FetchError, InputError, InputWarning, OpportunisticClassifier, Price, Stream
from ol_jax.io.frames import as_prices
from tests import probes

DATA = probes.clinic(4000)
X = pd.DataFrame(DATA.train.cells[:2000], columns=DATA.schema.names)
NEW = pd.DataFrame(DATA.test.cells, [f"id{at}" for at in range(len(DATA.test))], DATA.schema.names)
SOURCES = {"a": (2, ["x1", "x2"]), "b": (3, ["x2", "x3", "x4"]), "c": (1, ["x5", "x6"]), "x7": (4, ["x7"])}


@pytest.fixture(scope="module")
def model():
    prices = [
        Price(own, cost, None if own == name else name)
        for name, (cost, each) in SOURCES.items()
        for own in each
    ]
    estimator = OpportunisticClassifier(
        [Price("x0", 0), *prices], method="mixture", settings={"components": 2}
    )
    return estimator.fit(X, DATA.train.labels[:2000])


def look_up(name, ids):
    return NEW.loc[ids, SOURCES[name][1]]


def acquire(model, fetch=look_up, rows=NEW[:60], **terms):
    return model.acquire(rows.index, fetch, **{"by_bundle": True, "known": NEW[["x0"]], "budget": 6} | terms)


def assert_as_table(model, answers, rows=NEW[:60], **limits):
    assert answers.error.isna().all()
    pd.testing.assert_frame_equal(answers.drop(columns="error"), model.trace(rows, **{"budget": 6} | limits))


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table[::-1],
        lambda table: table[::-1].reset_index(names="id"),
        lambda table: table[::-1].reset_index(names="customer"),
        lambda table: table.to_dict("index"),
        lambda table: table.to_dict("records"),
        lambda table: table.to_dict("list"),
        lambda table: table[::-1].reset_index(names="id").to_dict("records"),
        lambda table: table[::-1].reset_index(names="id").to_dict("list"),
    ],
)
def test_a_bundle_is_fetched_once_in_any_form(model, form):
    sold = Counter()

    def source(name):
        return lambda ids: sold.update((name, id) for id in ids) or form(look_up(name, ids))

    answers = acquire(model, {name: source(name) for name in SOURCES})
    assert_as_table(model, answers)
    assert set(sold.values()) == {1}
    assert sum(SOURCES[name][0] for name, _ in sold) == answers.cost.sum()


@pytest.mark.parametrize("is_async", [False, True])
def test_the_calls_of_a_step_run_at_once(model, is_async):
    together = threading.Barrier(3, timeout=20)  # It breaks unless all three batches are in flight.

    def fetch(name, ids):
        together.wait()
        return look_up(name, ids)

    terms = {"by_bundle": True, "known": NEW[["x0"]], "budget": 1, "batch_size": 20}
    run = model.acquire_async if is_async else model.acquire
    answers = run(NEW.index[:60], fetch, **terms)
    assert_as_table(model, asyncio.run(answers) if is_async else answers, budget=1)


def test_one_absent_id_spoils_no_other_and_pays_nothing_for_it(model):
    def fetch(name, ids):
        return NEW.drop("id7").loc[ids, SOURCES[name][1]]

    with pytest.warns(InputWarning, match="1 of 60 rows"):
        answers = acquire(model, fetch)
    assert (answers.cost["id7"], answers.acquired["id7"]) == (0, [])
    assert "KeyError" in answers.error["id7"]
    assert_as_table(model, answers.drop("id7"), NEW[:60].drop("id7"))
    with pytest.raises(FetchError, match="KeyError"):
        acquire(model, fetch, errors="raise")
    with pytest.warns(InputWarning, match="left out of the answer"):
        plain = model.acquire(["id1", "id7"], lambda name, ids: NEW[name].drop("id7").to_dict(), budget=6)
    assert plain.error.notna().tolist() == [False, True]


@pytest.mark.parametrize("batch_size", [None, 10])
def test_many_absent_ids_are_told_from_a_source_that_is_down(model, batch_size):
    calls, terms = Counter(), {"by_bundle": True, "known": X[["x0"]], "budget": 1, "workers": 1}

    def lacking(name, ids):
        return X.drop(X.index[::10]).loc[ids, SOURCES[name][1]]

    def down(name, ids):
        calls[name] += 1
        raise ConnectionError

    with pytest.warns(InputWarning, match="200 of 2,000 rows"):
        model.acquire(X.index, lacking, batch_size=batch_size, **terms)
    with pytest.warns(InputWarning, match="2,000 of 2,000 rows"):
        model.acquire(X.index, down, batch_size=batch_size, **terms)
    assert calls["c"] < len(X)


def test_budgets_and_known_values_find_their_rows(model):
    rows = NEW[:60]
    budgets = pd.Series(np.arange(60) % 7, rows.index)
    expected = model.trace(rows, budget=budgets.tolist())
    pd.testing.assert_frame_equal(model.trace(rows, budget=budgets[::-1]), expected)
    assert model.predict(rows, budget=budgets[::-1]).tolist() == expected.prediction.tolist()
    for known in (NEW[["x0"]][::-1].reset_index(names="id"), pd.concat([rows[["x0"]]] * 2)):
        assert_as_table(model, acquire(model, known=known, budget=budgets[::-1]), budget=budgets)
    assert acquire(model, rows=NEW.iloc[[1, 2, 1]], budget=[6, 6, 0]).cost["id1"].tolist() == [0, 0]
    unavailable = pd.Series({"id1": "c"})
    assert acquire(model, rows=NEW[:2], budget=1, unavailable=unavailable).cost.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"budget": pd.Series(3, NEW.index[1:61])}, "no budget for the id 'id0'"),
        ({"known": NEW[["x0"]][:60].rename(index=str.upper)}, "each id once"),
        ({"unavailable": {"c": ["id1"]}}, "has the key 'c'"),
        ({"deadline": pd.Timedelta(1, "s")}, "Give the seconds"),
    ],
)
def test_terms_that_cannot_be_matched_are_refused(model, terms, message):
    with pytest.raises(InputError, match=message):
        acquire(model, **terms)


def test_error_costs_and_a_streams_labels_go_by_their_labels(model):
    costs = pd.DataFrame([[0, 1, 1], [1, 0, 1], [50, 50, 0]])
    expected = model.predict(NEW, budget=1, error_costs=costs.to_numpy())
    np.testing.assert_array_equal(model.predict(NEW, budget=1, error_costs=costs.iloc[::-1, ::-1]), expected)
    for form in (lambda labels: labels[::-1], pd.Series.to_dict):
        stream = Stream(model, budget=3, frozen=True)
        stream.label(NEW.index[:40], form(stream.predict(NEW[:40], NEW.index[:40]).prediction))
        assert stream.tally.accuracy == 1


def test_rows_with_names_and_prices_in_32_bits_are_read_as_they_are(model):
    rows, expected = NEW[:30].iloc[:, ::-1], model.predict_proba(NEW[:30])
    for named in ([*rows.itertuples(index=False)], [row for _, row in rows.iterrows()]):
        np.testing.assert_allclose(model.predict_proba(named), expected, atol=1e-6)
    assert as_prices(pd.Series({"a": 0.1, "b": 0.2}, dtype="float32"), "ab") == as_prices([0.1, 0.2], "ab")


@pytest.mark.parametrize("limits", [{}, {"max_rounds": 2}, {"total_budget": 150}])
def test_with_a_tenth_of_the_calls_failing_each_row_pays_for_what_came(model, limits):
    rng, paid = np.random.default_rng(0), Counter()
    budgets = pd.Series(rng.integers(0, 9, 60), NEW.index[:60])

    def fetch(name, ids):
        if rng.random() < 0.1:
            raise TimeoutError
        paid.update(dict.fromkeys(ids, SOURCES[name][0]))
        return look_up(name, ids)

    with pytest.warns(InputWarning, match="did not get all"):
        answers = acquire(model, fetch, budget=budgets[::-1], batch_size=1, workers=1, **limits)
    assert answers.cost.tolist() == [paid[id] for id in NEW.index[:60]]
    assert (answers.cost <= budgets).all()
    assert answers.cost.sum() <= limits.get("total_budget", np.inf)
    assert answers.prediction.notna().all()


@pytest.mark.parametrize("is_async", [False, True])
def test_at_the_deadline_rows_are_answered_from_what_came(model, is_async):
    acquire(model)  # Compiles.
    release, terms = threading.Event(), {"by_bundle": True, "known": NEW[["x0"]], "deadline": 0.3}

    async def hang(name, ids):
        await asyncio.sleep(60)

    with pytest.warns(InputWarning, match="the deadline passed"):
        answers = (
            asyncio.run(model.acquire_async(NEW.index[:9], hang, **terms))
            if is_async
            else model.acquire(NEW.index[:9], lambda name, ids: release.wait(60), **terms)
        )
    release.set()
    pd.testing.assert_frame_equal(answers.drop(columns="error"), model.trace(NEW[:9], budget=0))


def call_in(manner, model, fetch, **terms):
    """`acquire` for eight rows: in this thread, in others, or from an event loop."""

    async def coroutine(name, ids):
        return fetch(name, ids)

    terms |= {"by_bundle": True, "known": NEW[["x0"]], "workers": 1 if manner == "here" else 4}
    if manner in ("here", "threads"):
        return model.acquire(NEW.index[:8], fetch, **terms)
    call = model.acquire_async(NEW.index[:8], coroutine if manner == "coroutines" else fetch, **terms)
    return asyncio.run(asyncio.wait_for(call, 60))


@pytest.mark.parametrize("manner", ["here", "threads", "async threads", "coroutines"])
@pytest.mark.parametrize(
    "kind",
    [asyncio.CancelledError, StopIteration, StopAsyncIteration, GeneratorExit, SystemExit, KeyboardInterrupt],
)
def test_no_exception_hangs_a_call_or_loses_what_was_paid_for(model, manner, kind):
    paid = set()

    def fetch(name, ids):
        if name == "x7":
            raise kind
        paid.update((id, feature) for id in ids for feature in SOURCES[name][1])
        return look_up(name, ids)

    ends = kind in (SystemExit, KeyboardInterrupt)
    with pytest.raises(kind if ends else FetchError) as failure:
        call_in(manner, model, fetch, errors="report" if ends else "raise")
    assert {(id, name) for id, own in failure.value.bought.items() for name in own} == paid != set()
    if not ends:
        with pytest.warns(InputWarning, match=f"8 of 8 rows.*{kind.__name__}"):
            assert set(call_in(manner, model, fetch).cost) == {6}


def test_a_cancelled_call_carries_what_it_bought(model):
    async def fetch(name, ids):
        if name == "x7":
            call.cancel()
            await asyncio.sleep(60)
        return look_up(name, ids)

    async def main():
        nonlocal call
        call = asyncio.current_task()
        with pytest.raises(asyncio.CancelledError) as cancelled:
            await model.acquire_async(["id0"], fetch, by_bundle=True, known=NEW[["x0"]])
        return cancelled.value.bought

    call = None
    assert asyncio.run(main())["id0"]


def test_a_deadline_leaves_a_source_in_its_thread_and_no_thread_delays_the_exit(model):
    threads = set()

    def fetch(name, ids):
        threads.add(threading.current_thread())
        return look_up(name, ids)

    assert_as_table(model, call_in("here", model, fetch, deadline=600), NEW[:8], budget=None)
    assert threads == {threading.current_thread()}
    threads.clear()
    for manner in ("threads", "async threads"):
        call_in(manner, model, fetch, deadline=600)
    assert {thread.daemon for thread in threads} == {True}


def test_in_this_thread_a_late_answer_is_kept_and_no_call_follows(model, monkeypatch):
    calls = []
    monkeypatch.setattr("ol_jax.online.acquire.Acquisition._remaining", property(lambda _: 0 if calls else 9))
    with pytest.warns(InputWarning, match="the deadline passed"):
        answers = call_in("here", model, lambda *call: calls.append(call) or look_up(*call), batch_size=1)
    ((name, (id,)),) = calls
    assert answers.cost.sum() == answers.cost[id] == SOURCES[name][0]


def test_what_is_known_or_unavailable_is_not_fetched(model):
    known = {"id0": NEW.loc["id0", ["x0", "x5", "x6"]].to_dict(), "id1": {"x0": 0.5}}
    answers = acquire(model, rows=NEW[:2], known=known, unavailable={"id1": ["b", "x7"]}, budget=None)
    assert [sorted(own) for own in answers.acquired] == [
        ["x1", "x2", "x3", "x4", "x7"],
        ["x1", "x2", "x5", "x6"],
    ]
    with pytest.raises(InputError, match="no source for 'c'"):
        acquire(model, dict.fromkeys(["a", "b"], print), unavailable=["x7"])


def test_a_source_that_gives_only_none_is_warned_of(model):
    with pytest.warns(InputWarning, match="'c' gave None for all 60"):
        assert set(acquire(model, lambda name, ids: [None] * len(ids), budget=1).cost) == {1}
    assert set(acquire(model, lambda name, ids: UNAVAILABLE).cost) == {0}


@pytest.mark.parametrize("each", [0.5, 2, 4])
def test_a_total_budget_is_kept_and_beats_an_even_split(model, each):
    total, truth = each * len(NEW), DATA.test.labels
    for own in (model, model.without_rows()):
        shared = own.trace(NEW, total_budget=total)
        assert 0.98 * total <= shared.cost.sum() <= total
        assert np.mean(shared.prediction == truth) > model.score(NEW, truth, budget=each)
    assert_as_table(
        model, acquire(model, rows=NEW, budget=None, total_budget=total), NEW, budget=None, total_budget=total
    )
    known = np.array([NEW.columns.isin(["x0", *own]) for own in shared.acquired])
    pd.testing.assert_frame_equal(own.trace(NEW.where(known, 9), total_budget=total), shared)


@pytest.mark.parametrize("max_rounds", [None, 1])
def test_a_test_comes_from_another_panel_if_one_is_unavailable(model, max_rounds):
    def fetch(name, ids):
        return UNAVAILABLE if name == "b" else look_up(name, ids)

    answers, bought = (
        acquire(model, fetch, budget=None, max_rounds=max_rounds, bought=(store := {})),
        store["id0"],
    )
    assert set(answers.cost) == {7}
    assert sorted(bought) == sorted(answers.acquired["id0"]) == ["x1", "x2", "x5", "x6", "x7"]
    assert bought["x2"] == NEW.x2["id0"]

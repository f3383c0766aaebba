from decimal import Decimal
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ol_jax.core import env
from ol_jax.core.env import EnvParams
from ol_jax.core.policy import epsilon_greedy, gain_per_cost
from ol_jax.core.prices import NO_LIMIT
from ol_jax.core.rollout import NO_ACTION, rollout
from ol_jax.core.stopping import any_of, when_certain, when_not_worth
from ol_jax.methods.opportunistic.replay import add, empty_replay, remember, state_after
from tests.methods.opportunistic.reference import algorithm1
from tests.probes import price_list

FEATURES, ACTIONS = 7, 6
cents = st.integers(0, 500).map(lambda amount: Decimal(amount) / 100) | st.sampled_from(
    [Decimal(0), Decimal(1)]
)


@st.composite
def price_lists(draw):
    """Two groups and a bundle, at any prices."""
    discounted = {number: draw(cents) for number in range(4)}
    costs = [discounted[number] + draw(cents) + (Decimal("0.01") if number % 2 else 0) for number in range(4)]
    bundle_cost = draw(cents)
    return price_list(
        [*costs, bundle_cost, draw(cents), bundle_cost],
        group=dict(enumerate("AABB")),
        discounted=discounted,
        bundle={4: "scan", 6: "scan"},
        required={draw(st.sampled_from([1, 5])): draw(st.booleans())},
    )


@partial(jax.jit, static_argnames="steps")
def play(params, sample, table, budget, enough, steps):
    def stop(state, score):
        return state.known.sum() >= enough

    return rollout(params, lambda state: table[state.known.sum()], sample, budget, stop=stop, steps=steps)


@settings(max_examples=150)
@given(
    price_lists(), st.integers(0, 1500), st.booleans(), st.booleans(), st.integers(1, 9), st.integers(0, 99)
)
def test_agrees_step_by_step_with_plain_python(prices, budget, sells_gaps, overshoot, enough, seed):
    rng, budget = np.random.default_rng(seed), Decimal(budget) / 100
    sample = np.where(rng.random(FEATURES) < 0.3, np.nan, rng.random(FEATURES)).astype(np.float32)
    table = rng.random((FEATURES + 1, ACTIONS), np.float32)
    # Under overshoot, a part of a unit is enough to go on buying. Whole units keep the two comparable.
    budget = Decimal(str(prices.money(prices.units(budget)))) if overshoot else budget
    expected = list(
        algorithm1(
            prices,
            sample,
            lambda known: table[len(known)],
            budget,
            sells_gaps,
            overshoot,
            lambda known: len(known) >= enough,
        )
    )
    params = EnvParams(prices.arrays(), sells_gaps, overshoot)

    for steps in (None, ACTIONS):
        episode = play(params, sample, table, prices.units(budget), enough, steps)
        assert episode.purchases.tolist() == [action for action, *_ in expected] + [NO_ACTION] * (
            ACTIONS - len(expected)
        )
        assert prices.money(episode.paid[: len(expected)]).tolist() == [
            float(price) for _, price, _ in expected
        ]
    assert overshoot or episode.final.spent <= prices.units(budget)

    experience = jax.jit(remember)(params, episode, episode.final.cells, jnp.zeros(ACTIONS), 0)
    state = jax.jit(env.reset)(params, sample, prices.units(budget))
    for count, (action, _, known) in enumerate(expected, start=1):
        state = jax.jit(env.step)(params, state, action, sample)
        assert set(np.flatnonzero(state.known)) == known
        np.testing.assert_array_equal(state.cells, np.where(state.known, sample, np.nan))
        np.testing.assert_equal(
            jax.device_get(jax.jit(state_after)(params, experience, count)), jax.device_get(state)
        )


@pytest.mark.parametrize(("budget", "purchases"), [(60.11, 4), (60.1, 3), (22.78, 1), (0, 0)])
def test_an_exact_fit_is_allowed_and_a_cent_less_is_not(budget, purchases):
    prices = price_list([22.78, 11.41, 14.51, 11.41])
    episode = rollout(
        EnvParams(prices.arrays()), lambda state: -jnp.arange(4.0), jnp.ones(4), prices.units(budget)
    )
    assert episode.final.step == purchases


@pytest.mark.parametrize(
    ("stop", "purchases"),
    [
        (when_not_worth(2.5), 2),
        (when_certain(lambda state: state.known.mean(), 0.75), 3),
        (any_of(when_not_worth(0.0), lambda state, score: state.cells[0] == 1), 1),
        (any_of(), 4),
    ],
)
def test_stopping_rules(stop, purchases):
    params, scores = EnvParams(price_list([1] * 4).arrays()), jnp.array([4.0, 3, 2, 1])
    assert rollout(params, lambda state: scores, jnp.ones(4), NO_LIMIT, stop=stop).final.step == purchases


def test_a_policy_that_returns_nan_still_buys_only_what_it_can_afford():
    episode = rollout(
        EnvParams(price_list([5, 1, 1]).arrays()), lambda state: jnp.full(3, jnp.nan), jnp.ones(3), 3
    )
    assert episode.purchases.tolist() == [1, 2, NO_ACTION]


def test_exploration_is_uniform_and_as_frequent_as_asked():
    params = EnvParams(price_list([1] * 4).arrays())

    def first_purchase(key):
        policy = epsilon_greedy(key, lambda state: -jnp.arange(4.0), 0.4, 4)
        return rollout(params, policy, jnp.ones(4), 1).purchases[0]

    shares = np.bincount(jax.vmap(first_purchase)(jax.random.split(jax.random.key(0), 8000))) / 8000
    np.testing.assert_allclose(shares, [0.7, 0.1, 0.1, 0.1], atol=0.015)


@pytest.mark.parametrize(("budget", "overhead", "choice"), [(20, 0.0, 1), (20, 1.0, 0), (22, 1.0, 1)])
def test_overhead_favours_the_dear_test_only_while_the_budget_binds(budget, overhead, choice):
    params = EnvParams(price_list([20, 1, 1]).arrays())
    state = env.reset(params, jnp.ones(3), budget)
    assert gain_per_cost(params.prices, state, jnp.array([0.7, 0.1, 0.05]), overhead).argmax() == choice


def test_replay_keeps_the_newest_episodes_and_its_count_stays_small():
    params = EnvParams(price_list([1, 1]).arrays())
    episode = rollout(params, lambda state: jnp.zeros(2), jnp.ones(2), 2)
    batch = jax.vmap(lambda label: remember(params, episode, jnp.ones(2), jnp.zeros(2), label))
    replay = empty_replay(jax.tree.map(lambda leaf: leaf[0], batch(jnp.arange(1))), capacity=5)
    for start in range(0, 24, 3):
        replay = add(replay, batch(jnp.arange(start, start + 3)))
        assert replay.size == min(start + 3, 5)
    assert sorted(replay.episodes.label.tolist()) == [19, 20, 21, 22, 23]
    assert replay.added < 10


def test_scores_that_round_differently_each_time_they_are_read_cannot_overspend(monkeypatch):
    """XLA may compute the scores once for their maximum, and once more for whatever else reads them."""
    exact = jnp.max
    monkeypatch.setattr(jnp, "max", lambda *given, **more: jnp.nextafter(exact(*given, **more), jnp.inf))
    params = EnvParams(price_list([1, 2, 9]).arrays())
    episode = rollout(params, lambda state: jnp.array([0.3, 0.7, 0.9]), jnp.zeros(3), 3, steps=3)
    assert (episode.purchases.tolist(), int(episode.final.spent)) == ([1, 0, -1], 3)

"""On the signpost, one purchase is right 85% of the time at best, and two, chosen adaptively, always are."""

from dataclasses import replace
from types import SimpleNamespace

import lightgbm
import numpy as np
import pytest

from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputError
from ol_jax.evaluation.baselines import boost
from ol_jax.evaluation.comparison import Comparison, Effort, Variant
from ol_jax.evaluation.metrics import Ndcg
from ol_jax.research.baselines import boosted, radin, rl_based
from ol_jax.research.baselines.adapt_gbrt import Boosting
from ol_jax.research.baselines.registry import BASELINES, find_baselines
from ol_jax.research.baselines.trade_offs import sweep
from tests import probes
from tests.probes import fit

LITTLE = Effort(trees=40, trade_offs=0.4, updates=0.15)


@pytest.fixture(scope="module")
def signpost():
    data = probes.signpost()
    return Comparison(fit(data, probes.quick(data)), data, data.test, [1, 3], [2, 3], effort=LITTLE)


def outcome(name, comparison):
    traces = BASELINES[name].run(comparison)
    for budget, trace in zip(comparison.budgets, traces.by_budget, strict=True):
        assert trace.cost.max() <= budget
    return traces.by_mean_cost


@pytest.mark.parametrize("name", ["greedy-miser", "adapt-gbrt", "early-exit", "cstc", "cronus", "radin"])
@pytest.mark.slow
def test_it_finds_the_three_features_that_tell_all(signpost, name):
    trace = outcome(name, signpost)[1]
    assert probes.accuracy(trace, signpost.rows) > 0.98
    assert trace.cost.mean() < 3.2
    assert np.mean(trace.purchases > 2) < 0.05


@pytest.mark.parametrize("name", ["rl-based", "exhaustive"])
@pytest.mark.slow
def test_it_follows_the_signpost(signpost, name):
    trace = outcome(name, signpost)[0]
    assert probes.accuracy(trace, signpost.rows) > 0.96
    assert trace.cost.mean() < 2.1


@pytest.mark.slow
def test_rl_based_predicts_from_what_fits_in_a_budget(signpost):
    assert probes.accuracy(BASELINES["rl-based"].run(signpost).by_budget[0], signpost.rows) > 0.7


@pytest.mark.parametrize("name", ["greedy-miser", "adapt-gbrt", "cstc", "cronus"])
def test_trees_take_the_cheap_twin(signpost, name):
    data = probes.bargain()
    comparison = Comparison(signpost.model.with_prices(data.prices), data, data.test, [], [1], effort=LITTLE)
    (trace,) = outcome(name, comparison)
    assert probes.accuracy(trace, data.test) == 1
    assert set(trace.purchases[trace.purchases >= 0]) == {1}


def test_greedy_miser_searches_for_trade_offs_that_meet_the_limits(signpost, monkeypatch):
    """Here the cost falls from 100 features to none between trade-offs of 0.01 and 0.02."""

    def priced_at(comparison, settings):
        cost = np.clip(100 * (2 - settings["cegb_tradeoff"] / 0.01), 0, 100)
        return [Variant(SimpleNamespace(cost=np.array([cost])), None)]

    monkeypatch.setattr(boosted, "boost", lambda comparison, settings: settings)
    monkeypatch.setattr(boosted, "cut_at_lengths", priced_at)
    comparison = replace(signpost, budgets=[], mean_costs=[10, 30, 50, 70, 90], effort=Effort())
    costs = [variant.validation.cost[0] for variant in boosted.greedy_miser(comparison)]
    assert len(costs) == 16
    assert sum(0 < cost < 100 for cost in costs) >= 3, "an even grid has one there"


def test_adapt_gbrt_makes_a_feature_free_once_the_other_model_has_paid(signpost):
    rows = signpost.train
    boosting = Boosting(signpost, lightgbm.Dataset(rows.cells, rows.labels), 1e3, np.zeros((len(rows), 1)))
    slopes, none = (np.sign(rows.cells[:, :1]), np.ones((len(rows), 1))), np.zeros(rows.cells.shape[1], bool)
    assert not boosting.grow(slopes, none).any()
    assert np.ptp(boosting.raw) == 0
    boosting.grow(slopes, np.arange(len(none)) == 0)
    np.testing.assert_allclose(boosting.raw, -0.1 * slopes[0], atol=0.01)


@pytest.mark.parametrize(("module", "variants"), [(radin, radin.radin), (rl_based, rl_based.rl_based)])
@pytest.mark.slow
def test_a_network_sees_no_cell_that_it_did_not_buy(signpost, module, variants, monkeypatch):
    def sweep_once(*arguments):
        legs = sweep(*arguments)
        dearest = [max(legs[::-1], key=lambda leg: leg[0] * (leg[0] < 0.5))]
        monkeypatch.setattr(module, "sweep", lambda *_: dearest)
        return dearest

    monkeypatch.setattr(module, "sweep", sweep_once)
    signpost = replace(signpost, effort=replace(LITTLE, updates=0.06))
    honest = variants(signpost)[-1].test
    unbought = ~signpost.model.known(honest.purchases)
    assert 0 < unbought.mean() < 1
    rows = replace(signpost.rows, cells=np.where(unbought, 99, signpost.rows.cells))
    np.testing.assert_array_equal(variants(replace(signpost, rows=rows))[-1].test.probs, honest.probs)


def test_stages_add_up_to_lightgbms_prediction_from_the_cells_charged_for(model, clinic):
    trees = boost(Comparison(model, clinic, clinic.test, effort=Effort(trees=3)), {"num_leaves": 3})
    (stage,) = trees.stages(clinic.test)
    assert not stage.read.all()
    hidden = replace(clinic.test, cells=np.where(stage.read, clinic.test.cells, 99))
    np.testing.assert_allclose(stage.raw, trees.raw(hidden))


@pytest.mark.parametrize("name", ["cstc", "cronus", "early-exit", "cegb"])
def test_rankers_spend_on_the_documents_that_may_come_first(signpost, name):
    """x0 tells the irrelevant half from the rest, and only x1 tells the best of those."""
    cells = probes.signs(np.random.default_rng(0), 2000, 6)
    data = probes.dataset(cells, (cells[:, 0] > 0) * (1 + (cells[:, 1] > 0)))
    parts = [
        replace(rows, groups=(np.arange(len(rows)) // 20).astype(str))
        for rows in (data.train, data.validation, data.test)
    ]
    data = Dataset(data.schema, data.prices, *parts)
    calibration = signpost.model.calibration._replace(class_weights=np.ones(3))
    model = replace(signpost.model, schema=data.schema, calibration=calibration)
    (trace,) = outcome(name, Comparison(model, data, data.test, [], [1.6], ndcg_at=3, effort=LITTLE))
    assert Ndcg(data.test, data.schema.classes, 3)(trace.probs).mean() > 0.99
    assert trace.cost.mean() < 1.65


def test_names():
    assert find_baselines(["CSTC", "rl_based"]) == [BASELINES["rl-based"], BASELINES["cstc"]]
    assert len(find_baselines("all")) == 16
    with pytest.raises(InputError, match="cronus"):
        find_baselines(["chronos"])

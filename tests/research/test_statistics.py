from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from ol_jax.evaluation.metrics import Estimate
from ol_jax.research.reproduce import claims
from ol_jax.research.reproduce.claims import Claim
from ol_jax.research.reproduce.problems import SPECS, PaperProblem
from ol_jax.research.reproduce.scores import Measured, Scores, lead
from ol_jax.research.reproduce.settling import LOOKS, save_claims

LIMITS = np.array([1.0, 2, 4])


def scores(units, limits=LIMITS):
    return Scores(limits, limits, np.asarray(units, float), np.zeros(np.shape(units)[1], int))


def test_a_lead_is_an_area_over_the_limits_that_both_have():
    ours, theirs = scores([[0] * 9, [1] * 9, [1] * 9]), scores([[0] * 9] * 3)
    assert lead([ours], [theirs]).interval().value == pytest.approx(2.5 / 3)
    assert lead([ours], [scores([[0] * 9] * 2, LIMITS[:2])]).interval().value == pytest.approx(0.5)


def test_more_seeds_leave_the_doubt_that_few_test_rows_cause(monkeypatch):
    """Every state is 90% sure, and 70 of 100 rows are right. Each row gives ten states."""
    rows = np.repeat(np.arange(100), 10)
    found = claims.Certainties(rows, {claims.DROPOUT: (np.full(len(rows), 0.9), rows < 70)})
    monkeypatch.setattr(claims, "certainties", lambda *_: found)
    problem = PaperProblem("diabetes", SPECS["diabetes"])
    vars(problem)["dataset"] = SimpleNamespace(test=range(100))
    runs = SimpleNamespace(problem=problem, of=lambda _: [SimpleNamespace(path=None)] * 4)
    measured = claims.CALIBRATED[0].measure(runs)
    np.testing.assert_allclose(measured.by_seed, 0.2)
    assert measured.variance**0.5 == pytest.approx((0.7 * 0.3 / 100) ** 0.5, rel=0.15)


def test_the_interval_of_a_lead_covers_both_rows_and_seeds():
    rng = np.random.default_rng(0)

    def covers():
        difficulty = rng.random(300)
        ours = [scores([difficulty < 0.7 + rng.normal(0, 0.03)] * 3) for _ in range(3)]
        found = lead(ours, [scores([difficulty < 0.6] * 3)]).interval()
        return found.low < 0.1 < found.high

    assert 0.9 < np.mean([covers() for _ in range(300)]) < 0.99


def test_what_a_seed_does_to_both_arms_does_not_widen_their_lead():
    luck = np.random.default_rng(0).normal(0, 0.1, 4)
    ours, theirs = ([scores(np.full((3, 50), level + own)) for own in luck] for level in (0.61, 0.6))
    found = lead(ours, theirs).interval()
    assert (found.low, found.high) == pytest.approx((0.01, 0.01), abs=1e-6)


def test_an_interval_holds_wherever_the_looks_stop():
    def misses(values, risks):
        found = (Measured(values[:seeds]).interval(risk) for seeds, risk in risks.items())
        return any(not each.low < 0 < each.high for each in found)

    draws = np.random.default_rng(0).normal(size=(600, max(LOOKS)))
    assert np.mean([misses(own, LOOKS) for own in draws]) < 0.06
    assert np.mean([misses(own, dict.fromkeys(LOOKS, 0.05)) for own in draws]) > 0.12


@pytest.mark.parametrize(
    ("interval", "name", "share", "seeds", "verdict"),
    [
        ((0.1, 0.3), "diabetes", 1, 3, "held"),
        ((-0.1, 0.3), "diabetes", 1, 3, "not held (unclear)"),
        ((-0.3, -0.1), "diabetes", 1, 3, "not held (contradicted)"),
        ((-0.01, 0.015), "diabetes", 1, 3, "not held (no difference)"),
        ((0.1, 0.3), "diabetes", 0.5, 3, "held, at 50% of the effort"),
        ((0.1, 0.3), "diabetes", 0.02, 3, "not tested (reduced)"),
        ((0.1, 0.3), "mq2008", 1, 3, "not tested (stand-in)"),
        ((0.1, 0.3), "diabetes", 1, 1, "not tested (one seed)"),
    ],
)
def test_verdicts(interval, name, share, seeds, verdict):
    claim, estimate = Claim("", "", None, above=0), Estimate(np.mean(interval), *interval)
    assert claim.verdict(estimate, PaperProblem(name, SPECS[name], share), seeds) == verdict


def test_verdicts_on_other_figures_are_kept(tmp_path):
    save_claims(
        pd.DataFrame({"figure": ["6", "7"], "verdict": ["old", "old"]}), file := tmp_path / "claims.csv"
    )
    save_claims(pd.DataFrame({"figure": ["2", "7"], "verdict": ["new", "new"]}), file)
    assert pd.read_csv(file).to_numpy().tolist() == [[2, "new"], [6, "old"], [7, "new"]]

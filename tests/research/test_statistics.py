import numpy as np
import pandas as pd
import pytest

from ol_jax.evaluation.metrics import Estimate
from ol_jax.research.reproduce.claims import Claim
from ol_jax.research.reproduce.figures import save_claims
from ol_jax.research.reproduce.problems import SPECS, PaperProblem
from ol_jax.research.reproduce.scores import Scores, lead

LIMITS = np.array([1.0, 2, 4])


def scores(units, limits=LIMITS):
    return Scores(limits, limits, np.asarray(units, float), np.zeros(np.shape(units)[1], int))


def test_a_lead_is_an_area_over_the_limits_that_both_have():
    ours, theirs = scores([[0] * 9, [1] * 9, [1] * 9]), scores([[0] * 9] * 3)
    assert lead([ours], [theirs]).value == pytest.approx(2.5 / 3)
    assert lead([ours], [scores([[0] * 9] * 2, LIMITS[:2])]).value == pytest.approx(0.5)


def test_the_interval_of_a_lead_covers_both_rows_and_seeds():
    rng = np.random.default_rng(0)

    def covers():
        difficulty = rng.random(300)
        ours = [scores([difficulty < 0.7 + rng.normal(0, 0.03)] * 3) for _ in range(3)]
        found = lead(ours, [scores([difficulty < 0.6] * 3)])
        return found.low < 0.1 < found.high

    assert 0.9 < np.mean([covers() for _ in range(300)]) < 0.99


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
    claim = Claim("", "", Estimate(np.mean(interval), *interval), above=0)
    assert claim.verdict(PaperProblem(name, SPECS[name], share), seeds) == verdict


def test_verdicts_on_other_figures_are_kept(tmp_path):
    save_claims(
        pd.DataFrame({"figure": ["6", "7"], "verdict": ["old", "old"]}), file := tmp_path / "claims.csv"
    )
    save_claims(pd.DataFrame({"figure": ["2", "7"], "verdict": ["new", "new"]}), file)
    assert pd.read_csv(file).to_numpy().tolist() == [[2, "new"], [6, "old"], [7, "new"]]

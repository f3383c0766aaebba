"""The real runs take hours, so these draw the figures of a toy problem."""

import jax
import numpy as np
import pandas as pd
import pytest

from ol_jax.errors import InputError
from ol_jax.methods.opportunistic.agent import new_networks
from ol_jax.research.reproduce import forecast, settling
from ol_jax.research.reproduce.claims import Claim
from ol_jax.research.reproduce.figures import FIGURES, figure_names
from ol_jax.research.reproduce.problems import ARMS, PaperProblem, Spec, paper_problems
from ol_jax.research.reproduce.runs import Runs
from ol_jax.research.reproduce.scores import Measured
from ol_jax.research.reproduce.settling import looks_of, reproduce
from ol_jax.training.trainer import new_learner
from tests import probes


def toy(dataset, share=0.01):
    problem = PaperProblem("toy", Spec("A toy", "diabetes", (1, 2, 3)), share)
    vars(problem)["whole"] = dataset
    return problem


@pytest.mark.filterwarnings("ignore:An input array is constant")
@pytest.mark.slow
def test_figures_have_their_files_and_claims_and_reuse_their_runs(tmp_path):
    problem = toy(probes.signpost())
    plan = {name: [problem] for name in ("table1", "4a", "5a", "5b", "8b")}
    claims = reproduce(plan, tmp_path, looks_of(1, None), (notes := []).append)
    pictures = [tmp_path / "table1.png", *sorted(tmp_path.glob("figure*.png"))]
    assert [path.stem for path in pictures] == ["table1", "figure4a", "figure5a", "figure5b", "figure8b"]
    for path in pictures:
        assert path.read_bytes().startswith(b"\x89PNG")
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    curves = pd.read_csv(tmp_path / "figure5b.csv")
    assert set(curves.series) == {"MC dropout", "Softmax"}
    assert (curves.spent <= curves.point + 0.1).all()
    assert curves.score.max() > 90
    assert set(claims.verdict) == {"not tested (reduced)"}

    assert notes[0].startswith("Reaching 1 seed will take about")
    assert len(notes) == 5
    reproduce({"5b": plan["5b"]}, tmp_path, looks_of(1, None), notes.append)
    assert notes[5:] == ["Reaching 1 seed will take about 0 seconds on this machine."]
    page = (tmp_path / "index.html").read_text()
    assert page.count("<img") == 5
    assert all(text in page for text in (*claims.claim, "Seeds: paper 1, softmax 1.", "toy is reduced"))


def test_only_an_unclear_claim_gets_more_seeds(tmp_path, monkeypatch):
    def claim(name, mean):
        def measure(runs):
            return Measured(mean + np.resize([0.1, -0.1], runs.seeds[name]))

        return Claim(name, "", measure, (name,), above=0)

    claims = claim("paper", 1), claim("softmax", 0.15), claim("unshared", 0)
    monkeypatch.setitem(FIGURES, "6", FIGURES["6"]._replace(claims=claims))
    monkeypatch.setattr(settling, "perform", lambda tasks, *_: asked.append(tasks))
    monkeypatch.setattr(settling, "draw_figure", lambda name, runs, folder: folder / name)
    monkeypatch.setattr(forecast, "peak_flops_per_s", lambda _: 1e11)
    asked, notes = [], []
    table = reproduce({"6": [toy(probes.signpost(), 1)]}, tmp_path, looks_of(None, None), notes.append)
    assert table[["verdict", "seeds"]].to_numpy().tolist() == [
        ["held", 4],
        ["held", 8],
        ["not held (unclear)", 16],
    ]
    assert pd.DataFrame(asked[-1]).groupby("method").size().to_dict() == {
        "paper": 4,
        "softmax": 8,
        "unshared": 16,
    }
    assert "before 16" in notes[0]


def test_a_forecast_follows_the_arithmetic_until_a_seed_has_been_timed(tmp_path, monkeypatch):
    monkeypatch.setattr(forecast, "peak_flops_per_s", lambda _: 1e11)
    monkeypatch.setattr(forecast, "worker_count", lambda: 2)
    monkeypatch.setattr(forecast, "is_batched", lambda _: False)
    full, half = (
        [*Runs(toy(probes.signpost(), share), tmp_path, {"paper": 5}).tasks(False)] for share in (1, 0.01)
    )
    assert forecast.operations(full[0]) > 50 * forecast.operations(half[0])
    monkeypatch.setattr(type(full[0]), "is_done", property(lambda task: task.seed == 0))
    full[0].result.parent.mkdir(parents=True)
    full[0].took(250)
    full[0].took(350)
    assert "about 20 minutes" in forecast.forecast(full, 5, [], 5, None)


@pytest.mark.parametrize(("seeds", "limit", "cause"), [(3, 8, "Give one of them"), (None, 10, "4, 8, 16")])
def test_limits_on_seeds_that_cannot_be_kept_are_refused(seeds, limit, cause):
    with pytest.raises(InputError, match=cause):
        looks_of(seeds, limit)


@pytest.mark.slow
def test_other_rows_or_effort_get_other_runs():
    problems = (
        toy(probes.signpost()),
        toy(probes.signpost()),
        toy(probes.signpost(), 0.5),
        toy(probes.bargain()),
    )
    first, again, *others = (problem.fingerprint for problem in problems)
    assert first == again
    assert first not in others


def test_q_has_as_many_parameters_without_sharing(clinic):
    def parameters(arm):
        agent = new_learner(clinic, ARMS[arm](toy(clinic))).agent
        networks = jax.eval_shape(lambda: new_networks(agent, jax.random.key(0)))
        return sum(leaf.size for leaf in jax.tree.leaves(networks.q_network))

    assert parameters("unshared") == pytest.approx(parameters("paper"), rel=0.02)


def test_a_run_that_gives_verdicts_keeps_no_rows_from_the_baselines(clinic):
    reduced = toy(clinic, 0.05)
    assert reduced.tests_claims
    assert reduced.effort.rows == toy(clinic, 1).effort.rows


def test_names_of_figures():
    assert figure_names(["Figure-8b", "4", "1"]) == ["table1", "4a", "4b", "8b"]
    assert len(figure_names([])) == 11
    with pytest.raises(InputError, match="no figure '9'"):
        figure_names(["9"])


@pytest.mark.parametrize(
    "assignment", ["mnist", "mnist=0", "mnist=0.009", "mnist=2", "mnist=nan", "iris=0.5"]
)
def test_a_wrong_effort_is_refused(assignment):
    with pytest.raises(InputError, match="SET=SHARE"):
        paper_problems(efforts=[assignment])

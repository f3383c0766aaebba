"""The real runs take hours, so these draw the figures of a toy problem."""

import jax
import pandas as pd
import pytest

from ol_jax.errors import InputError
from ol_jax.methods.opportunistic.agent import new_networks
from ol_jax.research.reproduce.figures import check_claims, draw_all, figure_names
from ol_jax.research.reproduce.problems import ARMS, PaperProblem, Spec, paper_problems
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
    pictures = draw_all(plan, tmp_path, 1, (notes := []).append)
    assert [path.stem for path in pictures] == ["table1", "figure4a", "figure5a", "figure5b", "figure8b"]
    for path in pictures:
        assert path.read_bytes().startswith(b"\x89PNG")
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    curves = pd.read_csv(tmp_path / "figure5b.csv")
    assert set(curves.series) == {"MC dropout", "Softmax"}
    assert (curves.spent <= curves.point + 0.1).all()
    assert curves.score.max() > 90
    assert set(check_claims(plan, tmp_path, 1).verdict) == {"not tested (reduced)"}

    assert len(notes) == 4
    draw_all({"5b": plan["5b"]}, tmp_path, 1, notes.append)
    assert len(notes) == 4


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

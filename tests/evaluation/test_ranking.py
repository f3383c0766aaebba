import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from ol_jax.data.schema import Rows
from ol_jax.datasets.loading import load_dataset
from ol_jax.errors import InputError
from ol_jax.evaluation.metrics import Ndcg

GRADES = ("0", "1", "3")


def rows_of(labels, queries):
    return Rows(np.zeros((len(labels), 1)), np.array(labels), np.arange(len(labels)), queries)


@pytest.mark.parametrize("cutoff", [1, 5, 100])
def test_it_agrees_with_scikit_learn_on_shuffled_queries_with_ties(cutoff):
    rng = np.random.default_rng(0)
    queries, labels, guesses = (
        rng.choice(list("abcdef"), 80),
        rng.integers(3, size=80),
        rng.integers(3, size=80),
    )
    labels[queries == "f"] = 0
    gains = np.array([0, 1, 7])[labels]
    expected = [ndcg_score([gains[queries == q]], [guesses[queries == q]], k=cutoff) for q in "abcde"]
    np.testing.assert_allclose(Ndcg(rows_of(labels, queries), GRADES, cutoff)(np.eye(3)[guesses]), expected)


@pytest.mark.parametrize(
    ("labels", "queries", "classes", "message"),
    [
        ([0, 1], None, GRADES, "split_by="),
        ([0, 1], "aa", ("no", "yes"), "grades"),
        ([0, 0], "ab", GRADES, "every grade"),
    ],
)
def test_what_cannot_be_ranked_is_refused(labels, queries, classes, message):
    with pytest.raises(InputError, match=message):
        Ndcg(rows_of(labels, queries and np.array([*queries])), classes, 5)


def test_yahoos_files_keep_their_priced_features_and_their_own_parts(tmp_path):
    (tmp_path / "ltrc").mkdir(), (tmp_path / "ltr_yahoo_costs").mkdir()
    (tmp_path / "ltr_yahoo_costs/yahoo_set1_costs.txt").write_text("5\n10000\n20\n1\n")
    for query, (part, last) in enumerate({"train": "4:0.1", "valid": "", "test": "4:0.7 5:1"}.items()):
        (tmp_path / f"ltrc/set1.{part}.txt").write_text(
            f"0 qid:{query} 1:0.5 2:1\n2 qid:{query} 1:0.25 {last}\n"
        )
    data = load_dataset("ltrc", data_dir=tmp_path)
    assert (data.schema.names, data.prices.total) == (("x1", "x4"), 6)
    assert data.validation.cells.tolist() == [[0.5, 0], [0.25, 0]]
    assert data.test.groups.tolist() == ["2", "2"]


@pytest.mark.parametrize(("name", "features", "queries"), [("ltrc-stand-in", 218, 251), ("mq2008", 46, 313)])
def test_no_query_is_split(data_dir, name, features, queries):
    data = load_dataset(name, data_dir=data_dir)
    parts = [set(rows.groups) for rows in (data.train, data.validation, data.test)]
    assert sum(map(len, parts)) == len(set.union(*parts)) == queries
    assert len(data.schema.features) == features

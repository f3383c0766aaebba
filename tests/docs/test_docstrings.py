"""The examples in docstrings, with the names that `docs/api.md` says they assume."""

import ast
import doctest
import inspect
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ol_jax
from tests.docs.test_own_code import quickly  # noqa: F401

ROOT = Path(ol_jax.__file__).parent
MODULES = [
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
    for path in sorted(ROOT.rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.fixture(scope="module")
def names():
    rng = np.random.default_rng(0)
    bmi = rng.normal(27, 4, 500)
    glucose = rng.normal(bmi / 5, 1)
    X = pd.DataFrame({"age": rng.integers(20, 80, 500), "sex": rng.choice(["f", "m"], 500)})
    X, y = X.assign(bmi=bmi, glucose=glucose), np.where(glucose > 5.5, "ill", "well")
    model = ol_jax.OpportunisticClassifier({"age": 0, "sex": 0, "bmi": 1, "glucose": 9}, method="mixture")
    return {
        "X": X[:400],
        "y": y[:400],
        "X_new": X[400:],
        "y_new": y[400:],
        "model": model.fit(X[:400], y[:400]),
        "OpportunisticClassifier": ol_jax.OpportunisticClassifier,
    }


@pytest.mark.slow
@pytest.mark.usefixtures("quickly")
@pytest.mark.parametrize("name", MODULES)
def test_the_examples_give_what_they_show(name, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, runner, parser = import_module(name), doctest.DocTestRunner(), doctest.DocTestParser()
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and (text := ast.get_docstring(node)):
            runner.run(parser.get_doctest(text, vars(module) | names, node.name, name, node.lineno))
    assert runner.failures == 0

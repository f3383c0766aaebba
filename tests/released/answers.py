"""A small priced table, the stored samples, and answers in a form that is stored and compared."""

import gzip
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ol_jax import Price, load_pickle
from ol_jax.cli import main

SAMPLES = Path(__file__).parent / "samples"

PRICES = [
    Price("age", Decimal(0)),
    Price("cough", Decimal(1)),
    Price("height", Decimal("2.5"), bundle="size"),
    Price("weight", Decimal("2.5"), bundle="size"),
    Price("TSH", Decimal("6.25"), group="blood", discounted=Decimal(4)),
    Price("T3", Decimal(4), group="blood", discounted=Decimal("1.5")),
]

TINY = {"p_widths": (16, 8), "q_widths": (8, 8), "precision": "float32", "learning_rate": 0.01}
"""Only the network method has widths, so these select it."""
TINY_PLAY = TINY | {"rounds": 16, "envs": 32, "updates": 12, "batch": 32, "target_rate": 0.2}
TINY_TUNED = TINY_PLAY | {
    "masked": 32,
    "reward": "loss",
    "folds": 1,
    "checks": 2,
}


def visits(rows, seed=0):
    """Features with a category and gaps, one of three classes, and a number."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    means = np.array([[0, 0, 0, 0, 0], [0.5, 1, 0, 2.5, 0], [0, 0, 1.5, 1, -2.5]])
    cells = rng.normal(means[kind]).round(2)
    stay = (np.exp(0.4 * cells[:, 3] - 0.2 * cells[:, 4]) + 0.5 * cells[:, 1]).round(2)
    cells[:, 1:][rng.random((rows, 4)) < 0.08] = np.nan
    X = pd.DataFrame(cells, columns=["age", "height", "weight", "TSH", "T3"])
    X.insert(1, "cough", np.where(rng.random(rows) < 0.2 + 0.3 * kind, "dry", "none"))
    return X, pd.Series(np.array(["well", "high", "low"])[kind], name="outcome"), pd.Series(stay, name="stay")


def as_stored(frame):
    """A frame of answers as JSON holds it: a list for each column, and purchases as text."""
    columns = {name: column.tolist() for name, column in frame.round(5).items()}
    if "acquired" in columns:
        columns["acquired"] = [" ".join(names) for names in columns["acquired"]]
    return columns


def assert_as_stored(name, frames, tolerance=1e-4, may_differ=0):
    """Each frame has the stored columns, and all but `may_differ` of its rows are as stored."""
    stored = json.loads((SAMPLES / f"{name}.json").read_text())
    for key, frame in frames.items():
        expected = pd.DataFrame(stored[key])
        found = pd.DataFrame(as_stored(frame))[expected.columns]
        numbers = expected.select_dtypes("number").columns
        same = np.isclose(found[numbers], expected[numbers], tolerance, tolerance, equal_nan=True).all(axis=1)
        same &= (found.drop(columns=numbers) == expected.drop(columns=numbers)).all(axis=1).to_numpy()
        assert (~same).sum() <= may_differ, (
            f"{name}, {key}:\n{expected[~same].head()}\nis now\n{found[~same].head()}"
        )


def command(*arguments):
    """Run a command in this process. It must succeed."""
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*map(str, arguments)])


def as_flags(settings):
    """Text stands as it is, and any other value as JSON."""
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
    return [f"--set={key}={text}" for key, text in texts.items()]


def unpickled(name):
    with gzip.open(SAMPLES / f"{name}.pickle.gz") as file:
        return load_pickle(file)

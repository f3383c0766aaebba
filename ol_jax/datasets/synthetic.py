"""The field's synthetic sets, whose best policies are known. `docs/datasets.md` defines them.

Each has 60,000 rows to train on, 10,000 to validate and 10,000 to test, and is always drawn the same.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit

from ol_jax.data.prices import Price
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.datasets.source import Source

Columns = dict[str, np.ndarray]
Draw = Callable[[np.random.Generator, int], Columns]

SIZES = {"train": 60_000, "validation": 10_000, "test": 10_000}
CUBE_NOISE, CONTEXTS, CONTEXT_NOISE = 0.3, 5, 0.1
SYN_GROUPS = {"A": ("x1", "x2"), "B": ("x3", "x4", "x5", "x6"), "C": ("x7", "x8", "x9", "x10")}
SYN_PAIRS = {"syn1": "AB", "syn2": "AC", "syn3": "BC"}
"""The group that decides the label where x11 is below 0, and the one that does elsewhere."""


def cube(rng: np.random.Generator, rows: int) -> Columns:
    labels = rng.integers(8, size=rows)
    return _named("x", _cube_means(labels, 20) + CUBE_NOISE * rng.standard_normal((rows, 20))) | {"y": labels}


def cube_nm(rng: np.random.Generator, rows: int, noise: float) -> Columns:
    labels, contexts = rng.integers(8, size=rows), rng.integers(CONTEXTS, size=rows)
    blocks = np.full((rows, CONTEXTS, 10), 0.5)
    blocks[np.arange(rows), contexts] = _cube_means(labels, 10)
    blocks += noise * CUBE_NOISE * rng.standard_normal(blocks.shape)
    context = np.eye(CONTEXTS)[contexts] + noise * CONTEXT_NOISE * rng.standard_normal((rows, CONTEXTS))
    return _named("context", context) | _named("x", blocks.reshape(rows, -1)) | {"y": labels}


def syn(rng: np.random.Generator, rows: int, pair: str) -> Columns:
    x = _named("x", rng.standard_normal((rows, 11)))
    logits = {
        "A": 4 * x["x1"] * x["x2"],
        "B": 1.2 * sum(x[name] ** 2 for name in SYN_GROUPS["B"]) - 4.2,
        "C": -10 * np.sin(0.2 * x["x7"]) + np.abs(x["x8"]) + x["x9"] + np.exp(-x["x10"]) - 2.4,
    }
    chances = expit(-np.where(x["x11"] < 0, logits[pair[0]], logits[pair[1]]))
    return x | {"y": (rng.random(rows) < chances).astype(int)}


def indicator(rng: np.random.Generator, rows: int) -> Columns:
    bits, which = rng.integers(2, size=(rows, 10)), rng.integers(10, size=rows)
    return _named("x", bits) | {
        "which": np.char.add("x", (which + 1).astype(str)),
        "y": bits[np.arange(rows), which],
    }


def _cube_means(labels: Int[np.ndarray, " rows"], features: int) -> Float[np.ndarray, "rows features"]:
    means, bits = np.full((len(labels), features), 0.5), np.arange(3)
    np.put_along_axis(means, labels[:, None] + bits, (labels[:, None] >> bits) & 1, 1)
    return means


def _named(prefix: str, columns: np.ndarray) -> Columns:
    return {f"{prefix}{number}": column for number, column in enumerate(columns.T, 1)}


def _source(name: str, draw: Draw, data_dir: Path | None) -> Source:
    rng = np.random.default_rng(0)
    train, validation, test = (
        Table.from_arrays(f"{name} ({part})", draw(rng, rows)) for part, rows in SIZES.items()
    )
    features = [column for column in train.columns if column != "y"]
    prices: Sequence[Price] = [
        Price(each, Decimal(1), bundle="context" if each.startswith("context") else None) for each in features
    ]
    return Source(train, TableOptions(target="y"), test, prices, validation=validation)


_DRAWS: dict[str, Draw] = {
    "cube": cube,
    "cube-nm": partial(cube_nm, noise=1.0),
    "cube-nm-noiseless": partial(cube_nm, noise=0.0),
    **{name: partial(syn, pair=pair) for name, pair in SYN_PAIRS.items()},
    "indicator": indicator,
}
SYNTHETIC_SETS = {name: partial(_source, name, draw) for name, draw in _DRAWS.items()}

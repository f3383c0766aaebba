"""New rows between neighbours: SMOTE (Chawla et al., 2002) and, for numbers, SMOTER (Torgo et al., 2013).

imbalanced-learn's samplers take no gaps and no numeric target, so one routine here serves every table.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from ol_jax.data.schema import Rows, Schema
from ol_jax.data.standard import Standardiser

NEIGHBOURS = 5
MAX_PARENTS = 10_000


def synthesise(
    rows: Rows,
    schema: Schema,
    wanted: Sequence[tuple[Bool[np.ndarray, " rows"], int]],
    rng: np.random.Generator,
) -> Iterator[Rows]:
    """For each of `wanted`, that many new rows from the marked ones."""
    standard = Standardiser(schema, rows.cells)
    # A column of two values is a category, whatever it was read as. Counts stay whole.
    is_code = np.array([len(np.unique(column[~np.isnan(column)])) <= 2 for column in rows.cells.T])
    is_code |= schema.is_category
    is_whole = ~np.any(rows.cells % 1 > 0, axis=0)
    for members, count in wanted:
        parents = rows.take(members).sample(MAX_PARENTS)
        first, second = map(parents.take, _pairs(standard(parents.cells), count, rng))
        shares = rng.random(count, np.float32)
        cells = _between(first.cells, second.cells, shares[:, None], is_code, rng)
        labels, values = first.labels, None
        if schema.scale:
            assert first.values is not None
            assert second.values is not None
            values = first.values + shares * (second.values - first.values)
            labels = schema.scale.labels(values)
        yield Rows(np.where(is_whole, cells.round(), cells), labels, first.ids, values=values)


def _pairs(
    points: Float[np.ndarray, "parents inputs"], count: int, rng: np.random.Generator
) -> tuple[Int[np.ndarray, " count"], Int[np.ndarray, " count"]]:
    """Each parent in turn, with one of its nearest neighbours. A lone one pairs with itself."""
    from sklearn.neighbors import NearestNeighbors

    first = rng.permutation(len(points))[np.arange(count) % len(points)]
    if not (neighbours := min(NEIGHBOURS, len(points) - 1)):
        return first, first
    nearest = NearestNeighbors(n_neighbors=neighbours).fit(points).kneighbors(return_distance=False)
    return first, nearest[first, rng.integers(neighbours, size=count)]


def _between(
    first: Float[np.ndarray, "rows features"],
    second: Float[np.ndarray, "rows features"],
    shares: Float[np.ndarray, "rows 1"],
    is_code: Bool[np.ndarray, " features"],
    rng: np.random.Generator,
) -> Float[np.ndarray, "rows features"]:
    """A category comes whole from either parent. Where one of them has a gap, the nearer one decides."""
    either = np.where(rng.random(first.shape, np.float32) < shares, second, first)
    mixed = np.where(is_code, either, first + shares * (second - first))
    return np.where(np.isnan(first) | np.isnan(second), np.where(shares < 0.5, first, second), mixed)

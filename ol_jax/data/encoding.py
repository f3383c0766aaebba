"""Fits what turns cells into numbers, on the training rows: the encoder, bins, and plain z-scores."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.encoder import NO_BIN, Bins, Encoder, encode_rows
from ol_jax.core.prices import Prices
from ol_jax.data.schema import NO_LABEL, Rows, Schema

# Fits the encoder to training rows.

Column = Float[np.ndarray, " rows"]

FARTHEST_Z = 1e4
"""Keeps a wild cell from overflowing the networks."""
CUT_ROWS, CUT_BITS = 20_000, 20
"""Cuts are sought in this many rows, and must save this many bits on their labels."""
CORRELATED_ROWS = 2000
MIN_MULTIPLE = 16
"""Inputs are padded to a multiple of this at least, and otherwise by at most an eighth."""
OPEN_REACH = 3.0
LINE_TAIL, TAIL = 0.03, 0.002
"""The share of values at either end that lie beyond a line, and beyond the outermost bin."""


class Input(NamedTuple):
    """One entry of an `Encoder`, less the feature that it reads."""

    offset: float = 0.0
    slope: float = 0.0
    low: float = 0.0
    high: float = 0.0
    if_empty: float = 0.0
    is_category: bool = False


KNOWN_FLAG = Input(low=1.0, high=1.0, if_empty=1.0)
EMPTY_FLAG = Input(if_empty=1.0)


def fit_encoder(
    schema: Schema,
    rows: Rows,
    weights: Column,
    bins: int,
    cuts: int,
    known_flags: bool,
    empty_flags: bool,
    bought: Bool[np.ndarray, "rows features"] | None = None,
    detail: Float[np.ndarray, " features"] | None = None,
) -> Encoder:
    """Numbers become z-scores or, with `bins`, one ramp for each quantile bin; categories become one-hot.

    `cuts` add steps at the values that best part the classes, with rows counted by their `weights`. The flags
    say that a feature is known and, if it has gaps, that it turned out to be empty.

    With a `detail` from 0 to 1, a number is first one line over most of its values, and its ramps are
    scaled by that much, or left out at 0. A network then needs more evidence to bend the line than to tilt
    it.

    On a stream, only the `bought` cells count, and the encoder leaves room for gaps and values yet to come.
    """
    features, inputs = [], []
    for index, feature in enumerate(schema.features):
        column = rows.cells[:, index].astype(np.float64)
        present = ~np.isnan(column)
        values = column[present]
        if feature.categories is not None:
            own = [Input(offset=code, is_category=True) for code in range(len(feature.categories))]
        elif bins:
            own = list(_ramps(values, _edges(values, bins)))
            if detail is not None and len(own) > 1:
                own = [_line(values, bool(detail[index])), *_scaled(own, detail[index])]
            if cuts and len(own) > 1:
                own += _steps(values, rows.labels[present], weights[present], cuts)
        else:
            own = list(_z_score(column if bought is None else column[bought[:, index]]))
        if bought is not None and feature.categories is None and (bins or not own):
            own.append(_open_line(values))
        if known_flags:
            own.append(KNOWN_FLAG)
        if empty_flags and (bought is not None or not present.all()):
            own.append(EMPTY_FLAG)
        own = own or [Input()]
        features += [index] * len(own)
        inputs += own
    *numbers, is_category = zip(*inputs, strict=True)
    offset, slope, low, high, if_empty = (jax.device_put(np.array(field, np.float32)) for field in numbers)
    feature_of = jax.device_put(np.array(features, np.int32))
    return Encoder(feature_of, offset, slope, low, high, if_empty, jax.device_put(np.array(is_category)))


def padded(encoder: Encoder) -> Encoder:
    """With dead inputs, always 0, up to a round number.

    The number of ramps depends on the rows. Without this, every split of a table would be compiled anew.
    """
    dead = -encoder.inputs % max(2 ** (encoder.inputs.bit_length() - 4), MIN_MULTIPLE)
    fields = jax.tree.map(lambda field: np.pad(field, (0, dead)), encoder)
    counts = np.bincount(np.asarray(encoder.feature))
    for place in range(encoder.inputs, encoder.inputs + dead):  # The features with the fewest take them.
        fields.feature[place] = feature = counts.argmin()
        counts[feature] += 1
    return jax.device_put(fields)


def inputs_of_actions(encoder: Encoder, prices: Prices) -> Int[Array, "actions widest"]:
    """The inputs that each action reveals, padded with the number of inputs."""
    action_of = np.asarray(prices.action_of)[np.asarray(encoder.feature)]
    widest = np.bincount(action_of).max()
    table = np.full((prices.actions, widest + -widest % 4 * (widest > 4)), encoder.inputs, np.int32)
    for action, row in enumerate(table):
        revealed = np.flatnonzero(action_of == action)
        row[: len(revealed)] = revealed
    return jax.device_put(table)


def _z_score(column: Column) -> Iterator[Input]:
    """Gaps count as the mean, in the spread as in the input."""
    values = column[~np.isnan(column)]
    if len(values) and values.min() < values.max():
        spread = values.std() * np.sqrt(len(values) / len(column))
        yield Input(values.mean(), _slope(spread), -FARTHEST_Z, FARTHEST_Z)


def _open_line(values: Column) -> Input:
    """Ramps end where the values seen so far do, and a column that has been constant has none."""
    middle = values.mean() if len(values) else 0.0
    spread = np.ptp(values) if len(values) else 0.0
    return Input(middle, _slope(spread or abs(middle) or 1.0), -OPEN_REACH, OPEN_REACH)


def _line(values: Column, is_telling: bool) -> Input:
    """The z-score of the values without their tails. It is kept small for a feature that may be noise."""
    ends = np.quantile(values, [LINE_TAIL, 1 - LINE_TAIL])
    low, high = ends if ends[0] < ends[1] else (values.min(), values.max())
    inside = values.clip(low, high)
    slope = _slope(max(inside.std(), (high - low) / 6)) * (1 if is_telling else 0.3)
    return Input(inside.mean(), slope, (low - inside.mean()) * slope, (high - inside.mean()) * slope)


def _scaled(inputs: list[Input], by: float) -> list[Input]:
    return [Input(each.offset, by * each.slope, by * each.low, by * each.high) for each in inputs if by]


def _ramps(values: Column, edges: Column) -> Iterator[Input]:
    """Each ramp has a mean of 0, so that an unknown cell looks like an average one."""
    height = 2 / np.sqrt(max(len(edges) - 1, 1))
    for start, end in pairwise(edges):
        mean = np.clip((values - start) / (end - start), 0, 1).mean()
        slope = height * _slope(end - start)
        yield Input(start + mean * (end - start), slope, -mean * height, (1 - mean) * height)


def _edges(values: Column, bins: int) -> Column:
    """Quantiles that lie closer in the tails, where rare classes live."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= bins + 1:
        return distinct
    # A value that fills most of the column, such as the zero of a count, must not take most of the edges.
    weights = np.minimum(counts, max((len(values) - counts.max()) / bins, 1))
    levels = TAIL + (1 - 2 * TAIL) * np.sin(np.linspace(0, np.pi / 2, bins + 1)) ** 2
    return np.unique(distinct[np.searchsorted(np.cumsum(weights) / weights.sum(), levels)])


def _steps(values: Column, labels: Int[np.ndarray, " rows"], weights: Column, cuts: int) -> Iterator[Input]:
    """A network is slow to learn a sharp threshold, such as a lab's limit, that a tree finds at once."""
    for sides in label_cuts(values, labels, weights, cuts):
        yield from _ramps(values, sides)


def label_cuts(values: Column, labels: Int[np.ndarray, " rows"], weights: Column, cuts: int) -> list[Column]:
    """The two values on either side of each cut that a tree makes, of at most `cuts`, to part the classes."""
    from sklearn.tree import DecisionTreeClassifier

    used = np.flatnonzero(labels != NO_LABEL)[:: len(values) // CUT_ROWS + 1]
    if not len(used):
        return []
    distinct, ranks = np.unique(values[used], return_inverse=True)
    effective_rows = weights[used].sum() ** 2 / np.sum(weights[used] ** 2)
    least = CUT_BITS / effective_rows
    tree = DecisionTreeClassifier(
        criterion="entropy", max_leaf_nodes=cuts + 1, min_impurity_decrease=least, random_state=0
    )
    nodes = tree.fit(ranks[:, None], labels[used], weights[used]).tree_
    return [distinct[rank : rank + 2] for rank in np.sort(nodes.threshold[nodes.feature == 0]).astype(int)]


def _slope(span: float) -> float:
    return 1 / max(span, 1e-30)


# Fits bins to training rows.

RARE_ROWS = 10
"""Categories with fewer rows share a rank with the unseen ones, or each would give its rows' labels away."""


def fit_bins(schema: Schema, rows: Rows, weights: Column, most: int, sells_gaps: bool) -> Bins:
    """At most `most` bins for each feature's values, and one for its gaps. All `rows` have a label."""
    targets = np.eye(len(schema.classes))[rows.labels] if rows.values is None else rows.labels[:, None]
    ranks, first_rank, cuts, gap_bin = [0.0], [], [], []
    for feature, column in zip(schema.features, rows.cells.T, strict=True):
        present = ~np.isnan(column)
        values = column[present]
        first_rank.append(0 if feature.categories is None else len(ranks) + 1)
        if feature.categories is not None:
            codes = values.astype(int) + 1
            own = _ranks(codes, len(feature.categories) + 1, targets[present])
            ranks, values = [*ranks, *own], own[codes]
        cuts.append(_cuts(values, rows.labels[present], weights[present], most))
        gap_bin.append(len(cuts[-1]) + 1 if sells_gaps and not present.all() else NO_BIN)
    width = max(*map(len, cuts), *gap_bin, 1)
    table = [np.pad(own.astype(np.float32), (0, width - len(own)), constant_values=np.inf) for own in cuts]
    return Bins(
        np.array(table),
        np.asarray(gap_bin, np.int32),
        np.asarray(ranks, np.float32),
        np.asarray(first_rank, np.int32),
        schema.is_category,
    )


def dependence_levels(schema: Schema, rows: Rows) -> Float[np.ndarray, " features"]:
    """The p-value of each feature's being noise, as the least of three tests, with Bonferroni's correction.

    Two are of the label: χ² on a category's values or a number's eighths, where a gap is one more, and the
    Kruskal-Wallis test of its ranks. The third is of its closest rank correlation with another feature.
    """
    from scipy.special import chdtrc
    from scipy.stats import rankdata

    labels, sizes = np.unique(rows.labels, return_inverse=True, return_counts=True)[1:]
    classes = len(sizes)

    def by_counts(column: Column, is_category: bool) -> float:
        if not (is_category or (gaps := np.isnan(column)).all()):
            column = np.where(
                gaps, -1, np.searchsorted(np.quantile(column[~gaps], np.arange(1, 8) / 8), column)
            )
        codes = np.unique(column, return_inverse=True)[1]
        counts = np.bincount(codes * classes + labels, minlength=(codes.max() + 1) * classes).reshape(
            -1, classes
        )
        expected, freedom = np.outer(counts.sum(1), sizes) / len(labels), (len(counts) - 1) * (classes - 1)
        return chdtrc(freedom, np.sum((counts - expected) ** 2 / expected)) if freedom else 1.0

    def standardised(ranks: Float[np.ndarray, "rows features"]) -> Float[np.ndarray, "rows features"]:
        return ((ranks - ranks.mean(0)) / ranks.std(0).clip(1e-9)).astype(np.float32)

    ranks = standardised(rankdata(np.nan_to_num(rows.cells, nan=np.inf), axis=0))
    spreads = sum(ranks[labels == own].sum(0) ** 2 / size for own, size in enumerate(sizes))
    some = standardised(ranks[:: len(ranks) // CORRELATED_ROWS + 1])
    closest = np.max((some.T @ some) ** 2 / len(some) * ~np.eye(some.shape[1], dtype=bool), 1)
    levels = [*map(by_counts, rows.cells.T, schema.is_category)], chdtrc(max(classes - 1, 1), spreads)
    return 3 * np.min([*levels, some.shape[1] * chdtrc(1, closest)], 0)


def _ranks(codes: Int[np.ndarray, " rows"], size: int, targets: Float[np.ndarray, "rows targets"]) -> Column:
    """Along the first principal component of the categories' mean targets (Coppersmith et al., 1999)."""
    if not len(codes):
        return np.zeros(size)
    merged = np.where(
        np.bincount(codes, minlength=size) >= min(RARE_ROWS, len(codes) / 100), np.arange(size), 0
    )
    sizes = np.bincount(merged[codes], minlength=size)[:, None]
    sums = np.stack([np.bincount(merged[codes], target, size) for target in (targets - targets.mean(0)).T], 1)
    effects = sums / (sizes + RARE_ROWS)
    axis = np.linalg.svd(effects * np.sqrt(sizes), full_matrices=False).Vh[0]
    return np.argsort(np.argsort(effects @ axis, kind="stable"))[merged].astype(float)


def _cuts(values: Column, labels: Int[np.ndarray, " rows"], weights: Column, bins: int) -> Column:
    """Half of them part the classes best, which quantiles miss in a column that is mostly zeros."""
    distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
    below = np.arange(max(len(distinct) - 1, 0))
    if len(distinct) > bins:
        chosen = np.searchsorted(distinct, [low for low, _ in label_cuts(values, labels, weights, bins // 2)])
        # A value that fills most of the column must not take most of the quantiles.
        shares = np.cumsum(np.minimum(counts, max((len(values) - counts.max()) / bins, 1)))
        levels = np.linspace(0, shares[-1], bins - len(chosen) + 1)[1:-1]
        below = np.intersect1d(below, [*chosen, *np.searchsorted(shares, levels)]).astype(int)
    middles = ((distinct[below] + distinct[below + 1]) / 2).astype(np.float32)
    return np.where(middles < distinct[below + 1], middles, distinct[below])


# Rows as plain numbers, for the methods that know no gaps and no categories.

Points = Float[np.ndarray, "rows inputs"]


class Standardiser:
    """Numbers become z-scores, and categories one-hot. A gap is the mean, with a flag beside it."""

    def __init__(self, schema: Schema, cells: Float[np.ndarray, "rows features"], open: bool = False) -> None:
        """An `open` one also shows a gap in a column that had none, and a change in one that was constant."""
        rows = Rows(cells, np.full(len(cells), NO_LABEL, np.int32), np.empty(len(cells)))
        bought = np.ones(cells.shape, bool) if open else None
        self.encoder = fit_encoder(schema, rows, np.ones(len(cells)), 0, 0, False, True, bought)
        self.feature: Int[np.ndarray, " inputs"] = np.asarray(self.encoder.feature)
        self.is_flag: Bool[np.ndarray, " inputs"] = np.asarray(self.encoder.if_empty) > 0

    def __call__(self, cells: Float[np.ndarray, "rows features"]) -> Points:
        return standardised(self.encoder, cells)


def standardised(encoder: Encoder, cells: Float[np.ndarray, "rows features"]) -> Points:
    return np.asarray(encode_rows(encoder, cells, np.ones(cells.shape[1], bool)), np.float64)

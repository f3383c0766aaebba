"""The isolation forest (Liu, Ting and Zhou, 2008), with splits on categories and gaps. Pure JAX.

A tree is a full binary heap: node n has the children 2n and 2n + 1, and the root is 1. A node that cannot be
split sends every row left, and does not count towards the depth.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

TREES, SUBSAMPLE = 200, 256
MAX_BATCH_CELLS = 2**24
MAX_CATEGORIES = 128


class Split(NamedTuple):
    """A number goes right if it is above `cut`, and a category if it is `cut`."""

    feature: Int[Array, "*nodes"]
    cut: Float[Array, "*nodes"]
    is_category: Bool[Array, "*nodes"]
    gap_goes_right: Bool[Array, "*nodes"]


class IsolationTree(NamedTuple):
    splits: Split
    lengths: Float[Array, " leaves"]
    """A leaf's depth, plus what isolating its rows would add, as a share of the expected depth."""


@partial(jax.jit, static_argnames=("trees", "subsample"))
def grow_forest(
    key: PRNGKeyArray,
    cells: Float[Array, "rows features"],
    is_category: Bool[Array, " features"],
    trees: int = TREES,
    subsample: int = SUBSAMPLE,
) -> IsolationTree:
    """The trees, stacked."""
    size, (order_key, trees_key) = min(subsample, len(cells)), jax.random.split(key)
    order = jax.random.permutation(order_key, len(cells))

    def grow(key: PRNGKeyArray) -> IsolationTree:
        start_key, split_key = jax.random.split(key)
        # A stretch of one shuffle is a sample without replacement, and spares each tree a shuffle of its own.
        stretch = (jax.random.randint(start_key, (), 0, len(cells)) + jnp.arange(size)) % len(cells)
        return _grow(split_key, cells[order[stretch]], is_category)

    batch_size = min(max(MAX_BATCH_CELLS // (size * cells.shape[1]), 1), trees)
    return jax.lax.map(grow, jax.random.split(trees_key, trees), batch_size=batch_size)


@jax.jit
def forest_scores(forest: IsolationTree, cells: Float[Array, "rows features"]) -> Float[Array, " rows"]:
    """Near 1 for a row that is quickly isolated, and 0.5 or less for an ordinary one."""

    def length(tree: IsolationTree, sample: Float[Array, " features"]) -> Float[Array, ""]:
        node = jnp.int32(1)
        for _ in range(len(tree.lengths).bit_length() - 1):
            split = Split(*(field.at[node].get(mode="promise_in_bounds") for field in tree.splits))
            node = 2 * node + _goes_right(split, sample.at[split.feature].get(mode="promise_in_bounds"))
        return tree.lengths[node - len(tree.lengths)]

    return 2 ** -jax.vmap(jax.vmap(length, (None, 0)), (0, None))(forest, cells).mean(0)


def _grow(
    key: PRNGKeyArray, cells: Float[Array, "rows features"], is_category: Bool[Array, " features"]
) -> IsolationTree:
    """A level at a time. The arrays are as long as the last level, so one compiled step serves all."""
    levels = max(math.ceil(math.log2(len(cells))), 1)
    width = 2 ** (levels - 1)

    def level(carry: tuple[Array, Array], key: PRNGKeyArray) -> tuple[tuple[Array, Array], Split]:
        node_of, depths = carry
        splits, is_split = _draw_splits(key, cells, is_category, node_of, width)
        own = Split(*(field[node_of] for field in splits))
        right = _goes_right(own, jnp.take_along_axis(cells, own.feature[:, None], axis=1)[:, 0])
        return (2 * node_of + right, jnp.repeat(depths[:width] + is_split, 2)), splits

    start = jnp.zeros(len(cells), jnp.int32), jnp.zeros(2 * width)
    (node_of, depths), splits = jax.lax.scan(level, start, jax.random.split(key, levels))
    heap = jax.tree.map(lambda x: jnp.concatenate([x[0, :1], *(x[n, : 2**n] for n in range(levels))]), splits)
    lengths = depths + _expected_depth(jnp.zeros(2 * width).at[node_of].add(1))
    return IsolationTree(heap, lengths / jnp.maximum(_expected_depth(jnp.float32(len(cells))), 1))


def _draw_splits(
    key: PRNGKeyArray,
    cells: Float[Array, "rows features"],
    is_category: Bool[Array, " features"],
    node_of: Int[Array, " rows"],
    nodes: int,
) -> tuple[Split, Bool[Array, " nodes"]]:
    """For each node, a random feature among those that vary in it, and a random split of what is there."""
    noise_key, code_key = jax.random.split(key)
    pick, share, gap_split, gap_side = jax.random.uniform(noise_key, (4, nodes))
    is_gap, largest = jnp.isnan(cells), partial(jax.ops.segment_max, segment_ids=node_of, num_segments=nodes)
    low, high = -largest(jnp.where(is_gap, -jnp.inf, -cells)), largest(jnp.where(is_gap, -jnp.inf, cells))
    some_gaps = largest(is_gap) & (low <= high)
    varying = jnp.cumsum((low < high) | some_gaps, axis=1)
    feature = jnp.argmax(varying > (pick * varying[:, -1])[:, None], axis=1)
    low, high, some_gaps = (field[jnp.arange(nodes), feature] for field in (low, high, some_gaps))

    # Every category in a node has the same chance, however few its rows: the highest priority wins.
    own = jnp.take_along_axis(cells, feature[node_of, None], axis=1)[:, 0]
    priority_of = jax.random.uniform(code_key, (MAX_CATEGORIES,))
    priorities = jnp.where(jnp.isnan(own), -1, priority_of[own.astype(jnp.int32) % MAX_CATEGORIES])
    category = largest(jnp.where(priorities == largest(priorities)[node_of], own, -jnp.inf))
    value = jnp.where(is_category[feature], category, low * (1 - share) + high * share)

    is_split, by_gap = varying[:, -1] > 0, some_gaps & ((gap_split < 0.5) | (low == high))
    value = jnp.where(by_gap | ~is_split, jnp.inf, value)
    return Split(feature, value, is_category[feature], is_split & (by_gap | (gap_side < 0.5))), is_split


def _goes_right(split: Split, cell: Float[Array, "*nodes"]) -> Bool[Array, "*nodes"]:
    by_value = jnp.where(split.is_category, cell == split.cut, cell > split.cut)
    return jnp.where(jnp.isnan(cell), split.gap_goes_right, by_value)


def _expected_depth(rows: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Of a failed search in a binary tree of this many rows."""
    many = 2 * (jnp.log(jnp.maximum(rows - 1, 1)) + jnp.euler_gamma) - 2 * (rows - 1) / jnp.maximum(rows, 1)
    return jnp.where(rows > 2, many, jnp.maximum(rows - 1, 0))

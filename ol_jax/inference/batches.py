"""The compiled programs that buy and predict for the rows of a table, and how rows are dealt out to them."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.backend import Packed, Program, platform, usable_cores
from ol_jax.core.env import State
from ol_jax.core.policy import Policy, Scores
from ol_jax.core.prerequisites import in_reach
from ol_jax.core.rollout import Stop, choose, decide, rollouts
from ol_jax.core.tiles import take
from ol_jax.core.value_model import Follower
from ol_jax.errors import InputError
from ol_jax.inference.policy import PolicyParams, Scalar, episode_of, make_policy, probs_of_rows

ROWS_A_TILE = 256
FEW_ROWS = 4
"""Up to this many go through a program for one row, in turn. More are padded to a tile."""
CPU_LANES, CELLS_A_CALL = 128, 2**20
"""So many lanes fill a CPU's matrix products, and stay in its cache."""
MAX_THREADS = 8


class RowLimits(NamedTuple):
    """What one row buys under or, with a leading axis, each of several. None is not compiled."""

    budget: Int[Any, "*rows"]
    min_gain_per_cost: Float[Any, "*rows"] | None
    priorities: Float[Any, "*rows actions"] | None


def tile_for(rows: int) -> int:
    return 1 if rows <= FEW_ROWS else ROWS_A_TILE


def rows_a_call(rows: int, features: int) -> int:
    """For `buy`. Lanes stand idle while a call's last episodes end, so it takes many rows."""
    most = 8 * ROWS_A_TILE if platform() == "cpu" else 64 * ROWS_A_TILE
    tiles = max(CELLS_A_CALL // features // ROWS_A_TILE, 1)
    return 1 if rows <= FEW_ROWS else min(tiles * ROWS_A_TILE, most)


@Program
def buy(
    packed: Packed[tuple[PolicyParams, Follower | None]],
    cells: Float[Array, "rows features"],
    terms: RowLimits,
    is_row: Bool[Array, " rows"],
) -> tuple[Int[Array, "rows steps"], Int[Array, "rows steps"]]:
    """Each row's purchases, and what it paid. The rows that are padding come last, and are not played."""
    params, follower = packed.tree
    lanes = min(len(cells), CPU_LANES) if platform() == "cpu" else max(len(cells) // 4, 1)

    def action(state: State, terms: RowLimits, estimates: Any) -> Int[Array, ""]:
        model = params.value_model if follower is None else follower.given(estimates)
        policy, stop = _policy(replace(params, value_model=model), terms)
        return decide(params.env, policy, stop, state)

    def actions(memo: Any, states: State, rows: Int[Array, " lanes"]) -> tuple[Any, Int[Array, " lanes"]]:
        memo, estimates = (None, None) if follower is None else follower.follow(memo, states)
        return memo, jax.vmap(action)(states, jax.tree.map(lambda own: take(own, rows), terms), estimates)

    memo = None if follower is None else follower.start(lanes)
    return rollouts(params.env, actions, memo, cells, terms.budget, is_row.sum(dtype=np.int32), lanes)


@Program
def buy_in_rounds(
    packed: Packed[PolicyParams],
    cells: Float[Array, "rows features"],
    terms: RowLimits,
) -> tuple[Int[Array, "rows steps"], Int[Array, "rows steps"], Int[Array, " rows"]]:
    """As `buy`, and how often each row waited."""
    params, most = packed.tree, packed.tree.limits["max_rounds"]

    def play(sample: Array, terms: RowLimits) -> Any:
        return episode_of(params.env, *_policy(params, terms), sample, terms.budget, most)

    episodes, rounds = jax.vmap(play)(cells, terms)
    return episodes.purchases, episodes.paid, rounds


@Program
def predict(
    packed: Packed[PolicyParams], cells: Float[Array, "rows features"], known: Bool[Array, "rows features"]
) -> Float[Array, "rows classes"]:
    return probs_of_rows(packed.tree, cells, known)


def _policy(params: PolicyParams, terms: RowLimits) -> tuple[Policy, Stop]:
    learned, stop = make_policy(params, terms.min_gain_per_cost)
    if (priorities := terms.priorities) is None:
        return learned, stop

    def in_order(state: State) -> Scores:
        return in_reach(params.env.prices, state, priorities)

    def by_gain(state: State, score: Scalar) -> Bool[Array, ""]:
        """A priority is no gain, so the learned policy still says whether anything is worth buying."""
        return stop(state, choose(params.env, learned, state)[1])

    return in_order, stop if terms.min_gain_per_cost is None else by_gain


def in_tiles(function: Callable[..., Any], *arguments: Any, size: int = ROWS_A_TILE) -> Iterator[Any]:
    """The results of each tile of rows, on the host. The last tile is padded with zeros for the call.

    Several tiles are under way at once: on a CPU one for each core, as a small program keeps only one busy.
    """
    rows = len(jax.tree.leaves(arguments)[0])
    if not rows:
        raise InputError("There are no rows to predict.")

    def answer(start: int) -> Any:
        result = function(*jax.tree.map(partial(_tile, start, size), arguments))
        return jax.tree.map(lambda own: np.asarray(own)[: rows - start], result)

    if rows <= size or size == 1:
        yield from map(answer, range(0, rows, size))
        return
    under_way: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(threads := min(usable_cores(), MAX_THREADS)) as pool:
        for start in range(0, rows, size):
            under_way.append(pool.submit(answer, start))
            if len(under_way) > 2 * threads:
                yield under_way.popleft().result()
        yield from (each.result() for each in under_way)


def map_rows(function: Callable[..., Any], *arguments: Any, size: int = ROWS_A_TILE) -> Any:
    """`in_tiles`, with the results joined."""
    return jax.tree.map(lambda *tiles: np.concatenate(tiles), *in_tiles(function, *arguments, size=size))


def _tile(start: int, size: int, rows: np.ndarray) -> np.ndarray:
    own = np.asarray(rows[start : start + size])
    if len(own) == size:
        return own
    tile = np.zeros((size, *own.shape[1:]), own.dtype)
    tile[: len(own)] = own
    return tile

"""Proposes plans: fixed orders by forward selection, and a tree of what matters for which rows."""

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.core.bins import Bins, ordered
from ol_jax.core.prices import features_of
from ol_jax.data.draws import Draws
from ol_jax.data.schema import Rows
from ol_jax.evaluation.baselines.suite import forward_selection, price_powers
from ol_jax.methods.auto.forest import GAP
from ol_jax.methods.auto.network import Network
from ol_jax.methods.auto.plans import Plans, Tree
from ol_jax.training.auto.networks import network_log_probs, network_losses
from ol_jax.training.auto.problem import Problem
from ol_jax.training.auto.states import States, whole

SEARCH_ROWS, SEARCHED_PLACES = 2048, 12
IMPORTANCE_STATES, MAX_ACTIONS = 200_000, 128
MAX_LEAVES, LEAST_SPLIT = 16, 0.02
"""A split must explain this share of the variance in what matters."""
NODES = 2 * MAX_LEAVES - 1
MATTERS = 0.1
"""As a share of the way from the median importance to the greatest."""


def propose(
    problem: Problem,
    bins: Bins,
    network: Network,
    gains: Float[np.ndarray, " actions"],
    by_trees: Float[np.ndarray, " actions"] | None,
    looks_ahead: bool,
) -> Plans:
    """The greedy plan, the fixed orders, and two that buy what matters in a row's node of a tree.

    One of those buys what the tree splits on all the way down. The last does so only at the root. `gains` are
    those of the first purchase.
    """
    prices, actions, plans = problem.dataset.prices, len(gains), only_greedy(problem)
    rows = _drawn(problem, SEARCH_ROWS)

    def loss(owned: Bool[np.ndarray, " actions"]) -> float:
        return float(network_losses(problem, network, States(rows, problem.known(rows.cells, owned))).mean())

    orders = [] if by_trees is None else [by_trees]
    orders += [
        forward_selection(prices, loss, power, SEARCHED_PLACES, gains) for power in price_powers(prices)
    ]
    ranks, shares = [np.zeros(actions), *orders], [np.zeros(actions)] * (1 + len(orders))
    if looks_ahead and actions <= MAX_ACTIONS:
        tree, importance, split = _importance_tree(problem, bins, network)
        plans = plans._replace(tree=tree)
        order = np.argsort(np.argsort(importance[0] / prices.on_host.full.clip(1)))
        excess = importance - np.median(importance, 1, keepdims=True)  # Even noise moves a network.
        matters = excess >= MATTERS * excess.max(1, keepdims=True)
        first = split & (np.arange(NODES) == 0)[:, None]
        ranks += [order, *(matters + 2.0 * forced for forced in (split, first))]
        shares += [
            importance[0],
            *(np.where(forced, importance.max(), matters * importance) for forced in (split, first)),
        ]

    def stacked(tables: list[np.ndarray]) -> Float[np.ndarray, "plans nodes actions"]:
        return np.array([np.broadcast_to(table, (NODES, actions)) for table in tables], np.float32)

    return plans._replace(ranks=stacked(ranks), shares=stacked(shares))


def only_greedy(problem: Problem) -> Plans:
    """A budget takes the plan of the nearest of the problem's budgets."""
    prices = problem.dataset.prices
    units = np.array([prices.units(budget) for budget in problem.budgets], float)
    last = min(prices.units(prices.total), 1.4 * units[-1]) + (units[-1] == 0)
    limits = np.ceil([*np.sqrt(units[:-1] * units[1:]), last]).astype(np.int32)
    equal = np.zeros((1, NODES, len(prices.actions)), np.float32)
    return Plans(_root(problem), equal, equal, limits, np.zeros(len(limits) + 1, np.int32))


def _root(problem: Problem) -> Tree:
    """Nothing reaches the other nodes."""
    unbounded = np.full((NODES, problem.features), np.inf, np.float32)
    is_root = np.broadcast_to((np.arange(NODES) == 0)[:, None], unbounded.shape)
    return Tree(np.where(is_root, -unbounded, unbounded), unbounded, ~is_root)


def _drawn(problem: Problem, count: int) -> Rows:
    train = problem.train
    return train.take(Draws(problem.class_weights[train.labels], (problem.settings.seed,))(0, count))


def _importance_tree(
    problem: Problem, bins: Bins, network: Network
) -> tuple[Tree, Float[np.ndarray, "nodes actions"], Bool[np.ndarray, "nodes actions"]]:
    """The tree, the mean importance of each action in each node, and the action that each node splits on."""
    from sklearn.tree import DecisionTreeRegressor

    prices = problem.dataset.prices.on_host
    rows = _drawn(problem, min(IMPORTANCE_STATES // prices.actions, len(problem.train)))
    importance = _importance(problem, network, rows)
    values = np.nan_to_num(ordered(bins, rows.cells), nan=GAP).clip(GAP, -GAP)
    least = LEAST_SPLIT * importance.var(0).mean()
    grower = DecisionTreeRegressor(
        max_leaf_nodes=MAX_LEAVES, min_samples_leaf=30, min_impurity_decrease=least, random_state=0
    )
    nodes, tree = grower.fit(values, importance).tree_, _root(problem)
    for node in np.flatnonzero(nodes.feature >= 0):
        feature, children = nodes.feature[node], [nodes.children_left[node], nodes.children_right[node]]
        for field in tree:
            field[children] = field[node]
        tree.high[children[0], feature] = tree.low[children[1], feature] = nodes.threshold[node]
        tree.reads[children, feature] = True
    split = np.where(nodes.feature >= 0, prices.action_of[nodes.feature.clip(0)], -1)
    filled = np.arange(NODES) % nodes.node_count
    return tree, nodes.value[filled, :, 0], split[filled, None] == np.arange(prices.actions)


def _importance(problem: Problem, network: Network, rows: Rows) -> Float[np.ndarray, "rows actions"]:
    """How far each row's prediction moves when one action is left out of all, as a share of the row's total.

    Unlike information, this sees a feature that tells something only beside another.
    """

    def answers(states: States) -> Float[np.ndarray, "rows answers"]:
        log_probs = network_log_probs(network, states)
        if problem.values is not None:
            return np.exp(log_probs) @ problem.values[:, None]
        return log_probs - log_probs.mean(1, keepdims=True)

    full = answers(whole(problem, rows))
    prices, known = problem.dataset.prices.on_host, whole(problem, rows).known
    kept = ~features_of(prices, np.eye(prices.actions, dtype=bool)) | features_of(prices, prices.full == 0)
    moves = np.stack([np.abs(answers(States(rows, known & own)) - full).sum(1) for own in kept], 1)
    return moves / (moves.sum(1, keepdims=True) + 1e-9)

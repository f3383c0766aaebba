"""The methods that rank actions, and the subset that is kept from a ranking.

Filters (correlation, mutual information, communities) score each feature alone, and a bundle by its best
feature. The other methods fit a model, and so see what features do together.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from jaxtyping import Float, Int
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path
from sklearn.metrics import mutual_info_score

from ol_jax.data.names import did_you_mean
from ol_jax.errors import InputError
from ol_jax.preprocessing.selection.candidates import Candidates, Subset, SubsetScore
from ol_jax.preprocessing.trees import import_package

Importance = Float[np.ndarray, " actions"]
"""Higher for an action that is better to keep, and not above 0 for one that the method rejects."""

BINS, HIGH_CORRELATION = 10, 0.7
LASSO_STEPS, MIN_LASSO_ALPHA = 60, 1e-3
ELIMINATED_SHARE, SHAP_ROWS = 0.25, 1000
SIZES_TRIED, LOSS_TOLERANCE = 12, 0.05
PCA = "pca"


def correlation(candidates: Candidates) -> Importance:
    """Pearson's, with the number or with any one class. Each category, and being empty, counts too."""
    correlations = np.abs(candidates.points.T @ candidates.targets) / len(candidates.rows)
    return candidates.max_by_action(correlations.max(1)) / candidates.penalty


def mutual_information(candidates: Candidates) -> Importance:
    """In nats, less what chance would give. Numbers are cut into quantile bins, and gaps are one more."""
    rows = candidates.rows
    labels = rows.labels if rows.values is None else _binned(rows.values)
    classes = len(np.unique(labels))

    def information(column: Float[np.ndarray, " rows"], is_category: bool) -> float:
        levels, codes = np.unique(column if is_category else _binned(column), return_inverse=True)
        by_chance = (len(levels) - 1) * (classes - 1) / (2 * len(labels))
        return mutual_info_score(labels, codes) - by_chance

    nats = np.fromiter(map(information, rows.cells.T, candidates.dataset.schema.is_category), float)
    return candidates.max_by_action(nats, of_features=True) / candidates.penalty


def _binned(column: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    """A value that fills most of the column, such as the zero of a count, leaves bins for the others."""
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(distinct) > BINS:
        shares = np.cumsum(np.minimum(counts, (counts.sum() - counts.max()) / BINS))
        distinct = distinct[np.searchsorted(shares, np.linspace(0, shares[-1], BINS + 1)[1:-1])]
    return np.where(np.isnan(column), -1, np.searchsorted(distinct, column))


def communities(candidates: Candidates) -> Importance:
    """Louvain's, in the graph of high correlations. Each keeps its feature with the most information."""
    networkx = import_package("networkx")
    # Tests that are ordered together share their gaps, but are not thereby alike.
    points = candidates.points * ~candidates.standardiser.is_flag
    alike = candidates.max_by_action(candidates.max_by_action(np.abs(points.T @ points) / len(points)).T)
    np.fill_diagonal(alike, 0)
    graph = networkx.from_numpy_array(np.where(alike >= HIGH_CORRELATION, alike, 0))
    nats, is_best = np.maximum(mutual_information(candidates), 1e-12), np.zeros(len(alike), bool)
    for community in networkx.community.louvain_communities(graph, seed=0):
        is_best[max(sorted(community), key=lambda at: (candidates.always_kept[at], nats[at]))] = True
    return np.where(is_best, nats, nats - nats.max())


def lasso(candidates: Candidates) -> Importance:
    """The largest alpha, as a share of the first, under which an action has a weight for some class."""
    points = candidates.points / candidates.penalty[candidates.action_of[candidates.standardiser.feature]]
    # The triangle of a QR decomposition poses the same least squares, with no more rows than columns.
    triangle = np.linalg.qr(np.hstack([points, candidates.targets]), mode="r")
    inputs, targets = np.hsplit(triangle, [points.shape[1]])
    shares = np.geomspace(1, MIN_LASSO_ALPHA / candidates.penalty.max(), LASSO_STEPS)
    first = np.linalg.norm(inputs.T @ targets, axis=1).max() / len(inputs)
    if not first > 0:
        return np.zeros(len(candidates.penalty))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        _, weights, _ = lasso_path(inputs, targets, alphas=first * shares, tol=1e-3, max_iter=200)
    sizes = candidates.max_by_action(np.linalg.norm(weights, axis=0))
    entry = np.argmax(sizes > 0, axis=1)
    size = sizes[np.arange(len(sizes)), entry]
    return np.where(size > 0, shares[entry] * (1 + 0.1 * size / (1 + size)), 0)  # The size breaks ties.


def tree_importance(candidates: Candidates, subset: Subset | None = None, shap: bool = False) -> Importance:
    """Each action's share of the gain, or of the mean size of TreeSHAP's values, in trees on `subset`."""
    features = slice(None) if subset is None else subset[candidates.action_of]
    cells = candidates.rows.cells[:, features]
    booster = candidates.boost(cells, candidates.dataset.schema.is_category[features])
    if shap:
        values = booster.predict(cells[:: len(cells) // SHAP_ROWS + 1], pred_contrib=True, num_threads=1)
        sizes = np.abs(values).reshape(-1, cells.shape[1] + 1).mean(0)[:-1]  # The last is a class's bias.
    else:
        sizes = booster.feature_importance("gain")
    shares = np.bincount(candidates.action_of[features], sizes / (sizes.sum() or 1), len(candidates.penalty))
    return shares / candidates.penalty


def recursive_elimination(candidates: Candidates, shap: bool = False) -> Importance:
    """Fit, drop the least important quarter, and repeat. The importance is the number of fits survived."""
    left, survived = ~candidates.always_kept, np.zeros(len(candidates.penalty))
    while left.any():
        shares = tree_importance(candidates, left | candidates.always_kept, shap)
        count = max(int(ELIMINATED_SHARE * left.sum()), np.sum(shares[left] == 0), 1)
        worst = np.flatnonzero(left)[np.argsort(shares[left], kind="stable")][:count]
        survived[left] += 1
        survived[worst] += shares[worst] - 1  # A share below 1 orders those that go together.
        left[worst] = False
    return survived


METHODS: dict[str, Callable[[Candidates], Importance]] = {
    "communities": communities,
    "correlation": correlation,
    "mi": mutual_information,
    "lasso": lasso,
    "trees": tree_importance,
    "rfe": recursive_elimination,
    "shap": partial(recursive_elimination, shap=True),
}


@dataclass(frozen=True, eq=False)
class Selection:
    """One set of features for all samples. With no `keep` or `budget`, validation rows choose its size.

    Args:
        candidates: the rows and prices.
        method: one of `METHODS`.
        keep: the most purchases to keep, with free and required ones counted.
        budget: the most that the set may cost.

    Examples:
        >>> from ol_jax.datasets.loading import load_dataset
        >>> len(Selection(Candidates(load_dataset("digits")), "mi", keep=3).features)
        3
    """

    candidates: Candidates
    method: str
    keep: int | None = None
    budget: float | None = None

    def __post_init__(self) -> None:
        _check_method(self.method)
        self.candidates.dataset.prices.budget(self.budget)
        if not 0 <= (weight := self.candidates.price_weight) <= 10:
            raise InputError(f"A price weight of {weight} is not from 0 to 10. Try 0 or 1.")
        if self.keep is not None and self.keep < self._min_size:
            raise InputError(
                f"Keeping {self.keep} is too few. Keep at least {self._min_size}, "
                "which counts any free and required features."
            )

    @cached_property
    def importance(self) -> Importance:
        return np.where(self.candidates.always_kept, np.inf, METHODS[self.method](self.candidates))

    @cached_property
    def order(self) -> Int[np.ndarray, " actions"]:
        """Best first. Of equals, the cheapest."""
        return np.lexsort((self.candidates.dataset.prices.on_host.full, -self.importance))

    @cached_property
    def kept(self) -> Subset:
        if self.budget is not None:
            return self._within(self.budget)
        if self.keep is not None:
            return self._top(self.keep)
        if self.method == "communities":
            return self.importance > 0
        curve = self.curve()
        good_enough = (1 + LOSS_TOLERANCE) * min(score.loss for score in curve)
        return self._top(min(score.size for score in curve if score.loss <= good_enough))

    @property
    def features(self) -> list[str]:
        """Those that are kept, best first."""
        return self.candidates.dataset.prices.features_of(self.order[self.kept[self.order]])

    @property
    def score(self) -> SubsetScore:
        return self.candidates.score(self.kept)

    def curve(self) -> list[SubsetScore]:
        """The scores of the first few of the ranking, up to all that the method does not reject."""
        sizes = sizes_up_to(self._min_size, int(np.sum(self.importance > 0)))
        return [self.candidates.score(self._top(size)) for size in sizes]

    @property
    def _min_size(self) -> int:
        return max(int(self.candidates.always_kept.sum()), 1)

    def _top(self, size: int) -> Subset:
        return np.argsort(self.order) < size

    def _within(self, budget: float) -> Subset:
        """Down the ranking, skipping what does not fit."""
        kept = self.candidates.always_kept
        for action in self.order[self.importance[self.order] > 0]:
            more = kept | (np.arange(len(kept)) == action)
            if self.candidates.cost(more) <= budget and more.sum() <= (self.keep or len(kept)):
                kept = more
        if not kept.any():
            raise InputError(
                f"No feature that {self.method} would keep fits in a budget of {budget:g}. Raise it."
            )
        return kept


def method_names(wanted: Sequence[str]) -> list[str]:
    """The checked names, with `PCA` allowed, and "all" spelled out."""
    names = [*METHODS, PCA] if "all" in wanted else list(dict.fromkeys(wanted))
    for name in set(names) - {PCA}:
        _check_method(name)
    return names


def sizes_up_to(low: int, high: int) -> list[int]:
    return np.unique(np.geomspace(low, max(low, high), SIZES_TRIED).round().astype(int)).tolist()


def _check_method(method: str) -> None:
    if method == PCA:
        raise InputError(
            "PCA reads every feature, so it cannot narrow what is bought. Compare it with `ol-jax select`."
        )
    if method not in METHODS:
        hint = did_you_mean(method, METHODS) or f" Choose from {', '.join(METHODS)}."
        raise InputError(f"There is no method of selection {method!r}.{hint}")

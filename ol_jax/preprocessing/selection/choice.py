"""From a method's ranking to the set that is kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from ol_jax.data.names import did_you_mean
from ol_jax.errors import InputError
from ol_jax.preprocessing.selection import filters, models
from ol_jax.preprocessing.selection.judging import Verdict, cost_of, judge_set
from ol_jax.preprocessing.selection.pool import Pool, Worth

METHODS: dict[str, Callable[[Pool], Worth]] = {
    "communities": filters.communities,
    "correlation": filters.correlation,
    "mi": filters.mutual_information,
    "lasso": models.lasso,
    "trees": models.trees,
    "rfe": models.elimination,
    "shap": models.elimination_by_shap,
}
PCA = "pca"
SIZES_TRIED = 12
NEARLY_BEST = 0.05


@dataclass(frozen=True, eq=False)
class Choice:
    """The best `keep` purchases that fit in `budget`. With neither, the validation rows say how many."""

    pool: Pool
    method: str
    keep: int | None = None
    budget: float | None = None
    _verdicts: dict[int, Verdict] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_method(self.method)
        self.pool.dataset.prices.budget(self.budget)
        if not 0 <= self.pool.price_weight <= 10:
            raise InputError(f"A price weight of {self.pool.price_weight} is not from 0 to 10. Try 0 or 1.")
        if self.keep is not None and self.keep < self._fewest:
            raise InputError(
                f"Keeping {self.keep} is too few. Keep at least {self._fewest}, "
                "which counts any free and required features."
            )

    @cached_property
    def worth(self) -> Worth:
        return np.where(self.pool.is_given, np.inf, METHODS[self.method](self.pool))

    @cached_property
    def order(self) -> Int[np.ndarray, " actions"]:
        """Best first. Of equals, the cheapest."""
        return np.lexsort((self.pool.dataset.prices.on_host.full, -self.worth))

    @cached_property
    def kept(self) -> Bool[np.ndarray, " actions"]:
        if self.budget is not None:
            return self._within(self.budget)
        if self.keep is None and self.method == "communities":
            return self.worth > 0
        return self._first(self.keep or self._enough())

    @property
    def features(self) -> list[str]:
        """Those that are kept, best first."""
        return self.pool.dataset.prices.features_of(self.order[self.kept[self.order]])

    @cached_property
    def verdict(self) -> Verdict:
        size = int(self.kept.sum())
        return (
            self._verdict(size) if (self.kept == self._first(size)).all() else judge_set(self.pool, self.kept)
        )

    def curve(self) -> list[Verdict]:
        """For the first few of the ranking, up to all that the method does not reject."""
        return [self._verdict(size) for size in sizes_up_to(self._fewest, int(np.sum(self.worth > 0)))]

    @property
    def _fewest(self) -> int:
        return max(int(self.pool.is_given.sum()), 1)

    def _first(self, size: int) -> Bool[np.ndarray, " actions"]:
        return np.argsort(self.order) < size

    def _verdict(self, size: int) -> Verdict:
        if size not in self._verdicts:
            self._verdicts[size] = judge_set(self.pool, self._first(size))
        return self._verdicts[size]

    def _enough(self) -> int:
        """The smallest size whose loss is within 5% of the least."""
        losses = {verdict.size: verdict.loss for verdict in self.curve()}
        return min(size for size, loss in losses.items() if loss <= (1 + NEARLY_BEST) * min(losses.values()))

    def _within(self, budget: float) -> Bool[np.ndarray, " actions"]:
        """What does not fit is passed over for something cheaper."""
        kept = self.pool.is_given
        for action in self.order[self.worth[self.order] > 0]:
            more = kept | (np.arange(len(kept)) == action)
            if cost_of(self.pool, more) <= budget and more.sum() <= (self.keep or len(kept)):
                kept = more
        if not kept.any():
            raise InputError(
                f"No feature that {self.method} would keep fits in a budget of {budget:g}. Raise it."
            )
        return kept


def method_names(wanted: Sequence[str]) -> list[str]:
    """With `PCA` allowed, and "all" spelled out."""
    names = [*METHODS, PCA] if "all" in wanted else list(dict.fromkeys(wanted))
    for name in set(names) - {PCA}:
        check_method(name)
    return names


def check_method(method: str) -> None:
    if method == PCA:
        raise InputError(
            "PCA reads every feature, so it cannot narrow what is bought. Compare it with `ol-jax select`."
        )
    if method not in METHODS:
        hint = did_you_mean(method, METHODS) or f" Choose from {', '.join(METHODS)}."
        raise InputError(f"There is no method of selection {method!r}.{hint}")


def sizes_up_to(fewest: int, most: int) -> list[int]:
    return np.unique(np.geomspace(fewest, max(fewest, most), SIZES_TRIED).round().astype(int)).tolist()

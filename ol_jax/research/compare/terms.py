"""What all methods of a comparison share: the protocol, the rows of each split, and the limits."""

import hashlib
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal, Self

import numpy as np

from ol_jax.data.dataset import Dataset
from ol_jax.data.prices import Price, PriceList
from ol_jax.errors import InputError
from ol_jax.limits import NO_LIMITS, Limits
from ol_jax.preprocessing.imbalance import is_imbalanced
from ol_jax.training.config import Config

HELD_OUT_SHARES = {"afabench": 0.2, "sefa": 0.1}
USUAL_PURCHASES = (3, 5, 10)


@dataclass(frozen=True)
class Terms:
    """The terms of a comparison.

    Args:
        config: the table. Its method and settings play no part.
        protocol: "afabench" splits 60/20/20, and scores each limit. "sefa" splits 80/10/10, buys once up to
            the largest budget, and scores each number of purchases.
        budgets: hard ones, with stopping off.
        mean_costs: soft budgets. Each method's threshold is set on the validation rows to meet them.
        priced: keep the table's prices. Otherwise each feature or bundle costs 1, and nothing is known free.
        max_rows: use only so many rows, over the three parts.
        time_limit: the seconds that each fit may take.
        stopping: the limits that end an episode, which hold under every budget and mean cost.
    """

    config: Config
    protocol: Literal["afabench", "sefa"] = "afabench"
    budgets: tuple[float, ...] = ()
    mean_costs: tuple[float, ...] = ()
    priced: bool = False
    max_rows: int | None = None
    time_limit: float | None = None
    stopping: Limits = NO_LIMITS

    def split(self, number: int) -> Dataset:
        config = replace(self.config, split_seed=self.config.split_seed + number)
        dataset = config.load(HELD_OUT_SHARES[self.protocol])
        dataset.schema.require_classes("A comparison", "Use `sweep`, or `evaluate --baseline`.")
        if not self.priced:
            entries = [
                Price(each.feature, Decimal(1), each.bundle, requires=each.requires)
                for each in dataset.prices.listed
            ]
            dataset = replace(dataset, prices=PriceList.for_features(dataset.schema.names, entries))
        parts = dataset.train, dataset.validation, dataset.test
        share = min((self.max_rows or np.inf) / sum(map(len, parts)), 1)
        train, validation, test = (rows.sample_groups(max(round(share * len(rows)), 1)) for rows in parts)
        if missing := set(range(len(dataset.schema.classes))) - set(train.labels.tolist()):
            name = dataset.schema.classes[min(missing)]
            raise InputError(f"So few rows leave none of the class {name!r} to train on. Raise --max-rows.")
        return replace(dataset, train=train, validation=validation, test=test)

    def with_limits(self, prices: PriceList) -> Self:
        """With its limits checked and in order. If it has none, with the usual ones."""
        budgets, mean_costs = (
            tuple(sorted({*map(prices.finite, own)})) for own in (self.budgets, self.mean_costs)
        )
        if self.protocol == "sefa":
            if mean_costs or self.priced or self.stopping.given():
                raise InputError(
                    "SEFA's protocol counts purchases. It has no mean costs, prices or stopping."
                )
            return replace(self, budgets=budgets[-1:] or (prices.total,))
        if not budgets and not mean_costs:
            usual = (prices.money(round(count * prices.on_host.full.mean())) for count in USUAL_PURCHASES)
            budgets = mean_costs = tuple(
                each for each in usual if prices.required <= each < prices.total
            ) or (prices.total,)
        for limit in budgets + mean_costs:
            prices.budget(limit)
        return replace(self, budgets=budgets, mean_costs=mean_costs)

    def usual_metric(self, dataset: Dataset) -> str:
        if self.protocol == "sefa":
            return "auroc" if len(dataset.schema.classes) == 2 else "accuracy"
        return "macro_f1" if is_imbalanced(dataset.class_sizes) else "accuracy"


def digest(dataset: Dataset) -> str:
    """Tells tables apart, wherever their files lie."""
    described = repr((dataset.schema.features, dataset.schema.classes, dataset.prices.listed))
    content = hashlib.sha256(
        described.replace(", requires=())", ")").encode()
    )  # As the format spells a price.
    for rows in (dataset.train, dataset.validation, dataset.test):
        content.update(np.ascontiguousarray(rows.cells).data)
        content.update(rows.labels.tobytes())
    return content.hexdigest()[:16]

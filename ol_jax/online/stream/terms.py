"""What a stream is told when it begins, and the method and the settings that follow from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ol_jax.data.dataset import Dataset
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import TableOptions
from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.limits import Limits
from ol_jax.methods.protocol import Shape, StreamShape
from ol_jax.methods.registry import DEFAULT, FROM_NOTHING, METHODS, method_for, method_of, setting_names
from ol_jax.training.fitting import by_method
from ol_jax.training.resolve import checked

VALUES_EACH = 100
"""The warm-up lasts until about this many values of each feature have been bought."""


@dataclass(frozen=True)
class StreamConfig(Limits):
    prices: PriceList
    options: TableOptions = field(default_factory=TableOptions)
    classes: tuple[str, ...] = ()
    """Default: those seen in the warm-up."""
    recipe: str = "tuned"
    settings: dict[str, Any] = field(default_factory=dict)
    memory: int = 10_000
    """How many of the latest samples are held, to be matched with their labels."""
    warm_up: int | None = None
    frozen: bool = False
    recency: bool = True
    label_delay: int = 0
    label_share: float = 1.0
    """These two hold back the labels of a file, to try out what late and scarce ones would do."""
    fills_rounds: bool = True
    """Labelled samples wait for enough others to fill a round, also from one call to the next."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_task(self.options.is_regression)
        self.prices.budget(self.budget)
        faults = {
            "The mean cost does not cover the required features. Raise it.": (
                self.mean_cost is not None and not self.mean_cost >= self.prices.required
            ),
            "The memory must hold at least one sample.": self.memory < 1,
            "The warm-up must last at least one sample.": self.warm_up is not None and self.warm_up < 1,
            "A label delay cannot be negative.": self.label_delay < 0,
            "Labels that late would find their samples forgotten. Raise --memory above --label-delay.": (
                self.label_delay >= self.memory
            ),
            "The share of labels must be from 0 to 1.": not 0 <= self.label_share <= 1,
            "Learning needs at least two classes.": len(set(self.classes)) == 1,
        }
        if fault := next((message for message, found in faults.items() if found), None):
            raise InputError(fault)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(price.feature for price in self.prices.entries)

    @property
    def max_purchases(self) -> int:
        prices = self.prices.disjoint
        return max(
            int(np.sum(np.cumsum(np.sort(prices.on_host.discounted)) <= prices.budget(self.budget))), 1
        )

    @property
    def buying_share(self) -> float:
        """The share of the warm-up's samples that spend their budget, so that all keep the mean cost."""
        most, least = min(self.budget or math.inf, self.prices.total), self.prices.required
        return (
            1.0
            if self.mean_cost is None or self.mean_cost >= most
            else (self.mean_cost - least) / (most - least)
        )

    @property
    def warm_up_samples(self) -> int:
        share = 1.0 if not self.budget else min(self.budget / max(self.prices.total, 1e-30), 1.0)
        share = max(share * self.buying_share, 1e-9)
        return self.warm_up or min(max(math.ceil(VALUES_EACH / share), 200), 2000, self.memory)


# The method and the settings with which a stream begins.

NOMINAL_ROWS = 10_000
"""A stream has no length, so its networks are sized as for a table of this many rows."""


def new_settings(terms: StreamConfig, classes: int = 2) -> Any:
    method = method_for(FROM_NOTHING, terms.recipe, ())
    return method.stream_settings(_shape(terms, classes), checked(method, terms.settings))


def adapted(model: Model, rows: Callable[[], Dataset], terms: StreamConfig) -> Model:
    """A trained model, set to go on learning. A setting that only another method has asks for that one."""
    foreign = terms.settings.keys() - setting_names(method_of(model))
    if (asked := method_for(DEFAULT, None, foreign)) is METHODS[FROM_NOTHING]:
        model = by_method(asked.name, model, rows, "This stream")
    if model.settings.balance in ("undersample", "smote"):  # Its class weights carry on the same tilt.
        model = replace(model, settings=replace(model.settings, balance="weights", ratio=None))
    given = checked(method := method_of(model), terms.settings)
    if given.get("balance", model.settings.balance) != model.settings.balance:
        raise InputError("A trained model cannot change its balance. Leave that setting out.")
    return method.on_stream(model, _shape(terms, len(model.schema.classes)), given)


def _shape(terms: StreamConfig, classes: int) -> StreamShape:
    sizes, actions = (NOMINAL_ROWS // classes,) * classes, len(terms.prices.disjoint.actions)
    shape = Shape(sizes, len(terms.names), actions, streamed=True, regression=terms.options.is_regression)
    return StreamShape(shape, terms.max_purchases, terms.recipe)

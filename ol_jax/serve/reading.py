"""From the names and values of a request to places and cells. A refusal says where, and quotes no value."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ol_jax.data.features import plain_cells, read_values
from ol_jax.data.names import did_you_mean, listing
from ol_jax.data.schema import UNSEEN
from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.online.fetching import is_unavailable

MAX_TEXT = 1000
UNREADABLE = ValueError, OverflowError


class Sample(NamedTuple):
    id: str | None
    known: dict[int, float | None]
    """Each feature's cell, in the order given. None is an order that could not be filled."""
    unavailable: set[int]
    withdrawn: set[int]
    """The features, and the actions, that could not be had from the start."""


class Reader:
    """Reads values as `predict` reads the cells of a table."""

    def __init__(self, model: Model) -> None:
        self._schema, self._prices = model.schema, model.prices
        self._features = {name: place for place, name in enumerate(model.schema.names)}
        self._actions = {name: place for place, name in enumerate(model.prices.names)}

    async def read(self, given: Sequence[Any]) -> tuple[list[Sample], list[str]]:
        """The samples of a request, and warnings about them."""
        samples, unread = [], defaultdict[int, dict[int, Any]](dict)
        for row, own in enumerate(given):
            samples.append(sample := self._named(own, row))
            for feature, value in zip(sample.known, own.known.values(), strict=True):
                if isinstance(value, list | dict) or (isinstance(value, str) and len(value) > MAX_TEXT):
                    cause = f"must be a number, null, or text of at most {MAX_TEXT:,} characters"
                    raise InputError(f"{self._place(row, feature)} {cause}.")
                if cells := plain_cells(self._schema, feature, [value]):
                    sample.known[feature] = cells[0]
                elif not is_unavailable(value, self._schema.features[feature].categories):
                    unread[feature][row] = value
        # Text goes through the readers of tables, which take too long for the event loop.
        return samples, await asyncio.to_thread(self._interpret, samples, unread) if unread else []

    def _named(self, given: Any, row: int) -> Sample:
        """The sample, as yet with no cells."""
        features, actions = self._features, self._actions
        for name in given.known.keys() - features.keys():
            hint = did_you_mean(name[:MAX_TEXT], features) or f" The features are {listing(features)}."
            raise InputError(f"samples.{row}.known has {listing([name])}, which is no feature.{hint}")
        known = dict.fromkeys(map(features.__getitem__, given.known))
        sample = Sample(None if given.id is None else str(given.id), known, set(), set())
        for name in given.unavailable:
            if name in features:
                sample.unavailable.add(features[name])
            elif name in actions:
                sample.withdrawn.add(actions[name])
            else:
                raise InputError(
                    f"samples.{row}.unavailable has {listing([name])}, which is no feature or bundle."
                    + did_you_mean(name[:MAX_TEXT], [*features, *actions])
                )
        for feature in known if given.unavailable else ():
            if feature in sample.unavailable or sample.withdrawn.issuperset(self._prices.sellers[feature]):
                raise InputError(f"{self._place(row, feature)} is also unavailable. Give it in one place.")
        return sample

    def _interpret(self, samples: list[Sample], unread: dict[int, dict[int, Any]]) -> list[str]:
        """Fills in the cells of the `unread` values, which are by feature and row."""
        warnings = []
        for feature, values in unread.items():
            try:
                cells = read_values(self._schema, feature, [*values.values()], "known").tolist()
            except UNREADABLE:
                cells = [self._cell(row, feature, value) for row, value in values.items()]
            for row, cell in zip(values, cells, strict=True):
                samples[row].known[feature] = cell
            if (categories := self._schema.features[feature].categories) is not None and UNSEEN in cells:
                place = self._place([*values][cells.index(UNSEEN)], feature)
                warnings.append(
                    f"{place} is none of {listing(categories)}, and is read as an unseen category."
                )
        return warnings

    def _cell(self, row: int, feature: int, value: Any) -> float:
        try:
            return float(read_values(self._schema, feature, [value], "known")[0])
        except UNREADABLE:
            described = self._schema.features[feature]
            kind = "a category" if described.categories else "a time" if described.time else "a number"
            raise InputError(
                f"{self._place(row, feature)} cannot be read as {kind}. Write it as the training table did."
            ) from None

    def _place(self, row: int, feature: int) -> str:
        return f"samples.{row}.known.{self._schema.names[feature]}"

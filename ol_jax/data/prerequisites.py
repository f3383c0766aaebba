"""Reads and checks what the entries of a price list require of each other."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from ol_jax.data.names import did_you_mean, match
from ol_jax.errors import InputError

if TYPE_CHECKING:
    from ol_jax.data.prices import Price


class BadPrerequisite(InputError):
    """It knows the `feature` whose entry is at fault, so that a reader can name the line."""

    def __init__(self, message: str, feature: str = "") -> None:
        super().__init__(message)
        self.feature = feature


def names_in(given: str | Iterable[str] | None) -> tuple[str, ...]:
    """From a list, or from text in which they are joined by "|"."""
    names = given.split("|") if isinstance(given, str) else map(str, given or ())
    return tuple(dict.fromkeys(filter(None, (" ".join(name.split()) for name in names))))


def needed_features(prices: Sequence["Price"]) -> dict[str, tuple[str, ...]]:
    """For each name that any entry requires, its features: itself, or all of a bundle."""
    named: dict[str, dict[str, None]] = defaultdict(dict)
    for price in prices:
        if price.bundle:
            named[price.bundle][price.feature] = None
    named |= {price.feature: {price.feature: None} for price in prices if price.feature not in named}
    needed = {}
    for price, name in ((own, name) for own in prices for name in own.requires):
        if (spelled := match([name], named).get(name)) is None:
            hint = did_you_mean(name, named) or " Name one that the model has, and join several by '|'."
            raise BadPrerequisite(
                f"{price.feature!r} requires {name!r}, but there is no such feature or bundle.{hint}",
                price.feature,
            )
        needed[name] = tuple(named[spelled])
    return needed


def purchases_before(purchases: Sequence[Sequence["Price"]]) -> list[set[int]]:
    """For each purchase, all that must come before it. Of several ways to a feature, the cheapest is taken.

    Raises:
        BadPrerequisite: for an unknown name, a cycle, or a purchase that could not wait for another.
    """
    terms, needed = (
        [own[0] for own in purchases],
        needed_features([each for own in purchases for each in own]),
    )
    by_price = sorted(
        range(len(terms)), key=lambda number: (bool(terms[number].requires), terms[number].cost)
    )
    seller = {price.feature: number for number in reversed(by_price) for price in purchases[number]}
    direct: Mapping[int, set[int]] = {
        number: {seller[feature] for name in price.requires for feature in needed[name]}
        for number, price in enumerate(terms)
    }
    try:
        order = [*TopologicalSorter(direct).static_order()]
    except CycleError as error:
        cycle = [terms[number] for number in reversed(error.args[1])]
        names = " requires ".join(repr(price.bundle or price.feature) for price in cycle)
        raise BadPrerequisite(
            f"{names}, so it could never be bought. Break the cycle.", cycle[0].feature
        ) from None
    before: list[set[int]] = [set() for _ in terms]
    for number in order:
        before[number] = direct[number].union(*(before[each] for each in direct[number]))
        for earlier in direct[number]:
            _check_can_wait(terms[number], terms[earlier])
    return before


def _check_can_wait(price: "Price", earlier: "Price") -> None:
    if earlier.cost and not price.cost:
        remedy = "is free, and so known from the start. Give it a price, or put the two in one bundle"
    elif earlier.cost and price.required and not earlier.required:
        remedy = "is itself bought before any choice. Mark both as required, or neither"
    else:
        return
    raise BadPrerequisite(f"{price.feature!r} requires {earlier.feature!r}, but {remedy}.", price.feature)

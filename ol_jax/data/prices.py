"""A price list in exact decimals, and its translation to the core's whole units of money."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import cached_property
from itertools import chain
from typing import Any, Self, overload

import jax
import numpy as np
from jaxtyping import Bool, Int

from ol_jax.core.overlap import Parts
from ol_jax.core.prices import NO_GROUP, NO_LIMIT, Prices, discounted_price, features_of
from ol_jax.data.cells import leave_out
from ol_jax.data.names import did_you_mean, listing, match
from ol_jax.data.prerequisites import names_in, needed_features, purchases_before
from ol_jax.errors import InputError, InputWarning

Amount = float | Decimal | str

MAX_PRICE = Decimal("1e18")
MAX_DECIMALS = 18
OTHERS = "*"
"""In a price list, every feature that it does not name."""
FOLD_FROM = 6
"""This many features at one plain price are described in a single row."""


@dataclass(frozen=True)
class Price:
    """The terms on which one feature is sold. Each feature of a bundle carries the whole bundle's terms.

    Attributes:
        feature: the name of the column.
        cost: in any money, the same for all features. At 0, the feature is known from the start.
        bundle: features that share one are bought together, for one price.
        group: features that share one give each other a discount, as tests on one blood sample do.
        required: whether it is bought before any choice is made.
        requires: features or bundles that must be known before this is on sale, as a list or joined by "|".

    Example:
        >>> Price("glucose", 9, group="blood", discounted=7.5).discounted
        Decimal('7.5')
    """

    feature: str
    cost: Decimal
    bundle: str | None = None
    group: str | None = None
    discounted: Decimal | None = None
    """Charged in place of `cost` once something else in the group is bought."""
    required: bool = False
    delayed: bool = False
    """Whether the result takes time to come back."""
    requires: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "requires", names_in(self.requires))
        for name in ("cost", "discounted"):  # From Python, any number will do.
            if not isinstance(given := getattr(self, name), Decimal | None):
                object.__setattr__(self, name, exact(given, f"The price of {self.feature!r}"))
        for amount in (self.cost, self.later_cost):
            if not (amount.is_finite() and 0 <= amount <= MAX_PRICE):
                raise InputError(
                    f"{self.feature!r} is priced at {amount}. "
                    f"A price cannot be negative, undefined or above {MAX_PRICE:.0e}."
                )
        if self.later_cost > self.cost:
            raise InputError(
                f"The discounted price of {self.feature!r}, {self.discounted}, is above its cost, "
                f"{self.cost}. Give what is paid once the discount applies."
            )
        if self.later_cost < self.cost and self.group is None:
            raise InputError(
                f"{self.feature!r} has a discounted price but no group. Name the group that unlocks it."
            )

    @property
    def later_cost(self) -> Decimal:
        return self.cost if self.discounted is None else self.discounted


@dataclass(frozen=True)
class PriceList:
    """A price for each feature, in the schema's order."""

    entries: tuple[Price, ...]
    more: tuple[Price, ...] = ()
    """Further ways to buy some of those features: bundles that overlap."""

    def __post_init__(self) -> None:
        if self.more and (twice := [name for name, count in Counter(self.names).items() if count > 1]):
            raise InputError(
                f"{listing(twice)} is both a bundle and a feature sold alone. Rename the bundle."
            )
        for first, *others in self._purchases:
            for other in others:
                if replace(other, feature=first.feature, delayed=first.delayed) != first:
                    raise InputError(
                        f"{first.feature!r} and {other.feature!r} disagree on the terms of their bundle "
                        f"{first.bundle!r}. Give the whole bundle's terms on one row, or the same on each."
                    )
        for group, members in self._groups.items():
            if all(price.later_cost == price.cost for price in members):
                raise InputError(
                    f"The group {group!r} has no discount. Give its features a 'discounted' price, "
                    "or make it a 'bundle' if they are bought together."
                )
        if self.has_prerequisites:
            purchases_before(self._purchases)

    @classmethod
    def flat(cls, names: Sequence[str]) -> Self:
        """Every feature costs 1."""
        return cls(tuple(Price(name, Decimal(1)) for name in names))

    @classmethod
    def from_mapping(
        cls, names: Sequence[str], costs: Mapping[str, Amount], ignored: Collection[str] = ()
    ) -> Self:
        prices = [Price(name, exact(cost, f"The price of {name!r}")) for name, cost in costs.items()]
        return cls.for_features(names, prices, ignored)

    @classmethod
    def for_features(
        cls, names: Sequence[str], prices: Sequence[Price], ignored: Collection[str] = ()
    ) -> Self:
        """Put `prices` in the order of `names`. Those for the `ignored` columns are left out."""
        listings = Counter((price.feature, price.bundle) for price in prices)
        if twice := [name for (name, _), count in listings.items() if count > 1]:
            raise InputError(f"There is more than one price for {listing(twice)}. Keep one.")
        priced: dict[str, list[Price]] = defaultdict(list)
        for price in prices:
            priced[price.feature].append(price)
        default = [] if OTHERS in names else priced.pop(OTHERS, [])
        spelling = match([*names, *ignored], priced)
        unpriced = [name for name in names if name not in spelling]
        matched = set(spelling.values())
        if strangers := [name for name in priced if name not in matched]:
            hint = did_you_mean(strangers[0], unpriced or names) or " Correct the name or remove the price."
            raise InputError(f"There is a price for {listing(strangers)}, but no such feature.{hint}")
        if unpriced and not default:
            raise InputError(
                f"There is no price for {listing(unpriced)}. "
                f"Give each a price (0 if it is free), or {leave_out()}. "
                f"A price for {OTHERS!r} holds for all that have no other."
            )
        ways = [
            [
                replace(price, feature=name)
                for price in (priced[spelling[name]] if name in spelling else default)
            ]
            for name in names
        ]
        # A group whose discounts all went with the ignored columns is dissolved.
        lost = _discounting(prices) - _discounting(chain(*ways))
        ways = [
            [replace(p, group=None, discounted=None) if p.group in lost else p for p in own] for own in ways
        ]
        price_list = cls(tuple(own[0] for own in ways), tuple(chain(*(own[1:] for own in ways))))
        price_list._warn_of_rounding()
        return price_list

    @property
    def listed(self) -> tuple[Price, ...]:
        return self.entries + self.more

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of each action: its bundle's, or else its feature's."""
        return tuple(price.bundle or price.feature for price in self.terms)

    @cached_property
    def columns(self) -> list[Int[np.ndarray, " features"]]:
        """The places of the features that each action buys."""
        place = {price.feature: number for number, price in enumerate(self.entries)}
        return [np.array([place[name] for name in names]) for names in self.actions]

    @cached_property
    def sellers(self) -> list[Int[np.ndarray, " actions"]]:
        """The actions that buy each feature."""
        prices = self.on_host
        return [*map(np.flatnonzero, prices.members.T)] if self.more else [*prices.action_of[:, None]]

    @cached_property
    def is_delayed(self) -> Bool[np.ndarray, " actions"]:
        return np.array([any(price.delayed for price in purchase) for purchase in self._purchases])

    @cached_property
    def parts(self) -> Parts | None:
        """Where bundles overlap: the sets of features that belong to just the same ones."""
        if not self.more:
            return None
        _, firsts, kinds = np.unique(self.on_host.members, axis=1, return_index=True, return_inverse=True)
        part_of = np.argsort(np.argsort(firsts))[kinds.ravel()].astype(np.int32)
        return Parts(part_of, self.on_host.members[:, np.sort(firsts)])

    @cached_property
    def disjoint(self) -> "PriceList":
        """Each of the `parts` as a bundle, at its share of the bundle that gives it most cheaply."""
        if self.parts is None:
            return self
        part_of, contains = self.parts
        shares = np.bincount(part_of) / self.on_host.members.sum(1, keepdims=True)
        units = np.ceil(np.where(contains, self.on_host.full[:, None] * shares, np.inf).min(0))
        required = contains[self.on_host.required].any(0)
        costs = [Decimal(int(each)).scaleb(-self._decimals) for each in units]
        return PriceList(
            tuple(
                Price(price.feature, costs[part], f"part {part}", required=bool(required[part]))
                for price, part in zip(self.entries, part_of, strict=True)
            )
        )

    @cached_property
    def actions(self) -> tuple[tuple[str, ...], ...]:
        """The features that each action buys."""
        return tuple(tuple(price.feature for price in purchase) for purchase in self._purchases)

    def features_of(self, actions: Iterable[int]) -> list[str]:
        return [*dict.fromkeys(name for action in actions for name in self.actions[action])]

    @property
    def total(self) -> float:
        """The most that buying everything can cost."""
        return self.money(self.most_for(np.ones(len(self.terms), bool), owned=self.on_host.full == 0))

    @cached_property
    def required(self) -> float:
        """What the required features cost, bought in order."""
        owned, units = self.on_host.full == 0, 0
        for action in np.flatnonzero(self.on_host.required):
            units += int(self.asking(owned)[action])
            owned[action] = True
        return self.money(units)

    @cached_property
    def is_flat(self) -> bool:
        """Whether everything is on sale from the start, at one price."""
        amounts = {amount for price in self.listed for amount in (price.cost, price.later_cost)}
        return len(amounts) == 1 and not self.has_prerequisites

    @cached_property
    def has_prerequisites(self) -> bool:
        return any(price.requires for price in self.listed)

    def with_prerequisites(
        self, actions: Bool[np.ndarray, "*rows actions"]
    ) -> Bool[np.ndarray, "*rows actions"]:
        """These actions, and all that must be bought before them."""
        return actions | (actions @ self.on_host.before) if self.has_prerequisites else actions

    def arrays(self) -> Prices:
        return jax.device_put(self.on_host)

    @cached_property
    def on_host(self) -> Any:
        """`Prices`, as NumPy arrays."""
        action_of = {name: action for action, names in reversed([*enumerate(self.actions)]) for name in names}
        group_of: dict[str | None, int] = {group: number for number, group in enumerate(self._groups)}
        fields: dict[str, Any] = {
            "action_of": [action_of[price.feature] for price in self.entries],
            "full": [self.charge(price.cost) for price in self.terms],
            "discounted": [self.charge(price.later_cost) for price in self.terms],
            "group": [group_of.get(price.group, NO_GROUP) for price in self.terms],
        }
        fields = {name: np.array(values, np.int32) for name, values in fields.items()}
        fields["required"] = np.array([price.required for price in self.terms])
        if self.more:
            fields["members"] = np.array([np.isin(range(len(self.entries)), own) for own in self.columns])
        if self.has_prerequisites:
            needed, names = needed_features(self.listed), [price.feature for price in self.entries]
            lists = ([each for name in price.requires for each in needed[name]] for price in self.terms)
            fields["requires"] = np.array([np.isin(names, np.array(own, str)) for own in lists])
            actions = range(len(self.terms))
            fields["before"] = np.array(
                [np.isin(actions, [*own]) for own in purchases_before(self._purchases)]
            )
        return Prices(**fields)

    def asking(self, owned: Bool[np.ndarray, " actions"]) -> Int[np.ndarray, " actions"]:
        """The price of each action, in units, to a buyer who has the `owned` ones."""
        return discounted_price(self.on_host, owned)

    def known(self, purchases: Int[np.ndarray, "rows steps"]) -> Bool[np.ndarray, "rows features"]:
        """The features that are free, or that each row's actions bought."""
        # `NO_ACTION`, being -1, marks a spare last column.
        owned = np.tile(np.append(self.on_host.full == 0, False), (len(purchases), 1))
        np.put_along_axis(owned, purchases, True, axis=1)
        return features_of(self.on_host, owned[:, :-1])

    def most_for(self, wanted: Bool[np.ndarray, " actions"], owned: Bool[np.ndarray, " actions"]) -> int:
        """The most units that the `wanted` actions can cost, whichever of a group is charged in full."""
        prices, premiums = self.on_host, np.zeros(len(self._groups) + 1, np.int64)
        np.maximum.at(premiums, prices.group[wanted], (self.asking(owned) - prices.discounted)[wanted])
        return int(prices.discounted[wanted].sum() + premiums.sum())

    def units(self, amount: float | Decimal) -> int:
        """A budget in whole units, rounded down so that it is never exceeded."""
        return min(self.all_units(amount), NO_LIMIT)

    def all_units(self, amount: float | Decimal) -> int:
        """`units`, for a sum that may not fit in an int32."""
        budget = exact(amount, "The budget")
        if budget.is_nan() or budget < 0:
            raise InputError(f"A budget of {amount} cannot be spent. Give a number from 0 up.")
        return math.floor(Fraction(min(budget, MAX_PRICE**2)) / self._unit)

    def budget(self, amount: float | None) -> int:
        """`units`, for a budget that may be absent and must cover the required features."""
        units = self.units(math.inf if amount is None else amount)
        if units < self.units(self.required):
            raise InputError(
                f"A budget of {amount:g} does not cover the required features, which cost "
                f"{self.required:g}. Raise the budget."
            )
        return units

    def budgets(self, amounts: Any, rows: int) -> Int[np.ndarray, " rows"]:
        """`budget` for each row, from one amount or from one for each."""
        if not np.ndim(amounts):
            return np.full(rows, self.budget(amounts), np.int32)
        if np.shape(amounts) != (rows,):
            raise InputError(f"There are {np.size(amounts):,} budgets for {rows:,} rows. Give one for each.")
        distinct, places = np.unique(np.asarray(amounts), return_inverse=True)
        return np.array([*map(self.budget, distinct)], np.int32)[places]

    def finite(self, amount: float) -> float:
        """A limit that can stand on an axis: the price of everything in place of infinity."""
        self.units(amount)
        return self.total if math.isinf(amount) else amount

    @overload
    def money(self, units: float) -> float: ...
    @overload
    def money(self, units: Any) -> Any: ...
    def money(self, units: Any) -> Any:
        """Units, one number or an array of them, in the price list's own currency."""
        # Dividing by 100 gives the float nearest to 22.78; multiplying by 0.01 need not.
        amount = np.asarray(units, np.float64) * float(self._unit.numerator) / float(self._unit.denominator)
        return amount if amount.ndim else float(amount)

    def without_discounts(self) -> Self:
        plain = tuple(replace(price, group=None, discounted=None) for price in self.listed)
        return type(self)(plain[: len(self.entries)], plain[len(self.entries) :])

    def describe(self) -> list[tuple[str, ...]]:
        """The prices as understood: a header, then a row for each purchase. Unused columns are left out."""
        alike: dict[object, list[Price]] = defaultdict(list)
        for price in self.listed:
            alike[price.bundle or replace(price, feature="")].append(price)
        rows: list[tuple[str, ...]] = [
            ("feature", "cost", "bundle", "group", "discounted", "required", "delayed", "requires")
        ]
        for prices in alike.values():
            names = [price.feature for price in prices]
            if prices[0].bundle:
                rows.append(self._row(" + ".join(names), prices))
            elif len(prices) >= FOLD_FROM and not prices[0].group:
                rows.append(self._row(f"{names[0]} ... {names[-1]} (each of {len(names)})", prices))
            else:
                rows += [self._row(price.feature, [price]) for price in prices]
        return list(zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True))

    def _row(self, title: str, prices: Sequence[Price]) -> tuple[str, ...]:
        price = prices[0]
        return (
            title,
            self._spell(price.cost),
            price.bundle or "",
            price.group or "",
            self._spell(price.later_cost) if price.group else "",
            "yes" if price.required else "",
            "yes" if any(member.delayed for member in prices) else "",
            " | ".join(price.requires),
        )

    def _spell(self, amount: Decimal) -> str:
        return f"{Decimal(self.charge(amount)).scaleb(-self._decimals):f}"

    def charge(self, amount: Decimal | float) -> int:
        """A price in whole units, rounded up so that a budget holds in real money too."""
        return math.ceil(Fraction(str(amount)) / self._unit)

    def _warn_of_rounding(self) -> None:
        if rounded := [
            price.feature
            for price in self.listed
            if Fraction(price.cost) % self._unit or Fraction(price.later_cost) % self._unit
        ]:
            warnings.warn(
                f"The prices have too many digits to be added exactly, so those of {listing(rounded)} "
                f"are rounded up to a multiple of {float(self._unit):g}.",
                InputWarning,
                stacklevel=3,
            )

    @cached_property
    def _purchases(self) -> list[list[Price]]:
        return as_purchases(self.listed)

    @property
    def terms(self) -> list[Price]:
        """One price for each action."""
        return [purchase[0] for purchase in self._purchases]

    @cached_property
    def _groups(self) -> dict[str, list[Price]]:
        groups = defaultdict(list)
        for price in self.terms:
            if price.group is not None:
                groups[price.group].append(price)
        return groups

    @cached_property
    def _decimals(self) -> int:
        """As many decimal places as the prices use, or as many as leave their sum room in an int32."""
        amounts = {amount for price in self.terms for amount in (price.cost, price.later_cost)}
        used = max([0, *(-int(amount.normalize().as_tuple().exponent) for amount in amounts)])
        decimals = min(used, MAX_DECIMALS)
        while sum(math.ceil(price.cost.scaleb(decimals)) for price in self.terms) >= NO_LIMIT // 2:
            decimals -= 1
        return decimals

    @cached_property
    def _unit(self) -> Fraction:
        return Fraction(10) ** -self._decimals


def as_purchases(prices: Iterable[Price]) -> list[list[Price]]:
    """The entries that are bought together, in the order of the actions."""
    purchases = defaultdict(list)
    for position, price in enumerate(prices):
        purchases[price.bundle or position].append(price)
    return list(purchases.values())


def _discounting(prices: Iterable[Price]) -> set[str | None]:
    return {price.group for price in prices if price.later_cost < price.cost}


def exact(amount: object, what: str) -> Decimal:
    """The number as it is spelled: 0.1 is a tenth, not the float nearest to it."""
    try:
        return Decimal(str(amount))
    except InvalidOperation:
        raise InputError(f"{what} is {amount!r}. Give a plain number, such as 12.50.") from None

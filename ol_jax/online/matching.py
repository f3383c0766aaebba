"""Which of the rows in a source's answer belongs to which id. `docs/live.md` gives the rules."""

import inspect
import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import pandas as pd

from ol_jax.io.frames import frame_of

Record = dict[Any, Any]
Owners = list[Hashable | None]
"""For each row its id, or None if nobody asked for it."""
INDEX = "the index"
MAX_ROWS = 10_000_000
"""An iterator that never ends would hang the call."""
KEY_NAME = re.compile(r"(?i:(^|[\W_])(id|key))$|[a-z]I[Dd]$")
REMEDY = "Give the ids in a column `id`, and no other column that could be taken for them"


class Unmatched(ValueError):
    """It cannot be told whose the rows are. With fewer ids in a call, it may be."""


class Unusable(ValueError):
    """The answer has a form that no call with fewer ids would mend, so it is not paid for again."""


@dataclass(frozen=True)
class Listing:
    """Rows, each of which holds its values by name."""

    rows: list[Any]
    index: list[Any] | None = None
    origin: Literal["mapping", "named", "unnamed"] = "unnamed"
    """Of the index. One with no name may be the ids, or just what pandas made or left over."""


class Ids:
    """Finds an id also where a database has given it another type, as with 7 and "7"."""

    def __init__(self, ids: Sequence[Hashable]) -> None:
        self.ids, self._exact = ids, {id: id for id in ids}

    @cached_property
    def _spelled(self) -> dict[Hashable, list[Hashable]]:
        spelled: dict[Hashable, list[Hashable]] = {}
        for id in self.ids:
            spelled.setdefault(_spelling(id), []).append(id)
        return spelled

    @property
    def are_numbers(self) -> bool:
        return all(isinstance(spelling, int) for spelling in self._spelled)

    def owners(self, keys: Iterable[Any]) -> Owners:
        """The id that each key stands for, or None. An id that is there as it was given has no other key."""
        keys = [
            key if pd.api.types.is_hashable(key) and not pd.api.types.is_bool(key) else None for key in keys
        ]
        present = {*keys}

        def respelled(key: Hashable) -> Hashable | None:
            id, *others = self._spelled.get(_spelling(key), [None])
            are_texts = isinstance(key, str) and isinstance(id, str) and key.strip() != id.strip()
            return None if key is None or others or id in present or are_texts else id  # "07" is not "007".

        return [self._exact[key] if key in self._exact else respelled(key) for key in keys]


def matched(
    answer: Any, ids: Sequence[Hashable], names: Sequence[str], features: Collection[str]
) -> dict[Hashable, list[Record]]:
    """Each id's rows, with just their values for `names`. `features` are the model's."""
    asked, found = Ids(ids), dict[Hashable, list[Record]]()
    for listing in _listings(answer, ids, names):
        for id, row in zip(_owners(listing, asked, names, features), listing.rows, strict=True):
            if id is not None:
                found.setdefault(id, []).append({name: row[name] for name in names if name in row})
    return found


def _listings(answer: Any, ids: Sequence[Hashable], names: Sequence[str]) -> list[Listing]:
    """Any form of answer as rows. A dictionary of columns gives a listing for each, as each has its index."""
    if inspect.iscoroutine(answer):
        answer.close()
        raise Unusable("it is a coroutine function. Use acquire_async")
    if isinstance(answer, Mapping) and answer.keys() & names and not answer.keys() & ids:
        columns = {label: _column(own) for label, own in answer.items() if pd.api.types.is_list_like(own)}
        if unlisted := (answer.keys() & names) - columns.keys():
            raise Unusable(f"it must give {min(unlisted)!r} for each id, in a list or by id")
        return [_with_neighbours(name, columns, names) for name in names if name in columns]
    if not isinstance(answer, Mapping | pd.Series | list | tuple) and (frame := frame_of(answer)) is not None:
        frame = frame if isinstance(frame, pd.DataFrame) else frame.to_pandas(integer_object_nulls=True)
        return [_indexed(frame.to_dict("records"), frame.index)]
    listing = _column(answer)
    return [replace(listing, rows=[_record(value, names) for value in listing.rows])]


def _column(values: Any) -> Listing:
    """Its rows are as yet whatever the source gave."""
    if isinstance(values, Mapping):
        return Listing([*values.values()], [*values], "mapping")
    if isinstance(values, pd.Series):
        return _indexed([*values], values.index)
    if isinstance(values, Set) and all(isinstance(value, tuple) for value in values):  # As of `items()`.
        return Listing([*values])
    if isinstance(values, Set) or not pd.api.types.is_list_like(values):
        raise Unmatched(f"it must give one value for each id, and gave a {type(values).__name__}")
    if hasattr(values, "to_pylist"):
        return Listing(values.to_pylist())
    if len(rows := [*islice(values, MAX_ROWS + 1)]) > MAX_ROWS:
        raise Unusable(f"it gave more than {MAX_ROWS:,} values")
    return Listing(rows)


def _indexed(rows: list[Any], index: "pd.Index[Any]") -> Listing:
    return Listing(rows, index.tolist(), "named" if any(index.names) else "unnamed")


def _with_neighbours(name: str, columns: Mapping[Any, Listing], names: Sequence[str]) -> Listing:
    """One column, with those beside it that may be its key."""
    own = columns[name]
    rows = [{name: value} for value in own.rows]
    for label, other in columns.items():
        if label in names:
            continue
        if own.index and other.index and own.index != other.index:
            by_index = dict(zip(other.index, other.rows, strict=True))
            other = Listing([by_index.get(key) for key in own.index])
        if len(other.rows) == len(rows):
            rows = [row | {label: value} for row, value in zip(rows, other.rows, strict=True)]
        elif KEY_NAME.search(str(label)):
            raise Unmatched(f"its columns {label!r} and {name!r} differ in length")
    return replace(own, rows=rows)


def _record(given: Any, names: Sequence[str]) -> Record:
    if hasattr(given, "_asdict"):
        return given._asdict()
    if hasattr(given, "keys"):
        return dict(given)
    if not pd.api.types.is_list_like(given):
        if len(names) == 1 or given is None or isinstance(given, Enum | BaseException):
            return dict.fromkeys(names, given)
    elif len(names) == 1 and len(given) == 1:
        return dict(zip(names, given, strict=True))
    elif len(given) == 2 and (len(names) == 1 or hasattr(given[1], "keys")):
        return {"id": given[0]} | _record(given[1], names)
    # As a value, the fault stays with this id, and the others keep what they were given.
    return dict.fromkeys(names, ValueError(f"it must give each id's values by name: {', '.join(names)}"))


def _owners(listing: Listing, asked: Ids, names: Sequence[str], features: Collection[str]) -> Owners:
    """The id of each row: by the column that is surely their key or, if none may be, by their order."""
    rows, index, origin = listing.rows, listing.index, listing.origin
    is_counted = origin != "named" and index == [*range(len(rows))]
    keys = _candidates(replace(listing, index=None) if is_counted else listing, asked, names, features)
    readings = {label: asked.owners(values) for label, values in keys.items()}
    declared = {"mapping": [INDEX, "id"], "named": ["id", INDEX], "unnamed": ["id"]}[origin]
    if origin == "mapping" and INDEX in keys and None not in readings[INDEX]:
        return readings[INDEX]
    if index is None and len(rows) == len(asked.ids):  # A list in order may have None in place of a record.
        for label in keys.keys() - declared:
            agrees = [
                own == id
                for row, own, id in zip(rows, readings[label], asked.ids, strict=True)
                if label in row
            ]
            if 0 < len(agrees) < len(rows) and all(agrees):
                return [*asked.ids]
    fits = {label: _fit(keys[label], readings[label], asked, label in declared) for label in keys}
    if any(fits.values()):
        surest = {label: readings[label] for label in keys if fits[label] == max(fits.values())}
        key = _chosen(surest, declared)
        is_reversed = is_counted and asked.ids in ([0, 1], [1, 0]) and readings[key] == asked.ids[::-1]
        if is_reversed and not KEY_NAME.search(str(key)):
            raise Unmatched(f"{key!r} may hold the ids 0 and 1, or may be a flag. {REMEDY}")
        return readings[key]
    if not rows or (len(rows) != len(asked.ids) and keys.keys() & declared):
        return [None] * len(rows)
    by_index = asked.owners(range(len(rows))) if is_counted else None
    is_by_index = by_index is not None and (
        None not in by_index if origin == "mapping" else index == asked.ids
    )
    for label, values in keys.items():
        if _may_be_key(label, values, readings[label], asked, is_by_index):
            kind = Unmatched if {*readings[label]} - {None} else Unusable
            raise kind(
                f"{label if label == INDEX else repr(label)} may be the key of its rows, but holds "
                f"{values[:3]} where the ids are {[*asked.ids[:3]]}. {REMEDY}"
            )
    return _without_key(len(rows), asked.ids, by_index, origin == "mapping")


def _chosen(readings: Mapping[Any, Owners], declared: Sequence[str]) -> Any:
    """Among keys that fit alike, the first that is `declared`, or else the one that holds the most ids."""
    counts = {label: len({*owners} - {None}) for label, owners in readings.items()}
    key = next((label for label in declared if label in readings), max(counts, key=counts.__getitem__))
    for label, owners in readings.items():
        # A database's own `id` may stand beside the `customer_id` that was asked for.
        is_rival = counts[label] >= counts[key] and (key not in declared or KEY_NAME.search(str(label)))
        if is_rival and owners != readings[key]:
            raise Unmatched(f"both {key!r} and {label!r} hold the ids, in different rows. {REMEDY}")
    return key


def _candidates(
    listing: Listing, asked: Ids, names: Sequence[str], features: Collection[str]
) -> dict[Any, list[Any]]:
    """The columns and indices that could be the key, each with its values."""
    rows, index = listing.rows, listing.index
    keys: dict[Any, list[Any]] = {}
    for label in dict.fromkeys(label for row in rows for label in row if label not in names):
        values = [row.get(label) for row in rows]
        # A feature is rarely the key, while a few of its values are easily the same as a few small ids.
        is_feature = label in features and not KEY_NAME.search(label)
        begins_with_ids = len(rows) > 3 and None not in asked.owners(values[:4])
        if not is_feature or (begins_with_ids and _are_distinct(values) and None not in asked.owners(values)):
            keys[label] = values
    if isinstance(asked.ids[0], tuple) and len(keys) > 1:
        keys[tuple(keys)] = [*zip(*keys.values(), strict=True)]
    if index:
        keys[INDEX] = index
        if all(isinstance(key, tuple) for key in index):
            keys |= {f"level {n} of {INDEX}": [*own] for n, own in enumerate(zip(*index, strict=False))}
    return keys


def _fit(keys: list[Any], owners: Owners, asked: Ids, is_declared: bool) -> int:
    """2 for a key that holds only the ids, 1 for one that holds others too, and 0 if it is not surely a key.

    Any column of small numbers holds some ids that are numbers, so that alone shows nothing.
    """
    if not (found := {*owners} - {None}):
        return 0
    only_ids, all_ids = None not in owners, len(found) == len(asked.ids)
    is_sure = is_declared or (only_ids and all_ids) or ((only_ids or all_ids) and _are_distinct(keys))
    is_sure = is_sure or (not asked.are_numbers and (only_ids or len(keys) != len(asked.ids)))
    return is_sure * (1 + only_ids)


def _may_be_key(label: Any, values: list[Any], owners: Owners, asked: Ids, is_by_index: bool) -> bool:
    """Of a column that does not match the ids. If it is a key all the same, the rows' order is unknown."""
    has_ids, is_named = bool({*owners} - {None}), bool(KEY_NAME.search(str(label)))
    if label == INDEX or (has_ids and (is_named or not asked.are_numbers)):
        return True
    if None not in owners:  # It is a key with repeats, or a flag or a class among ids that are small numbers.
        return not is_by_index or (2 * len({*owners}) > len(owners) and not {*owners} <= {0, 1})
    if not _are_distinct(values) or (is_by_index and not has_ids and not is_named):
        return False
    if len(values) == 1:  # Being distinct says nothing here, so it must look like an id.
        return (
            is_named
            or len({re.sub(r"\d+", "0", str(_spelling(key))) for key in (*values, asked.ids[0])}) == 1
        )
    return all(
        isinstance(value, str | type(asked.ids[0])) or isinstance(_spelling(value), int) for value in values
    )


def _without_key(count: int, ids: Sequence[Hashable], by_index: Owners | None, is_mapping: bool) -> Owners:
    """For rows that have no index, or one of 0, 1, 2..., which may be ids or may only count them."""
    found = len({*(by_index or ())} - {None})
    if by_index is not None and is_mapping:
        if count != len(ids) or found == count:
            return by_index
    elif by_index is not None and count > len(ids):
        if not found or 2 * found > len(ids):
            return by_index
    elif count != len(ids):
        raise Unmatched(f"it must give one value for each of the {len(ids)} ids, or give them by id")
    elif found < count or by_index == ids:
        return [*ids]
    raise Unmatched(
        "its index of 0, 1, 2... could be read in two ways. Name the index `id` if it holds the ids, or else "
        "give a list in their order"
    )


def _are_distinct(values: list[Any]) -> bool:
    return len({*map(repr, values)}) == len(values)


def _spelling(key: Any) -> Hashable:
    """What stays of a key whatever its type: a whole number, or else its text."""
    if type(key) is int:
        return key
    if isinstance(key, tuple):
        return tuple(map(_spelling, key))
    text = (key.decode(errors="replace") if isinstance(key, bytes) else str(key)).strip()
    whole = re.fullmatch(r"(-?\d{1,100})(\.0*)?", text)
    return int(whole[1]) if whole else text.removesuffix(" 00:00:00")
